//! From the protocol header to `connection.open-ok`.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::{SinkExt, StreamExt};
use leveret_codec::methods::connection::{self, AMQPMethod as Connection};
use leveret_codec::{
    Control, Exception, FRAME_MIN_BYTES, FieldTable, FieldValue, FrameCodec, FrameKind, Method, MethodId,
    PROTOCOL_HEADER, ReplyCode, Table, TransportError, Value,
};
use leveret_core::{Arguments, Broker, ClientDetails, LoginError, Password, RABBITMQ_VERSION, Session, User, VERSION};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::codec::Framed;

use super::{Ending, Socket};
use crate::settings::{ConnectionLimits, Mechanisms};
use crate::tls::{self, Stream};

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

pub(super) struct Handshake<'a> {
    pub(super) socket: &'a mut Stream,
    pub(super) peer: SocketAddr,
    pub(super) local: SocketAddr,
    pub(super) broker: &'a Arc<Broker>,
    pub(super) limits: ConnectionLimits,
}

type Frames<'a, S> = Framed<&'a mut S, FrameCodec>;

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

impl Handshake<'_> {
    /// Returns the session, and whatever the client has sent beyond the handshake.
    pub(super) async fn run(self) -> Result<(Session, Vec<u8>), Ending> {
        let Self { socket, peer, local, broker, limits } = self;
        expect_protocol_header(socket).await?;
        let is_tls = matches!(socket, Stream::Right(_));
        let certified = limits.mechanisms.external.then(|| tls::user_name(socket, limits.mechanisms.certificate_name));
        let offer = Offer { mechanisms: limits.mechanisms, certified: certified.flatten() };
        let frames = &mut Framed::with_capacity(socket, FrameCodec { frame_max: limits.initial_frame_max }, 512);

        send(frames, Connection::Start(start(broker, &offer))).await?;
        let Connection::StartOk(start_ok) = receive(frames).await? else { return Err(out_of_order("start-ok")) };
        let properties = Arguments::new(&start_ok.client_properties)?;
        let (mechanism, user) = log_in(broker, &offer, &start_ok, &properties, peer).await?;

        let (channel_max, frame_max, heartbeat) = (limits.channel_max, limits.frame_max, limits.heartbeat_seconds);
        send(frames, Connection::Tune(connection::Tune { channel_max, frame_max, heartbeat })).await?;
        let Connection::TuneOk(tuned) = receive(frames).await? else { return Err(out_of_order("tune-ok")) };
        check_negotiated("frame_max", tuned.frame_max, FRAME_MIN_BYTES, frame_max)?;
        check_negotiated("channel_max", tuned.channel_max.into(), 1, channel_max.into())?;

        let Connection::Open(open) = receive(frames).await? else { return Err(out_of_order("open")) };
        let (frame_max, channel_max, heartbeat_seconds) = (tuned.frame_max, tuned.channel_max, tuned.heartbeat);
        let details =
            ClientDetails { peer, local, is_tls, mechanism, properties, frame_max, channel_max, heartbeat_seconds };
        let session = broker.connect(user, open.virtual_host.as_str(), details).map_err(|error| error.during(OPEN))?;
        send(frames, Connection::OpenOk(connection::OpenOk {})).await?;
        Ok((session, frames.read_buffer().to_vec()))
    }
}

async fn expect_protocol_header(socket: &mut impl Socket) -> Result<(), Ending> {
    let mut header = [0; PROTOCOL_HEADER.len()];
    if socket.read(&mut header[..1]).await? == 0 {
        return Err(Ending::Probe);
    }
    socket.read_exact(&mut header[1..]).await?;
    if header != PROTOCOL_HEADER {
        socket.write_all(&PROTOCOL_HEADER).await?;
        socket.shutdown().await?;
        return Err(Ending::Dropped(format!("not AMQP 0-9-1: it began with {}", header.escape_ascii())));
    }
    Ok(())
}

async fn send(frames: &mut Frames<'_, impl Socket>, method: Connection) -> Result<(), Ending> {
    Ok(frames.send((0, Control::Connection(method))).await?)
}

