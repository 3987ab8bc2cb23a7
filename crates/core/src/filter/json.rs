//! A JSON body as a [`Value`]. Strings without escapes stay where they are. `serde_json` stops at 128 levels.

use std::fmt;

use bumpalo::Bump;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::fault::{Fault, Outcome};
use super::value::{List, Map, Value};

pub(super) const MAX_BODY_BYTES: usize = 1 << 20;

pub(super) fn parse<'a>(body: &'a [u8], arena: &'a Bump) -> Outcome<'a> {
    if body.len() > MAX_BODY_BYTES {
        return Err(Fault::BodyTooLarge);
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let value = (&mut Builder { arena, elements: Vec::new(), entries: Vec::new() }).deserialize(&mut json);
    let value = value.and_then(|value| json.end().map(|()| value));
    value.map_err(|error| Fault::BodyNotJson(arena.alloc_str(&error.to_string())))
}

struct Builder<'a> {
    arena: &'a Bump,
    /// Of all the arrays and objects that are open. Each moves to the arena when its length is known.
    elements: Vec<Value<'a>>,
    entries: Vec<(Value<'a>, Value<'a>)>,
}

impl<'a> DeserializeSeed<'a> for &mut Builder<'a> {
    type Value = Value<'a>;

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<Value<'a>, D::Error> {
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
        while let Some(element) = array.next_element_seed(&mut *self)? {
            self.elements.push(element);
        }
        Ok(Value::List(List::Values(self.arena.alloc_slice_fill_iter(self.elements.drain(start..)))))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Value<'a>, A::Error> {
        let start = self.entries.len();
        while let Some(key) = object.next_key_seed(&mut *self)? {
            let value = object.next_value_seed(&mut *self)?;
            self.entries.push((key, value));
        }
        Ok(Value::Map(Map::Entries(self.arena.alloc_slice_fill_iter(self.entries.drain(start..)))))
    }
}
