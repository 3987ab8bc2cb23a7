//! Where a message would go, and where it would nearly go, without publishing it.
//!
//! The route is that of the walk that publishing takes. Near misses are worked out afterwards from a copy of what the
//! walk passed by, so that the topology is not locked meanwhile.

mod keys;
mod misses;
#[cfg(test)]
mod tests;
mod trail;

use std::collections::BTreeMap;

use leveret_codec::{Exception, Properties};
use serde::Serialize;

use self::misses::Misses;
use self::trail::Trail;
use crate::arguments::show;
use crate::names::check_name;
use crate::routing::{Route, Style};
use crate::{Kind, Message, Millis, Name, Parts, Right, Session};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    /// Why the broker would close the publisher's channel. If so, nothing is visited.
    pub refusal: Option<String>,
    /// In the order of their visits. An exchange that delays the message is visited again when it is due.
    pub exchanges: Vec<VisitedExchange>,
    /// Those that are followed, including the implicit ones of the default exchange.
    pub bindings: Vec<ExplainedBinding>,
    /// Those that are reached, sorted.
    pub queues: Vec<Name>,
    /// The likeliest first.
    pub near_misses: Vec<NearMiss>,
    pub near_misses_omitted: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct VisitedExchange {
    pub name: Name,
    #[serde(rename = "type")]
    pub kind: Name,
    /// How long it holds the message.
    pub delay_ms: Option<Millis>,
    /// The exchange that it hands the message to, because no binding matched.
    pub alternate: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ExplainedBinding {
    pub source: Name,
    /// `queue` or `exchange`.
    pub destination_type: &'static str,
    pub destination: Name,
    pub routing_key: Name,
    /// With their values as text, for display.
    pub arguments: BTreeMap<String, String>,
}

impl From<&Route> for ExplainedBinding {
    fn from(Route { binding, .. }: &Route) -> Self {
        let arguments = binding.arguments.table().iter();
        Self {
            source: binding.source.clone(),
            destination_type: binding.destination_kind.as_str(),
            destination: binding.destination.clone(),
            routing_key: binding.routing_key.clone(),
            arguments: arguments.map(|(key, value)| (String::from_utf8_lossy(key).into(), show(value))).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NearMiss {
    pub cause: Cause,
    /// In plain words, with names and keys in backticks.
    pub text: String,
    /// The exchange at which it happens.
    pub exchange: Name,
    pub binding: Option<ExplainedBinding>,
}

/// In the order in which near misses are ranked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    InternalExchange,
    TopicPermission,
    OtherVhost,
    SimilarName,
    MissingExchange,
    MissingQueue,
    MissingAlternate,
    Case,
    Whitespace,
    LiteralWildcard,
    Filter,
    WordCount,
    Spelling,
    Header,
    UnboundQueue,
    NoBindings,
    OneWord,
    HashedElsewhere,
    NoMatch,
    Loop,
}

impl Session {
    /// Needs the right to publish to the exchange, but publishes and counts nothing. The properties may be empty.
    ///
    /// With many bindings this takes milliseconds.
    pub fn explain(
        &self,
        exchange: &str,
        routing_key: &str,
        encoded_properties: &[u8],
        body: &[u8],
    ) -> Result<Explanation, Exception> {
        check_name("exchange name", exchange)?;
        check_name("routing key", routing_key)?;
        self.require(Right::Write, Kind::Exchange, exchange)?;
        let message = self.trial_message(exchange, routing_key, encoded_properties, body)?;
        let (message, mut misses) = (message.parts(), Misses::new(self));

        let topology = self.vhost.topology.read();
        let mut explanation = match self.vhost.entrance(&topology, exchange) {
            Err(refusal) => {
                let is_internal = topology.exchanges.get(exchange).is_some();
                drop(topology);
                if is_internal {
                    misses.internal_exchange(exchange)
                } else {
                    misses.missing_exchange(exchange)
                }
                Explanation { refusal: Some(refusal.detail.into()), ..Explanation::default() }
            }
            Ok((_, entrance))
                if entrance.router.style() == Style::Topic
                    && let Some(key) = self.forbidden_topic(exchange, &message) =>
            {
                Explanation { refusal: Some(misses.forbidden_topic(exchange, key)), ..Explanation::default() }
            }
            Ok((slot, _)) => {
                let trail = Trail::of(&self.vhost, &topology, slot, &message);
                drop(topology);
                misses.along(&trail, &message);
                trail.into_explanation()
            }
        };
        (explanation.near_misses, explanation.near_misses_omitted) = misses.ranked();
        Ok(explanation)
    }

    fn trial_message(&self, exchange: &str, key: &str, properties: &[u8], body: &[u8]) -> Result<Message, Exception> {
        let mut none = Vec::new();
        Properties::default().encode(&mut none);
        let properties = if properties.is_empty() { &none } else { properties };
        let mut draft =
            self.begin_message((exchange.as_bytes(), key.as_bytes()), properties, body.len() as u64, None)?;
        draft.put(body);
        Ok(draft.finish(self.broker.now()))
    }

    fn forbidden_topic<'a>(&self, exchange: &str, message: &Parts<'a>) -> Option<&'a [u8]> {
        message.keys().find(|key| self.require_topic(Right::Write, exchange, key).is_err())
    }
}
