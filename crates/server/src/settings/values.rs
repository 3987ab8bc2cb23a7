//! The kinds of value that settings have, each with one parser for every source.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use leveret_codec::FRAME_MIN_BYTES;
use serde::{Deserialize, Deserializer, de};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    /// IPv6 and IPv4, or IPv4 alone where there is no IPv6.
    AllInterfaces(u16),
    One(SocketAddr),
}

impl Address {
    pub(super) fn port(self) -> u16 {
        match self {
            Self::AllInterfaces(port) => port,
            Self::One(address) => address.port(),
        }
    }

    pub(super) fn with_port(self, port: u16) -> Self {
        match self {
            Self::AllInterfaces(_) => Self::AllInterfaces(port),
            Self::One(address) => Self::One((address.ip(), port).into()),
        }
    }

    /// Leaves out those that another covers, as when a file lists one port for IPv4 and again for IPv6.
    pub(crate) fn distinct(addresses: &[Self]) -> impl Iterator<Item = Self> {
        addresses.iter().enumerate().filter_map(|(index, address)| {
            let everywhere = Self::AllInterfaces(address.port());
            let is_covered =
                addresses[..index].contains(address) || *address != everywhere && addresses.contains(&everywhere);
            (address.port() == 0 || !is_covered).then_some(*address)
        })
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let resolve = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6).map(Self::One);
        let address = text.trim_start_matches(':').parse().map(Self::AllInterfaces).ok().or_else(resolve);
        address.ok_or_else(|| format!("'{text}' is neither a port nor an address with a port, such as 127.0.0.1:5672"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllInterfaces(port) => write!(formatter, "port {port}"),
            Self::One(address) => address.fmt(formatter),
        }
    }
}

/// A number of bytes, such as `1048576`, `16MiB` or `2GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub(crate) u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        leveret_config::parse_size(text).map(Self)
    }
}

/// Empty, or a path with a slash at its start and none at its end.
pub(super) struct PathPrefix(pub(super) String);

impl PathPrefix {
    pub(super) fn or_root(self) -> String {
        if self.0.is_empty() { "/".into() } else { self.0 }
    }
}

impl FromStr for PathPrefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text.chars().all(|character| character.is_ascii_alphanumeric() || "/-_.~".contains(character)) {
            return Err(format!("'{text}' is not a plain path, such as /rabbitmq"));
        }
        Ok(Self(text.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()))
    }
}

/// One address, or a list of them, which may be empty.
pub(super) struct Addresses(pub(super) Vec<Address>);

impl<'de> Deserialize<'de> for Addresses {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) => values,
            one => vec![one],
        };
        values.into_iter().map(parse_value).collect::<Result<_, _>>().map(Self)
    }
}

/// A size, or a fraction of the memory that the machine or the container has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Amount {
    Bytes(u64),
    OfMemory(f64),
}

impl Amount {
    pub(crate) fn bytes(self, memory_total: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::OfMemory(fraction) => (memory_total as f64 * fraction) as u64,
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(fraction @ 0.0..=1.0) if text.contains('.') => Ok(Self::OfMemory(fraction)),
            Ok(_) if text.contains('.') => Err(format!("the fraction {text} is not between 0 and 1")),
            _ => text.parse().map(|Size(bytes)| Self::Bytes(bytes)),
        }
    }
}

/// In a file, any value that is parsed from text may be written as a string or, if it is one, as a number.
pub(super) struct Parsed<T>(pub(super) T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_value(toml::Value::deserialize(deserializer)?).map(Self)
    }
}

fn parse_value<T: FromStr<Err: fmt::Display>, E: de::Error>(value: toml::Value) -> Result<T, E> {
    let text = match value {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    text.parse().map_err(E::custom)
}

pub(super) type MessageSize = Bounded<1, { 512 << 20 }>;

/// Zero for no limit.
pub(super) struct FrameSize(pub(super) u32);

impl FromStr for FrameSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "0" {
            return Ok(Self(0));
        }
        let Bounded::<{ FRAME_MIN_BYTES as u64 }, { u32::MAX as u64 }>(bytes) = text.parse()?;
        Ok(Self(bytes as u32))
    }
}

/// A size that is refused outside its range.
#[derive(Clone, Copy)]
pub(super) struct Bounded<const LEAST: u64, const MOST: u64>(pub(super) u64);

impl<const LEAST: u64, const MOST: u64> FromStr for Bounded<LEAST, MOST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Size(value) = text.parse()?;
        (LEAST..=MOST)
            .contains(&value)
            .then_some(Self(value))
            .ok_or_else(|| format!("{text} is not between {LEAST} and {MOST}"))
    }
}
