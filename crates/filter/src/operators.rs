//! Operations on two values: comparison, arithmetic, look-up and the tests on text.

use std::cmp::Ordering;

use leveret_codec::Properties;

use super::evaluate::Evaluation;
use super::fault::{Fault, Outcome};
use super::syntax::Binary;
use super::value::{List, Map, Value};

/// Deeper than a body or a header can be. Only chained macros can build such a value.
const MAX_COMPARED_DEPTH: usize = 160;

/// Compares numbers of any type exactly. `None` if either is NaN, or is no number.
fn compare_numbers(left: Value<'_>, right: Value<'_>) -> Option<Ordering> {
    match (left.as_integer(), right.as_integer()) {
        (Some(left), Some(right)) => Some(left.cmp(&right)),
        (None, None) => left.as_double()?.partial_cmp(&right.as_double()?),
        (None, Some(_)) => compare_numbers(right, left).map(Ordering::reverse),
        // Rounding the integer can make the two look equal, but never reverses them.
        (Some(left), None) => {
            let right = right.as_double()?;
            Some((left as f64).partial_cmp(&right)?.then(left.cmp(&(right as i128))))
        }
    }
}

/// Values of different types are unequal, except that numbers are one type.
#[inline]
fn scalars_equal(left: Value<'_>, right: Value<'_>) -> bool {
    match (left, right) {
        (Value::String(left), Value::String(right)) | (Value::Bytes(left), Value::Bytes(right)) => left == right,
        (Value::Bool(left), Value::Bool(right)) => left == right,
        (Value::Null, Value::Null) => true,
        _ => compare_numbers(left, right) == Some(Ordering::Equal),
    }
}

fn mismatch<'a>(operator: Binary, left: Value<'_>, right: Value<'_>) -> Fault<'a> {
    Fault::WrongOperands(operator.spelling(), left.kind(), right.kind())
}

fn arithmetic<'a>(operator: Binary, left: Value<'a>, right: Value<'a>) -> Outcome<'a> {
    if let (Some(first), Some(second)) = (left.as_integer(), right.as_integer()) {
        let result = match operator {
            _ if left.kind() != right.kind() => return Err(mismatch(operator, left, right)),
            Binary::Add => first + second,
            Binary::Subtract => first - second,
            Binary::Multiply => first.saturating_mul(second),
            _ if second == 0 => return Err(Fault::DivisionByZero),
            Binary::Divide => first / second,
            _ => first % second,
        };
        let is_signed = matches!(left, Value::Int(_));
        let result = if is_signed { result.try_into().map(Value::Int) } else { result.try_into().map(Value::Uint) };
        return result.map_err(|_| Fault::Overflow);
    }
    // CEL would refuse a double with an integer, but a JSON encoder may write the same price as 10 or as 10.0.
    match (operator, left.as_double().zip(right.as_double())) {
        (Binary::Add, Some((left, right))) => Ok(Value::Double(left + right)),
        (Binary::Subtract, Some((left, right))) => Ok(Value::Double(left - right)),
        (Binary::Multiply, Some((left, right))) => Ok(Value::Double(left * right)),
        (Binary::Divide, Some((left, right))) => Ok(Value::Double(left / right)),
        _ => Err(mismatch(operator, left, right)),
    }
}

