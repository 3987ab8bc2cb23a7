//! Policies and operator policies. The handlers serve both, chosen by `IS_OPERATOR`.

use std::sync::Arc;

use leveret_core::{AppliesTo, Name, Pattern, Policy, PolicyKind};
use serde::Deserialize;

use crate::http::{Call, Error, Reply, Result};
use crate::json::{GivenTable, Integer, Row, Shown};

#[derive(Deserialize)]
pub(crate) struct Definition {
    pub(crate) vhost: Option<Name>,
    #[serde(default)]
    pub(crate) name: Name,
    pattern: String,
    #[serde(rename = "apply-to")]
    applies_to: Option<AppliesTo>,
    priority: Option<Integer>,
    definition: GivenTable,
}

impl Definition {
    pub(crate) fn policy(&self, name: &str, kind: PolicyKind) -> Result<Policy> {
        let policy = Policy {
            name: name.into(),
            pattern: Pattern::new(&self.pattern)?,
            applies_to: self.applies_to.unwrap_or_default(),
            priority: self.priority.unwrap_or_default().0,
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

fn kind(is_operator: bool) -> PolicyKind {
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

pub(crate) fn put<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    let (name, kind) = (call.parameter("name"), kind(IS_OPERATOR));
    let existed = call.vhost()?.set_policy(kind, name, Some(call.json::<Definition>()?.policy(name, kind)?))?;
    Ok(Reply::stored(!existed.value, existed.durable_at))
}

pub(crate) fn delete<const IS_OPERATOR: bool>(call: &Call) -> Result<Reply> {
    Reply::deleted(call.vhost()?.set_policy(kind(IS_OPERATOR), call.parameter("name"), None)?)
}
