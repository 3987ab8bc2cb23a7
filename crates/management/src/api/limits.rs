//! The limits of vhosts and users.

use std::collections::BTreeMap;

use leveret_core::{Name, Position, UserLimits, VhostLimits};
use serde::Deserialize;

use super::users;
use crate::http::{Access, Call, Error, Reply, Result};
use crate::json::Integer;

pub(crate) trait Limits: Copy + Default {
    fn by_name(&mut self) -> [(&'static str, &mut Option<u64>); 2];

    /// Whether there is a limit of this name, set or not.
    fn has(mut self, name: &str) -> bool {
        self.by_name().iter().any(|(known, _)| *known == name)
    }

    /// Those that are set.
    fn to_map(mut self) -> BTreeMap<&'static str, u64> {
        self.by_name().into_iter().filter_map(|(name, value)| Some((name, (*value)?))).collect()
    }
}

impl Limits for VhostLimits {
    fn by_name(&mut self) -> [(&'static str, &mut Option<u64>); 2] {
        [("max-connections", &mut self.max_connections), ("max-queues", &mut self.max_queues)]
    }
}

impl Limits for UserLimits {
    fn by_name(&mut self) -> [(&'static str, &mut Option<u64>); 2] {
        [("max-connections", &mut self.max_connections), ("max-channels", &mut self.max_channels)]
    }
}

/// A negative value means no limit. Some versions of RabbitMQ export these as a list of pairs.
#[derive(Deserialize)]
#[serde(untagged, expecting = "limits must be an object of integers")]
pub(crate) enum GivenLimits {
    Object(BTreeMap<String, Integer>),
    Pairs(Vec<(String, Integer)>),
}

impl GivenLimits {
    pub(crate) fn apply(&self, limits: &mut impl Limits) -> Result<()> {
        let mut set = |name: &str, value: &Integer| {
            let mut known = limits.by_name();
            let [first, second] = known.each_ref().map(|(name, _)| *name);
            let unknown = || Error::bad_request(format!("unknown limit '{name}': there are {first} and {second}"));
            *known.iter_mut().find(|(known, _)| *known == name).ok_or_else(unknown)?.1 = value.0.try_into().ok();
            Ok(())
        };
        match self {
            Self::Object(given) => given.iter().try_for_each(|(name, value)| set(name, value)),
            Self::Pairs(given) => given.iter().try_for_each(|(name, value)| set(name, value)),
        }
    }
}

fn list(call: &Call, owner: &'static str, limits: impl Iterator<Item = (Name, impl Limits)>) -> Result<Reply> {
    call.list(
        limits.map(|(name, limits)| (name, limits.to_map())).filter(|(_, limits)| !limits.is_empty()),
        |(name, _)| (**name).into(),
        |(name, limits), row| _ = row.put(owner, name).put("value", limits),
    )
}

pub(crate) fn of_vhosts(call: &Call) -> Result<Reply> {
    let mut vhosts = call.any_vhosts()?;
    vhosts.retain(|vhost| call.caller.has(Access::Monitoring) || call.may_use(vhost));
    if vhosts.is_empty() && call.optional("any_vhost").is_some() {
        return Err(Error::foreign_vhost());
    }
    list(call, "vhost", vhosts.iter().map(|vhost| (vhost.name().clone(), vhost.spec().limits)))
}

pub(crate) fn of_users(call: &Call) -> Result<Reply> {
    let mut users = match call.optional("user") {
        Some(name) => {
            vec![call.caller.require_is_or_has(name, Access::Administrator).and_then(|()| users::find(call))?]
        }
        None => call.broker().users(),
    };
    users.retain(|user| call.caller.is_or_has(&user.name, Access::Administrator));
    list(call, "user", users.iter().map(|user| (user.name.clone(), user.spec().limits)))
}

/// Sets the limit in the path, of the user or the vhost in the path.
fn set(call: &Call, value: Integer) -> Result<Position> {
    let given = GivenLimits::Pairs(vec![(call.parameter("limit").into(), value)]);
    let done = if call.optional("user").is_some() {
        given.apply(&mut UserLimits::default())?;
        call.broker()
            .put_user(&call.caller.actor(), &users::find(call)?.name, |user| drop(given.apply(&mut user.limits)))?
    } else {
        given.apply(&mut VhostLimits::default())?;
        call.broker()
            .put_vhost(&call.caller.actor(), call.vhost()?.name(), |vhost| drop(given.apply(&mut vhost.limits)))?
    };
    Ok(done.durable_at)
}

pub(crate) fn put(call: &Call) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Limit {
        value: Integer,
    }
    if call.optional("user").is_some() {
        users::find_for_change(call)?;
    }
    set(call, call.json::<Limit>()?.value).map(Reply::changed)
}

pub(crate) fn delete(call: &Call) -> Result<Reply> {
    let name = call.parameter("limit");
    let is_known = match call.optional("user") {
        Some(_) => users::find(call)?.spec().limits.has(name),
        None => VhostLimits::default().has(name),
    };
    if !is_known {
        return Ok(Reply::no_content());
    }
    set(call, Integer(-1)).map(Reply::changed)
}
