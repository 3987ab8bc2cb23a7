use super::*;

fn spilled(count: u64) -> Fixture {
    let fixture = Fixture::with_entries(count);
    fixture.spill();
    fixture
}

#[test]
fn a_backlog_leaves_memory_and_comes_back_in_order() {
    let fixture = spilled(200);
    assert!(fixture.log().resident_bytes() <= COPYING.waiting_bytes);
    assert!(fixture.log().segment_count() > 3);
    assert_eq!(fixture.log().ready(), tally(200));
    assert_eq!(fixture.log().peek(), Next::Loading);
    assert_eq!(fixture.drain(), numbers(0..200));

    fixture.store.checkpoint().unwrap();
    assert_eq!(fixture.segment_files(), [""; 0]);
}

#[test]
fn an_unacked_entry_is_read_again_after_its_payload_was_evicted() {
    let fixture = Fixture::with_entries(100);
    fixture.take_many(50, true);
    fixture.spill();
    assert_eq!(fixture.log().resident(seq(7)), None);
    fixture.log().put_back(seq(7));
    assert_eq!(fixture.log().fetch(seq(7)), Next::Loading);
    assert_eq!(fixture.take(true), Some(Delivery { number: 7, redelivered: true }));
}

#[test]
fn a_purge_overtakes_a_read() {
    let fixture = spilled(100);
    assert_eq!(fixture.log().peek(), Next::Loading);
    let refill = fixture.log().pager().plan_refill().unwrap();
    let chunk = fixture.store.shared.segments.reader.lock().read(&refill.plan, usize::MAX).unwrap().ok().unwrap();
    fixture.log().purge();
    fixture.push(1, true);
    fixture.log().pager().record_refill(&refill, chunk);
    assert_eq!(fixture.drain(), [100]);
}

#[test]
fn entries_that_are_settled_during_their_write_do_not_come_back() {
    let fixture = Fixture::with_entries(6);
    fixture.store.flush().unwrap();
    let Next::Ready(mut write) = fixture.log().pager().plan_write(Sequence::MAX) else { panic!("nothing to write") };
    fixture.store.shared.segments.writer.lock().write(&mut write.plan).unwrap();
    fixture.take(false);
    fixture.remove(&[3], true);
    fixture.log().pager().record_write(&mut write);
    fixture.log().pager().evict_written();
    assert_eq!(fixture.log().resident_bytes(), 0);
    assert_eq!(fixture.drain(), [1, 2, 4, 5]);
}

#[test]
fn a_scan_sees_ready_entries_wherever_they_are_and_takes_none() {
    let fixture = Fixture::with_entries(100);
    fixture.take_many(3, true);
    fixture.log().put_back(seq(1));
    fixture.spill();
    fixture.peek_fresh();
    assert_eq!(fixture.scan_from(0), [vec![1], numbers(3..100)].concat());
    assert_eq!(fixture.scan_from(60), numbers(60..100));
    assert_eq!(fixture.log().ready(), tally(98));
}

#[test]
fn ready_entries_are_removed_once_wherever_they_are() {
    let fixture = spilled(100);
    fixture.push(2, true);
    fixture.take_many(2, true);
    fixture.log().put_back(seq(1));
    fixture.peek_fresh();
    // Unacked, aside, in the head, in the gap and in the tail.
    let chosen = [0, 1, 2, 50, 100];
    assert_eq!(fixture.remove(&chosen, true), [false, true, true, true, true]);
    assert_eq!(fixture.remove(&chosen, true), [false; 5]);
    assert_eq!(fixture.drain(), [numbers(3..50), numbers(51..100), vec![101]].concat());
}

#[test]
fn trimming_drops_whole_segments_but_never_the_last() {
    let fixture = spilled(200);
    fixture.log().trim(|newest, _| newest < Timestamp::from_millis(50));
    assert_eq!(fixture.scan_from(0), numbers(36..200));
    fixture.log().trim(|_, rest| rest.count >= 100);
    assert_eq!(fixture.scan_from(0), numbers(72..200));
    fixture.log().trim(|_, _| true);
    assert_eq!(fixture.scan_from(0), numbers(180..200));
    fixture.store.checkpoint().unwrap();
    assert_eq!(fixture.segment_files().len(), 1);
}

#[test]
fn a_time_leads_to_the_start_of_its_segment() {
    let fixture = spilled(200);
    assert_eq!(fixture.log().seq_near_time(Timestamp::EPOCH), Sequence::FIRST);
    assert_eq!(fixture.log().seq_near_time(Timestamp::from_millis(80)), seq(72));
}

#[test]
fn a_segment_that_one_entry_keeps_is_rewritten() {
    let fixture = spilled(100);
    fixture.take_many(5, false);
    fixture.take(true);
    fixture.drain();
    fixture.store.checkpoint().unwrap();
    let before = fixture.segment_files();
    fixture.store.checkpoint().unwrap();
    let after = fixture.segment_files();
    assert_eq!(after.len(), 1);
    assert_ne!(after, before);
    assert!(fixture.log().chain.segments()[0].len < 2 * BODY_BYTES);
    assert_eq!(fixture.restart_cleanly().drain(), [5]);
}

#[test]
fn a_checkpoint_writes_only_the_rows_that_have_changed() {
    let fixture = spilled(400);
    fixture.remove(&Vec::from_iter((0..400).step_by(3)), true);
    fixture.store.checkpoint().unwrap();
    fixture.remove(&[200], true);
    let generation = fixture.store.shared.journal.generation();
    let snapshot = crate::log::Snapshot::take(&mut fixture.log(), generation, false, &mut Default::default()).unwrap();
    assert!(fixture.log().segment_count() > 10);
    assert!(matches!(&snapshot.rows[..], [row] if row.holes.contains(seq(200)) && !row.holes.contains(seq(0))));
}

#[test]
fn a_destroyed_log_gives_up_its_files_and_its_memory() {
    let fixture = spilled(100);
    let log = fixture.owner.0.lock().take().unwrap();
    log.destroy();
    fixture.store.checkpoint().unwrap();
    assert_eq!(fixture.segment_files(), [""; 0]);
    assert_eq!(fixture.charged_bytes(), 0);
}
