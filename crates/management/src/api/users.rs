//! Users.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::access::user::User;
use leveret_core::broker::Broker;
use leveret_core::definitions::changes::{Update, UserChange};
use leveret_core::model::names::Name;
use leveret_core::model::password::{Hashing, Password};
use leveret_core::model::permission::Permission;
use serde::{Deserialize, Deserializer};

use super::limits::{GivenLimits, Limits};
use super::permissions;
use crate::http::{Call, Error, Reply, Result};
use crate::json::{Flag, Row, Tags};

/// Indexed by [`Hashing`]. RabbitMQ stores a name that it does not know, so a file with ours still imports there.
const ALGORITHMS: [(&str, Hashing); 4] = [
    ("leveret_password_hashing_argon2", Hashing::Argon2),
    ("rabbit_password_hashing_sha256", Hashing::Sha256),
    ("rabbit_password_hashing_sha512", Hashing::Sha512),
    ("rabbit_password_hashing_md5", Hashing::Md5),
];

/// A user with this tag can be changed or deleted only by the operator, or by an import.
const PROTECTED: &str = "protected";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    pub(crate) name: Name,
    #[serde(deserialize_with = "even_null")]
    password: Option<Secret>,
    #[serde(deserialize_with = "even_null")]
    password_hash: Option<Secret>,
    /// Empty if it is null.
    #[serde(deserialize_with = "null_as_empty")]
    hashing_algorithm: Option<String>,
    tags: Option<Tags>,
    /// An old way to give the tags.
    administrator: Option<Flag>,
    /// By vhost. Only a new user is given them.
    permissions: Option<BTreeMap<Name, permissions::Definition>>,
    limits: Option<GivenLimits>,
}

/// A string. Serde's own complaint about another type would quote the value, and an import's error is logged.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a password must be a string")]
enum Secret {
    Text(String),
    Null,
}

impl Secret {
    fn text(&self) -> Result<&str> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Null => Err(Error::bad_request("a password or its hash cannot be null: leave it out")),
        }
    }
}

/// Keeps a null apart from a field that is left out.
fn even_null<'de, D: Deserializer<'de>>(given: D) -> std::result::Result<Option<Secret>, D::Error> {
    Secret::deserialize(given).map(Some)
}

fn null_as_empty<'de, D: Deserializer<'de>>(given: D) -> std::result::Result<Option<String>, D::Error> {
    Ok(Some(Option::deserialize(given)?.unwrap_or_default()))
}

impl Definition {
    fn hashing(&self) -> Result<Option<Hashing>> {
        let Some(given) = self.hashing_algorithm.as_deref().filter(|given| !given.is_empty()) else { return Ok(None) };
        let known = ALGORITHMS.into_iter().find(|(name, _)| *name == given).map(|(_, hashing)| hashing);
        known.map(Some).ok_or_else(|| Error::bad_request(format!("Leveret does not support the hashing '{given}'")))
    }

    /// `None` if neither a password nor a hash is given.
    fn password(&self, broker: &Broker, unnamed_hashing: Hashing) -> Result<Option<Password>> {
        let password = self.password.as_ref().map(Secret::text).transpose()?;
        let hash = self.password_hash.as_ref().map(Secret::text).transpose()?;
        let password = match (password, hash) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => return Err(Error::bad_request("give either password or password_hash, not both")),
            (Some(""), None) | (None, Some("")) => Password::None,
            (Some(password), None) => {
                broker.config().password_rule.check(password.as_bytes())?;
                // MD5 is for hashes that exist already.
                let named = self.hashing()?.filter(|hashing| *hashing != Hashing::Md5);
                broker.hash_password(named.unwrap_or(broker.config().hashing), password.as_bytes())
            }
            // RabbitMQ stores such a hash, and lets nobody in with it.
            (None, Some(_)) if self.hashing_algorithm.as_deref() == Some("") => {
                return Err(Error::bad_request("hashing_algorithm is null or empty: name one, or leave it out"));
            }
            (None, Some(hash)) => {
                let hash =
                    BASE64_STANDARD.decode(hash).map_err(|_| Error::bad_request("password_hash is not base64"))?;
                Password::from_hash(self.hashing()?.unwrap_or(unnamed_hashing), hash)?
            }
        };
        Ok(Some(password))
    }

    fn tags(&self) -> Option<Vec<String>> {
        let from_flag = |Flag(is_administrator)| Vec::from_iter(is_administrator.then(|| "administrator".into()));
        self.tags.clone().map(|tags| tags.0).or(self.administrator.map(from_flag))
    }

    /// For a PATCH: what is left out stays as it is. Hashing the password can take tens of milliseconds.
    ///
    /// `unnamed_hashing` is the algorithm of a `password_hash` that names none.
    fn amendment(&self, broker: &Broker, unnamed_hashing: Hashing) -> Result<UserChange> {
        let mut change = UserChange { tags: self.tags().into(), ..UserChange::default() };
        if let Some(limits) = &self.limits {
            limits.add_to_user(&mut change)?;
        }
        change.password = self.password(broker, unnamed_hashing)?.into();
        Ok(change)
    }

    /// For a PUT or a file. As in RabbitMQ, the tags must be given, and a user that is given no password has none.
    pub(crate) fn replacement(&self, broker: &Broker, unnamed_hashing: Hashing) -> Result<UserChange> {
        let mut change = self.amendment(broker, unnamed_hashing)?;
        if change.tags == Update::Keep {
            return Err(Error::bad_request("tags_not_present"));
        }
        if change.password == Update::Keep {
            change.password = Update::Set(Password::None);
        }
        Ok(change)
    }

    /// The permissions that come with a new user, each with its vhost.
    pub(crate) fn permissions(&self) -> Result<Vec<(Name, Permission)>> {
        self.permissions.iter().flatten().map(|(vhost, given)| Ok((vhost.clone(), given.permission()?))).collect()
    }
}

