use std::sync::Arc;
use std::time::{Duration, Instant};

use leveret_codec::{FieldTable, FieldValue, ReplyCode, TableWriter, Value};
use leveret_store::{Millis, SimulatedDisk, Store, Timestamp};

use super::*;
use crate::broker::Broker;
use crate::inspect::explain::{Cause, Explanation};
use crate::model::arguments::Arguments;
use crate::model::audit::Actor;
use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{Kind, Name};
use crate::model::pattern::Pattern;
use crate::model::permission::{Permission, TopicPermission};
use crate::model::publication::Publication;
use crate::model::queue_spec::QueueSpec;
use crate::runtime::time::Clock;
use crate::session::Session;

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn arguments(pairs: Pairs<'_>) -> Arguments {
    let mut table = FieldTable::default();
    pairs.iter().for_each(|(key, value)| _ = table.insert((*key).into(), FieldValue::LongString((*value).into())));
    Arguments::new(&table).unwrap()
}

fn with_headers(pairs: &[(&str, Value<'_>)]) -> Vec<u8> {
    let mut headers = TableWriter::default();
    let mut encoded = Vec::new();
    pairs.iter().for_each(|(key, value)| _ = headers.put(key.as_bytes(), *value));
    Properties { headers: Some(headers.as_table()), ..Properties::default() }.encode(&mut encoded);
    encoded
}

fn texts(explanation: &Explanation) -> Vec<&str> {
    explanation.near_misses.iter().map(|miss| &*miss.text).collect()
}

struct Site(Session);

impl Site {
    fn new() -> Self {
        let (store, definitions) = Store::open(Arc::new(SimulatedDisk::new(1, || ())), Default::default()).unwrap();
        let broker = Broker::open(store, definitions, Default::default(), Clock::Virtual(Arc::default())).unwrap();
        Self::in_vhost(&broker, "/")
    }

    fn in_vhost(broker: &Arc<Broker>, name: &str) -> Self {
        _ = broker.put_vhost(&Actor::Operator, name, |_| ()).unwrap();
        Self(Session::open(broker, None, name).unwrap())
    }

    fn exchange(&self, name: &str, kind: &str, pairs: Pairs<'_>) {
        let spec =
            ExchangeSpec { name: name.into(), kind: kind.into(), arguments: arguments(pairs), ..Default::default() };
        _ = self.0.declare_exchange(spec).unwrap();
    }

    /// The destination is an exchange if there is one of that name, and otherwise a queue.
    fn bind(&self, source: &str, destination: &str, key: &str, pairs: Pairs<'_>) {
        let destination_kind = if self.0.vhost.exchange(destination).is_some() { Kind::Exchange } else { Kind::Queue };
        if destination_kind == Kind::Queue {
            _ = self
                .0
                .declare_queue(QueueSpec { name: destination.into(), ..Default::default() }, Timestamp::EPOCH)
                .unwrap();
        }
        let source = source.into();
        let destination = destination.into();
        let routing_key = key.into();
        _ = self
            .0
            .bind(Binding { source, destination_kind, destination, routing_key, arguments: arguments(pairs) })
            .unwrap();
    }

    fn explain(&self, exchange: &str, key: &str) -> Explanation {
        explain(&self.0, exchange, key, &[], b"").unwrap()
    }

    /// Returns the queues that take the message, sorted.
    fn publish(&self, exchange: &str, key: &str, properties: &[u8], body: &[u8]) -> Vec<Name> {
        let message = trial_message(&self.0, exchange, key, properties, body).unwrap();
        self.0.publish(0, &mut vec![Publication::new(message)], false, Timestamp::EPOCH).rest.unwrap();
        let mut names: Vec<_> = self.0.vhost.queues().iter().map(|queue| queue.name().clone()).collect();
        names.retain(|name| self.0.purge_queue(name, Timestamp::EPOCH).unwrap().value > 0);
        names.sort();
        names
    }
}

#[test]
fn keys_that_nearly_match_are_put_into_words() {
    for (kind, pattern, key, text) in [
        ("topic", "order.*", "order.eu.paid", "`order.*` has 2 words and the key has 3; `order.#` would match"),
        ("topic", "order", "order.paid", "`order` has 1 word and the key has 2; `order.#` would match"),
        ("topic", "order.#.eu", "order", "`order.#.eu` needs at least 2 words and the key has 1"),
        ("topic", "Order.*", "order.paid", "`Order.*` differs from the key `order.paid` only in case"),
        ("topic", "#.paid", "order.eu.sent", "`#.paid` has `paid` where the key has `sent`"),
        ("topic", "order*", "orders", "a wildcard must be a whole word, so `*` is literal in `order*`"),
        ("topic", "a.b", "a.*", "`*` is literal in the key of a message, so `a.*` does not reach `a.b`"),
        ("topic", "user.*.new", "order", "no binding of exchange `x` matches the key `order`"),
        ("direct", "a.*", "a.b", "this exchange is direct, so `*` is literal; on a topic exchange `a.*` would match"),
        ("direct", "paid ", "paid", "`paid ` differs from the key `paid` only in whitespace"),
        ("direct", "order.paid", "order.piad", "`order.paid` has `paid` where the key has `piad`"),
        ("direct", "order.paid", "order_paid", "`order.paid` is spelt almost like the key `order_paid`"),
    ] {
        let site = Site::new();
        site.exchange("x", kind, &[]);
        site.bind("x", "q", pattern, &[]);
        let explanation = site.explain("x", key);
        assert_eq!(texts(&explanation), [text]);
        let binding = explanation.near_misses[0].binding.as_ref();
        assert_eq!(binding.map(|binding| &*binding.routing_key), (!text.starts_with("no ")).then_some(pattern));
    }
}

#[test]
fn failed_conditions_and_filters_say_why() {
    let site = Site::new();
    site.bind("amq.match", "a", "", &[("tries", "3")]);
    site.bind("amq.match", "b", "", &[("Region", "eu")]);
    site.bind("amq.match", "c", "", &[("x-filter", "has(body.amount) && body.amount > 1000")]);
    site.bind("amq.match", "d", "", &[("x-filter", "body.total > 1")]);
    let properties = with_headers(&[("tries", Value::Integer(3)), ("region", Value::String(b"eu"))]);
    let explanation = explain(&site.0, "amq.match", "", &properties, br#"{"amount": 12}"#).unwrap();
    let expected = [
        "the filter's `body.amount > 1000` is false: `body.amount` is 12",
        r#"the filter cannot be evaluated: there is no field "total""#,
        "header `tries` is the integer `3`, and the binding wants the string `3`",
        "there is no header `Region`, only `region`",
    ];
    assert_eq!(texts(&explanation), expected);
}

#[test]
fn only_publishing_counts_and_a_failed_filter_counts_once() {
    let site = Site::new();
    site.bind("amq.topic", "failing", "#", &[("x-filter", "body.a == 1")]);
    site.bind("amq.topic", "false", "#", &[("x-filter", "false")]);
    site.bind("amq.topic", "all", "#", &[]);
    let counts = || site.0.vhost.exchange("amq.topic").map(|report| (report.published_in, report.filter_errors));
    assert_eq!(site.explain("amq.topic", "a").queues, ["all".into()]);
    assert_eq!(
        (counts(), site.0.find_queue("all", Timestamp::EPOCH).unwrap().value.counts.messages),
        (Some((0, 0)), 0)
    );
    let mut copies = Vec::new();
    Value::String(b"b").encode(&mut copies);
    site.publish("amq.topic", "a", &with_headers(&[("CC", Value::Array(&copies))]), b"");
    assert_eq!(counts(), Some((1, 1)));
}

#[test]
fn the_route_goes_on_through_delays_and_alternates() {
    let site = Site::new();
    site.exchange("later", "x-delayed-message", &[("x-delayed-type", "fanout")]);
    site.exchange("orders", "direct", &[("alternate-exchange", "amq.fanout")]);
    site.exchange("lost", "direct", &[("alternate-exchange", "gone")]);
    site.bind("later", "orders", "", &[]);
    site.bind("amq.fanout", "rest", "", &[]);
    let explanation = explain(&site.0, "later", "k", &with_headers(&[("x-delay", Value::Integer(500))]), b"").unwrap();
    let visits = explanation.exchanges.iter().map(|visit| (&*visit.name, visit.delay_ms, visit.alternate.as_deref()));
    let expected = [
        ("later", Some(Millis::new(500)), None),
        ("later", None, None),
        ("orders", None, Some("amq.fanout")),
        ("amq.fanout", None, None),
    ];
    assert_eq!(Vec::from_iter(visits), expected);
    assert_eq!(Vec::from_iter(explanation.bindings.iter().map(|binding| &*binding.destination)), ["orders", "rest"]);
    assert_eq!(explanation.queues, ["rest".into()]);
    let expected = [
        "the alternate exchange of `lost` is `gone`, which does not exist",
        "queue `rest` is not bound to exchange `lost`",
        "exchange `lost` has no bindings",
    ];
    assert_eq!(texts(&site.explain("lost", "rest")), expected);
}

#[test]
fn wrong_names_get_suggestions() {
    let site = Site::new();
    site.exchange("orders", "topic", &[]);
    site.bind("orders", "invoices", "#", &[]);
    let missing = site.explain("order", "");
    assert_eq!(missing.refusal.as_deref(), Some("no exchange 'order' in vhost '/'"));
    assert_eq!(texts(&missing)[0], "exchange `orders` has almost the same name as `order`");
    assert_eq!(texts(&site.explain("", "Invoice"))[0], "queue `invoices` has almost the same name as `Invoice`");
    assert_eq!(&*site.explain("", "invoices").bindings[0].destination, "invoices");
    let internal = site.explain("amq.rabbitmq.trace", "");
    assert!(internal.refusal.is_some() && internal.near_misses[0].cause == Cause::InternalExchange);
    assert!(
        explain(&site.0, "", &"k".repeat(256), &[], b"").is_err() && explain(&site.0, "", "", &[0xFF], b"").is_err()
    );
}

#[test]
fn a_user_learns_only_what_their_permissions_allow() {
    let site = Site::new();
    let broker = site.0.broker();
    ["staging", "secret"].iter().for_each(|vhost| Site::in_vhost(broker, vhost).exchange("orders", "topic", &[]));
    _ = broker.put_user(&Actor::Operator, "ada", |_| ()).unwrap();
    let permission = Permission { write: Pattern::new("orders|topic").unwrap(), ..Permission::full() };
    ["/", "staging"]
        .iter()
        .for_each(|vhost| _ = broker.set_permission(&Actor::Operator, vhost, "ada", Some(permission.clone())).unwrap());
    let topics = TopicPermission { write: "^eu".into(), read: String::new() };
    _ = broker.set_topic_permission(&Actor::Operator, "/", "ada", "amq.topic", Some(topics)).unwrap();
    site.bind("amq.topic", "all", "#", &[]);

    let ada = Site(Session::open(broker, broker.user("ada").map(|user| user.identity.clone()), "/").unwrap());
    let expected = ["this exchange exists in vhost `staging`", "there is no exchange `orders` in vhost `/`"];
    assert_eq!(texts(&ada.explain("orders", "")), expected);
    assert_eq!(explain(&ada.0, "amq.direct", "", &[], b"").unwrap_err().code, ReplyCode::AccessRefused);
    assert_eq!(ada.explain("amq.topic", "eu").queues.len(), 1);
    let forbidden = ada.explain("amq.topic", "us");
    assert!(forbidden.queues.is_empty() && forbidden.near_misses[0].cause == Cause::TopicPermission);
}

#[test]
fn ten_thousand_bindings_give_a_short_list_with_the_closest_first() {
    let site = Site::new();
    (0..10_000).for_each(|number| site.bind("amq.topic", "q", &format!("device.{number}.status"), &[]));
    site.bind("amq.topic", "wanted", "device.NEW.*", &[]);
    let start = Instant::now();
    let explanation = site.explain("amq.topic", "device.new.status");
    assert!(start.elapsed() < Duration::from_secs(10), "far more than linear work takes, even unoptimised");
    assert_eq!((explanation.near_misses.len(), explanation.near_misses_omitted), (20, 9981));
    assert_eq!(explanation.near_misses[0].cause, Cause::Case);
}

#[test]
fn explaining_agrees_with_publishing() {
    const KEYS: [&str; 8] = ["a", "a.b", "A.b", "a.*", "#", "", "q0", "q1"];
    const FILTERS: [&str; 3] = ["body.n > 0", "headers.h == 'v'", "routing_key.startsWith('a')"];
    for seed in 0..60 {
        let site = Site::new();
        let mut rng = fastrand::Rng::with_seed(seed);
        let kinds =
            [(); 4].map(|()| rng.choice(["direct", "fanout", "topic", "headers", "x-consistent-hash"]).unwrap());
        for (number, kind) in kinds.iter().enumerate() {
            site.exchange(&format!("x{number}"), kind, &[("alternate-exchange", &format!("x{}", rng.u8(..8)))]);
        }
        for _ in 0..12 {
            let source = rng.usize(..4);
            let destination = format!("{}{}", rng.choice(['q', 'q', 'x']).unwrap(), rng.u8(..4));
            let key = if kinds[source] == "x-consistent-hash" { "1" } else { rng.choice(KEYS).unwrap() };
            let mut pairs = vec![("x-filter", rng.choice(FILTERS).unwrap()), ("h", "v")];
            pairs.retain(|_| rng.bool());
            site.bind(&format!("x{source}"), &destination, key, &pairs);
        }
        for _ in 0..20 {
            let exchange = rng.choice(["", "x0", "x1", "x2"]).unwrap();
            let key = rng.choice(KEYS).unwrap();
            let mut copies = Vec::new();
            Value::String(rng.choice(KEYS).unwrap().as_bytes()).encode(&mut copies);
            let mut headers =
                vec![("h", Value::String(b"v")), (rng.choice(["CC", "BCC"]).unwrap(), Value::Array(&copies))];
            headers.retain(|_| rng.bool());
            let properties = with_headers(&headers);
            let body = rng.choice([r#"{"n":1}"#, r#"{"n":0}"#, ""]).unwrap();
            let explanation = explain(&site.0, exchange, key, &properties, body.as_bytes()).unwrap();
            assert_eq!(explanation.queues, site.publish(exchange, key, &properties, body.as_bytes()), "seed {seed}");
            assert!(!explanation.queues.is_empty() || !explanation.near_misses.is_empty(), "seed {seed}: no reason");
        }
    }
}
