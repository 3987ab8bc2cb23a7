//! Properties that pass validation can be read and encoded without change.
#![no_main]

use leveret_codec::{ContentHeader, Properties};

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    let encoded = ContentHeader::decode(payload).map_or(payload, |header| header.properties);
    let Ok(properties) = Properties::decode(encoded) else { return };
    let mut again = Vec::new();
    properties.encode(&mut again);
    assert_eq!(Properties::decode(&again).unwrap(), properties);
});
