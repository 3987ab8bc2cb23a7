//! Opening a broker on definitions that today's checks would refuse.

use std::sync::Arc;

use leveret_codec::{FieldTable, FieldValue, Properties};
use leveret_store::{SimulatedDisk, Store, Timestamp};

use crate::broker::Broker;
use crate::model::arguments::Arguments;
use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::Kind;
use crate::model::permission::{Right, TopicPermission};
use crate::model::publication::Publication;
use crate::model::queue_spec::{QueueRecord, QueueSpec};
use crate::model::queue_type::QueueType;
use crate::runtime::time::Clock;
use crate::session::Session;
use crate::stored::keys::Key;

fn open(disk: &Arc<SimulatedDisk>) -> Arc<Broker> {
    let (store, definitions) = Store::open(disk.clone(), Default::default()).unwrap();
    Broker::open(store, definitions, Default::default(), Clock::Virtual(Arc::default())).unwrap()
}

fn arguments(key: &str, text: &str) -> Arguments {
    let mut table = FieldTable::default();
    table.insert(key.into(), FieldValue::LongString(text.into()));
    Arguments::new(&table).unwrap()
}

fn binding(source: &str, arguments: Arguments) -> Binding {
    let destination = "q".into();
    let routing_key = "".into();
    Binding { source: source.into(), destination_kind: Kind::Queue, destination, routing_key, arguments }
}

#[test]
fn what_todays_checks_refuse_is_kept_and_loses_no_message() {
    let disk = Arc::new(SimulatedDisk::new(1, || ()));
    let broker = open(&disk);
    broker.seed(None, &[], None).unwrap();
    let vhost = || "/".into();
    let queue = QueueSpec {
        name: "q".into(),
        durable: true,
        arguments: arguments("x-max-length", "ten"),
        ..Default::default()
    };
    let exchange = ExchangeSpec { name: "old".into(), kind: "x-withdrawn".into(), durable: true, ..Default::default() };
    let topics = TopicPermission { write: "(".into(), read: ".*".into() };
    let bindings = [
        binding("old", Arguments::default()),
        binding("amq.fanout", arguments("x-filter", "body ===")),
        binding("amq.headers", arguments("x-match", "most")),
    ];
    let mut changes = vec![
        Key::Queue { vhost: vhost(), name: "q".into() }.set(&QueueRecord::new(
            queue,
            QueueType::Classic,
            broker.store(),
        )),
        Key::Exchange { vhost: vhost(), name: "old".into() }.set(&exchange),
        Key::TopicPermission { vhost: vhost(), user: "guest".into(), exchange: "amq.topic".into() }.set(&topics),
    ];
    changes.extend(bindings.iter().map(|binding| Key::Binding { vhost: vhost(), binding: binding.clone() }.set(&())));
    broker.store().define(changes);
    broker.store().close().unwrap();
    open(&disk).store().close().unwrap();

    let broker = open(&disk);
    let session = Session::open(&broker, broker.user("guest").map(|user| user.identity.clone()), "/").unwrap();
    assert!(session.require_topic(Right::Write, "amq.topic", b"any").is_err());
    assert_eq!(session.vhost().bindings_to(Kind::Queue, "q").len(), bindings.len());
    let is_nacked = |exchange: &str| {
        let mut properties = Vec::new();
        Properties::default().encode(&mut properties);
        let draft = session.begin_message((exchange.as_bytes(), b"q"), &properties, 0, None).unwrap();
        let mut batch = vec![Publication::new(draft.finish(Timestamp::EPOCH))];
        session.publish(1, &mut batch, true, Timestamp::EPOCH).rest.unwrap();
        batch[0].is_refused
    };
    assert!(!is_nacked(""));
    for binding in bindings {
        let source = binding.source.clone();
        assert!(is_nacked(&source), "{source}");
        let _ = session.unbind(binding).unwrap();
        assert!(!is_nacked(&source), "{source}");
    }
}
