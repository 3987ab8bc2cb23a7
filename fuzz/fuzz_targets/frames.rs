//! A byte stream splits into frames that encode to the same bytes, and none is taken before it is whole.
#![no_main]

use leveret_codec::{FRAME_MIN_BYTES, Frame, encode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    while let Ok(Some(frame)) = Frame::parse(rest, FRAME_MIN_BYTES) {
        let wire = rest.split_off(..frame.wire_len()).unwrap();
        let mut encoded = Vec::new();
        encode::frame(&mut encoded, frame);
        assert_eq!(encoded, wire);
        assert!(matches!(Frame::parse(&wire[..wire.len() - 1], FRAME_MIN_BYTES), Ok(None)));
    }
});
