//! Our codec against `amq-protocol`, on generated and on mutated frames.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame, parse_frame};
use amq_protocol::protocol::{BasicProperties, basic};
use amq_protocol::types::DecimalValue;
use leveret_codec::*;
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn theirs(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into()).unwrap().into_inner().0
}

fn their_method(channel: u16, method: basic::AMQPMethod) -> Vec<u8> {
    theirs(&AMQPFrame::Method(channel, Control::Basic(method)))
}

fn payload(bytes: &[u8]) -> &[u8] {
    Frame::parse(bytes, u32::MAX).unwrap().unwrap().payload
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write(&mut out);
    out
}

fn name() -> impl Strategy<Value = String> {
    "[a-z.#*é]{0,40}"
}

fn table_of(value: impl Strategy<Value = FieldValue>) -> impl Strategy<Value = FieldTable> {
    btree_map(name().prop_map(ShortString::from), value, 0..5).prop_map(FieldTable::from)
}

fn value() -> impl Strategy<Value = FieldValue> {
    let leaf = prop_oneof![
        Just(FieldValue::Void),
        any::<bool>().prop_map(FieldValue::Boolean),
        any::<i8>().prop_map(FieldValue::ShortShortInt),
        any::<u8>().prop_map(FieldValue::ShortShortUInt),
        any::<i16>().prop_map(FieldValue::ShortInt),
        any::<u16>().prop_map(FieldValue::ShortUInt),
        any::<i32>().prop_map(FieldValue::LongInt),
        any::<u32>().prop_map(FieldValue::LongUInt),
        any::<i64>().prop_map(FieldValue::LongLongInt),
        any::<u64>().prop_map(FieldValue::Timestamp),
        (-1e9..1e9f32).prop_map(FieldValue::Float),
        (-1e99..1e99).prop_map(FieldValue::Double),
        any::<(u8, u32)>().prop_map(|(scale, value)| FieldValue::DecimalValue(DecimalValue { scale, value })),
        any::<Vec<u8>>().prop_map(|bytes| FieldValue::LongString(bytes.into())),
        any::<Vec<u8>>().prop_map(|bytes| FieldValue::ByteArray(bytes.into())),
    ];
    leaf.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|elements| FieldValue::FieldArray(elements.into())),
            table_of(inner).prop_map(FieldValue::FieldTable),
        ]
    })
}

fn same_table(ours: Table<'_>, theirs: &FieldTable) -> bool {
    ours.iter().count() == theirs.inner().len()
        && ours
            .iter()
            .zip(theirs)
            .all(|(ours, theirs)| ours.0 == theirs.0.as_str().as_bytes() && same(ours.1, theirs.1))
}

fn same(ours: Value<'_>, theirs: &FieldValue) -> bool {
    ours == match theirs {
        FieldValue::FieldTable(table) => return matches!(ours, Value::Table(ours) if same_table(ours, table)),
        FieldValue::FieldArray(array) => {
            return ours.elements().count() == array.len() && ours.elements().zip(array).all(|(a, b)| same(a, b));
        }
        FieldValue::Void => Value::Void,
        FieldValue::Boolean(flag) => Value::Boolean(*flag),
        FieldValue::ShortShortInt(number) => Value::Integer((*number).into()),
        FieldValue::ShortShortUInt(number) => Value::Integer((*number).into()),
        FieldValue::ShortInt(number) => Value::Integer((*number).into()),
        FieldValue::ShortUInt(number) => Value::Integer((*number).into()),
        FieldValue::LongInt(number) => Value::Integer((*number).into()),
        FieldValue::LongUInt(number) => Value::Integer((*number).into()),
        FieldValue::LongLongInt(number) => Value::Integer(*number),
        FieldValue::Timestamp(seconds) => Value::Timestamp(*seconds),
        FieldValue::Float(number) => Value::Float((*number).into()),
        FieldValue::Double(number) => Value::Float(*number),
        FieldValue::DecimalValue(decimal) => Value::Decimal { scale: decimal.scale, digits: decimal.value },
        FieldValue::LongString(text) => Value::String(text.as_bytes()),
        FieldValue::ShortString(text) => Value::String(text.as_str().as_bytes()),
        FieldValue::ByteArray(bytes) => Value::Bytes(bytes.as_slice()),
    }
}

