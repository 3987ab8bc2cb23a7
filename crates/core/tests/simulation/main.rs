//! A seeded crash simulation: the real broker on a faulty disk, against a simple model. It has two workloads.
//!
//! In [`clients`], the model knows exactly what the broker holds. After a crash, what is recovered must be what the
//! model held after *some* operation, and not one before the last that was confirmed. That one check covers loss,
//! invention, order, resurrection and atomicity.
//!
//! In [`services`], the broker also delivers and removes messages by itself, at moments that depend on the disk. So
//! the model follows each message, and knows what may have become of it.
//!
//! `SIMULATION_SEED` is the first seed, and `SIMULATION_CRASHES` is how many crashes each workload is to cover.

mod clients;
mod fixtures;
mod machine;
mod model;
mod services;

use std::panic::{AssertUnwindSafe, catch_unwind};

use leveret_store::SimulatedDisk;

use crate::clients::Clients;
use crate::machine::{Survived, Workload};
use crate::services::Services;
use crate::services::events::Events;

const LIVES_PER_SEED: u64 = 25;
const USUAL_CRASHES: u64 = 250;

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// The error says what went wrong.
fn simulate<W: Workload>(seed: u64, sabotage: fn(&SimulatedDisk)) -> Result<Survived<W>, String> {
    catch_unwind(AssertUnwindSafe(|| machine::run(seed, LIVES_PER_SEED, sabotage)))
        .map_err(|panic| panic.downcast::<String>().map_or_else(|_| "a panic".into(), |text| *text))
}

/// Runs one seed after another, and shows `finish` what each has left. Returns how many crashes there were.
fn survive_crashes<W: Workload>(mut finish: impl FnMut(W::Memory)) -> u64 {
    let first = variable("SIMULATION_SEED", 1);
    let wanted = variable("SIMULATION_CRASHES", USUAL_CRASHES);
    let mut seed = first;
    let mut crashes = 0;
    while crashes < wanted {
        let survived =
            simulate::<W>(seed, |_| {}).unwrap_or_else(|_| panic!("failed; repeat it with SIMULATION_SEED={seed}"));
        crashes += survived.crashes;
        finish(survived.memory);
        seed += 1;
    }
    println!("survived {crashes} crashes, with seeds {first} to {}", seed - 1);
    crashes
}

#[test]
fn nothing_confirmed_is_lost_in_any_crash() {
    survive_crashes::<Clients>(drop);
}

#[test]
fn a_message_leaves_its_queue_only_for_a_reason_and_stays_away() {
    let mut events = Events::default();
    let crashes = survive_crashes::<Services>(|ledger| events.add(&ledger.events));
    println!("{events:#?}");
    if crashes >= USUAL_CRASHES {
        assert_eq!(events.missing(), [], "these never happened, so nothing has checked them");
    }
}

/// A check that cannot fail proves nothing.
fn assert_noticed<W: Workload>(sabotage: fn(&SimulatedDisk)) {
    let failure =
        (1..=20).find_map(|seed| simulate::<W>(seed, sabotage).err()).expect("the missing sync went unnoticed");
    assert!(failure.starts_with("data lost"), "{failure}");
}

#[test]
fn fails_without_the_journal_sync() {
    assert_noticed::<Clients>(|disk| disk.skip_file_syncs("journal"));
    assert_noticed::<Services>(|disk| disk.skip_file_syncs("journal"));
}

#[test]
fn fails_without_the_segment_sync() {
    assert_noticed::<Clients>(|disk| disk.skip_file_syncs("segments"));
    assert_noticed::<Services>(|disk| disk.skip_file_syncs("segments"));
}

#[test]
fn fails_without_the_directory_sync() {
    assert_noticed::<Clients>(SimulatedDisk::skip_directory_syncs);
    assert_noticed::<Services>(SimulatedDisk::skip_directory_syncs);
}
