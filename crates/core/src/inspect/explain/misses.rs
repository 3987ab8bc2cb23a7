//! Finds the near misses along a trail, ranks them and puts them into words.

use bumpalo::Bump;
use foldhash::HashSet;
use leveret_codec::{Table, Value};
use leveret_filter::Subject;

use crate::inspect::explain::trail::{Stop, Trail};
use crate::inspect::explain::{Cause, NearMiss, keys};
use crate::model::arguments::show;
use crate::model::message::MessageParts;
use crate::model::names::{Kind, Name};
use crate::model::spelling::slips;
use crate::routing::headers::{Condition, unmet_conditions};
use crate::routing::router::{Route, Style};
use crate::session::Session;

const MOST_NEAR_MISSES: usize = 20;

pub(super) struct Finding {
    cause: Cause,
    /// Ranks findings of the same cause: the less, the closer.
    distance: usize,
    pub(super) text: String,
}

impl Finding {
    pub(super) fn new(cause: Cause, text: String) -> Self {
        Self { cause, distance: 0, text }
    }

    pub(super) fn at_distance(self, distance: usize) -> Self {
        Self { distance, ..self }
    }
}

pub(super) struct Misses<'a> {
    session: &'a Session,
    found: Vec<(Finding, Name, Option<Route>)>,
    /// Those that are known to be there, but could not be among the first.
    skipped: usize,
}

impl<'a> Misses<'a> {
    pub(super) fn new(session: &'a Session) -> Self {
        Self { session, found: Vec::new(), skipped: 0 }
    }

    /// The closest, and how many more there are.
    pub(super) fn ranked(mut self) -> (Vec<NearMiss>, usize) {
        self.found.sort_by_key(|(finding, ..)| (finding.cause, finding.distance));
        let omitted = self.found.len().saturating_sub(MOST_NEAR_MISSES) + self.skipped;
        let closest = self.found.into_iter().take(MOST_NEAR_MISSES).map(|(finding, exchange, route)| NearMiss {
            cause: finding.cause,
            text: finding.text,
            exchange,
            binding: route.as_ref().map(Into::into),
        });
        (closest.collect(), omitted)
    }

    fn note(&mut self, exchange: &str, cause: Cause, text: String) {
        self.found.push((Finding::new(cause, text), exchange.into(), None));
    }

    pub(super) fn internal_exchange(&mut self, name: &str) {
        let text = format!("exchange `{name}` is internal, so only other exchanges can send messages to it");
        self.note(name, Cause::InternalExchange, text);
    }

    pub(super) fn forbidden_topic(&mut self, exchange: &str, key: &[u8]) -> String {
        let key = String::from_utf8_lossy(key);
        let text = format!("this user's topic permissions on exchange `{exchange}` do not allow the key `{key}`");
        self.note(exchange, Cause::TopicPermission, text.clone());
        text
    }

    pub(super) fn missing_exchange(&mut self, name: &str) {
        let vhost = self.session.vhost.name();
        self.note(name, Cause::MissingExchange, format!("there is no exchange `{name}` in vhost `{vhost}`"));
        self.look_elsewhere(name, Kind::Exchange, name);
        if self.session.vhost.queue(name).is_some() {
            let text = format!("`{name}` is a queue; the default exchange reaches it with its name as the key");
            self.note(name, Cause::SimilarName, text);
        }
    }

    fn missing_queue(&mut self, name: &str) {
        let text = format!("the default exchange takes the key as the name of a queue, and there is no queue `{name}`");
        self.note("", Cause::MissingQueue, text);
        self.look_elsewhere("", Kind::Queue, name);
        if !name.is_empty() && self.session.vhost.find_exchange(name).is_some() {
            self.note("", Cause::SimilarName, format!("`{name}` is an exchange, but is given as the key"));
        }
    }