prop_compose! {
    fn properties()(
        headers in option::of(table_of(value())),
        texts in vec(option::of(name().prop_map(ShortString::from)), 10),
        numbers in any::<(Option<u8>, Option<u8>, Option<u64>)>(),
    ) -> BasicProperties {
        use BasicProperties as P;
        fn set<T>(properties: P, value: Option<T>, with: fn(P, T) -> P) -> P {
            value.into_iter().fold(properties, with)
        }
        let setters = [
            P::with_content_type, P::with_content_encoding, P::with_correlation_id, P::with_reply_to,
            P::with_expiration, P::with_message_id, P::with_type, P::with_user_id, P::with_app_id, P::with_cluster_id,
        ];
        let properties = texts.into_iter().zip(setters).fold(P::default(), |all, (text, with)| set(all, text, with));
        let properties = set(set(properties, headers, P::with_headers), numbers.0, P::with_delivery_mode);
        set(set(properties, numbers.1, P::with_priority), numbers.2, P::with_timestamp)
    }
}

fn their_header(body_size: u64, properties: BasicProperties) -> Vec<u8> {
    theirs(&AMQPFrame::Header(1, AMQPContentHeader { class_id: 60, body_size, properties }))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn publish_agrees(channel in 1..u16::MAX, exchange in name(), key in name(), mandatory: bool, immediate: bool) {
        let ours = Publish { exchange: exchange.as_bytes(), routing_key: key.as_bytes(), mandatory, immediate };
        let (exchange, routing_key) = (exchange.as_str().into(), key.as_str().into());
        let publish = basic::Publish { exchange, routing_key, mandatory, immediate };
        let bytes = their_method(channel, basic::AMQPMethod::Publish(publish));
        prop_assert_eq!(&written(|out| encode::publish(out, channel, &ours)), &bytes);
        prop_assert_eq!(Method::decode(payload(&bytes)), Ok(Method::Publish(ours)));
        prop_assert_eq!(Publish::decode(payload(&bytes)), Some(ours));
        prop_assert_eq!(Settle::decode_ack(payload(&bytes)), None);
    }

    #[test]
    fn deliveries_agree(names in vec(name(), 3), delivery_tag: u64, redelivered: bool, message_count: u32) {
        let [consumer_tag, exchange, routing_key] = [0, 1, 2].map(|index| names[index].as_bytes());
        let ours = Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
        let short = || [0, 1, 2].map(|index| ShortString::from(names[index].as_str()));

        let [consumer_tag, exchange, routing_key] = short();
        let deliver = basic::Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key };
        let bytes = their_method(1, basic::AMQPMethod::Deliver(deliver));
        prop_assert_eq!(&written(|out| encode::deliver(out, 1, &ours)), &bytes);
        prop_assert_eq!(Method::decode(payload(&bytes)), Ok(Method::Deliver(ours)));

        let [_, exchange, routing_key] = short();
        let get_ok = basic::GetOk { delivery_tag, redelivered, exchange, routing_key, message_count };
        let bytes = their_method(1, basic::AMQPMethod::GetOk(get_ok));
        prop_assert_eq!(written(|out| encode::get_ok(out, 1, &ours, message_count)), bytes);
    }

    #[test]
    fn settlements_agree(delivery_tag: u64, multiple: bool, requeue: bool) {
        use basic::AMQPMethod::{Ack, Nack, Reject};
        for (multiple, verdict, method) in [
            (multiple, Verdict::Ack, Ack(basic::Ack { delivery_tag, multiple })),
            (multiple, Verdict::Nack { requeue }, Nack(basic::Nack { delivery_tag, multiple, requeue })),
            (false, Verdict::Reject { requeue }, Reject(basic::Reject { delivery_tag, requeue })),
        ] {
            let (ours, bytes) = (Settle { delivery_tag, multiple, verdict }, their_method(1, method));
            prop_assert_eq!(&written(|out| encode::settle(out, 1, ours)), &bytes);
            prop_assert_eq!(Method::decode(payload(&bytes)), Ok(Method::Settle(ours)));
            prop_assert_eq!(Settle::decode_ack(payload(&bytes)), (verdict == Verdict::Ack).then_some(ours));
            prop_assert_eq!(Settle::decode_ack(&[payload(&bytes), &[0]].concat()), None);
        }
    }

    #[test]
    fn content_headers_agree(body_size: u32, properties in properties()) {
        let bytes = their_header(body_size.into(), properties.clone());
        let header = ContentHeader::decode(payload(&bytes)).unwrap();
        let ours = Properties::decode(header.properties).unwrap();
        prop_assert_eq!(header.body_size, u64::from(body_size));
        prop_assert_eq!(ours.priority, *properties.priority());
        prop_assert_eq!(ours.user_id, properties.user_id().as_ref().map(|id| id.as_str().as_bytes()));
        prop_assert!(same_table(ours.headers.unwrap_or_default(), &properties.headers().clone().unwrap_or_default()));
        let encoded = written(|out| ours.encode(out));
        prop_assert_eq!(written(|out| encode::content_header(out, 1, body_size as usize, &encoded)), bytes);
    }

    #[test]
    fn tables_survive_rewriting(table in table_of(value())) {
        let encoded = encode_field_table(&table).unwrap();
        prop_assert_eq!(decode_field_table(Table::new(&encoded)), Some(table.clone()));
        let mut rewritten = TableWriter::default();
        for (key, value) in Table::new(&encoded).iter() {
            rewritten.put(key, value);
        }
        prop_assert!(same_table(rewritten.as_table(), &table));
    }

    /// A header that we let through must not break the client that receives it.
    #[test]
    fn accepted_mutations_are_readable(properties in properties(), at: prop::sample::Index, byte in 1..128u8) {
        let mut bytes = their_header(1, properties);
        let at = 21 + at.index(bytes.len() - 21);
        bytes[at] = byte;
        if let Ok(Some(frame)) = Frame::parse(&bytes, u32::MAX)
            && let Ok(ours) = Properties::decode(ContentHeader::decode(frame.payload).unwrap().properties)
        {
            let rewritten = written(|out| ours.encode(out));
            prop_assert_eq!(&rewritten[..], &frame.payload[12..]);
            // They insist on UTF-8 in short strings, which we pass on as RabbitMQ does.
            prop_assert!(parse_frame(&bytes[..]).is_ok() || !frame.payload[14..].is_ascii());
        }
    }

    #[test]
    fn bodies_split_at_frame_max(body in vec(any::<u8>(), 0..300), frame_max in 9..120u32) {
        let bytes = written(|out| encode::content(out, 1, &[0, 0], &body, frame_max));
        let (mut rest, mut joined) = (&bytes[22..], Vec::new());
        while let Some(frame) = Frame::parse(rest, frame_max).unwrap() {
            prop_assert!(frame.wire_len() <= frame_max as usize && frame.kind == FrameKind::Body);
            joined.extend_from_slice(frame.payload);
            rest = &rest[frame.wire_len()..];
        }
        prop_assert_eq!(joined, body);
    }
}

