//! From the protocol header to `connection.open-ok`.

use std::net::SocketAddr;

use futures_util::{SinkExt, StreamExt};
use leveret_codec::methods::connection::{self, AMQPMethod as Connection};
use leveret_codec::{
    Control, Exception, FRAME_MIN_BYTES, FieldTable, FieldValue, FrameCodec, FrameKind, Method, MethodId,
    PROTOCOL_HEADER, ReplyCode, TransportError, Value,
};
use leveret_core::model::arguments::Arguments;
use leveret_core::runtime::client::ClientDetails;
use leveret_core::session::Session;
use leveret_core::{RABBITMQ_VERSION, VERSION};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout_at};
use tokio_util::codec::Framed;

use super::login::Offer;
use super::{Ending, Ends, Shared, Socket, narration};
use crate::listener::is_disconnection;
use crate::settings::ConnectionLimits;
use crate::tls::{self, Stream};

/// The greeting of AMQP 0-9, which clients of 0-9-1 have sent too.
const EARLIER_PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";
const TUNE_OK: MethodId = MethodId { class: 10, method: 31 };
const OPEN: MethodId = MethodId { class: 10, method: 40 };
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

pub(super) struct Handshake<'a, 'b> {
    pub(super) socket: &'a mut Stream,
    pub(super) ends: Ends,
    pub(super) shared: &'b Shared,
    pub(super) deadline: Instant,
}

pub(super) struct Opened<'a> {
    pub(super) session: Session,
    /// Whatever the client has sent beyond the handshake.
    pub(super) input: Vec<u8>,
    pub(super) admission: SemaphorePermit<'a>,
}

/// A socket that is read and written a frame at a time.
struct Frames<'a, S> {
    framed: Framed<&'a mut S, FrameCodec>,
    peer: SocketAddr,
    deadline: Instant,
}

impl From<TransportError> for Ending {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::Io(error) => error.into(),
            TransportError::Protocol(exception) => exception.into(),
        }
    }
}

pub(super) fn has_capability(properties: &Arguments, name: &str) -> bool {
    matches!(properties.get("capabilities"), Some(Value::Table(table)) if table.get(name.as_bytes()) == Some(Value::Boolean(true)))
}

impl<'b> Handshake<'_, 'b> {
    pub(super) async fn run(self) -> Result<Opened<'b>, Ending> {
        let Self { socket, ends, shared, deadline } = self;
        let Shared { broker, limits, admissions } = shared;
        before(deadline, expect_protocol_header(socket)).await??;
        let is_tls = matches!(socket, Stream::Right(_));
        let tls = tls::details(socket).map(Box::new);
        let offer = Offer::new(limits, socket);
        let frame_max = limits.first_frame_max();
        let framed = Framed::with_capacity(socket, FrameCodec { frame_max }, 512);
        let frames = &mut Frames { framed, peer: ends.peer, deadline };

        // Some probes greet the broker, and leave once it has answered.
        send(frames, Connection::Start(start(shared, &offer))).await.map_err(|_| Ending::Probe)?;
        let first = receive_unless_gone(frames).await?.ok_or(Ending::Probe)?;
        let Connection::StartOk(start_ok) = first else { return Err(out_of_order("start-ok")) };
        let properties = Arguments::new(&start_ok.client_properties)?;
        let (mechanism, user) =
            off_the_clock(frames, offer.log_in(broker, &start_ok, ends)).await.map_err(|ending| match ending {
                Ending::Refused(refusal) if !has_capability(&properties, "authentication_failure_close") => {
                    Ending::Dropped(refusal.to_string())
                }
                other => other,
            })?;

        let ConnectionLimits { channel_max, frame_max, heartbeat_seconds: heartbeat, .. } = *limits;
        send(frames, Connection::Tune(connection::Tune { channel_max, frame_max, heartbeat })).await?;
        let Connection::TuneOk(tuned) = receive(frames).await? else { return Err(out_of_order("tune-ok")) };
        check_negotiated("frame_max", tuned.frame_max, FRAME_MIN_BYTES, frame_max)?;
        check_negotiated("channel_max", tuned.channel_max.into(), 1, channel_max.into())?;

        let Connection::Open(open) = receive(frames).await? else { return Err(out_of_order("open")) };
        let admission = admissions.try_acquire().map_err(|_| {
            let detail = format!("connection refused: node connection limit ({}) is reached", limits.max_connections);
            ReplyCode::NotAllowed.because(detail).during(OPEN)
        })?;
        let details = ClientDetails {
            peer: ends.peer,
            local: ends.local,
            is_tls,
            tls,
            mechanism,
            properties,
            frame_max: tuned.frame_max,
            channel_max: tuned.channel_max,
            heartbeat_seconds: tuned.heartbeat,
        };
        let session =
            Session::connect(broker, user, open.virtual_host.as_str(), details).map_err(|error| error.during(OPEN))?;
        send(frames, Connection::OpenOk(connection::OpenOk {})).await?;
        Ok(Opened { session, input: frames.framed.read_buffer().to_vec(), admission })
    }
}

