//! Bodies that stay in the journal, and the files that they keep.

use super::*;

/// What a payload takes of a journal file.
const STORED_BYTES: u64 = BODY_BYTES as u64 + 20;

fn referring() -> Fixture {
    Fixture::with_config(REFERRING)
}

/// Fills this many files, with 200 entries each.
fn filled(files: u64) -> Fixture {
    let fixture = referring();
    for _ in 0..files {
        fixture.push(200, true);
        fixture.spill();
        fixture.store.checkpoint().unwrap();
    }
    fixture
}

impl Fixture {
    /// Pushes entries whose bodies have those of other logs between them.
    fn push_scattered(&self, count: u64, is_shared: bool) {
        let section = self.store.atomic_section();
        for _ in 0..count {
            let payload = payload(self.log().next_seq().get());
            let mut bodies = [None; 6];
            section.put_bodies(bodies.iter_mut().map(|body| (&payload, body)));
            bodies[0].iter_mut().for_each(|body| body.note_takers(if is_shared { 3 } else { 2 }));
            self.log().push(payload, bodies[0]);
        }
        self.journal_changes();
    }
}

#[test]
fn a_run_of_bodies_is_referred_to_and_not_written_again() {
    let fixture = filled(3);
    assert!(fixture.bytes_in(SEGMENTS) < 600 * 10);
    assert_eq!(fixture.restart_cleanly().drain(), numbers(0..600));
}

#[test]
fn scattered_bodies_are_copied_unless_they_are_shared() {
    for is_shared in [false, true] {
        let fixture = referring();
        fixture.push_scattered(100, is_shared);
        fixture.store.checkpoint().unwrap();
        assert_eq!(fixture.bytes_in(SEGMENTS) > 100 * u64::from(BODY_BYTES), !is_shared);
        assert_eq!(fixture.restart_cleanly().drain(), numbers(0..100));
    }
}

#[test]
fn nothing_refers_to_a_body_that_is_not_in_its_file_yet() {
    let fixture = referring();
    fixture.push(100, true);
    fixture.store.spill().unwrap();
    assert_eq!(fixture.log().len_in_memory(), 100);
    fixture.spill();
    assert!(fixture.log().len_in_memory() < 20);
}

#[test]
fn a_shallow_log_has_no_file_however_long_it_is_used() {
    let fixture = referring();
    fixture.push_scattered(3, false);
    for _ in 0..100 {
        fixture.push_scattered(1, false);
        fixture.store.checkpoint().unwrap();
        fixture.take(false);
        assert_eq!(fixture.segment_files(), [""; 0]);
    }
    assert_eq!(fixture.restart_cleanly().drain(), numbers(100..103));
}

#[test]
fn files_are_freed_once_they_are_drained_and_then_used_again() {
    let fixture = filled(6);
    assert_eq!(fixture.drain(), numbers(0..1200));
    fixture.come_to_rest();
    assert_eq!(fixture.disk.list(JOURNAL).unwrap().len(), 2);
    fixture.push(200, true);
    fixture.store.checkpoint().unwrap();
    assert_eq!(fixture.disk.list(JOURNAL).unwrap().len(), 2);
    assert_eq!(fixture.crash().drain(), numbers(1200..1400));
}

#[test]
fn one_old_entry_in_each_file_pins_only_its_share() {
    let fixture = filled(6);
    for _ in 0..6 {
        fixture.take(true);
        fixture.take_many(199, false);
    }
    fixture.come_to_rest();
    assert_eq!(fixture.disk.list(JOURNAL).unwrap().len(), 1);
    assert!(fixture.bytes_in(BODIES) < 6 * 2 * STORED_BYTES);
    assert_eq!(fixture.crash().drain(), [0, 200, 400, 600, 800, 1000]);
}

#[test]
fn a_file_is_rewritten_each_time_that_half_of_it_is_gone() {
    let fixture = filled(1);
    let remove = |step, rest| fixture.remove(&Vec::from_iter((0..200).filter(|number| number % step == rest)), true);
    remove(4, 0);
    fixture.come_to_rest();
    assert_eq!(fixture.bytes_in(BODIES), 0);
    remove(2, 1);
    fixture.come_to_rest();
    assert!((50 * STORED_BYTES..55 * STORED_BYTES).contains(&fixture.bytes_in(BODIES)));
    remove(8, 2);
    remove(16, 6);
    fixture.come_to_rest();
    assert!(fixture.bytes_in(BODIES) < 13 * STORED_BYTES);
    assert!(fixture.crash().drain().into_iter().eq((14..200).step_by(16)));
}

