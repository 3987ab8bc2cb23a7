//! An exchange as it is declared, and the types that it can have.

use leveret_codec::Exception;

use crate::model::arguments::Arguments;
use crate::model::names::{Name, Resource};
use crate::model::policy::ALTERNATE_EXCHANGE;

pub(crate) const DELAYED_TYPE: &str = "x-delayed-message";
pub(crate) const RANDOM_TYPE: &str = "x-local-random";
/// The types that a declare can name.
pub const EXCHANGE_TYPES: [&str; 7] =
    ["direct", "fanout", "topic", "headers", "x-consistent-hash", DELAYED_TYPE, RANDOM_TYPE];

pub(crate) const FILTER_ARGUMENT: &str = "x-filter";
/// Those of exchanges and bindings.
pub(crate) const ROUTING_ARGUMENTS: [&str; 5] =
    [FILTER_ARGUMENT, "x-match", "x-delayed-type", "hash-header", "hash-property"];

const BUILT_IN_EXCHANGES: [(&str, &str); 7] = [
    ("", "direct"),
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
    (TRACE_EXCHANGE, "topic"),
    ("amq.topic", "topic"),
];
pub(crate) const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

/// The fields of `exchange.declare`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ExchangeSpec {
    /// Empty for the default exchange.
    pub name: Name,
    /// Its type, which is one of [`EXCHANGE_TYPES`] unless another version has stored it.
    pub kind: Name,
    /// Whether it survives a restart.
    pub durable: bool,
    /// Whether it is deleted when the last binding from it is removed.
    pub auto_delete: bool,
    /// If so, clients cannot publish to it.
    pub internal: bool,
    /// Such as `alternate-exchange`.
    pub arguments: Arguments,
}

impl ExchangeSpec {
    /// Those that every vhost has.
    pub(crate) fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN_EXCHANGES.into_iter().map(|(name, kind)| Self {
            name: name.into(),
            kind: kind.into(),
            durable: true,
            internal: name == TRACE_EXCHANGE,
            ..Self::default()
        })
    }

    pub(crate) fn routes_by_topic(&self) -> bool {
        &*self.kind == "topic" || &*self.kind == DELAYED_TYPE && self.arguments.text("x-delayed-type") == Some("topic")
    }

    pub(crate) fn require_equivalent(&self, current: &Self, exchange: Resource<'_>) -> Result<(), Exception> {
        exchange.require_same("type", &self.kind, &current.kind)?;
        exchange.require_same("durable", self.durable, current.durable)?;
        exchange.require_same("auto_delete", self.auto_delete, current.auto_delete)?;
        exchange.require_same("internal", self.internal, current.internal)?;
        self.arguments.require_same(&current.arguments, ALTERNATE_EXCHANGE, exchange)?;
        if &*self.kind == DELAYED_TYPE {
            self.arguments.require_same(&current.arguments, "x-delayed-type", exchange)?;
        }
        Ok(())
    }
}
