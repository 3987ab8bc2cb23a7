//! The headers exchange. Bindings are indexed by their conditions, so a message meets only those it may match.

use std::hash::BuildHasher;
use std::mem::discriminant;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use leveret_codec::{Exception, Table, Value};
use leveret_store::Keyed;

use crate::model::arguments::show;
use crate::model::exchange_spec::FILTER_ARGUMENT;
use crate::model::names::refusal;
use crate::routing::list::RouteList;
use crate::routing::router::Route;
use crate::turn;

/// Up to this many headers are searched in place. More are put in a map first, or the cost would be their square.
const MOST_SEARCHED_HEADERS: usize = 32;
/// A table that is no longer than this is searched in place without counting its headers.
const SMALL_TABLE_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct HeadersRouter {
    hasher: RandomState,
    /// By the hash of a condition: any one of an `all` binding's, and each of an `any` binding's.
    by_condition: HashMap<u64, RouteList<Candidate>>,
    /// `all` bindings without conditions, which match everything.
    unconditional: RouteList<Route>,
}

struct Candidate {
    route: Route,
    mode: Mode,
}

impl Keyed for Candidate {
    fn key(&self) -> u64 {
        self.route.id
    }
}

#[derive(Clone, Copy)]
struct Mode {
    needs_all: bool,
    counts_x_keys: bool,
}

impl Mode {
    fn of(route: &Route) -> Result<Self, Exception> {
        match route.binding.arguments.get("x-match") {
            None | Some(Value::String(b"all")) => Ok(Self { needs_all: true, counts_x_keys: false }),
            Some(Value::String(b"any")) => Ok(Self { needs_all: false, counts_x_keys: false }),
            Some(Value::String(b"all-with-x")) => Ok(Self { needs_all: true, counts_x_keys: true }),
            Some(Value::String(b"any-with-x")) => Ok(Self { needs_all: false, counts_x_keys: true }),
            Some(other @ Value::String(_)) => {
                let expected = "expected all, any, all-with-x, or any-with-x";
                Err(refusal(format!("Invalid x-match field value <<\"{}\">>; {expected}", show(other))))
            }
            Some(other) => {
                let kind = other.type_name();
                let value = show(other);
                Err(refusal(format!("Invalid x-match field type {kind} (value {value}); expected longstr")))
            }
        }
    }

    fn conditions(self, route: &Route) -> impl Iterator<Item = Condition<'_>> {
        let is_reserved = |key: &[u8]| key == b"x-match" || key == FILTER_ARGUMENT.as_bytes();
        let counts = move |key: &[u8]| !key.starts_with(b"x-") || self.counts_x_keys && !is_reserved(key);
        route.binding.arguments.table().iter().filter(move |(key, _)| counts(key))
    }

    fn matches<'a>(self, route: &Route, header: impl Fn(&[u8]) -> Option<Value<'a>>) -> bool {
        let holds = |(key, wanted): Condition<'_>| {
            turn::spend(1);
            holds(wanted, header(key))
        };
        if self.needs_all { self.conditions(route).all(holds) } else { self.conditions(route).any(holds) }
    }
}

/// The name of a header, and the value that it must have.
pub(crate) type Condition<'a> = (&'a [u8], Value<'a>);

/// A void condition asks only that the header be present.
fn holds(wanted: Value<'_>, header: Option<Value<'_>>) -> bool {
    header.is_some_and(|value| wanted == Value::Void || plain(wanted) == plain(value))
}