#[test]
fn what_is_live_is_judged_by_the_last_checkpoint() {
    let fixture = filled(1);
    fixture.come_to_rest();
    fixture.take_many(199, false);
    fixture.store.reclaim().unwrap();
    assert_eq!(fixture.cut_power().drain(), numbers(0..200));
}

#[test]
fn a_backup_has_the_bodies_that_are_referred_to_in_either_kind_of_file() {
    let fixture = filled(2);
    fixture.take_many(190, false);
    fixture.come_to_rest();
    fixture.push(5, true);
    let copy = SimulatedDisk::new(1, || ());
    fixture.store.back_up(Arc::new(copy.clone())).unwrap();
    copy.cut_power();
    let copy = Fixture::open(copy, true, REFERRING);
    assert!(copy.bytes_in(BODIES) > 0);
    assert_eq!(copy.drain(), numbers(190..405));
}

#[test]
fn a_full_disk_is_drained_by_a_store_that_starts_on_it() {
    // The reserve has to hold a few commits of the catalog.
    let config = Config { generation_bytes: 2 << 20, ..REFERRING };
    let fixture = Fixture::with_config(config);
    for _ in 0..3 {
        fixture.push(5000, true);
        fixture.store.checkpoint().unwrap();
    }
    fixture.push(3000, true);
    fixture.store.flush().unwrap();
    let full = fixture.disk.used_bytes();
    fixture.disk.limit_to(full);

    let fixture = fixture.kill();
    // Each flush takes a block, so these are more than any one file has room for.
    for first in (0..18_000).step_by(20) {
        assert_eq!(fixture.take_many(20, false), numbers(first..first + 20));
        fixture.store.flush().unwrap();
        if first % 100 == 0 {
            fixture.store.checkpoint().unwrap();
        }
    }
    fixture.come_to_rest();
    assert!(fixture.disk.used_bytes() < full / 2);
}

#[test]
fn a_batch_that_does_not_fit_leaves_room_for_the_next_start() {
    let config = Config { generation_bytes: 2 << 20, ..REFERRING };
    let fixture = Fixture::with_config(config);
    fixture.push(100, true);
    fixture.store.flush().unwrap();
    fixture.disk.limit_to(fixture.disk.used_bytes());
    fixture.push(3000, true);
    assert!(fixture.store.flush().unwrap_err().is(std::io::ErrorKind::StorageFull));
    let fixture = fixture.kill();
    assert_eq!(fixture.drain(), numbers(0..100));
    fixture.store.close().unwrap();
}

#[test]
fn transient_entries_that_a_checkpoint_has_no_room_for_leave_enough_for_the_next_start() {
    let fixture = Fixture::with_config(Config { generation_bytes: 2 << 20, ..REFERRING });
    fixture.push(5000, false);
    fixture.push(1000, true);
    fixture.store.flush().unwrap();
    fixture.disk.limit_to(fixture.disk.used_bytes());
    assert!(fixture.store.checkpoint().unwrap_err().is(std::io::ErrorKind::StorageFull));
    let has_stopped = (0..1000).any(|_| {
        fixture.store.define(vec![(vec![1], None)]);
        fixture.store.flush().is_err()
    });
    assert!(has_stopped);

    let fixture = fixture.kill();
    fixture.store.checkpoint().unwrap();
    assert_eq!(fixture.segment_files(), [""; 0]);
    assert_eq!(fixture.drain(), numbers(5000..6000));
    fixture.store.close().unwrap();
}

#[test]
fn a_spill_leaves_the_last_of_the_disk_alone() {
    let fixture = referring();
    fixture.disk.limit_to(fixture.disk.used_bytes() + 2 * REFERRING.generation_bytes);
    fixture.push(1000, false);
    assert!(fixture.store.spill().unwrap_err().is(std::io::ErrorKind::StorageFull));
    assert!(fixture.store.free_disk_bytes().unwrap() > REFERRING.generation_bytes / 4);
    assert!(fixture.store.hold_if_flooded(true, Waker::noop()));
    assert_eq!(fixture.drain(), numbers(0..1000));
}

#[test]
fn each_copy_of_a_transient_payload_is_owed_to_the_disk() {
    let fixture = Fixture::with_config(Config { waiting_bytes: 1 << 20, ..REFERRING });
    let shared = Payload::new(Timestamp::EPOCH, 0, &[&[0; 10_000]]);
    let _in_other_logs = vec![shared.clone(); 99];
    fixture.log().push(shared, None);
    fixture.journal_changes();
    fixture.spill();
    assert!(fixture.charged_bytes() < 1000);
    assert_eq!(fixture.store.owed_disk_bytes(), fixture.log().resident_bytes() as u64);
    fixture.log().purge();
    fixture.journal_changes();
    assert_eq!(fixture.store.owed_disk_bytes(), 0);
}