async fn before<T>(deadline: Instant, step: impl Future<Output = T>) -> Result<T, Ending> {
    timeout_at(deadline, step).await.map_err(|_| Ending::timed_out())
}

/// For a step that waits for the broker, and so does not count against the client's time. It ends if the client goes.
async fn off_the_clock<T>(
    frames: &mut Frames<'_, impl Socket>,
    step: impl Future<Output = Result<T, Ending>>,
) -> Result<T, Ending> {
    let began = Instant::now();
    let Frames { framed, deadline, .. } = frames;
    let gone = async {
        // One that has sent its next frame ahead is taken to be there.
        if framed.read_buffer().is_empty() {
            let Ok(byte) = framed.get_mut().read_u8().await else { return };
            framed.read_buffer_mut().extend_from_slice(&[byte]);
        }
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        outcome = step => outcome,
        () = gone => Err(Ending::Dropped("the client left while its login was waiting to be checked".into())),
    };
    *deadline += began.elapsed();
    outcome
}

async fn expect_protocol_header(socket: &mut impl Socket) -> Result<(), Ending> {
    let mut header = [0; PROTOCOL_HEADER.len()];
    match socket.read_exact(&mut header).await {
        Err(error) if is_disconnection(&error) => return Err(Ending::Probe),
        read => read?,
    };
    if header != PROTOCOL_HEADER && header != EARLIER_PROTOCOL_HEADER {
        socket.write_all(&PROTOCOL_HEADER).await?;
        socket.shutdown().await?;
        return Err(Ending::Dropped(format!("not AMQP 0-9-1: it began with {}", header.escape_ascii())));
    }
    Ok(())
}

async fn send(frames: &mut Frames<'_, impl Socket>, method: Connection) -> Result<(), Ending> {
    let method = Control::Connection(method);
    narration::sent(frames.peer, 0, &method);
    Ok(before(frames.deadline, frames.framed.send((0, method))).await??)
}

async fn receive(frames: &mut Frames<'_, impl Socket>) -> Result<Connection, Ending> {
    receive_unless_gone(frames).await?.ok_or_else(Ending::socket_closed)
}

async fn receive_unless_gone(frames: &mut Frames<'_, impl Socket>) -> Result<Option<Connection>, Ending> {
    loop {
        let frame = match before(frames.deadline, frames.framed.next()).await? {
            None => return Ok(None),
            Some(Err(TransportError::Io(error))) if is_disconnection(&error) => return Ok(None),
            Some(frame) => frame?,
        };
        let method = match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => continue,
            (FrameKind::Method, 0) => Some(Method::decode(&frame.payload)?),
            _ => None,
        };
        let Some(Method::Control(control)) = method else { break };
        narration::received(frames.peer, 0, &control);
        match *control {
            Control::Connection(Connection::Close(close)) => {
                send(frames, Connection::CloseOk(connection::CloseOk {})).await?;
                return Err(Ending::by_client(&close));
            }
            Control::Connection(method) => return Ok(Some(method)),
            _ => break,
        }
    }
    Err(ReplyCode::CommandInvalid.because("the connection is not open yet").into())
}

fn out_of_order(expected: &str) -> Ending {
    ReplyCode::CommandInvalid.because(format!("expected 'connection.{expected}'")).into()
}

fn start(Shared { broker, limits, .. }: &Shared, offer: &Offer<'_>) -> connection::Start {
    let mut capabilities = FieldTable::default();
    for name in CAPABILITIES {
        capabilities.insert(name.into(), true.into());
    }
    let mut server_properties = FieldTable::default();
    server_properties.insert("capabilities".into(), capabilities.into());
    for (key, text) in [
        ("cluster_name", &*broker.cluster_name()),
        ("copyright", "Copyright (c) The Leveret authors"),
        ("information", "This is Leveret, which is compatible with RabbitMQ. Licensed under the MIT licence."),
        ("leveret_version", VERSION),
        ("platform", &format!("Leveret {VERSION}")),
        ("product", "RabbitMQ"),
        ("version", RABBITMQ_VERSION),
    ] {
        server_properties.insert(key.into(), FieldValue::LongString(text.into()));
    }
    for (key, text) in limits.server_properties.iter().filter(|(key, _)| key.len() <= u8::MAX.into()) {
        server_properties.insert(key.as_str().into(), FieldValue::LongString(text.as_str().into()));
    }
    let mechanisms = offer.names().collect::<Vec<_>>().join(" ").into();
    connection::Start { version_major: 0, version_minor: 9, server_properties, mechanisms, locales: "en_US".into() }
}

/// Zero means no limit, on either side.
fn check_negotiated(name: &str, value: u32, least: u32, offer: u32) -> Result<(), Exception> {
    let fault = match value {
        _ if offer != 0 && (value == 0 || value > offer) => format!("higher than the maximum allowed value ({offer})"),
        1.. if value < least => format!("lower than the minimum allowed value ({least})"),
        _ => return Ok(()),
    };
    Err(ReplyCode::NotAllowed.because(format!("negotiated {name} = {value} is {fault}")).during(TUNE_OK))
}
