use super::*;

#[test]
fn a_crash_keeps_what_is_persistent_and_unsettled() {
    let fixture = Fixture::with_entries(3);
    fixture.push(1, false);
    fixture.push(1, true);
    fixture.take(true);
    fixture.take(false);
    let fixture = fixture.crash();
    for number in [0, 2, 4] {
        assert_eq!(fixture.take(false), Some(Delivery { number, redelivered: true }));
    }
    assert_eq!(fixture.take(false), None);
}

/// How many of the entries are flagged, which must be the first ones.
fn flagged(fixture: &Fixture) -> usize {
    let flags = Vec::from_iter(std::iter::from_fn(|| fixture.take(false)).map(|delivery| delivery.redelivered));
    assert!(flags.is_sorted_by(|earlier, later| earlier >= later));
    flags.iter().filter(|flag| **flag).count()
}

#[test]
fn a_crash_flags_nothing_in_a_log_that_has_delivered_nothing() {
    assert_eq!(flagged(&Fixture::with_entries(500).crash()), 0);
}

#[test]
fn a_crash_flags_what_was_delivered_and_a_few_more() {
    let fixture = Fixture::with_entries(2000);
    for _ in 0..100 {
        fixture.take(true);
        fixture.store.flush().unwrap();
    }
    assert!((100..=150).contains(&flagged(&fixture.crash())));
}

#[test]
fn once_deliveries_have_paused_a_crash_flags_no_more_than_those() {
    let fixture = Fixture::with_entries(500);
    fixture.take_many(10, true);
    fixture.store.checkpoint().unwrap();
    fixture.store.checkpoint().unwrap();
    assert_eq!(flagged(&fixture.crash()), 10);
}

#[test]
fn a_delivery_waits_only_if_it_is_beyond_what_is_on_record() {
    let fixture = Fixture::with_entries(100);
    fixture.store.flush().unwrap();
    let must_wait = || fixture.log().deliverable_at() > fixture.store.synced();
    fixture.take(true);
    assert!(must_wait());
    fixture.store.flush().unwrap();
    fixture.take_many(30, true);
    assert!(!must_wait());
}

#[test]
fn an_entry_that_is_delivered_as_it_arrives_waits_for_nothing() {
    let fixture = Fixture::new();
    let section = fixture.store.atomic_section();
    let mut body = None;
    section.put_bodies([(&payload(0), &mut body)]);
    fixture.log().push(payload(0), body);
    fixture.take(true);
    drop(section);
    assert_eq!(fixture.log().deliverable_at(), Position::default());
    fixture.push(1, true);
    assert_eq!(flagged(&fixture.crash()), 1);
}

#[test]
fn a_clean_stop_knows_which_entries_were_taken() {
    let fixture = Fixture::with_entries(2);
    fixture.take(true);
    let fixture = fixture.restart_cleanly();
    assert_eq!(fixture.take(false), Some(Delivery { number: 0, redelivered: true }));
    assert_eq!(fixture.take(false), Some(Delivery { number: 1, redelivered: false }));
}

#[test]
fn transient_entries_do_not_come_back_from_a_segment() {
    let fixture = Fixture::with_entries(10);
    fixture.push(10, false);
    fixture.push(10, true);
    fixture.spill();
    let fixture = fixture.restart_cleanly();
    let expected = [numbers(0..10), numbers(20..30)].concat();
    let mut read = Vec::new();
    fixture.log().read_recovered(|payload| read.push(payload.arrived_at().as_millis())).unwrap();
    assert_eq!(read, expected);
    assert_eq!(fixture.drain(), expected);
}

#[test]
fn delivery_counts_survive_in_the_journal_and_in_a_checkpoint() {
    let fixture = Fixture::with_entries(1);
    fixture.take(true);
    let count = DeliveryCount { returns: 2, not_before: Timestamp::from_millis(500) };
    fixture.log().set_delivery_count(seq(0), count);
    let fixture = fixture.crash();
    assert_eq!(fixture.log().delivery_count(seq(0)), count);
    assert_eq!(fixture.restart_cleanly().log().delivery_count(seq(0)), count);
}

#[test]
fn purges_and_removals_are_replayed_over_a_checkpoint() {
    let fixture = Fixture::with_entries(50);
    fixture.store.checkpoint().unwrap();
    fixture.take_many(2, true);
    fixture.log().purge();
    fixture.push(3, true);
    fixture.remove(&[51], true);
    assert_eq!(fixture.crash().drain(), [0, 1, 50, 52]);
}

#[test]
fn a_log_that_is_not_durable_leaves_nothing_behind() {
    let fixture = Fixture::open(SimulatedDisk::new(1, || ()), false, COPYING);
    fixture.push(100, true);
    fixture.spill();
    let fixture = fixture.restart_cleanly();
    assert_eq!(fixture.drain(), []);
    fixture.store.checkpoint().unwrap();
    assert_eq!(fixture.segment_files(), [""; 0]);
}

#[test]
fn dropping_a_changed_log_stops_the_store() {
    let fixture = Fixture::with_entries(1);
    fixture.owner.0.lock().take();
    assert!(matches!(fixture.store.checkpoint(), Err(StoreError::Stopped)));
}
