//! A JSON body as a [`Value`]. Strings without escapes stay where they are.
//!
//! A body of any size is read, in bounded memory. A list or map that would pass the bound is skipped, so a filter can
//! still read the fields around it.

use std::fmt;

use bumpalo::Bump;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::fault::{Fault, Outcome};
use super::value::{List, Map, Value};

/// As many as a mebibyte of JSON can hold.
const MOST_VALUES: usize = 512 * 1024;
const MOST_LEVELS: usize = 127;

/// A value takes at least two bytes of the body. It is held twice, while its list is open and in the arena.
pub(super) fn most_memory_bytes(body_bytes: usize) -> usize {
    (body_bytes / 2).min(MOST_VALUES * 3 / 2) * 2 * size_of::<Value<'_>>() + body_bytes
}

pub(super) fn parse<'a>(body: &'a [u8], arena: &'a Bump) -> Outcome<'a> {
    let mut json = serde_json::Deserializer::from_slice(body);
    // The builder has a limit of its own, and skipping does not recurse.
    json.disable_recursion_limit();
    let mut builder = Builder { arena, elements: Vec::new(), entries: Vec::new(), values: 0, level: 0 };
    let value = (&mut builder).deserialize(&mut json);
    let value = value.and_then(|value| json.end().map(|()| value));
    value.map_err(|error| match serde_json::from_slice::<IgnoredAny>(body) {
        // Such as `1e999`, or half of a surrogate pair.
        Ok(_) => Fault::BodyUnreadable(arena.alloc_str(&error.to_string())),
        Err(_) => Fault::BodyNotJson(arena.alloc_str(&error.to_string())),
    })
}

struct Builder<'a> {
    arena: &'a Bump,
    /// Of all the arrays and objects that are open. Each moves to the arena when its length is known.
    elements: Vec<Value<'a>>,
    entries: Vec<(Value<'a>, Value<'a>)>,
    values: usize,
    /// How many arrays and objects are open.
    level: usize,
}

impl Builder<'_> {
    /// Whether the innermost open array or object may grow. The outer ones may for longer, to read on after a skip.
    fn has_room(&self) -> bool {
        self.level <= MOST_LEVELS && self.values <= MOST_VALUES + (MOST_VALUES >> self.level.min(20))
    }
}

impl<'a> DeserializeSeed<'a> for &mut Builder<'a> {
    type Value = Value<'a>;

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<Value<'a>, D::Error> {
        self.values += 1;
        json.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for &mut Builder<'a> {
    type Value = Value<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value<'a>, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value<'a>, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value<'a>, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value<'a>, E> {
        Ok(Value::whole(number))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value<'a>, E> {
        Ok(Value::Double(number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Value<'a>, E> {
        Ok(Value::String(text.as_bytes()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value<'a>, E> {
        Ok(Value::String(self.arena.alloc_slice_copy(text.as_bytes())))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Value<'a>, A::Error> {
        let start = self.elements.len();
        self.level += 1;
        let list = loop {
            if !self.has_room() {
                self.values -= self.elements.drain(start..).len();
                break IgnoredAny.visit_seq(array).map(|_| Value::Skipped)?;
            }
            match array.next_element_seed(&mut *self)? {
                Some(element) => self.elements.push(element),
                None => {
                    break Value::List(List::Values(self.arena.alloc_slice_fill_iter(self.elements.drain(start..))));
                }
            }
        };
        self.level -= 1;
        Ok(list)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Value<'a>, A::Error> {
        let start = self.entries.len();
        self.level += 1;
        let map = loop {
            if !self.has_room() {
                self.values -= 2 * self.entries.drain(start..).len();
                break IgnoredAny.visit_map(object).map(|_| Value::Skipped)?;
            }
            let Some(key) = object.next_key_seed(&mut *self)? else {
                break Value::Map(Map::Entries(self.arena.alloc_slice_fill_iter(self.entries.drain(start..))));
            };
            let value = object.next_value_seed(&mut *self)?;
            self.entries.push((key, value));
        };
        self.level -= 1;
        Ok(map)
    }
}
