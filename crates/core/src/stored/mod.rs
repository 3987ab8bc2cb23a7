//! How definitions are stored: keys and values in the store's map, in types that serve nothing else.
//!
//! A value is its [version 1](version_1) fields in `postcard`. If it uses something that came later, one of that kind's
//! [additions] follows, which names its version. So a value that needs nothing new has the bytes that it always had.
//!
//! To store a new field, add a variant to the kind's additions, and handle it in `values.rs`. Never change a type that
//! has been released.

mod additions;
pub(crate) mod keys;
pub(crate) mod staged;
#[cfg(test)]
mod tests;
mod values;
mod version_1;

use std::collections::BTreeMap;

use leveret_store::{Definitions, LogId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::names::{Kind, Resource};
use crate::model::queue_spec::QueueRecord;
use crate::stored::keys::Key;

/// A definition is not in any form that this version knows.
#[derive(Debug, thiserror::Error)]
#[error("a stored definition cannot be read. A later version of Leveret may have written it")]
pub struct Unreadable;

/// Something that is the value of a definition.
pub(crate) trait Stored: Sized {
    type Version1: Serialize + DeserializeOwned;
    type Additions: Serialize + DeserializeOwned;

    fn to_stored(&self) -> (Self::Version1, Option<Self::Additions>);

    /// This cannot fail. What today's checks would refuse is still the user's, and is reported when it is restored.
    fn from_stored(stored: Self::Version1, additions: Option<Self::Additions>) -> Self;
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data")
}

/// All of `bytes`. What is left over would be a field that this version does not know, and must not lose.
fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(Unreadable),
    }
}

fn encode(value: &impl Stored) -> Vec<u8> {
    let (stored, additions) = value.to_stored();
    let mut bytes = to_bytes(&stored);
    bytes.extend(additions.iter().flat_map(to_bytes));
    bytes
}

pub(crate) fn decode<T: Stored>(bytes: &[u8]) -> Result<T, Unreadable> {
    let (stored, rest) = postcard::take_from_bytes(bytes).map_err(|_| Unreadable)?;
    let additions = if rest.is_empty() { None } else { Some(from_bytes(rest)?) };
    Ok(T::from_stored(stored, additions))
}

pub(crate) fn is_version_1<T: Stored>(bytes: &[u8]) -> bool {
    from_bytes::<T::Version1>(bytes).is_ok()
}

/// Says which queue or exchange each log belongs to.
pub fn describe_logs(definitions: &Definitions) -> Result<BTreeMap<LogId, String>, Unreadable> {
    let mut owners = BTreeMap::new();
    for (key, value) in definitions {
        let (kind, vhost, name, ids) = match Key::decode(key)? {
            Key::Queue { vhost, name } => (Kind::Queue, vhost, name, decode::<QueueRecord>(value)?.logs),
            Key::DelayBucket { vhost, exchange, .. } => {
                let LogId(id) = decode(value)?;
                (Kind::Exchange, vhost, exchange, id..id + 1)
            }
            Key::Outbox { vhost, log } => {
                owners.insert(log, format!("a committed transaction in vhost '{vhost}'"));
                continue;
            }
            _ => continue,
        };
        owners.extend(ids.map(|id| (LogId(id), Resource { kind, name: &name, vhost: &vhost }.to_string())));
    }
    Ok(owners)
}
