//! What a session with no connection hears of the broker.

use std::task::Waker;

use crate::broker::Broker;
use crate::model::audit::Actor;
use crate::runtime::alarms::Resources;
use crate::runtime::mailbox::Event;
use crate::session::Session;
use crate::session::inbox::Inbox;
use crate::tests::harness::{NOTHING, TestBroker};

fn guests_session(test: &TestBroker) -> Session {
    let identity = test.session.broker().log_in_without_password("guest", true).unwrap();
    Session::open(test.session.broker(), Some(identity), "/").unwrap()
}

fn news(inbox: &mut Inbox) -> Vec<String> {
    let describe = |event| match event {
        Event::Close(exception) => exception.detail.into(),
        other => format!("{other:?}"),
    };
    std::iter::from_fn(|| inbox.next_event()).map(describe).collect()
}

#[test]
fn it_hears_of_alarms_and_of_changes_to_its_own_permissions() {
    let test = TestBroker::with_queue(&[]);
    let mut guests = Inbox::new(&guests_session(&test), Waker::noop().clone());
    let mut operators = test.channel().inbox;
    assert!(test.session.broker().set_permission(&Actor::Operator, "/", "guest", None).unwrap().value);
    assert_eq!(news(&mut guests), ["PermissionsChanged"]);
    assert_eq!(news(&mut operators), NOTHING);
    test.session
        .broker()
        .update_resources(|resources| *resources = Resources { memory_used: 2, memory_limit: 1, ..*resources });
    assert_eq!(news(&mut guests), ["AlarmsChanged"]);
    assert_eq!(news(&mut operators), ["AlarmsChanged"]);
}

#[test]
fn it_is_told_to_end_whether_its_inbox_opens_before_or_after_the_cause() {
    let check = |cause: fn(&Broker), reason: &str| {
        let test = TestBroker::with_queue(&[]);
        let mut early = Inbox::new(&guests_session(&test), Waker::noop().clone());
        let session = guests_session(&test);
        cause(test.session.broker());
        let mut late = Inbox::new(&session, Waker::noop().clone());
        assert_eq!(news(&mut early), [reason]);
        assert_eq!(news(&mut late), [reason]);
    };
    check(|broker| assert!(broker.delete_user(&Actor::Operator, "guest").is_some()), "user 'guest' is deleted");
    check(|broker| assert!(broker.delete_vhost(&Actor::Operator, "/").is_ok()), "vhost '/' is deleted");
    check(Broker::begin_shutdown, "broker forced connection closure with reason 'shutdown'");
}
