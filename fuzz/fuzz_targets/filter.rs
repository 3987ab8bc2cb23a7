//! No text makes the filter language panic, when it is parsed or when it is evaluated.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    leveret_filter::exercise_for_fuzzing(data);
});