async fn receive(frames: &mut Frames<'_, impl Socket>) -> Result<Connection, Ending> {
    loop {
        let frame = frames.next().await.ok_or_else(Ending::socket_closed)??;
        let method = match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => continue,
            (FrameKind::Method, 0) => Some(Method::decode(&frame.payload)?),
            _ => None,
        };
        let Some(Method::Control(control)) = method else { break };
        match *control {
            Control::Connection(Connection::Close(close)) => {
                send(frames, Connection::CloseOk(connection::CloseOk {})).await?;
                return Err(Ending::by_client(&close));
            }
            Control::Connection(method) => return Ok(method),
            _ => break,
        }
    }
    Err(ReplyCode::CommandInvalid.because("the connection is not open yet").into())
}

fn out_of_order(expected: &str) -> Ending {
    ReplyCode::CommandInvalid.because(format!("expected 'connection.{expected}'")).into()
}

fn start(broker: &Broker, offer: &Offer) -> connection::Start {
    let (mut capabilities, mut server_properties) = (FieldTable::default(), FieldTable::default());
    CAPABILITIES.into_iter().for_each(|name| _ = capabilities.insert(name.into(), true.into()));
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
    let (mechanisms, locales) = (offer.names().collect::<Vec<_>>().join(" ").into(), "en_US".into());
    connection::Start { version_major: 0, version_minor: 9, server_properties, mechanisms, locales }
}

/// The ways in which this client may log in.
struct Offer {
    mechanisms: Mechanisms,
    /// The user that its certificate names.
    certified: Option<String>,
}

impl Offer {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        [
            ("AMQPLAIN", self.mechanisms.amqplain),
            ("PLAIN", self.mechanisms.plain),
            ("EXTERNAL", self.certified.is_some()),
        ]
        .into_iter()
        .filter_map(|(name, is_offered)| is_offered.then_some(name))
    }

    /// The mechanism's name, the user's, and the password unless a certificate stands in for it.
    fn credentials<'a>(&'a self, start_ok: &'a connection::StartOk) -> Result<Credentials<'a>, String> {
        let (chosen, response) = (start_ok.mechanism.as_str(), start_ok.response.as_bytes());
        let field = |name: &[u8]| Table::new(response).get(name).and_then(Value::as_string);
        match (self.names().find(|name| *name == chosen), &self.certified) {
            (Some(mechanism @ "PLAIN"), _) => match response.split(|byte| *byte == 0).collect::<Vec<_>>()[..] {
                [_authorisation_identity, name, password] => Ok((mechanism, name, Some(password))),
                _ => Err("the PLAIN response is malformed".into()),
            },
            (Some(mechanism @ "AMQPLAIN"), _) => Ok((
                mechanism,
                field(b"LOGIN").ok_or("the AMQPLAIN response has no LOGIN")?,
                Some(field(b"PASSWORD").unwrap_or_default()),
            )),
            (Some(mechanism @ "EXTERNAL"), Some(name)) => Ok((mechanism, name.as_bytes(), None)),
            _ => Err(format!("the authentication mechanism '{chosen}' was not offered")),
        }
    }
}

type Credentials<'a> = (&'static str, &'a [u8], Option<&'a [u8]>);

async fn log_in(
    broker: &Broker,
    offer: &Offer,
    start_ok: &connection::StartOk,
    properties: &Arguments,
    peer: SocketAddr,
) -> Result<(&'static str, Arc<User>), Ending> {
    let (mechanism, name, password) = offer.credentials(start_ok).map_err(Ending::Dropped)?;
    let (name, is_loopback) = (String::from_utf8_lossy(name), peer.ip().is_loopback());
    let outcome = match password {
        Some(password) => broker.log_in(&name, password, is_loopback).await,
        None => broker.log_in_without_password(&name, is_loopback),
    };
    let error = match outcome {
        Ok(user) => return Ok((mechanism, user)),
        Err(error) => error,
    };
    let is_built_in = || broker.user(&name).is_some_and(|user| user.spec().password == Password::Guest);
    let reason = match error {
        LoginError::LoopbackOnly if is_built_in() => {
            format!("{error}; set RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS for one who may log in from anywhere")
        }
        _ => error.to_string(),
    };
    tracing::warn!(%peer, user = broker.loggable_name(&name), reason, "login refused");
    let advice = match error {
        LoginError::Credentials => "For details see the broker logfile.".into(),
        // The password was right, so this gives nothing away.
        LoginError::LoopbackOnly | LoginError::Busy => format!("Cause: {reason}."),
    };
    let refusal = ReplyCode::AccessRefused
        .because(format!("Login was refused using authentication mechanism {mechanism}. {advice}"));
    Err(if has_capability(properties, "authentication_failure_close") {
        refusal.into()
    } else {
        Ending::Dropped(refusal.to_string())
    })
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