#[test]
fn oversized_frame_is_refused_from_its_header() {
    let error = Frame::parse(&[3, 0, 1, 0, 0, 0x23, 0x28], 8192).unwrap_err();
    assert_eq!(error.to_string(), "FRAME_ERROR - type 3, all octets = <<>>: {frame_too_large,9000,8184}");
}

#[test]
fn nesting_stops_at_the_limit() {
    let mut table = TableWriter::default();
    for depth in 1..=MAX_NESTING + 1 {
        assert_eq!(table.as_table().is_valid(), depth <= MAX_NESTING, "depth {depth}");
        let mut outer = TableWriter::default();
        outer.put(b"k", Value::Table(table.as_table()));
        table = outer;
    }
}

#[test]
fn bad_methods_get_their_own_codes() {
    let code = |payload: &[u8]| Method::decode(payload).unwrap_err().code;
    assert_eq!(code(&[0, 60]), ReplyCode::FrameError);
    assert_eq!(code(&[0, 50, 0, 10, 0]), ReplyCode::FrameError);
    assert_eq!(code(&[0, 99, 0, 10]), ReplyCode::CommandInvalid);
    assert_eq!(code(&[0, 60, 0, 10, 0, 0, 0, 1, 0, 0, 0]), ReplyCode::NotImplemented);
    assert_eq!(code(&[0, 60, 0, 30, 1, 0, 0]), ReplyCode::SyntaxError);
}
