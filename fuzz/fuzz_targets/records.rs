//! No bytes in a journal batch, a snapshot or a segment make their parser panic.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| leveret_store::parse_for_fuzzing(bytes));