impl<'a> Evaluation<'a, '_> {
    #[inline]
    pub(super) fn binary(&mut self, operator: Binary, left: Value<'a>, right: Value<'a>) -> Outcome<'a> {
        let holds = match operator {
            Binary::Equal => self.equal(left, right),
            Binary::NotEqual => self.equal(left, right).map(|is_equal| !is_equal),
            Binary::Less => self.is_ordered(operator, left, right, Ordering::is_lt),
            Binary::AtMost => self.is_ordered(operator, left, right, Ordering::is_le),
            Binary::Greater => self.is_ordered(operator, left, right, Ordering::is_gt),
            Binary::AtLeast => self.is_ordered(operator, left, right, Ordering::is_ge),
            Binary::In => self.is_in(left, right),
            Binary::Contains | Binary::StartsWith | Binary::EndsWith => self.has_part(operator, left, right),
            Binary::Index => return self.index(left, right),
            Binary::Add => return self.add(left, right),
            Binary::Subtract | Binary::Multiply | Binary::Divide | Binary::Remainder => {
                return arithmetic(operator, left, right);
            }
        };
        holds.map(Value::Bool)
    }

    #[inline]
    pub(super) fn equal(&mut self, left: Value<'a>, right: Value<'a>) -> Outcome<'a, bool> {
        self.equal_within(MAX_COMPARED_DEPTH, left, right)
    }

    #[inline]
    fn equal_within(&mut self, depth: usize, left: Value<'a>, right: Value<'a>) -> Outcome<'a, bool> {
        let depth = depth.checked_sub(1).ok_or(Fault::TooCostly)?;
        self.pay(1)?;
        match (left, right) {
            (Value::Skipped, _) | (_, Value::Skipped) => Err(Fault::BodyTooLarge),
            (Value::List(left), Value::List(right)) => self.lists_equal(depth, left, right),
            (Value::Map(left), Value::Map(right)) => self.maps_equal(depth, left, right),
            (Value::String(first) | Value::Bytes(first), Value::String(second) | Value::Bytes(second)) => {
                self.pay_for_bytes(first.len().min(second.len())).map(|()| scalars_equal(left, right))
            }
            _ => Ok(scalars_equal(left, right)),
        }
    }

    fn lists_equal(&mut self, depth: usize, left: List<'a>, right: List<'a>) -> Outcome<'a, bool> {
        let (mut left, mut right) = (left.iter(), right.iter());
        loop {
            match (left.next(), right.next()) {
                (Some(left), Some(right)) if self.equal_within(depth, left, right)? => {}
                (left, right) => return Ok(left.is_none() && right.is_none()),
            }
        }
    }

    fn maps_equal(&mut self, depth: usize, left: Map<'a>, right: Map<'a>) -> Outcome<'a, bool> {
        if self.count_entries(left)? != self.count_entries(right)? {
            return Ok(false);
        }
        for (key, value) in left.iter() {
            match self.look_up(right, key)? {
                Some(other) if self.equal_within(depth, value, other)? => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    pub(super) fn count_entries(&mut self, map: Map<'a>) -> Outcome<'a, usize> {
        if let Map::Entries(entries) = map {
            return Ok(entries.len());
        }
        let count = map.iter().count();
        self.pay(count).map(|()| count)
    }

    fn is_ordered(
        &mut self,
        operator: Binary,
        left: Value<'a>,
        right: Value<'a>,
        is_wanted: fn(Ordering) -> bool,
    ) -> Outcome<'a, bool> {
        match (left, right) {
            (Value::String(left), Value::String(right)) | (Value::Bytes(left), Value::Bytes(right)) => {
                self.pay_for_bytes(left.len().min(right.len())).map(|()| is_wanted(left.cmp(right)))
            }
            (Value::Bool(left), Value::Bool(right)) => Ok(is_wanted(left.cmp(&right))),
            _ => match compare_numbers(left, right) {
                None if left.as_double().and(right.as_double()).is_none() => Err(mismatch(operator, left, right)),
                ordering => Ok(ordering.is_some_and(is_wanted)),
            },
        }
    }

    fn is_in(&mut self, wanted: Value<'a>, collection: Value<'a>) -> Outcome<'a, bool> {
        match collection {
            Value::List(list) => list
                .iter()
                .map(|element| self.equal(wanted, element))
                .find(|is| !matches!(is, Ok(false)))
                .unwrap_or(Ok(false)),
            Value::Map(map) => Ok(self.look_up(map, wanted)?.is_some()),
            _ => Err(mismatch(Binary::In, wanted, collection)),
        }
    }

    fn has_part(&mut self, method: Binary, text: Value<'a>, part: Value<'a>) -> Outcome<'a, bool> {
        let (Value::String(text), Value::String(part)) = (text, part) else { return Err(mismatch(method, text, part)) };
        self.pay_for_bytes(part.len() + if method == Binary::Contains { text.len() } else { 0 })?;
        Ok(match method {
            Binary::StartsWith => text.starts_with(part),
            Binary::EndsWith => text.ends_with(part),
            _ => memchr::memmem::find(text, part).is_some(),
        })
    }

    fn index(&mut self, collection: Value<'a>, key: Value<'a>) -> Outcome<'a> {
        match (collection, key.as_double()) {
            (Value::Map(map), _) => self.look_up(map, key)?.ok_or(Fault::NoField(key)),
            (Value::List(list), Some(index)) => {
                self.pay(list.seek_cost())?;
                let is_natural = index >= 0.0 && index.fract() == 0.0;
                is_natural.then(|| list.iter().nth(index as usize)).flatten().ok_or(Fault::NoElement(key))
            }
            _ => Err(mismatch(Binary::Index, collection, key)),
        }
    }

    #[inline]
    pub(super) fn look_up(&mut self, map: Map<'a>, key: Value<'a>) -> Outcome<'a, Option<Value<'a>>> {
        match (map, key) {
            (Map::Entries(entries), _) => self.search(entries, key),
            (Map::Table(table), Value::String(name)) => {
                let mut passed = 0;
                let found = table.iter().inspect(|_| passed += 1).find(|(other, _)| *other == name);
                self.pay(passed).map(|()| found.map(|(_, field)| field.into()))
            }
            (Map::Properties(encoded), Value::String(name)) => {
                let mut present = Properties::read(encoded).unwrap_or_default().named();
                let found = present.find(|(other, _)| other.as_bytes() == name);
                self.pay(4).map(|()| found.map(|(_, field)| field.into()))
            }
            _ => Ok(None),
        }
    }

    /// If JSON repeats a key the last counts, as it will for most consumers.
    pub(super) fn search(
        &mut self,
        entries: &[(Value<'a>, Value<'a>)],
        key: Value<'a>,
    ) -> Outcome<'a, Option<Value<'a>>> {
        let key_len = if let Value::String(name) = key { name.len() } else { 0 };
        self.pay_for_bytes(entries.len().saturating_mul(8 + key_len / 8))?;
        Ok(entries.iter().rfind(|(other, _)| scalars_equal(*other, key)).map(|(_, value)| *value))
    }

    fn add(&mut self, left: Value<'a>, right: Value<'a>) -> Outcome<'a> {
        match (left, right) {
            (Value::String(left), Value::String(right)) => self.join(left, right).map(Value::String),
            (Value::Bytes(left), Value::Bytes(right)) => self.join(left, right).map(Value::Bytes),
            (Value::List(left), Value::List(right)) => {
                let paid_for = left.iter().chain(right.iter()).map(|element| self.pay(1).map(|()| element));
                let elements = paid_for.collect::<Result<Vec<_>, _>>()?;
                Ok(Value::List(List::Values(self.arena.alloc_slice_copy(&elements))))
            }
            _ => arithmetic(Binary::Add, left, right),
        }
    }

    fn join(&mut self, left: &[u8], right: &[u8]) -> Outcome<'a, &'a [u8]> {
        self.pay_for_bytes(left.len() + right.len())?;
        let joined = self.arena.alloc_slice_fill_copy(left.len() + right.len(), 0);
        joined[..left.len()].copy_from_slice(left);
        joined[left.len()..].copy_from_slice(right);
        Ok(joined)
    }
}