    /// Looks for something missing under similar names, and in the other vhosts that the user is admitted to.
    fn look_elsewhere(&mut self, exchange: &str, kind: Kind, name: &str) {
        let Session { broker, vhost: here, principal, .. } = self.session;
        let noun = kind.as_str();
        for vhost in broker.vhosts().iter().filter(|vhost| vhost.name() != here.name()) {
            let is_admitted = principal.is_operator() || vhost.grants.admits(principal.name());
            if is_admitted && vhost.with_graph(|graph| graph.target(kind, name).is_some()) {
                self.note(exchange, Cause::OtherVhost, format!("this {noun} exists in vhost `{}`", vhost.name()));
            }
        }
        let mut names: Vec<_> = here.with_graph(|graph| match kind {
            Kind::Queue => graph.queues.values().map(|node| node.queue.name().clone()).collect(),
            Kind::Exchange => graph.exchanges.values().map(|exchange| exchange.spec.name.clone()).collect(),
        });
        names.sort_unstable();
        for (other, slips) in names.iter().filter_map(|other| Some((other, slips(name, other)?))) {
            let text = format!("{noun} `{other}` has almost the same name as `{name}`");
            self.found.push((Finding::new(Cause::SimilarName, text).at_distance(slips), exchange.into(), None));
        }
    }

    pub(super) fn along(&mut self, trail: &Trail, message: &MessageParts<'_>) {
        let mut released = *message;
        let arena = Bump::new();
        released.properties = &trail.released_properties;
        let subjects = [Subject::new(message.view(), &arena), Subject::new(released.view(), &arena)];
        let visited: HashSet<_> = trail.stops.iter().map(|stop| &stop.visit.name).collect();
        // A binding has not missed if the message gets to its destination by any way.
        let has_missed = |route: &&Route| match route.binding.destination_kind {
            Kind::Queue => !trail.queues.contains(&route.binding.destination),
            Kind::Exchange => !visited.contains(&route.binding.destination),
        };
        let key = String::from_utf8_lossy(message.routing_key);
        let mut seen = HashSet::default();
        let mut filters = 0;
        for stop in trail.stops.iter().filter(|stop| stop.visit.delay_ms.is_none() && seen.insert(&stop.visit.name)) {
            let subject = &subjects[usize::from(stop.is_after_delay)];
            let before = self.found.len() + self.skipped;
            for route in stop.routes.iter().filter(has_missed) {
                let is_filtered = stop.filtered_ids.contains(&route.id);
                filters += usize::from(is_filtered);
                // Saying why means evaluating a filter again, so that is done only for those that can be shown.
                if is_filtered && filters > MOST_NEAR_MISSES {
                    self.skipped += 1;
                    continue;
                }
                let finding = if is_filtered {
                    Some(filter_miss(route, subject))
                } else {
                    binding_miss(stop, route, subject, &key)
                };
                self.found.extend(finding.map(|finding| (finding, stop.visit.name.clone(), Some(route.clone()))));
            }
            if stop.has_no_match {
                self.dead_end(stop, &key, self.found.len() + self.skipped > before);
            }
        }
        let key_is_a_queue = !trail.queues.contains(&*key) && self.session.vhost.queue(&key).is_some();
        let is_to_it =
            |route: &Route| route.binding.destination_kind == Kind::Queue && *route.binding.destination == *key;
        if key_is_a_queue && !trail.stops.iter().flat_map(|stop| &stop.routes).any(is_to_it) {
            let exchange = String::from_utf8_lossy(message.exchange);
            self.note(&exchange, Cause::UnboundQueue, format!("queue `{key}` is not bound to exchange `{exchange}`"));
        }
        for name in trail.unknown_queues.iter().take(MOST_NEAR_MISSES) {
            self.missing_queue(name);
        }
        self.skipped += trail.unknown_queues.len().saturating_sub(MOST_NEAR_MISSES);
        let has_an_end = !trail.queues.is_empty()
            || !trail.unknown_queues.is_empty()
            || trail.stops.iter().any(|stop| stop.has_no_match);
        if let Some(Stop { visit, .. }) = trail.stops.last().filter(|_| !has_an_end) {
            let text = format!("exchange `{}` leads only to exchanges that the message has been through", visit.name);
            self.note(&visit.name, Cause::Loop, text);
        }
    }

