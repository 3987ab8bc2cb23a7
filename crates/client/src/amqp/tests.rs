//! The protocol against a scripted broker, with no sockets and on a virtual clock.

use std::time::{Duration, Instant};

use leveret_codec::methods::connection::{AMQPMethod, TuneOk};
use leveret_codec::{
    Control, Deliver, FieldValue, Frame, FrameKind, Method, PROTOCOL_HEADER, Publish, Settle, Verdict, encode,
};

use super::*;
use crate::method;

const FRAME_MAX: u32 = 8192;
const NO_PROPERTIES: &[u8] = &[0, 0];

fn encoded(channel: u16, method: &Control) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode::control(&mut bytes, channel, method);
    bytes
}

fn delivery(channel: u16, delivery_tag: u64, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let deliver = Deliver { consumer_tag: b"c", delivery_tag, redelivered: true, exchange: b"x", routing_key: b"k" };
    encode::deliver(&mut bytes, channel, &deliver);
    encode::content(&mut bytes, channel, NO_PROPERTIES, body, FRAME_MAX);
    bytes
}

fn message(delivery_tag: u64, body: &[u8]) -> Message {
    Message {
        delivery_tag,
        redelivered: true,
        exchange: b"x".into(),
        routing_key: b"k".into(),
        properties: NO_PROPERTIES.into(),
        body: body.into(),
    }
}

fn ack(delivery_tag: u64, multiple: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode::settle(&mut bytes, 1, Settle { delivery_tag, multiple, verdict: Verdict::Ack });
    bytes
}

fn split_frames(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut frames = Vec::new();
    while let Some(frame) = Frame::parse(bytes, FRAME_MAX).unwrap() {
        frames.push(bytes.split_off(..frame.wire_len()).unwrap());
    }
    frames
}

/// A connection, and an assembler for each of the channels 0, 1 and 2.
struct Subject {
    connection: Connection,
    assemblers: [Assembler; 3],
}

impl Subject {
    /// The broker has sent `connection.start`, and the login is in the output.
    fn started(options: Options) -> Self {
        let mut subject = Self { connection: Connection::new(options), assemblers: Default::default() };
        assert_eq!(subject.take_output(), PROTOCOL_HEADER);
        let start = encoded(0, &method!(Connection, connection::Start { ..Default::default() }));
        assert!(subject.feed(&start).unwrap().is_empty());
        subject
    }

    /// Returns the client's `tune-ok` too.
    fn tuned(options: Options, channel_max: u16, frame_max: u32, heartbeat: u16) -> (Self, TuneOk) {
        let mut subject = Self::started(options);
        subject.take_output();
        subject
            .feed(&encoded(0, &method!(Connection, connection::Tune { channel_max, frame_max, heartbeat })))
            .unwrap();
        let [Control::Connection(AMQPMethod::TuneOk(agreed)), Control::Connection(AMQPMethod::Open(_))] =
            &subject.take_methods()[..]
        else {
            panic!("expected tune-ok and open");
        };
        (subject, agreed.clone())
    }

    /// With the channels 1 and 2 open.
    fn open(heartbeat_seconds: u16) -> Self {
        let options = Options { channel_max: 2, heartbeat_seconds, ..Options::default() };
        let (mut subject, _) = Self::tuned(options, 0, FRAME_MAX, 60);
        let opened = subject.feed(&encoded(0, &method!(Connection, connection::OpenOk {}))).unwrap();
        assert!(matches!(opened[..], [Incoming::Opened]));
        for channel in [1, 2] {
            subject.connection.send(channel, &method!(Channel, channel::Open {}));
        }
        subject.take_output();
        subject
    }

    /// Channel 1 is in confirm mode, with this many publishes.
    fn confirming(publishes: u64) -> Self {
        let mut subject = Self::open(0);
        subject.connection.send(1, &method!(Confirm, confirm::Select { nowait: true }));
        subject.connection.note_published(1, publishes);
        subject
    }

