//! Permissions and topic permissions.

use std::sync::Arc;

use leveret_core::access::grants::Grants;
use leveret_core::model::effects::Done;
use leveret_core::model::names::Name;
use leveret_core::model::pattern::Pattern;
use leveret_core::model::permission::{Permission, TopicPermission};
use leveret_core::vhost::Vhost;
use serde::Deserialize;

use super::users;
use crate::http::{Call, Error, Reply, Result};
use crate::json::Row;

#[derive(Deserialize)]
pub(crate) struct Definition {
    pub(crate) vhost: Option<Name>,
    #[serde(default)]
    pub(crate) user: Name,
    configure: String,
    write: String,
    read: String,
}

impl Definition {
    pub(crate) fn permission(&self) -> Result<Permission> {
        let [configure, write, read] = [&self.configure, &self.write, &self.read].map(|source| Pattern::new(source));
        Ok(Permission { configure: configure?, write: write?, read: read? })
    }
}

#[derive(Deserialize)]
pub(crate) struct TopicDefinition {
    pub(crate) vhost: Option<Name>,
    #[serde(default)]
    pub(crate) user: Name,
    pub(crate) exchange: Name,
    write: String,
    read: String,
}

impl TopicDefinition {
    pub(crate) fn permission(&self) -> TopicPermission {
        TopicPermission { write: self.write.clone(), read: self.read.clone() }
    }
}

pub(crate) struct Granted<T> {
    vhost: Name,
    user: Name,
    what: T,
}

/// What `pick` finds in the grants of each user in each vhost, or of those that the path names.
fn granted<T, Picked: IntoIterator<Item = T>>(call: &Call, pick: fn(Grants) -> Picked) -> Result<Vec<Granted<T>>> {
    let chosen = call.optional("user").map(|_| users::find(call)).transpose()?;
    let mut all = Vec::new();
    for vhost in call.vhosts() {
        for (user, grants) in vhost.grants.by_user() {
            if chosen.as_ref().is_none_or(|chosen| chosen.name == user) {
                let granted = |what| Granted { vhost: vhost.name().clone(), user: user.clone(), what };
                all.extend(pick(grants).into_iter().map(granted));
            }
        }
    }
    Ok(all)
}

pub(crate) fn all(call: &Call) -> Result<Vec<Granted<Permission>>> {
    granted(call, |grants| grants.permission)
}

pub(crate) fn all_topics(call: &Call) -> Result<Vec<Granted<(Name, TopicPermission)>>> {
    granted(call, |grants| grants.topics.into_iter().map(|(exchange, grant)| (exchange, grant.permission)))
}

pub(crate) fn write(Granted { vhost, user, what }: &Granted<Permission>, row: &mut Row<'_>) {
    row.put("user", user)
        .put("vhost", vhost)
        .put("configure", what.configure.as_str())
        .put("write", what.write.as_str())
        .put("read", what.read.as_str());
}

pub(crate) fn write_topic(granted: &Granted<(Name, TopicPermission)>, row: &mut Row<'_>) {
    let Granted { vhost, user, what: (exchange, TopicPermission { write, read }) } = granted;
    row.put("user", user).put("vhost", vhost).put("exchange", exchange).put("write", write).put("read", read);
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    call.list(all(call)?, |granted| (*granted.user).into(), write)
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let granted = all(call)?.pop().ok_or_else(Error::not_found)?;
    call.one(|row| write(&granted, row))
}

/// The vhost and the user that a PUT names. As in RabbitMQ, it is a bad request if either is missing.
fn grantee(call: &Call) -> Result<(Arc<Vhost>, &str)> {
    let vhost = call.parameter("any_vhost");
    let user = call.parameter("user");
    let found = call.broker().vhost(vhost).ok_or_else(|| Error::bad_request(format!("no vhost '{vhost}'")))?;
    users::find_for_change(call)?;
    Ok((found, user))
}

pub(crate) fn put(call: &Call) -> Result<Reply> {
    let (vhost, user) = grantee(call)?;
    let permission = call.json::<Definition>()?.permission()?;
    let existed = call.broker().set_permission(&call.caller.actor(), vhost.name(), user, Some(permission))?;
    Ok(Reply::stored(!existed.value, existed.durable_at))
}

pub(crate) fn delete(call: &Call) -> Result<Reply> {
    Reply::deleted(call.broker().set_permission(
        &call.caller.actor(),
        call.parameter("vhost"),
        call.parameter("user"),
        None,
    )?)
}

pub(crate) fn list_topics(call: &Call) -> Result<Reply> {
    call.list(all_topics(call)?, |granted| (*granted.user).into(), write_topic)
}

pub(crate) fn show_topics(call: &Call) -> Result<Reply> {
    if all_topics(call)?.is_empty() { Err(Error::not_found()) } else { list_topics(call) }
}

/// What a PUT creates, and a DELETE needs to find, is the user's set of topic permissions in the vhost.
pub(crate) fn put_topic(call: &Call) -> Result<Reply> {
    let (vhost, user) = grantee(call)?;
    let given = call.json::<TopicDefinition>()?;
    let is_first = vhost.grants.by_user().get(user).is_none_or(|grants| grants.topics.is_empty());
    let actor = call.caller.actor();
    let permission = Some(given.permission());
    let stored = call.broker().set_topic_permission(&actor, vhost.name(), user, &given.exchange, permission)?;
    Ok(Reply::stored(is_first, stored.durable_at))
}

/// For the exchange in the path, or else for all.
pub(crate) fn delete_topics(call: &Call) -> Result<Reply> {
    let granted = all_topics(call)?;
    let mut existed = Done { value: !granted.is_empty(), ..Done::default() };
    for Granted { vhost, user, what: (exchange, _) } in granted {
        if call.optional("exchange").is_none_or(|chosen| *chosen == *exchange) {
            let cleared = call.broker().set_topic_permission(&call.caller.actor(), &vhost, &user, &exchange, None)?;
            existed.durable_at = cleared.durable_at;
        }
    }
    Reply::deleted(existed)
}
