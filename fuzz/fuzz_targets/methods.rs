//! A method that decodes can be sent again and then means the same, and one that does not can be refused.
#![no_main]

use leveret_codec::{Frame, Method, encode};

fn encoded(method: &Method<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    match method {
        Method::Publish(publish) => encode::publish(&mut out, 1, publish),
        Method::Deliver(deliver) => encode::deliver(&mut out, 1, deliver),
        Method::Settle(settle) => encode::settle(&mut out, 1, *settle),
        Method::Control(control) => encode::control(&mut out, 1, control),
    }
    out
}

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    match Method::decode(payload) {
        Ok(method) => {
            let wire = encoded(&method);
            let again = Method::decode(Frame::parse(&wire, u32::MAX).unwrap().unwrap().payload).unwrap();
            // Bytes are compared because a table may hold a NaN.
            assert_eq!((again.id(), encoded(&again)), (method.id(), wire.clone()));
        }
        Err(exception) => encode::close(&mut Vec::new(), 0, &exception),
    }
});
