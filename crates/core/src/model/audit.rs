//! The log's account of who changed a definition or destroyed messages.
//!
//! Each operation writes its own line, so no interface can leave one out. Names are quoted and escaped.

use crate::model::names::Name;

/// Whom a change is put down to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Actor {
    /// Someone who has logged in under this name.
    User(Name),
    /// Whoever can open the socket in the data directory.
    Operator,
    /// The configuration and the definitions files, as they are applied at the start.
    Settings,
    /// The broker itself, as when a queue expires.
    Broker,
}

/// One line of the log.
#[derive(Default)]
pub(crate) struct LogEntry<'a> {
    pub(crate) vhost: Option<&'a str>,
    pub(crate) name: &'a str,
    pub(crate) detail: Option<String>,
    /// How many were destroyed or moved.
    pub(crate) messages: Option<u64>,
}

impl<'a> LogEntry<'a> {
    pub(crate) fn named(name: &'a str) -> Self {
        Self { name, ..Self::default() }
    }

    pub(crate) fn in_vhost(vhost: &'a str, name: &'a str) -> Self {
        Self { vhost: Some(vhost), ..Self::named(name) }
    }

    pub(crate) fn detail(self, detail: String) -> Self {
        Self { detail: Some(detail), ..self }
    }

    pub(crate) fn messages(self, count: u64) -> Self {
        Self { messages: Some(count), ..self }
    }

    /// `what` is such as "queue deleted". Call this with no lock held: writing to the log can be slow.
    pub(crate) fn log(self, actor: &Actor, what: &str) {
        let (by, user) = match actor {
            Actor::User(name) => ("user", Some(name)),
            Actor::Operator => ("operator", None),
            Actor::Settings => ("settings", None),
            Actor::Broker => ("broker", None),
        };
        tracing::info!(
            by = %by,
            user = user.map(tracing::field::debug),
            vhost = self.vhost.map(tracing::field::debug),
            name = ?self.name,
            messages = self.messages,
            detail = self.detail.map(tracing::field::debug),
            "{what}"
        );
    }
}

pub(crate) fn limit(most: Option<u64>) -> String {
    most.map_or_else(|| "none".into(), |most| most.to_string())
}
