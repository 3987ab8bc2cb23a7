//! AMQP values as a definitions file and the HTTP API write them.

use leveret_codec::Value;
use serde::{Serialize, Serializer};

use crate::model::arguments::Arguments;

/// Serialises a value in place. Bytes that are not UTF-8 become U+FFFD.
pub struct Shown<'a>(pub Value<'a>);

impl<'a> Shown<'a> {
    /// Shows arguments as an object.
    pub fn table(arguments: &'a Arguments) -> Self {
        Self(Value::Table(arguments.table()))
    }

    /// Shows bytes as a string.
    pub fn text(bytes: &'a [u8]) -> Self {
        Self(Value::String(bytes))
    }
}

impl Serialize for Shown<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Void => serializer.serialize_none(),
            Value::Boolean(flag) => serializer.serialize_bool(flag),
            Value::Integer(number) => serializer.serialize_i64(number),
            Value::Float(number) => serializer.serialize_f64(number),
            Value::Decimal { scale, digits } => serializer.serialize_f64(f64::from(digits) / 10f64.powi(scale.into())),
            Value::Timestamp(seconds) => serializer.serialize_u64(seconds),
            Value::String(bytes) | Value::Bytes(bytes) => serializer.serialize_str(&String::from_utf8_lossy(bytes)),
            Value::Array(_) => serializer.collect_seq(self.0.elements().map(Shown)),
            Value::Table(table) => {
                serializer.collect_map(table.iter().map(|(key, value)| (Self::text(key), Self(value))))
            }
        }
    }
}
