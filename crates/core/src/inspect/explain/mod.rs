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
use leveret_store::Millis;
use serde::Serialize;

use crate::inspect::explain::misses::Misses;
use crate::inspect::explain::trail::Trail;
use crate::model::arguments::show;
use crate::model::message::{Message, MessageParts};
use crate::model::names::{Kind, Name, check_name};
use crate::model::permission::Right;
use crate::routing::router::{Route, Style};
use crate::session::Session;

/// What would happen to one message.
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
    /// How many more were found than are listed.
    pub near_misses_omitted: usize,
}

/// An exchange on the message's way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct VisitedExchange {
    /// Empty for the default exchange.
    pub name: Name,
    /// Its type, such as `topic`.
    #[serde(rename = "type")]
    pub kind: Name,
    /// How long it holds the message.
    pub delay_ms: Option<Millis>,
    /// The exchange that it hands the message to, because no binding matched.
    pub alternate: Option<Name>,
}

/// A binding, in a form for display.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ExplainedBinding {
    /// The exchange that it leads from.
    pub source: Name,
    /// `queue` or `exchange`.
    pub destination_type: &'static str,
    /// The name of what it leads to.
    pub destination: Name,
    /// The binding's key or pattern, not the message's.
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

/// A reason why the message may not get where its publisher means it to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NearMiss {
    /// The kind of mistake, for programs.
    pub cause: Cause,
    /// In plain words, with names and keys in backticks.
    pub text: String,
    /// The exchange at which it happens.
    pub exchange: Name,
    /// `None` if it is not about one binding.
    pub binding: Option<ExplainedBinding>,
}

/// In the order in which near misses are ranked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Clients cannot publish to the exchange.
    InternalExchange,
    /// The user may not publish with this routing key.
    TopicPermission,
    /// The missing queue or exchange exists in another vhost.
    OtherVhost,
    /// Something else has the name that was given, or almost that name.
    SimilarName,
    /// The exchange that was named does not exist.
    MissingExchange,
    /// On the default exchange, no queue has the routing key as its name.
    MissingQueue,
    /// The alternate exchange does not exist.
    MissingAlternate,
    /// A binding's key differs only in upper and lower case.
    Case,
    /// A binding's key differs only in whitespace, and perhaps in case.
    Whitespace,
    /// A `*` or `#` stands where it is not a wildcard.
    LiteralWildcard,
    /// A binding matches, but its filter keeps the message out.
    Filter,
    /// A topic pattern has too many or too few words.
    WordCount,
    /// A binding's key differs by a character or two.
    Spelling,
    /// The headers do not meet a binding's conditions.
    Header,
    /// The routing key is the name of a queue that is not bound to the exchange.
    UnboundQueue,
    /// Nothing is bound to the exchange.
    NoBindings,
    /// A binding's key differs in one whole word.
    OneWord,
    /// The exchange picks one binding, by hash or at random, and has picked another.
    HashedElsewhere,
    /// No binding matches, and none comes close.
    NoMatch,
    /// The bindings lead only to exchanges that the message has been through.
    Loop,
}

/// How far a publish would get.
enum Attempt<'a> {
    Refused { refusal: Exception, is_internal: bool },
    ForbiddenKey(&'a [u8]),
    Routed(Trail),
}

/// Needs the right to publish to the exchange, but publishes and counts nothing. The properties may be empty.
///
/// With many bindings this takes milliseconds.
pub fn explain(
    session: &Session,
    exchange: &str,
    routing_key: &str,
    encoded_properties: &[u8],
    body: &[u8],
) -> Result<Explanation, Exception> {
    check_name("exchange name", exchange)?;
    check_name("routing key", routing_key)?;
    session.require(Right::Write, Kind::Exchange, exchange)?;
    let message = trial_message(session, exchange, routing_key, encoded_properties, body)?;
    let message = message.parts();
    let mut misses = Misses::new(session);

    let attempt = session.vhost.with_graph(|graph| match graph.exchange_for_publishers(exchange) {
        Err(refusal) => Attempt::Refused { refusal, is_internal: graph.exchanges.get(exchange).is_some() },
        Ok((_, found))
            if found.router.style() == Style::Topic
                && let Some(key) = forbidden_topic(session, exchange, &message) =>
        {
            Attempt::ForbiddenKey(key)
        }
        Ok((slot, _)) => Attempt::Routed(Trail::of(&session.vhost.replies, graph, slot, &message)),
    });
    let mut explanation = match attempt {
        Attempt::Refused { refusal, is_internal } => {
            if is_internal {
                misses.internal_exchange(exchange)
            } else {
                misses.missing_exchange(exchange)
            }
            Explanation { refusal: Some(refusal.detail.into()), ..Explanation::default() }
        }
        Attempt::ForbiddenKey(key) => {
            Explanation { refusal: Some(misses.forbidden_topic(exchange, key)), ..Explanation::default() }
        }
        Attempt::Routed(trail) => {
            misses.along(&trail, &message);
            trail.into_explanation()
        }
    };
    (explanation.near_misses, explanation.near_misses_omitted) = misses.ranked();
    Ok(explanation)
}

fn trial_message(
    session: &Session,
    exchange: &str,
    key: &str,
    properties: &[u8],
    body: &[u8],
) -> Result<Message, Exception> {
    let mut none = Vec::new();
    Properties::default().encode(&mut none);
    let properties = if properties.is_empty() { &none } else { properties };
    let mut draft =
        session.begin_message((exchange.as_bytes(), key.as_bytes()), properties, body.len() as u64, None)?;
    draft.put(body);
    Ok(draft.finish(session.broker.now()))
}

fn forbidden_topic<'a>(session: &Session, exchange: &str, message: &MessageParts<'a>) -> Option<&'a [u8]> {
    message.keys().find(|key| session.require_topic(Right::Write, exchange, key).is_err())
}
