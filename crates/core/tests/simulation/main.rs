//! A seeded crash simulation: the real broker on a faulty disk, against a simple model.
//!
//! After a crash, what is recovered must be exactly what the model held after *some* operation, and not one before the
//! last that was confirmed. That one check covers loss, invention, order, resurrection and atomicity.
//!
//! `SIMULATION_SEED` is the first seed, and `SIMULATION_CRASHES` is how many crashes to cover.

mod clients;
mod machine;
mod model;

use std::panic::{AssertUnwindSafe, catch_unwind};

use leveret_store::SimulatedDisk;

const LIVES_PER_SEED: u64 = 25;

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// The number of crashes survived, or what went wrong.
fn simulate(seed: u64, sabotage: fn(&SimulatedDisk)) -> Result<u64, String> {
    catch_unwind(AssertUnwindSafe(|| machine::run(seed, LIVES_PER_SEED, sabotage)))
        .map_err(|panic| panic.downcast::<String>().map_or_else(|_| "a panic".into(), |text| *text))
}

#[test]
fn nothing_confirmed_is_lost_in_any_crash() {
    let (first, wanted) = (variable("SIMULATION_SEED", 1), variable("SIMULATION_CRASHES", 250));
    let (mut seed, mut crashes) = (first, 0);
    while crashes < wanted {
        crashes += simulate(seed, |_| {}).unwrap_or_else(|_| panic!("failed; repeat it with SIMULATION_SEED={seed}"));
        seed += 1;
    }
    println!("survived {crashes} crashes, with seeds {first} to {}", seed - 1);
}

/// A check that cannot fail proves nothing.
fn assert_noticed(sabotage: fn(&SimulatedDisk)) {
    let failure = (1..=20).find_map(|seed| simulate(seed, sabotage).err()).expect("the missing sync went unnoticed");
    assert!(failure.starts_with("data lost"), "{failure}");
}

#[test]
fn fails_without_the_journal_sync() {
    assert_noticed(|disk| disk.skip_file_syncs("journal"));
}

#[test]
fn fails_without_the_segment_sync() {
    assert_noticed(|disk| disk.skip_file_syncs("segments"));
}

#[test]
fn fails_without_the_directory_sync() {
    assert_noticed(SimulatedDisk::skip_directory_syncs);
}