    fn feed(&mut self, mut bytes: &[u8]) -> Result<Vec<Incoming>, Error> {
        let mut received = Vec::new();
        while !bytes.is_empty() {
            let count = std::io::Read::read(&mut bytes, self.connection.input_space()).unwrap();
            self.connection.note_read(count);
            while let Some(event) = self.connection.next_event()? {
                received.extend(self.assemblers[usize::from(event.channel)].push(event.kind));
            }
        }
        Ok(received)
    }

    fn feed_messages(&mut self, bytes: &[u8]) -> Vec<Message> {
        let as_message = |incoming| match incoming {
            Incoming::Message(message) => message,
            other => panic!("{other:?} is not a message"),
        };
        self.feed(bytes).unwrap().into_iter().map(as_message).collect()
    }

    fn refusal(&mut self, bytes: &[u8]) -> String {
        self.feed(bytes).unwrap_err().to_string()
    }

    fn take_output(&mut self) -> Vec<u8> {
        let output = self.connection.output().to_vec();
        self.connection.note_written(output.len());
        output
    }

    fn take_methods(&mut self) -> Vec<Control> {
        let decode = |wire| match Method::decode(Frame::first(wire, FRAME_MAX).unwrap().payload).unwrap() {
            Method::Control(method) => *method,
            other => panic!("{other:?} is not a control method"),
        };
        split_frames(&self.take_output()).into_iter().map(decode).collect()
    }
}

#[test]
fn a_url_gives_the_address_and_the_login() {
    let target: Target = "amqps://shop:p%40ss@[::1]:1234/a%2Fb?frame_max=5000".parse().unwrap();
    assert_eq!((target.bare_host(), target.port, target.uses_tls), ("::1", 1234, true));
    let Options { user, password, vhost, frame_max, .. } = target.options;
    assert_eq!((&*user, &*password, vhost.as_str(), frame_max), ("shop", "p@ss", "a/b", 5000));
    assert!(matches!("http://host".parse::<Target>(), Err(Error::BadUrl(_))));
}

#[test]
fn the_login_asks_for_blocked_notices_only_if_they_are_wanted() {
    for wants_blocked_notices in [false, true] {
        let mut subject =
            Subject::started(Options { user: "shop".into(), wants_blocked_notices, ..Options::default() });
        let [Control::Connection(AMQPMethod::StartOk(login))] = &subject.take_methods()[..] else { panic!("no login") };
        assert_eq!(login.response.as_bytes(), b"\0shop\0guest");
        let FieldValue::FieldTable(capabilities) = &login.client_properties.inner()["capabilities"] else {
            panic!("no capabilities");
        };
        assert_eq!(capabilities.contains_key("connection.blocked"), wants_blocked_notices);
    }
}

#[test]
fn tuning_takes_the_lower_of_each_limit() {
    let options = Options { channel_max: 10, frame_max: 50_000, heartbeat_seconds: 30, ..Options::default() };
    let agreed = |channel_max, frame_max, heartbeat| {
        let (subject, agreed) = Subject::tuned(options.clone(), channel_max, frame_max, heartbeat);
        assert_eq!(subject.connection.frame_max(), agreed.frame_max);
        (agreed.channel_max, agreed.frame_max, agreed.heartbeat)
    };
    assert_eq!(agreed(5, 9000, 20), (5, 9000, 20));
    assert_eq!(agreed(2047, 131_072, 60), (10, 50_000, 30));
    assert_eq!(agreed(0, 0, 0), (10, 50_000, 30));
    assert_eq!(agreed(5, 100, 20), (5, 4096, 20));
}

#[test]
fn a_handshake_out_of_order_is_an_error() {
    let early = encoded(0, &method!(Connection, connection::OpenOk {}));
    assert!(matches!(Subject::started(Options::default()).feed(&early), Err(Error::UnexpectedMethod(_))));
}

#[test]
fn a_refused_login_gives_the_reason_and_is_answered() {
    let mut subject = Subject::started(Options::default());
    subject.take_output();
    let close =
        method!(Connection, connection::Close { reply_code: 403, reply_text: "no".into(), ..Default::default() });
    assert_eq!(subject.refusal(&encoded(0, &close)), "the broker closed the connection: 403 no");
    assert_eq!(subject.take_methods(), [method!(Connection, connection::CloseOk {})]);
    assert!(subject.connection.is_closed());
}

