//! Users.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::{Broker, Hashing, Name, Password, User, UserLimits, UserSpec};
use serde::Deserialize;

use super::limits::{GivenLimits, Limits};
use crate::http::{Call, Error, Reply, Result};
use crate::json::{Row, Tags};

/// Indexed by [`Hashing`]. RabbitMQ stores a name that it does not know, so a file with ours still imports there.
const ALGORITHMS: [(&str, Hashing); 3] = [
    ("leveret_password_hashing_argon2", Hashing::Argon2),
    ("rabbit_password_hashing_sha256", Hashing::Sha256),
    ("rabbit_password_hashing_sha512", Hashing::Sha512),
];

/// What is left out stays as it is.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    pub(crate) name: Name,
    password: Option<Secret>,
    password_hash: Option<Secret>,
    hashing_algorithm: Option<String>,
    tags: Option<Tags>,
    limits: Option<GivenLimits>,
}

/// A string. Serde's own complaint about another type would quote the value, and an import's error is logged.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a password must be a string")]
enum Secret {
    Text(String),
}

impl Definition {
    fn hashing(&self) -> Result<Option<Hashing>> {
        let Some(given) = self.hashing_algorithm.as_deref().filter(|given| !given.is_empty()) else { return Ok(None) };
        let known = ALGORITHMS.into_iter().find(|(name, _)| *name == given).map(|(_, hashing)| hashing);
        known.map(Some).ok_or_else(|| Error::bad_request(format!("Leveret does not support the hashing '{given}'")))
    }

    fn password(&self, broker: &Broker) -> Result<Option<Password>> {
        let [password, hash] =
            [&self.password, &self.password_hash].map(|given| given.as_ref().map(|Secret::Text(text)| &**text));
        let password = match (password, hash) {
            (None, None) => return Ok(None),
            (None | Some(""), None | Some("")) => Password::None,
            (Some(password), None | Some("")) => {
                Password::hash(self.hashing()?.unwrap_or(broker.config().hashing), password.as_bytes())
            }
            (None | Some(""), Some(hash)) => {
                let hash =
                    BASE64_STANDARD.decode(hash).map_err(|_| Error::bad_request("password_hash is not base64"))?;
                let configured = Some(broker.config().hashing).filter(|hashing| *hashing != Hashing::Argon2);
                Password::from_hash(self.hashing()?.or(configured).unwrap_or(Hashing::Sha256), hash)?
            }
            _ => return Err(Error::bad_request("give either password or password_hash, not both")),
        };
        Ok(Some(password.for_user(&self.name)))
    }

    /// Checks the definition and hashes its password, which can take tens of milliseconds.
    pub(crate) fn change(&self, broker: &Broker) -> Result<impl FnOnce(&mut UserSpec) + use<'_>> {
        self.limits.iter().try_for_each(|limits| limits.apply(&mut UserLimits::default()))?;
        let password = self.password(broker)?;
        Ok(move |spec: &mut UserSpec| {
            if let Some(password) = password {
                spec.password = password;
            }
            if let Some(tags) = &self.tags {
                spec.tags.clone_from(&tags.0);
            }
            if let Some(limits) = &self.limits {
                // They were checked above.
                drop(limits.apply(&mut spec.limits));
            }
        })
    }
}

pub(crate) fn write(user: &Arc<User>, row: &mut Row<'_>) {
    let spec = user.spec();
    let (hashing, hash) = spec.password.to_hash();
    row.put("name", &user.name)
        .put("password_hash", BASE64_STANDARD.encode(hash))
        .put("hashing_algorithm", ALGORITHMS[hashing as usize].0)
        .put("tags", &spec.tags)
        .put("limits", spec.limits.to_map());
}

pub(super) fn find(call: &Call) -> Result<Arc<User>> {
    call.broker().user(call.parameter("user")).ok_or_else(Error::not_found)
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    call.list(call.broker().users(), |user| (*user.name).into(), write)
}

pub(crate) fn without_permissions(call: &Call) -> Result<Reply> {
    let (mut users, vhosts) = (call.broker().users(), call.vhosts());
    users.retain(|user| !vhosts.iter().any(|vhost| vhost.admits(&user.name)));
    call.list(users, |user| (*user.name).into(), write)
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let user = find(call)?;
    call.one(|row| write(&user, row))
}

pub(crate) fn put(call: &Call) -> Result<Reply> {
    let definition = Definition { name: call.parameter("user").into(), ..call.json()? };
    let stored = call.broker().put_user(&definition.name, definition.change(call.broker())?)?;
    Ok(Reply::stored(stored.value, stored.durable_at))
}

pub(crate) fn delete(call: &Call) -> Result<Reply> {
    Ok(Reply::changed(call.broker().delete_user(call.parameter("user")).ok_or_else(Error::not_found)?.durable_at))
}

pub(crate) fn delete_many(call: &Call) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Chosen {
        users: Vec<String>,
    }
    let deleted = call.json::<Chosen>()?.users.into_iter().filter_map(|name| call.broker().delete_user(&name));
    Ok(Reply::changed(deleted.map(|done| done.durable_at).max().unwrap_or_default()))
}
