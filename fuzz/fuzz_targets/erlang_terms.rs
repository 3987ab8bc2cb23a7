//! Any text is read or refused as `advanced.config`, as arguments for Erlang's VM and as a list of plugins, and a
//! refusal says where the text came from.
#![no_main]

use leveret_config::{Source, erlang};

const ORIGIN: &str = "the input";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut source = Source::default();
    let outcomes = [
        erlang::read_config(text, ORIGIN, &mut source),
        // Wrapped, so that the fuzzer need not find the outer forms before it can try a setting.
        erlang::read_config(&format!("[{{rabbit, [{text}]}}]."), ORIGIN, &mut source),
        erlang::read_arguments(text, ORIGIN, &mut source),
        erlang::read_arguments(&format!("-rabbit {text}"), ORIGIN, &mut source),
        erlang::read_names(text, ORIGIN).map(drop),
    ];
    for refusal in outcomes.into_iter().filter_map(Result::err) {
        assert!(refusal.to_string().starts_with(ORIGIN));
    }
});
