//! Any text is read as `rabbitmq-env.conf`, or refused with a line that it has. What is read can be quoted and read again.
#![no_main]

use leveret_config::shell;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match shell::parse(text) {
        Ok(variables) => {
            let assignments =
                variables.iter().map(|(name, value)| format!("{name}='{}'\n", value.replace('\'', r"'\''")));
            assert_eq!(shell::parse(&String::from_iter(assignments)).unwrap(), variables);
        }
        Err(unsupported) => assert!((1..=text.lines().count()).contains(&unsupported.line)),
    }
});
