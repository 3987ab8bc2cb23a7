use super::*;

#[test]
fn entries_are_taken_in_order_and_stay_unacked_until_settled() {
    let fixture = Fixture::with_entries(3);
    assert_eq!(fixture.take(true), Some(Delivery { number: 0, redelivered: false }));
    assert_eq!(fixture.take(false), Some(Delivery { number: 1, redelivered: false }));
    assert_eq!(fixture.log().ready(), tally(1));
    assert_eq!(fixture.log().unacked(), tally(1));
    assert_eq!(fixture.log().oldest_unacked(), Some(&payload(0)));

    fixture.log().settle(seq(0));
    assert_eq!(fixture.log().unacked(), tally(0));
    assert_eq!(fixture.log().fetch(seq(0)), Next::Nothing);
    assert_eq!(fixture.drain(), [2]);
    assert_eq!(fixture.charged_bytes(), 0);
}

#[test]
fn an_entry_that_is_put_back_keeps_its_place_and_is_redelivered() {
    let fixture = Fixture::with_entries(4);
    fixture.take_many(3, true);
    fixture.log().put_back(seq(2));
    fixture.log().put_back(seq(0));
    assert_eq!(fixture.take(false), Some(Delivery { number: 0, redelivered: true }));
    assert_eq!(fixture.take(false), Some(Delivery { number: 2, redelivered: true }));
    assert_eq!(fixture.take(false), Some(Delivery { number: 3, redelivered: false }));
}

#[test]
fn only_an_unacked_entry_can_be_settled_or_put_back() {
    let fixture = Fixture::with_entries(2);
    fixture.take(true);
    fixture.log().put_back(seq(0));
    for number in 0..3 {
        fixture.log().put_back(seq(number));
        fixture.log().settle(seq(number));
    }
    assert_eq!(fixture.log().ready(), tally(2));
    assert_eq!(fixture.drain(), [0, 1]);
}

#[test]
fn an_entry_that_is_set_aside_stays_ready_and_is_not_redelivered() {
    let fixture = Fixture::with_entries(3);
    assert_eq!(fixture.peek_fresh(), Some(0));
    fixture.log().set_aside();
    assert_eq!(fixture.peek_fresh(), Some(1));
    fixture.log().take(seq(1), false);
    assert_eq!(fixture.log().ready(), tally(2));
    assert!(fixture.log().aside().iter().eq(&[seq(0)]));
    assert_eq!(fixture.take(true), Some(Delivery { number: 0, redelivered: false }));
}

#[test]
fn a_purge_spares_unacked_entries_and_their_counts() {
    let fixture = Fixture::with_entries(5);
    fixture.take_many(2, true);
    let count = DeliveryCount { returns: 1, not_before: Timestamp::EPOCH };
    fixture.log().set_delivery_count(seq(0), count);
    fixture.log().set_delivery_count(seq(1), count);
    fixture.log().put_back(seq(0));
    fixture.log().purge();
    assert_eq!(fixture.log().ready(), tally(0));
    assert_eq!(fixture.log().delivery_count(seq(0)), DeliveryCount::default());
    assert_eq!(fixture.log().delivery_count(seq(1)), count);
    fixture.log().put_back(seq(1));
    assert_eq!(fixture.drain(), [1]);
}

#[test]
fn journalling_says_what_has_been_added_to() {
    let fixture = Fixture::new();
    fixture.log().push(payload(0), None);
    let (position, backpressure) = fixture.log().journal_changes(true);
    assert_eq!(position, Position::default());
    assert_eq!(backpressure, Backpressure { journal: false, replies: false, pools: [false, true] });

    let section = fixture.store.atomic_section();
    let mut body = None;
    section.put_bodies([(&payload(1), &mut body)]);
    fixture.log().push(payload(1), body);
    let (position, backpressure) = fixture.log().journal_changes(false);
    assert_eq!(position, section.position());
    assert_eq!(backpressure, Backpressure { journal: true, replies: false, pools: [true, false] });
    assert_eq!(fixture.charged_bytes(), fixture.log().resident_bytes());
}
