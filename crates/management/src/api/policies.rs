//! Policies and operator policies. The handlers serve both, chosen by `IS_OPERATOR`.

use std::sync::Arc;

use axum::http::StatusCode;
use leveret_core::model::effects::Done;
use leveret_core::model::names::Name;
use leveret_core::model::pattern::Pattern;
use leveret_core::model::policy::{AppliesTo, Policy, PolicyChange, PolicyKind};
use serde::Deserialize;

use crate::http::{Access, Call, Error, Reply, Result};
use crate::json::{GivenPriority, GivenTable, Row, Shown};

#[derive(Deserialize)]
pub(crate) struct Definition {
    pub(crate) vhost: Option<Name>,
    #[serde(default)]
    pub(crate) name: Name,
    pattern: String,
    #[serde(rename = "apply-to")]
    applies_to: Option<AppliesTo>,
    priority: Option<GivenPriority>,
    definition: GivenTable,
}

impl Definition {
    /// As the value of a parameter, where RabbitMQ has no default for `apply-to`, and applies the policy to nothing.
    pub(crate) fn from_parameter(value: &[u8], kind: PolicyKind) -> Result<Self> {
        let mut given: Self = crate::json::parse(value)?;
        if given.applies_to.is_none() && kind == PolicyKind::Regular {
            return Err(Error::bad_request("a policy that is given as a parameter needs apply-to"));
        }
        // No key of an operator policy means anything for an exchange.
        given.applies_to.get_or_insert(AppliesTo::Exchanges);
        Ok(given)
    }

    pub(crate) fn policy(&self, name: &str, kind: PolicyKind) -> Result<Policy> {
        let policy = Policy {
            name: name.into(),
            pattern: Pattern::new(&self.pattern)?,
            applies_to: self.applies_to.unwrap_or_default(),
            priority: self.priority.map(Into::into).unwrap_or_default(),
            definition: self.definition.0.clone(),
        };
        policy.validate(kind)?;
        Ok(policy)
    }
}

pub(crate) fn write_rule(policy: &Policy, row: &mut Row<'_>) {
    row.put("pattern", policy.pattern.as_str())
        .put("apply-to", policy.applies_to)
        .put("priority", policy.priority)
        .put("definition", Shown::table(&policy.definition));
}

fn write((vhost, policy): &(Name, Arc<Policy>), row: &mut Row<'_>) {
    write_rule(policy, row.put("vhost", vhost).put("name", &policy.name));
}

pub(crate) fn kind(is_operator: bool) -> PolicyKind {
    if is_operator { PolicyKind::Operator } else { PolicyKind::Regular }
}

fn visible(call: &Call, is_operator: bool) -> impl Iterator<Item = (Name, Arc<Policy>)> {
    call.vhosts().into_iter().flat_map(move |vhost| {
        vhost.policies(kind(is_operator)).into_iter().map(move |policy| (vhost.name().clone(), policy))
    })
}

pub(crate) fn list<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    call.list(visible(call, IS_OPERATOR), |(_, policy)| (*policy.name).into(), write)
}

pub(crate) fn show<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    let found = visible(call, IS_OPERATOR).find(|(_, policy)| *policy.name == *call.parameter("name"));
    let found = found.ok_or_else(Error::not_found)?;
    call.one(|row| write(&found, row))
}

/// Operator policies restrain a vhost's users, so changing one takes an administrator, by whichever route.
pub(crate) fn require_changeable(call: &Call, kind: PolicyKind) -> Result<()> {
    if kind == PolicyKind::Regular || call.is_operator() {
        return Ok(());
    }
    call.caller.require(Access::Administrator)?;
    if !call.management.node.allows_operator_policy_changes {
        return Err(Error::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "Broker settings disallow editing of operator policies.",
        ));
    }
    Ok(())
}

/// The change that gives the path's policy this definition, or none.
pub(crate) fn change(call: &Call, kind: PolicyKind, given: Option<Definition>) -> Result<PolicyChange> {
    require_changeable(call, kind)?;
    let name = call.parameter("name");
    Ok((kind, name.into(), given.map(|given| given.policy(name, kind)).transpose()?))
}

/// Sets or removes the path's policy. Returns whether there was one.
pub(super) fn set(call: &Call, kind: PolicyKind, given: Option<Definition>) -> Result<Done<bool>> {
    Ok(call.vhost()?.set_policies(&call.caller.actor(), &[change(call, kind, given)?])?)
}

pub(crate) fn put<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    let existed = set(call, kind(IS_OPERATOR), Some(call.json()?))?;
    Ok(Reply::stored(!existed.value, existed.durable_at))
}

pub(crate) fn delete<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    Reply::deleted(set(call, kind(IS_OPERATOR), None)?)
}
