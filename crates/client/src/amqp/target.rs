//! Which broker to connect to, and what to ask of it in the handshake.

use std::str::FromStr;

use amq_protocol::uri::{AMQPScheme, AMQPUri};
use leveret_codec::ShortString;

use super::Error;

const USUAL_FRAME_MAX_BYTES: u32 = 128 << 10;

/// What a client says in the handshake. Where the broker has a lower limit, that one applies.
#[derive(Clone)]
pub struct Options {
    /// The user to log in as, with the mechanism PLAIN.
    pub user: String,
    /// That user's password.
    pub password: String,
    /// The vhost to open.
    pub vhost: ShortString,
    /// What the broker's listings call this client.
    pub product: &'static str,
    /// The largest frame, in bytes.
    pub frame_max: u32,
    /// The highest channel number.
    pub channel_max: u16,
    /// The heartbeat timeout, or 0 for no heartbeats whatever the broker proposes.
    pub heartbeat_seconds: u16,
    /// Whether the broker is to say when it blocks and unblocks publishers.
    pub wants_blocked_notices: bool,
}

impl Default for Options {
    /// The user `guest` in the vhost `/`, with one channel and no heartbeats.
    fn default() -> Self {
        Self {
            user: "guest".into(),
            password: "guest".into(),
            vhost: "/".into(),
            product: "leveret",
            frame_max: USUAL_FRAME_MAX_BYTES,
            channel_max: 1,
            heartbeat_seconds: 0,
            wants_blocked_notices: false,
        }
    }
}

/// A broker's address and a login. It parses from an `amqp://` or `amqps://` URL.
#[derive(Clone)]
pub struct Target {
    /// A name or an address, as in a URL.
    pub host: String,
    /// The TCP port.
    pub port: u16,
    /// Whether the port speaks TLS.
    pub uses_tls: bool,
    /// For the handshake.
    pub options: Options,
}

impl Target {
    /// The host without the brackets of an IPv6 address, as resolvers and TLS want it.
    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }
}

impl FromStr for Target {
    type Err = Error;

    /// Of the URL's query, only `frame_max` counts, and only to lower the usual size.
    fn from_str(url: &str) -> Result<Self, Error> {
        let AMQPUri { scheme, authority, vhost, query } = url.parse().map_err(Error::BadUrl)?;
        let options = Options {
            user: authority.userinfo.username,
            password: authority.userinfo.password,
            vhost: ShortString::try_new(vhost.as_str()).map_err(|error| Error::BadUrl(error.to_string()))?,
            frame_max: lower_limit(USUAL_FRAME_MAX_BYTES, query.frame_max.unwrap_or(0)),
            ..Options::default()
        };
        Ok(Self { host: authority.host, port: authority.port, uses_tls: scheme == AMQPScheme::AMQPS, options })
    }
}

/// The lower of two limits, where the other side's 0 means that it has none.
pub(super) fn lower_limit<T: Ord + Default>(ours: T, theirs: T) -> T {
    if theirs == T::default() { ours } else { ours.min(theirs) }
}