#[test]
fn messages_are_the_same_however_the_bytes_are_split() {
    let large = Vec::from_iter((0..30_000_u32).map(|index| (index % 251) as u8));
    let bytes = [delivery(1, 1, b""), delivery(1, 2, &large), delivery(1, 3, b"small")].concat();
    for chunk_bytes in [1, 7, 4097, 8200, bytes.len()] {
        let mut subject = Subject::open(0);
        let messages = Vec::from_iter(bytes.chunks(chunk_bytes).flat_map(|chunk| subject.feed_messages(chunk)));
        assert!(messages == [message(1, b""), message(2, &large), message(3, b"small")], "in chunks of {chunk_bytes}");
    }
}

#[test]
fn there_is_room_to_read_while_events_wait() {
    let mut subject = Subject::open(0);
    let bytes = delivery(1, 1, b"small").repeat(500);
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let count = std::io::Read::read(&mut rest, subject.connection.input_space()).unwrap();
        assert!(count > 0);
        subject.connection.note_read(count);
    }
    assert_eq!(subject.feed_messages(&delivery(1, 2, b"last")).len(), 501);
}

#[test]
fn the_frames_of_two_channels_may_interleave() {
    let first = delivery(1, 1, b"one");
    let second = delivery(2, 9, b"two");
    let pairs = split_frames(&first).into_iter().zip(split_frames(&second));
    let bytes = Vec::from_iter(pairs.flat_map(|(first, second)| [first, second].concat()));
    assert_eq!(Subject::open(0).feed_messages(&bytes), [message(1, b"one"), message(9, b"two")]);
}

#[test]
fn a_get_is_a_message_and_a_return_is_not() {
    let mut bytes = Vec::new();
    encode::return_unroutable(&mut bytes, 1, b"x", b"k");
    encode::content(&mut bytes, 1, NO_PROPERTIES, b"returned", FRAME_MAX);
    let got = Deliver { consumer_tag: b"", delivery_tag: 4, redelivered: true, exchange: b"x", routing_key: b"k" };
    encode::get_ok(&mut bytes, 1, &got, 0);
    encode::content(&mut bytes, 1, NO_PROPERTIES, b"got", FRAME_MAX);
    let received = Subject::open(0).feed(&bytes).unwrap();
    assert!(matches!(&received[..], [Incoming::Method(_), Incoming::Message(got)] if *got == message(4, b"got")));
}

#[test]
fn content_out_of_order_is_an_error() {
    let short = delivery(1, 1, b"ab");
    let long = delivery(1, 1, b"abc");
    let [method, header, body] = split_frames(&short)[..] else { panic!("expected three frames") };
    for (frames, complaint) in [
        (&[header][..], "a Header frame is out of place"),
        (&[method, body], "a Body frame is out of place"),
        (&[method, header, method], "a Method frame is out of place"),
        (&[method, header, split_frames(&long)[2]], "a body is longer than its header says"),
        (&[&delivery(3, 1, b"")], "a frame on channel 3, which is not open"),
    ] {
        assert!(Subject::open(0).refusal(&frames.concat()).ends_with(complaint), "{complaint}");
    }
}

#[test]
fn a_frame_over_the_agreed_size_is_refused_from_its_header() {
    let mut bytes = Vec::new();
    encode::frame(&mut bytes, Frame { kind: FrameKind::Body, channel: 1, payload: &[0; FRAME_MAX as usize + 1] });
    assert!(Subject::open(0).refusal(&bytes[..7]).contains("frame_too_large"));
}

#[test]
fn a_publish_is_split_at_the_agreed_size_and_counted() {
    let mut subject = Subject::confirming(0);
    subject.take_output();
    let publish = Publish { exchange: b"", routing_key: b"q", mandatory: false, immediate: false };
    subject.connection.publish(1, &publish, NO_PROPERTIES, &[7; FRAME_MAX as usize]);
    let output = subject.take_output();
    let sizes = Vec::from_iter(split_frames(&output).iter().map(|frame| frame.len()));
    assert_eq!(sizes[2..], [FRAME_MAX as usize, 16]);
    assert_eq!(subject.connection.confirms(1).unwrap().published(), 1);
}

