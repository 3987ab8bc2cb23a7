//! Batches by their numbers, and a store that has nothing else.

use super::*;

fn numbers_from(fixture: &Fixture, first: u64) -> Result<Vec<u64>, StoreError> {
    let mut feed = fixture.store.feed(Position::new(first))?;
    Ok(std::iter::from_fn(|| feed.read().unwrap()).map(|batch| batch.number().get()).collect())
}

#[test]
fn numbers_last_over_checkpoints_and_restarts_and_can_be_read_from_while_they_are_kept() {
    let mut fixture = Fixture::with_config(REFERRING);
    for _ in 0..3 {
        fixture.push(200, true);
        fixture.store.flush().unwrap();
        fixture.store.checkpoint().unwrap();
        fixture = fixture.crash();
    }
    let last = fixture.store.synced().get();
    assert!(last >= 3 && fixture.disk.list(JOURNAL).unwrap().len() > 3);
    for first in 1..=last + 1 {
        assert_eq!(numbers_from(&fixture, first).unwrap(), numbers(first..last + 1));
    }

    let feed = fixture.store.feed(Position::new(1)).unwrap();
    fixture.drain();
    fixture.store.checkpoint().unwrap();
    assert!(numbers_from(&fixture, 1).is_ok());
    drop(feed);
    fixture.store.checkpoint().unwrap();
    assert!(matches!(numbers_from(&fixture, 1), Err(StoreError::NotKept(1))));
}

#[test]
fn a_batch_that_is_not_the_next_is_refused() {
    let fixture = Fixture::with_entries(1);
    fixture.store.flush().unwrap();
    let batch = fixture.store.feed(Position::new(1)).unwrap().read().unwrap().unwrap();
    let (follower, _) = Store::open(Arc::new(SimulatedDisk::new(2, || ())), COPYING).unwrap();
    follower.follow(&batch).and_then(|()| follower.flush()).unwrap();
    assert!(matches!(follower.follow(&batch), Err(StoreError::OutOfOrder { given: 1, expected: 2 })));
}

#[test]
fn numbers_that_a_checkpoint_has_seen_transient_entries_use_are_used_up_for_the_follower_too() {
    let fixture = Fixture::new();
    let mut follower = Follower::of(&fixture);
    fixture.push(1, true);
    fixture.push(50, false);
    fixture.store.allocate_log_ids(7);
    fixture.store.checkpoint().unwrap();
    let promoted = follower.catch_up(&fixture);
    assert_eq!(promoted.log().next_seq(), seq(51));
    assert_eq!(promoted.store.allocate_log_ids(1), LogId(9));
}

#[test]
fn a_trim_ends_at_the_same_entry_whatever_the_segments_are() {
    let fixture = Fixture::new();
    let mut follower = Follower::of(&fixture);
    for round in 1..20 {
        fixture.push(50, true);
        fixture.spill();
        fixture.log().trim(|_, rest| rest.count >= 100);
        fixture.journal_changes();
        let promoted = follower.catch_up(&fixture);
        assert_eq!(promoted.log().ready(), fixture.log().ready());
        assert_eq!(promoted.scan_from(0), fixture.scan_from(0));
        if round % 3 == 0 {
            follower.store.checkpoint().unwrap();
        }
    }
    assert!(fixture.log().ready().count < 150);
}

#[test]
fn a_destroyed_log_leaves_the_follower_too() {
    let fixture = Fixture::new();
    let mut follower = Follower::of(&fixture);
    fixture.push(100, true);
    follower.catch_up(&fixture);
    follower.store.checkpoint().unwrap();
    fixture.owner.0.lock().take().unwrap().destroy();
    assert_eq!(follower.catch_up(&fixture).drain(), []);
    follower.store.checkpoint().unwrap();
    assert_eq!(follower.disk.list(SEGMENTS).unwrap(), [""; 0]);
}
