//! The limits of vhosts and users.

use std::collections::BTreeMap;

use leveret_core::definitions::changes::{LimitUpdate, Update, UserChange, VhostChange};
use leveret_core::model::names::Name;
use leveret_core::model::user_spec::UserLimits;
use leveret_core::model::vhost_spec::VhostLimits;
use leveret_store::Position;
use serde::Deserialize;

use super::users;
use crate::http::{Access, Call, Error, Reply, Result};
use crate::json::Integer;

/// A vhost and a user have two limits each.
pub(crate) trait Limits: Copy {
    const NAMES: [&'static str; 2];

    /// In the order of the names.
    fn values(self) -> [Option<u64>; 2];

    /// Those that are set.
    fn to_map(self) -> BTreeMap<&'static str, u64> {
        Self::NAMES.into_iter().zip(self.values()).filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

impl Limits for VhostLimits {
    const NAMES: [&'static str; 2] = ["max-connections", "max-queues"];

    fn values(self) -> [Option<u64>; 2] {
        [self.max_connections, self.max_queues]
    }
}

impl Limits for UserLimits {
    const NAMES: [&'static str; 2] = ["max-connections", "max-channels"];

    fn values(self) -> [Option<u64>; 2] {
        [self.max_connections, self.max_channels]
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
    /// Makes `change` set the limits that are given.
    pub(super) fn add_to_vhost(&self, change: &mut VhostChange) -> Result<()> {
        self.add_to(VhostLimits::NAMES, [&mut change.max_connections, &mut change.max_queues])
    }

    /// Makes `change` set the limits that are given.
    pub(super) fn add_to_user(&self, change: &mut UserChange) -> Result<()> {
        self.add_to(UserLimits::NAMES, [&mut change.max_connections, &mut change.max_channels])
    }

    fn add_to(&self, names: [&str; 2], updates: [&mut LimitUpdate; 2]) -> Result<()> {
        let given: Vec<_> = match self {
            Self::Object(given) => given.iter().collect(),
            Self::Pairs(given) => given.iter().map(|(name, value)| (name, value)).collect(),
        };
        for (name, &Integer(value)) in given {
            let Some(index) = names.iter().position(|known| known == name) else {
                let [first, second] = names;
                return Err(Error::bad_request(format!("unknown limit '{name}': there are {first} and {second}")));
            };
            *updates[index] = Update::Set(u64::try_from(value).ok());
        }
        Ok(())
    }
}

fn list(call: &Call, owner: &'static str, limits: impl Iterator<Item = (Name, impl Limits)>) -> Result<Reply> {
    call.list(
        limits.map(|(name, limits)| (name, limits.to_map())).filter(|(_, limits)| !limits.is_empty()),
        |(name, _)| (**name).into(),
        |(name, limits), row| {
            row.put(owner, name).put("value", limits);
        },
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
            call.caller.require_is_or_has(name, Access::Administrator)?;
            vec![users::find(call)?]
        }
        None => call.broker().users(),
    };
    users.retain(|user| call.caller.is_or_has(&user.name, Access::Administrator));
    list(call, "user", users.iter().map(|user| (user.name.clone(), user.spec().limits)))
}

/// Sets the limit in the path, of the user or the vhost in the path.
fn set(call: &Call, value: Integer) -> Result<Position> {
    let given = GivenLimits::Pairs(vec![(call.parameter("limit").into(), value)]);
    let actor = call.caller.actor();
    let done = if call.optional("user").is_some() {
        let mut change = UserChange::default();
        given.add_to_user(&mut change)?;
        call.broker().put_user(&actor, &users::find(call)?.name, |spec| change.apply_to(spec))?
    } else {
        let mut change = VhostChange::default();
        given.add_to_vhost(&mut change)?;
        call.broker().put_vhost(&actor, call.vhost()?.name(), |spec| change.apply_to(spec))?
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
    let names = if call.optional("user").is_some() {
        users::find(call)?;
        UserLimits::NAMES
    } else {
        VhostLimits::NAMES
    };
    if !names.contains(&call.parameter("limit")) {
        return Ok(Reply::no_content());
    }
    set(call, Integer(-1)).map(Reply::changed)
}