/// What RabbitMQ would hash with under the same settings.
pub(crate) fn rabbitmq_hashing(broker: &Broker) -> Hashing {
    Some(broker.config().hashing).filter(|hashing| *hashing != Hashing::Argon2).unwrap_or(Hashing::Sha256)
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

/// For a PUT of something that belongs to the user, where RabbitMQ calls a missing one a bad request.
pub(super) fn find_for_change(call: &Call) -> Result<Arc<User>> {
    find(call).map_err(|_| Error::bad_request(format!("no user '{}'", call.parameter("user"))))
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    call.list(call.broker().users(), |user| (*user.name).into(), write)
}

pub(crate) fn without_permissions(call: &Call) -> Result<Reply> {
    let mut users = call.broker().users();
    let vhosts = call.vhosts();
    users.retain(|user| !vhosts.iter().any(|vhost| vhost.grants.admits(&user.name)));
    call.list(users, |user| (*user.name).into(), write)
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let user = find(call)?;
    call.one(|row| write(&user, row))
}

fn require_unprotected(call: &Call, name: &str) -> Result<()> {
    if !call.is_operator() && call.broker().user(name).is_some_and(|user| user.identity.has_tag(PROTECTED)) {
        return Err(Error::bad_request("Protected users cannot be modified via the HTTP API"));
    }
    Ok(())
}

fn definition(call: &Call) -> Result<Definition> {
    let name = call.parameter("user");
    require_unprotected(call, name)?;
    Ok(Definition { name: name.into(), ..call.json()? })
}

pub(crate) fn put(call: &Call) -> Result<Reply> {
    let broker = call.broker();
    let actor = call.caller.actor();
    let definition = definition(call)?;
    let change = definition.replacement(broker, rabbitmq_hashing(broker))?;
    let mut permissions = definition.permissions()?;
    if broker.user(&definition.name).is_some() {
        permissions.clear();
    }
    if let Some((vhost, _)) = permissions.iter().find(|(vhost, _)| broker.vhost(vhost).is_none()) {
        return Err(Error::bad_request(format!("no vhost '{vhost}'")));
    }
    let mut stored = broker.put_user(&actor, &definition.name, |spec| change.apply_to(spec))?;
    for (vhost, permission) in permissions {
        stored.durable_at = broker.set_permission(&actor, &vhost, &definition.name, Some(permission))?.durable_at;
    }
    Ok(Reply::stored(stored.value, stored.durable_at))
}

/// Changes only what is given.
pub(crate) fn patch(call: &Call) -> Result<Reply> {
    find(call)?;
    let broker = call.broker();
    let definition = definition(call)?;
    let change = definition.amendment(broker, rabbitmq_hashing(broker))?;
    // They are not granted, since the user exists, but a bad pattern is still refused.
    definition.permissions()?;
    let stored = broker.put_user(&call.caller.actor(), &definition.name, |spec| change.apply_to(spec))?;
    Ok(Reply::changed(stored.durable_at))
}

pub(crate) fn delete(call: &Call) -> Result<Reply> {
    let name = call.parameter("user");
    require_unprotected(call, name)?;
    Ok(Reply::changed(call.broker().delete_user(&call.caller.actor(), name).ok_or_else(Error::not_found)?.durable_at))
}

pub(crate) fn delete_many(call: &Call) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Chosen {
        users: Vec<String>,
    }
    let actor = call.caller.actor();
    let Chosen { users } = call.json()?;
    for name in &users {
        require_unprotected(call, name)?;
    }
    let deleted = users.iter().filter_map(|name| call.broker().delete_user(&actor, name));
    Ok(Reply::changed(deleted.map(|done| done.durable_at).max().unwrap_or_default()))
}

/// A hash for `password_hash`, in a definition that names no algorithm.
pub(crate) fn hash_password(call: &Call) -> Result<Reply> {
    let password = call.broker().hash_password(rabbitmq_hashing(call.broker()), call.parameter("password").as_bytes());
    Ok(Reply::json(serde_json::json!({ "ok": BASE64_STANDARD.encode(password.to_hash().1) })))
}
