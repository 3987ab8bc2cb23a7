//! The argument table of a queue, exchange, binding, consumer or policy.

use std::fmt;
use std::sync::Arc;

use leveret_codec::{Exception, FieldTable, FieldValue, Table, Value, decode_field_table, encode_field_table};
use leveret_store::Millis;

use crate::model::message::MAX_TTL_MS;
use crate::model::names::{Resource, refusal};

/// Encoded with its keys sorted, so that equal tables have equal bytes. Unknown keys are kept.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arguments(Arc<[u8]>);

impl Arguments {
    /// Refuses a table that could not be sent back over AMQP.
    pub fn new(table: &FieldTable) -> Result<Self, Exception> {
        if table.inner().is_empty() {
            return Ok(Self::default());
        }
        let encoded = encode_field_table(table);
        Ok(Self(encoded.ok_or_else(|| refusal("a table has a NUL in a key, or nests too deeply"))?.into()))
    }

    /// In bytes, as they are encoded.
    pub(crate) fn size(&self) -> usize {
        self.0.len()
    }

    /// These arguments with `changes` set, less those that `changes` makes void.
    pub(crate) fn with(&self, changes: &Self) -> Result<Self, Exception> {
        let decoded = |arguments: &Self| decode_field_table(arguments.table()).unwrap_or_default().inner().clone();
        let mut merged = decoded(self);
        let changes = decoded(changes);
        merged.retain(|key, _| !changes.contains_key(key));
        merged.extend(changes.into_iter().filter(|(_, value)| *value != FieldValue::Void));
        Self::new(&merged.into())
    }

    pub(crate) fn from_stored(encoded: Arc<[u8]>) -> Self {
        Self(encoded)
    }

    pub(crate) fn to_stored(&self) -> Arc<[u8]> {
        self.0.clone()
    }

    /// A view of the encoded table, which copies nothing.
    pub fn table(&self) -> Table<'_> {
        Table::new(&self.0)
    }

    /// Searches the table from its start, so it is not for the path of each message.
    pub fn get(&self, key: &str) -> Option<Value<'_>> {
        self.table().get(key.as_bytes())
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.get(key).and_then(|value| text(value).ok())
    }

    /// Refuses a redeclare in which `key` differs from what is `current`.
    pub(crate) fn require_same(&self, current: &Self, key: &str, resource: Resource<'_>) -> Result<(), Exception> {
        let typed = |value: Option<Value<'_>>| {
            value.map_or("none".into(), |value| format!("the value '{}' of type '{}'", show(value), value.type_name()))
        };
        match (self.get(key), current.get(key)) {
            (received, current) if received == current => Ok(()),
            (Some(received), Some(current)) => {
                Err(resource.inequivalent(key, format!("'{}'", show(received)), format!("'{}'", show(current))))
            }
            (received, current) => Err(resource.inequivalent(key, typed(received), typed(current))),
        }
    }
}

/// Such as `x-max-length=5, x-overflow=reject-publish`.
impl fmt::Display for Arguments {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries =
            self.table().iter().map(|(key, value)| format!("{}={}", String::from_utf8_lossy(key), show(value)));
        formatter.write_str(&entries.collect::<Vec<_>>().join(", "))
    }
}

pub(crate) fn show(value: Value<'_>) -> String {
    match value {
        Value::Void => "undefined".into(),
        Value::Boolean(flag) => flag.to_string(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Timestamp(seconds) => seconds.to_string(),
        Value::String(bytes) | Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into(),
        other => format!("{other:?}"),
    }
}

/// What is wrong with a value, in RabbitMQ's words.
pub(crate) type ValueError = String;

fn unacceptable_type(value: Value<'_>) -> ValueError {
    format!("{{unacceptable_type,{}}}", value.type_name())
}

pub(crate) fn integer(value: Value<'_>) -> Result<i64, ValueError> {
    value.as_integer().ok_or_else(|| format!("\"expected integer, got {}\"", value.type_name()))
}

pub(crate) fn number(value: Value<'_>, least: u64, most: i64) -> Result<u64, ValueError> {
    match integer(value)? {
        number @ ..0 => Err(format!("{{value_negative,{number}}}")),
        0 if least > 0 => Err("{value_zero,0}".into()),
        number if number > most => Err(format!("{{value_too_large,{number}}}")),
        number => Ok(number as u64),
    }
}

/// A number of milliseconds from `least` up to ten years.
pub(crate) fn duration(value: Value<'_>, least: u64) -> Result<Millis, ValueError> {
    number(value, least, MAX_TTL_MS).map(Millis::new)
}

pub(crate) fn boolean(value: Value<'_>) -> Result<bool, ValueError> {
    if let Value::Boolean(flag) = value { Ok(flag) } else { Err(unacceptable_type(value)) }
}

pub(crate) fn text(value: Value<'_>) -> Result<&str, ValueError> {
    str::from_utf8(value.as_string().ok_or_else(|| unacceptable_type(value))?).map_err(|_| "\"not UTF-8\"".into())
}

/// Text that goes on the wire as a short string.
pub(crate) fn short_text(value: Value<'_>) -> Result<&str, ValueError> {
    let text = text(value)?;
    if text.len() > u8::MAX.into() {
        return Err("\"longer than 255 bytes\"".into());
    }
    Ok(text)
}

pub(crate) fn choice<T: Copy>(value: Value<'_>, choices: &[(&str, T)], fault: &str) -> Result<T, ValueError> {
    let chosen = text(value)?;
    choices
        .iter()
        .find(|(name, _)| *name == chosen)
        .map(|(_, choice)| *choice)
        .ok_or_else(|| fault.replace("{}", chosen))
}

/// Digits and one of `Y M D h m s`.
pub(crate) fn interval(text: &str) -> Option<Millis> {
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let seconds = [("s", 1), ("m", 60), ("h", 3600), ("D", 86_400), ("M", 30 * 86_400), ("Y", 365 * 86_400)];
    let (_, seconds) = seconds.into_iter().find(|(name, _)| *name == unit)?;
    let count = count.parse::<u64>().ok().filter(|count| *count > 0)?;
    count.checked_mul(seconds * 1000).map(Millis::new)
}
