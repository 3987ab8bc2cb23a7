//! A seeded crash simulation: the real broker on a faulty disk, against a simple model. It has two workloads.
//!
//! In [`clients`], the model knows exactly what the broker holds. After a crash, what is recovered must be what the
//! model held after *some* operation, and not one before the last that was confirmed. That one check covers loss,
//! invention, order, resurrection and atomicity.
//!
//! In [`services`], the broker also delivers and removes messages by itself, at moments that depend on the disk. So
//! the model follows each message, and knows what may have become of it.
//!
//! Beside both, a [`follower`] is given the journal's batches, and must come to hold the same. [`migration`] crashes while
//! it opens directories of format 1.
//!
//! `SIMULATION_SEED` is the first seed, and `SIMULATION_CRASHES` is how many crashes each workload is to cover.

mod clients;
mod fixtures;
mod follower;
mod machine;
mod migration;
mod model;
mod services;

use std::panic::{AssertUnwindSafe, catch_unwind};

use leveret_store::SimulatedDisk;

use crate::clients::Clients;
use crate::machine::{Coverage, Survived, Workload};
use crate::migration::Sample;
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
    let mut coverage = Coverage::default();
    while crashes < wanted {
        let survived =
            simulate::<W>(seed, |_| {}).unwrap_or_else(|_| panic!("failed; repeat it with SIMULATION_SEED={seed}"));
        crashes += survived.crashes;
        coverage += survived.coverage;
        finish(survived.memory);
        seed += 1;
    }
    println!("survived {crashes} crashes, with seeds {first} to {}: {coverage:?}", seed - 1);
    if crashes >= USUAL_CRASHES {
        assert!(coverage.rewrites > 0 && coverage.follower_crashes > 0 && coverage.brokers_on_follower > 0);
    }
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

#[test]
fn a_crash_at_any_step_of_the_migration_loses_nothing() {
    let samples = Sample::all();
    let wanted = variable("SIMULATION_CRASHES", USUAL_CRASHES) / 4;
    let mut crashes = 0;
    for (seed, sample) in (variable("SIMULATION_SEED", 1)..).zip(samples.iter().cycle()) {
        crashes += sample.migrate(seed, |_| {});
        if crashes >= wanted && seed >= samples.len() as u64 {
            return println!("survived {crashes} crashes in migrations");
        }
    }
    panic!("the archive is empty");
}

#[test]
fn the_migration_fails_without_any_of_its_syncs() {
    let samples = Sample::all();
    let sabotages: [fn(&SimulatedDisk); 3] = [
        |disk| disk.skip_file_syncs("journal/"),
        |disk| disk.skip_file_syncs("catalog"),
        SimulatedDisk::skip_directory_syncs,
    ];
    for sabotage in sabotages {
        let fails = |(seed, sample): (u64, &Sample)| catch_unwind(|| sample.migrate(seed, sabotage)).is_err();
        assert!((1..=40).zip(samples.iter().cycle()).any(fails), "the missing sync went unnoticed");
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
fn fails_without_the_sync_of_a_rewritten_file() {
    assert_noticed::<Clients>(|disk| disk.skip_file_syncs("bodies"));
    assert_noticed::<Services>(|disk| disk.skip_file_syncs("bodies"));
}

#[test]
fn fails_without_the_directory_sync() {
    assert_noticed::<Clients>(SimulatedDisk::skip_directory_syncs);
    assert_noticed::<Services>(SimulatedDisk::skip_directory_syncs);
}