#[test]
fn confirms_count_each_publish_once() {
    let mut subject = Subject::confirming(5);
    for (confirm, confirmed) in [(ack(2, false), 1), (ack(4, true), 4), (ack(5, false), 5)] {
        assert!(matches!(subject.feed(&confirm).unwrap()[..], [Incoming::Confirm(_)]));
        assert_eq!(subject.connection.confirms(1).unwrap().confirmed(), confirmed);
    }
}

#[test]
fn a_confirm_that_is_not_owed_is_an_error() {
    assert!(Subject::confirming(5).refusal(&ack(6, true)).ends_with("it confirmed publish 6 of 5"));
    assert!(Subject::confirming(5).refusal(&ack(2, false).repeat(2)).ends_with("it confirmed publish 2 twice"));
    assert!(Subject::open(0).refusal(&ack(1, false)).contains("unexpected"));
}

#[test]
fn a_closed_channel_is_answered_and_the_others_carry_on() {
    let mut subject = Subject::confirming(5);
    subject.take_output();
    let close = encoded(1, &method!(Channel, channel::Close { reply_code: 404, ..Default::default() }));
    assert!(matches!(subject.feed(&close), Err(Error::Closed { scope: Scope::Channel(1), code: 404, .. })));
    let close_ok = encoded(1, &method!(Channel, channel::CloseOk {}));
    assert_eq!(subject.take_output(), close_ok);
    // The broker would send this if a close of the client's had crossed its own.
    assert!(subject.feed(&close_ok).unwrap().is_empty());
    assert_eq!(subject.feed_messages(&delivery(2, 1, b"on")), [message(1, b"on")]);

    subject.connection.send(1, &method!(Channel, channel::Open {}));
    assert!(subject.connection.confirms(1).is_none());
    assert_eq!(subject.feed_messages(&delivery(1, 1, b"again")), [message(1, b"again")]);
}

#[test]
fn blocked_notices_may_come_in_the_middle_of_a_message() {
    let message = delivery(1, 1, b"body");
    let frames = split_frames(&message);
    let blocked = encoded(0, &method!(Connection, connection::Blocked { reason: "low on disk".into() }));
    let unblocked = encoded(0, &method!(Connection, connection::Unblocked {}));
    let received = Subject::open(0).feed(&[frames[0], &blocked, frames[1], &unblocked, frames[2]].concat()).unwrap();
    let [Incoming::Blocked(reason), Incoming::Unblocked, Incoming::Message(_)] = &received[..] else {
        panic!("received {received:?}");
    };
    assert_eq!(reason, "low on disk");
}

#[test]
fn an_idle_client_sends_heartbeats_and_a_busy_one_does_not() {
    let mut subject = Subject::open(10);
    let mut heartbeat = Vec::new();
    encode::heartbeat(&mut heartbeat);
    let start = Instant::now();
    let mut sent_at = |seconds| {
        assert!(subject.feed(&heartbeat).unwrap().is_empty());
        subject.connection.check_heartbeats(start + Duration::from_secs(seconds)).unwrap();
        subject.take_output()
    };
    // The handshake counts as traffic in the first five seconds, and the heartbeat does in the third five.
    let sent = [0, 5, 9, 10, 15, 20].map(|seconds| sent_at(seconds) == heartbeat);
    assert_eq!(sent, [false, false, false, true, false, true]);
}

#[test]
fn a_broker_that_is_silent_for_two_timeouts_is_given_up() {
    let mut subject = Subject::open(10);
    let start = Instant::now();
    let mut now = start;
    let error = loop {
        match subject.connection.check_heartbeats(now) {
            Ok(next_check) => now = next_check.unwrap(),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::Stalled { .. }));
    // The check after five seconds still saw the handshake.
    assert_eq!(now - start, Duration::from_secs(5 + 20));
}

#[test]
fn without_heartbeats_there_is_no_timer() {
    assert_eq!(Subject::open(0).connection.check_heartbeats(Instant::now()).unwrap(), None);
}
