//! Operations on one value: negation, `size` and the conversions.

use std::str::FromStr;

use super::evaluate::Evaluation;
use super::fault::{Fault, Outcome};
use super::syntax::Unary;
use super::value::{Kind, Value};

fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// A double is cut towards zero. One that is out of range stays out of range of every narrower type.
fn to_integer(value: Value<'_>) -> Option<i128> {
    match value {
        Value::Double(number) => (!number.is_nan()).then_some(number as i128),
        Value::String(text) => parse(text),
        _ => value.as_integer(),
    }
}

impl<'a> Evaluation<'a, '_> {
    pub(super) fn unary(&mut self, function: Unary, operand: Value<'a>) -> Outcome<'a> {
        if let Value::String(bytes) | Value::Bytes(bytes) = operand {
            self.pay_for_bytes(bytes.len())?;
        }
        let count = |count: usize| Ok(Value::whole(count as u64));
        let converted = |value: Option<Value<'a>>, kind| value.ok_or(Fault::Conversion(operand, kind));
        match (function, operand) {
            (Unary::Not, Value::Bool(flag)) => Ok(Value::Bool(!flag)),
            (Unary::Negate, Value::Int(number)) => number.checked_neg().map(Value::Int).ok_or(Fault::Overflow),
            (Unary::Negate, Value::Double(number)) => Ok(Value::Double(-number)),

            // Each code point has one byte that is not a continuation.
            (Unary::Size, Value::String(text)) => count(text.iter().filter(|byte| **byte & 0xC0 != 0x80).count()),
            (Unary::Size, Value::Bytes(bytes)) => count(bytes.len()),
            (Unary::Size, Value::List(list)) => self.pay(list.seek_cost()).and_then(|()| count(list.iter().count())),
            (Unary::Size, Value::Map(map)) => self.count_entries(map).and_then(count),

            (Unary::Dyn, _) | (Unary::Bool, Value::Bool(_)) => Ok(operand),
            (Unary::Bool, Value::String(b"1" | b"t" | b"true" | b"True" | b"TRUE")) => Ok(Value::Bool(true)),
            (Unary::Bool, Value::String(b"0" | b"f" | b"false" | b"False" | b"FALSE")) => Ok(Value::Bool(false)),
            (Unary::Bool, _) => converted(None, Kind::Bool),
            (Unary::Int, _) => {
                converted(to_integer(operand).and_then(|n| n.try_into().ok()).map(Value::Int), Kind::Int)
            }
            (Unary::Uint, _) => {
                converted(to_integer(operand).and_then(|n| n.try_into().ok()).map(Value::Uint), Kind::Uint)
            }
            (Unary::Double, Value::String(text)) => converted(parse(text).map(Value::Double), Kind::Double),
            (Unary::Double, _) => converted(operand.as_double().map(Value::Double), Kind::Double),
            (Unary::Bytes, Value::String(bytes) | Value::Bytes(bytes)) => Ok(Value::Bytes(bytes)),
            (Unary::String, Value::String(_)) => Ok(operand),
            (Unary::String, Value::Bytes(bytes)) => {
                converted(str::from_utf8(bytes).is_ok().then_some(Value::String(bytes)), Kind::String)
            }
            (Unary::String, Value::Bool(flag)) => self.print(flag),
            (Unary::String, Value::Int(number)) => self.print(number),
            (Unary::String, Value::Uint(number)) => self.print(number),
            (Unary::String, Value::Double(number)) => self.print(number),
            _ => Err(Fault::WrongOperand(function.spelling(), operand.kind())),
        }
    }

    fn print(&mut self, value: impl ToString) -> Outcome<'a> {
        let text = value.to_string();
        self.pay(text.len()).map(|()| Value::String(self.arena.alloc_slice_copy(text.as_bytes())))
    }
}