/// The conditions of a route that `headers` do not meet, and whether it needs all of its conditions or any one.
pub(crate) fn unmet_conditions<'a>(route: &'a Route, headers: Table<'_>) -> (Vec<Condition<'a>>, bool) {
    let Ok(mode) = Mode::of(route) else { return Default::default() };
    (mode.conditions(route).filter(|(key, wanted)| !holds(*wanted, headers.get(key))).collect(), mode.needs_all)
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
        turn::spend_on_bytes(16 * route.binding.arguments.size());
        let mut hashes: Vec<_> = mode.conditions(route).map(|(key, value)| self.hash(key, value)).collect();
        hashes.sort_unstable();
        hashes.dedup();
        hashes
    }

    pub(super) fn add(&mut self, route: Route) -> Result<(), Exception> {
        let mode = Mode::of(&route)?;
        let mut hashes = self.hashes(&route, mode);
        if mode.needs_all {
            let rarest =
                hashes.iter().copied().min_by_key(|hash| self.by_condition.get(hash).map_or(0, RouteList::len));
            if rarest.is_none() {
                self.unconditional.push(route.clone());
            }
            hashes = Vec::from_iter(rarest);
        }
        for hash in hashes {
            turn::make_room(self.by_condition.len(), self.by_condition.capacity(), || self.by_condition.reserve(1));
            self.by_condition.entry(hash).or_default().push(Candidate { route: route.clone(), mode });
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, route: &Route) {
        self.unconditional.remove(route.id);
        for hash in Mode::of(route).map(|mode| self.hashes(route, mode)).unwrap_or_default() {
            if self.by_condition.get_mut(&hash).is_some_and(|list| list.remove(route.id)) {
                self.by_condition.remove(&hash);
                turn::shrink(&mut self.by_condition);
            }
        }
    }

    /// Visits the routes that have a condition which this header may meet.
    fn for_each_candidate(&self, key: &[u8], value: Value<'_>, mut visit: impl FnMut(&Candidate)) {
        turn::spend(1);
        let hashes = [self.hash(key, value), self.hash(key, Value::Void)];
        for candidates in hashes.into_iter().filter_map(|hash| self.by_condition.get(&hash)) {
            candidates.for_each(&mut visit);
        }
    }

    pub(super) fn matches(&self, headers: Table<'_>, mut found: impl FnMut(&Route)) {
        self.unconditional.for_each(&mut found);
        if headers.as_bytes().len() > SMALL_TABLE_BYTES && headers.iter().nth(MOST_SEARCHED_HEADERS).is_some() {
            return self.match_many(headers, found);
        }
        for (key, value) in headers.iter() {
            self.for_each_candidate(key, value, |Candidate { route, mode }| {
                if mode.matches(route, |key| headers.get(key)) {
                    found(route);
                }
            });
        }
    }

    /// Looks at each name, and tests each route, once.
    #[cold]
    fn match_many(&self, headers: Table<'_>, mut found: impl FnMut(&Route)) {
        let mut by_name = HashMap::default();
        let mut names = Vec::new();
        for (key, value) in headers.iter() {
            // Of a name that is repeated the first counts, as in a search of the table.
            by_name.entry(key).or_insert_with(|| {
                names.push(key);
                value
            });
        }
        let mut tested = HashSet::default();
        for key in names {
            self.for_each_candidate(key, by_name[key], |Candidate { route, mode }| {
                turn::spend(1);
                if tested.insert(route.id) && mode.matches(route, |key| by_name.get(key).copied()) {
                    found(route);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use leveret_codec::{FieldTable, FieldValue, TableWriter};

    use super::*;
    use crate::model::arguments::Arguments;
    use crate::model::binding::Binding;
    use crate::model::names::Kind;
    use crate::routing::router::Target;

    /// Routes 0 to 3 need: `a` and `b`; `a` or `b`; `a` and `missing`; `a` with another value.
    fn router() -> HeadersRouter {
        let bindings: [(&str, &[(&str, i32)]); 4] = [
            ("all", &[("a", 1), ("b", 2)]),
            ("any", &[("a", 1), ("b", 2)]),
            ("all", &[("a", 1), ("missing", 1)]),
            ("all", &[("a", 9)]),
        ];
        let mut router = HeadersRouter::default();
        for (id, (mode, conditions)) in (0..).zip(bindings) {
            let mut table = FieldTable::default();
            table.insert("x-match".into(), FieldValue::LongString(mode.into()));
            for (key, value) in conditions {
                table.insert((*key).into(), (*value).into());
            }
            let binding = Binding {
                source: "headers".into(),
                destination_kind: Kind::Queue,
                destination: "queue".into(),
                routing_key: "".into(),
                arguments: Arguments::new(&table).unwrap(),
            };
            router.add(Route::new(id, Target { kind: Kind::Queue, slot: 0 }, Arc::new(binding)).unwrap()).unwrap();
        }
        router
    }

    fn matching(repeats: usize) -> Vec<u64> {
        let mut headers = TableWriter::default();
        let mut found = Vec::new();
        for _ in 0..repeats {
            headers.put(b"a", Value::Integer(1)).put(b"a", Value::Integer(9));
        }
        headers.put(b"b", Value::Integer(2));
        router().matches(headers.as_table(), |route| found.push(route.id));
        found.sort_unstable();
        found
    }

    #[test]
    fn thousands_of_headers_match_as_a_few_do_and_meet_each_route_once() {
        let mut by_a_few = matching(1);
        by_a_few.dedup();
        assert_eq!(by_a_few, [0, 1]);
        assert_eq!(matching(2000), [0, 1]);
    }
}
