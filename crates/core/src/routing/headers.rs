//! The headers exchange. Bindings are indexed by their conditions, so a message meets only those it may match.

use std::hash::BuildHasher;
use std::mem::discriminant;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use leveret_codec::{Exception, Table, Value};

use super::{FILTER_ARGUMENT, Route, remove_from};
use crate::arguments::show;
use crate::names::refusal;

#[derive(Default)]
pub(crate) struct HeadersRouter {
    hasher: RandomState,
    /// By the hash of a condition: any one of an `all` binding's, and each of an `any` binding's.
    by_condition: HashMap<u64, Vec<(Route, Mode)>>,
    /// `all` bindings without conditions, which match everything.
    unconditional: Vec<Route>,
}

#[derive(Clone, Copy)]
struct Mode {
    needs_all: bool,
    counts_x_keys: bool,
}

impl Mode {
    fn of(route: &Route) -> Result<Self, Exception> {
        let (needs_all, counts_x_keys) = match route.binding.arguments.get("x-match") {
            None | Some(Value::String(b"all")) => (true, false),
            Some(Value::String(b"any")) => (false, false),
            Some(Value::String(b"all-with-x")) => (true, true),
            Some(Value::String(b"any-with-x")) => (false, true),
            Some(other @ Value::String(_)) => {
                let expected = "expected all, any, all-with-x, or any-with-x";
                return Err(refusal(format!("Invalid x-match field value <<\"{}\">>; {expected}", show(other))));
            }
            Some(other) => {
                let (kind, value) = (other.type_name(), show(other));
                return Err(refusal(format!("Invalid x-match field type {kind} (value {value}); expected longstr")));
            }
        };
        Ok(Self { needs_all, counts_x_keys })
    }

    fn conditions(self, route: &Route) -> impl Iterator<Item = Condition<'_>> {
        let is_reserved = |key: &[u8]| key == b"x-match" || key == FILTER_ARGUMENT.as_bytes();
        let counts = move |key: &[u8]| !key.starts_with(b"x-") || self.counts_x_keys && !is_reserved(key);
        route.binding.arguments.table().iter().filter(move |(key, _)| counts(key))
    }

    fn matches(self, route: &Route, headers: Table<'_>) -> bool {
        let holds = |condition| holds(condition, headers);
        if self.needs_all { self.conditions(route).all(holds) } else { self.conditions(route).any(holds) }
    }
}

/// The name of a header, and the value that it must have.
pub(crate) type Condition<'a> = (&'a [u8], Value<'a>);

/// A void condition asks only that the header be present.
fn holds((key, wanted): Condition<'_>, headers: Table<'_>) -> bool {
    headers.get(key).is_some_and(|value| wanted == Value::Void || plain(wanted) == plain(value))
}

/// The conditions of a route that `headers` do not meet, and whether it needs all of its conditions or any one.
pub(crate) fn unmet_conditions<'a>(route: &'a Route, headers: Table<'_>) -> (Vec<Condition<'a>>, bool) {
    let Ok(mode) = Mode::of(route) else { return Default::default() };
    (mode.conditions(route).filter(|condition| !holds(*condition, headers)).collect(), mode.needs_all)
}

/// Strings and byte arrays compare as the same type.
fn plain(value: Value<'_>) -> Value<'_> {
    if let Value::Bytes(bytes) = value { Value::String(bytes) } else { value }
}

impl HeadersRouter {
    fn hash(&self, key: &[u8], value: Value<'_>) -> u64 {
        match plain(value) {
            Value::String(text) => self.hasher.hash_one((key, text)),
            Value::Integer(number) => self.hasher.hash_one((key, number)),
            other => self.hasher.hash_one((key, discriminant(&other))),
        }
    }

    fn hashes(&self, route: &Route, mode: Mode) -> Vec<u64> {
        let mut hashes: Vec<_> = mode.conditions(route).map(|(key, value)| self.hash(key, value)).collect();
        hashes.sort_unstable();
        hashes.dedup();
        hashes
    }

    pub(super) fn add(&mut self, route: Route) -> Result<(), Exception> {
        let mode = Mode::of(&route)?;
        let mut hashes = self.hashes(&route, mode);
        if mode.needs_all {
            let rarest = hashes.iter().copied().min_by_key(|hash| self.by_condition.get(hash).map_or(0, Vec::len));
            self.unconditional.extend(rarest.is_none().then(|| route.clone()));
            hashes = Vec::from_iter(rarest);
        }
        hashes.into_iter().for_each(|hash| self.by_condition.entry(hash).or_default().push((route.clone(), mode)));
        Ok(())
    }

    pub(super) fn remove(&mut self, route: &Route) {
        remove_from(&mut self.unconditional, route, |other| other.id);
        for hash in Mode::of(route).map(|mode| self.hashes(route, mode)).unwrap_or_default() {
            if self.by_condition.get_mut(&hash).is_some_and(|list| remove_from(list, route, |(other, _)| other.id)) {
                self.by_condition.remove(&hash);
            }
        }
    }

    pub(super) fn matches(&self, headers: Table<'_>, mut found: impl FnMut(&Route)) {
        self.unconditional.iter().for_each(&mut found);
        for hash in headers.iter().flat_map(|(key, value)| [self.hash(key, value), self.hash(key, Value::Void)]) {
            for (route, mode) in self.by_condition.get(&hash).into_iter().flatten() {
                if mode.matches(route, headers) {
                    found(route);
                }
            }
        }
    }
}