    fn dead_end(&mut self, stop: &Stop, key: &str, is_explained: bool) {
        let name = &stop.visit.name;
        if let (Some(alternate), None) = (&stop.alternate, &stop.visit.alternate) {
            let text = format!("the alternate exchange of `{name}` is `{alternate}`, which does not exist");
            self.note(name, Cause::MissingAlternate, text);
        }
        if stop.routes.is_empty() {
            self.note(name, Cause::NoBindings, format!("exchange `{name}` has no bindings"));
        } else if !is_explained {
            let is_by_key = matches!(stop.style, Style::Direct | Style::Topic);
            let what = if is_by_key { format!("the key `{key}`") } else { "the message".into() };
            self.note(name, Cause::NoMatch, format!("no binding of exchange `{name}` matches {what}"));
        }
    }
}

fn filter_miss(route: &Route, subject: &Subject<'_>) -> Finding {
    let objection = route.filter.as_ref().and_then(|filter| filter.objection(subject));
    let otherwise = || "other filters have used up the steps that are allowed for one message".into();
    Finding::new(Cause::Filter, objection.unwrap_or_else(otherwise))
}

fn binding_miss(stop: &Stop, route: &Route, subject: &Subject<'_>, key: &str) -> Option<Finding> {
    match stop.style {
        Style::Direct | Style::Topic => keys::compare(&route.binding.routing_key, key, stop.style == Style::Topic),
        Style::Headers => Some(header_miss(route, subject.headers())),
        Style::Hash => Some(Finding::new(Cause::HashedElsewhere, "the hash chooses another binding".into())),
        Style::Random => Some(Finding::new(Cause::HashedElsewhere, "another binding was picked, at random".into())),
        Style::Fanout => None,
    }
}

fn header_miss(route: &Route, headers: Table<'_>) -> Finding {
    const MOST_SHOWN: usize = 3;
    let (unmet, needs_all) = unmet_conditions(route, headers);
    let mut reasons: Vec<_> = unmet.iter().take(MOST_SHOWN).map(|unmet| header_reason(*unmet, headers)).collect();
    reasons.extend((unmet.len() > MOST_SHOWN).then(|| format!("and {} more", unmet.len() - MOST_SHOWN)));
    let text = match reasons.join("; ") {
        _ if unmet.is_empty() => "the binding needs any one of its conditions, but has none".into(),
        reasons if !needs_all && unmet.len() > 1 => format!("any one condition would do, but {reasons}"),
        reasons => reasons,
    };
    // A value that only looks right is the likeliest mistake.
    let looks_right = |(name, wanted): &Condition<'_>| {
        headers.get(name).is_some_and(|value| show(value).trim().eq_ignore_ascii_case(&show(*wanted)))
    };
    let distance = unmet.iter().map(|unmet| if looks_right(unmet) { 1 } else { 2 });
    Finding::new(Cause::Header, text).at_distance(if needs_all { distance.sum() } else { distance.min().unwrap_or(0) })
}

fn header_reason((name, wanted): Condition<'_>, headers: Table<'_>) -> String {
    let typed = |value| match value {
        Value::String(_) | Value::Bytes(_) => format!("the string `{:.60}`", show(value)),
        Value::Integer(_) => format!("the integer `{}`", show(value)),
        Value::Float(_) | Value::Boolean(_) | Value::Timestamp(_) => {
            format!("the {} `{}`", value.type_name(), show(value))
        }
        _ => format!("a value of type {}", value.type_name()),
    };
    let shown = String::from_utf8_lossy(name);
    if let Some(value) = headers.get(name) {
        return format!("header `{shown}` is {}, and the binding wants {}", typed(value), typed(wanted));
    }
    match headers.iter().find(|(other, _)| other.trim_ascii().eq_ignore_ascii_case(name.trim_ascii())) {
        Some((other, _)) => format!("there is no header `{shown}`, only `{}`", String::from_utf8_lossy(other)),
        None => format!("there is no header `{shown}`"),
    }
}
