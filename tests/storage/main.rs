//! The storage guarantees, on the real binary. `docs/testing.md` describes the long forms.
#![cfg(target_os = "linux")]

mod backlogs;
mod damage;
mod disk_use;
mod failed_io;
mod faults;
mod fixture;
mod full_disk;
mod kills;
mod reclamation;

use std::env;
use std::ffi::OsString;

use leveret_tests::{Broker, Message, body};

fn binary() -> OsString {
    env::var_os("LEVERET_BINARY").unwrap_or(env!("CARGO_BIN_EXE_leveret-under-test").into())
}

fn broker() -> Broker {
    Broker::new(binary())
}

fn setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

/// The seed is printed, which `cargo test` shows on a failure.
fn seeded() -> fastrand::Rng {
    let seed = setting("LEVERET_SEED", 1);
    println!("LEVERET_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Verifies bodies of series 0, and returns their numbers.
fn numbers(deliveries: &[Message]) -> Vec<u64> {
    deliveries.iter().map(|delivery| body::verify(0, &delivery.body)).collect()
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window[0] == part[0] && window == part)
}
