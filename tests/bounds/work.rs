//! On one core, nothing that one client asks for holds up another vhost, and no cost grows faster than its job.

use std::fmt::Debug;
use std::io::Result;
use std::time::Duration;

use leveret_tests::loads::work;
use leveret_tests::{Bystander, Delays, PERSISTENT, Site, TRANSIENT};
use tempfile::TempDir;

use crate::{broker, is_long_form, scaled};

/// The system can stretch a measurement, as when it counts a page fault or an interrupt. A fault of ours shows in each.
const ATTEMPTS: usize = 3;

fn allowed(in_release_build: Duration) -> Duration {
    if is_long_form() { in_release_build } else { 15 * in_release_build }
}

fn observe<T>(load: impl Fn(&Site) -> Result<T>) -> (T, Delays) {
    let mut broker = broker();
    let in_memory = is_long_form().then(|| TempDir::new_in("/dev/shm").unwrap());
    if let Some(directory) = &in_memory {
        broker.data_dir = directory.path().join("data");
    }
    broker.confine_to_one_core();
    broker.start();
    let bystander = Bystander::start(&broker, if in_memory.is_some() { &PERSISTENT } else { &TRANSIENT }).unwrap();
    let outcome = load(&Site::create(&broker, "load").unwrap()).unwrap();
    let waits = bystander.finish().unwrap();
    drop(broker);
    (outcome, waits.longest)
}

#[track_caller]
fn stays_within<T: Debug>(limits: Delays, load: impl Fn(&Site) -> Result<T>) -> T {
    for _ in 0..ATTEMPTS {
        let (outcome, delays) = observe(&load);
        println!("{outcome:.1?}, {delays:.1?}");
        if delays.round_trip <= allowed(limits.round_trip) && delays.timer <= allowed(limits.timer) {
            return outcome;
        }
    }
    panic!("the bystander was held up in each attempt");
}

#[track_caller]
fn holds_up_nobody<T: Debug>(load: impl Fn(&Site) -> Result<T>) -> T {
    stays_within(Delays::BOUNDS, load)
}

/// Ten times the job takes at most thirty times as long, which allows for caches. A square would take a hundred times.
#[track_caller]
fn is_linear_and_holds_up_nobody(load: fn(&Site, u64) -> Result<Duration>, full_size: u64) {
    let size = scaled(full_size);
    let large = holds_up_nobody(|site| load(site, size));
    let (small, _) = observe(|site| load(site, size / 10));
    assert!(large <= 30 * small, "{size} took {large:?}, and a tenth of that {small:?}");
}

#[test]
fn timers_that_fall_due_together_fire_within_a_second_under_load() {
    let queues = scaled(10_000).max(2000);
    // Timers fire earliest first, so the bystander's is one of them.
    let limits = Delays { timer: Duration::from_secs(1), ..Delays::BOUNDS };
    assert!(stays_within(limits, |site| work::timers_that_fall_due_together(site, queues)) < allowed(limits.timer));
}

#[test]
fn busy_streams_delay_no_timer() {
    holds_up_nobody(|site| work::busy_streams(site, scaled(50_000)));
}

#[test]
fn messages_past_the_costliest_filters() {
    is_linear_and_holds_up_nobody(work::costly_filters, 200);
}

#[test]
fn large_bodies_past_the_costliest_searches() {
    is_linear_and_holds_up_nobody(work::costly_searches, 100);
}

#[test]
fn queues_whose_names_make_a_policy_backtrack() {
    is_linear_and_holds_up_nobody(work::backtracking_policy, 100);
}

#[test]
fn a_policy_among_a_thousand_and_many_queues() {
    is_linear_and_holds_up_nobody(work::policy_among_many, 100_000);
}

#[test]
fn deleting_a_queue_with_many_consumers() {
    is_linear_and_holds_up_nobody(work::deleting_consumers, 200_000);
}

#[test]
fn deleting_a_queue_with_many_bindings() {
    is_linear_and_holds_up_nobody(work::deleting_bindings, 1_000_000);
}

#[test]
fn closing_many_exclusive_queues() {
    is_linear_and_holds_up_nobody(work::closing_exclusive_queues, 100_000);
}

#[test]
fn deleting_a_vhost_with_many_queues() {
    is_linear_and_holds_up_nobody(work::deleting_a_vhost, 100_000);
}

#[test]
fn idle_readers_do_not_make_a_replay_costlier() {
    let beside = holds_up_nobody(|site| work::replay_beside_idle_readers(site, 5000));
    let (alone, _) = observe(|site| work::replay_beside_idle_readers(site, 0));
    assert!(beside < 3 * alone, "{beside:?} against {alone:?}");
}
