//! How definitions are stored: `postcard` keys and values in the store's map.
//!
//! This is the on-disk format. Add variants only at the end, and change a value's type only with a migration.

use std::collections::BTreeMap;

use leveret_store::{Change, Definitions, LogId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::delay::Span;
use crate::queue::QueueRecord;
use crate::{Binding, Kind, Name, OpenError, PolicyKind, Resource};

/// Encoded keys sort by variant, so a definition is loaded after those it refers to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Key {
    /// The value is the first user as last configured, if any. Its presence says that the defaults have been created.
    Seeded,
    User {
        name: Name,
    },
    Vhost {
        name: Name,
    },
    Permission {
        vhost: Name,
        user: Name,
    },
    TopicPermission {
        vhost: Name,
        user: Name,
        exchange: Name,
    },
    Policy {
        vhost: Name,
        kind: PolicyKind,
        name: Name,
    },
    Exchange {
        vhost: Name,
        name: Name,
    },
    Queue {
        vhost: Name,
        name: Name,
    },
    Binding {
        vhost: Name,
        binding: Binding,
    },
    DelayBucket {
        vhost: Name,
        exchange: Name,
        span: Span,
    },
    GlobalParameter {
        name: Name,
    },
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, OpenError> {
    postcard::from_bytes(bytes).map_err(|error| OpenError::Definition(error.to_string()))
}

impl Key {
    pub(crate) fn set(&self, value: &impl Serialize) -> Change {
        (encode(self), Some(encode(value)))
    }

    pub(crate) fn set_or_remove(&self, value: Option<&impl Serialize>) -> Change {
        (encode(self), value.map(encode))
    }

    pub(crate) fn remove(&self) -> Change {
        (encode(self), None)
    }
}

/// Says which queue or exchange each log belongs to.
pub fn describe_logs(definitions: &Definitions) -> Result<BTreeMap<LogId, String>, OpenError> {
    let mut owners = BTreeMap::new();
    for (key, value) in definitions {
        let (kind, vhost, name, ids) = match decode(key)? {
            Key::Queue { vhost, name } => (Kind::Queue, vhost, name, decode::<QueueRecord>(value)?.logs),
            Key::DelayBucket { vhost, exchange, .. } => {
                let LogId(id) = decode(value)?;
                (Kind::Exchange, vhost, exchange, id..id + 1)
            }
            _ => continue,
        };
        owners.extend(ids.map(|id| (LogId(id), Resource { kind, name: &name, vhost: &vhost }.to_string())));
    }
    Ok(owners)
}
