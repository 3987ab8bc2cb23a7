//! No client can stall the real binary or run it out of memory. These tests count processor time and bytes, so a busy
//! machine does not fail them. `docs/testing.md` describes their long form.
#![cfg(target_os = "linux")]

mod logging;
mod logins;
mod memory;
mod work;

use std::env;

use leveret_tests::Broker;

fn broker() -> Broker {
    Broker::new(env::var_os("LEVERET_BINARY").unwrap_or(env!("CARGO_BIN_EXE_leveret-under-test").into()))
}

/// The long form is for a release build. The short one has a tenth of its sizes, and allows for a debug build.
fn is_long_form() -> bool {
    env::var_os("LEVERET_FULL_SIZE").is_some()
}

fn scaled(full_size: u64) -> u64 {
    if is_long_form() { full_size } else { full_size / 10 }
}
