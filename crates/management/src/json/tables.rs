//! Reading JSON objects as AMQP's field tables, and writing pairs as JSON objects.

use leveret_codec::{FieldTable, FieldValue, ShortString};
use leveret_core::model::arguments::Arguments;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value as Json;
use serde_json::value::RawValue;

/// Serialises the pairs that a function lists as an object.
pub(crate) struct Entries<F>(pub(crate) F);

impl<F: Fn() -> I, I: IntoIterator<Item = (K, V)>, K: Serialize, V: Serialize> Serialize for Entries<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0())
    }
}

/// A table from a request. RabbitMQ writes an empty one as `[]` in places, and so accepts that.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub(crate) struct GivenTable(pub(crate) Arguments);

impl TryFrom<Box<RawValue>> for GivenTable {
    type Error = String;

    fn try_from(text: Box<RawValue>) -> Result<Self, String> {
        // Checked first, because a parsed tree is many times the size of its text.
        const MOST_BYTES: usize = 256 * 1024;
        if text.get().len() > MOST_BYTES {
            return Err(format!("a table is over {MOST_BYTES} bytes"));
        }
        match serde_json::from_str(text.get()).map_err(|error| error.to_string())? {
            Json::Null => Ok(Self::default()),
            Json::Array(elements) if elements.is_empty() => Ok(Self::default()),
            Json::Object(entries) => Arguments::new(&table(entries)?).map(Self).map_err(|error| error.detail.into()),
            _ => Err("expected an object".into()),
        }
    }
}

fn table(entries: serde_json::Map<String, Json>) -> Result<FieldTable, String> {
    let mut table = FieldTable::default();
    for (key, json) in entries {
        table.insert(ShortString::try_new(key).map_err(|_| "a table's key is longer than 255 bytes")?, field(json)?);
    }
    Ok(table)
}

fn field(json: Json) -> Result<FieldValue, String> {
    Ok(match json {
        Json::Null => FieldValue::Void,
        Json::Bool(flag) => FieldValue::Boolean(flag),
        Json::Number(number) => match number.as_i64() {
            Some(integer) => FieldValue::LongLongInt(integer),
            None => FieldValue::Double(number.as_f64().unwrap_or_default()),
        },
        Json::String(text) => FieldValue::LongString(text.into()),
        Json::Array(elements) => {
            FieldValue::FieldArray(elements.into_iter().map(field).collect::<Result<Vec<_>, _>>()?.into())
        }
        Json::Object(entries) => FieldValue::FieldTable(table(entries)?),
    })
}
