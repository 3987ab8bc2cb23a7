//! Global parameters, and a vhost's parameters: RabbitMQ's other view of its limits and policies.

use std::sync::Arc;

use leveret_core::definitions::changes::{Update, VhostChange};
use leveret_core::model::effects::Done;
use leveret_core::model::names::Name;
use leveret_core::model::policy::{Policy, PolicyKind};
use leveret_core::model::vhost_spec::VhostLimits;
use leveret_core::vhost::Vhost;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::limits::{GivenLimits, Limits};
use super::policies;
use crate::http::{Access, Call, Error, Reply, Result};
use crate::json::{self, Row};

pub(crate) const LIMITS: &str = "vhost-limits";
pub(crate) const OPERATOR_POLICY: &str = "operator_policy";
pub(crate) const POLICY: &str = "policy";
const CLUSTER_NAME: &str = "cluster_name";

#[derive(Deserialize)]
pub(crate) struct Definition {
    pub(crate) vhost: Option<Name>,
    #[serde(default)]
    pub(crate) component: Name,
    #[serde(default)]
    pub(crate) name: Name,
    pub(crate) value: Box<RawValue>,
}

impl Definition {
    /// The value, checked as that of a global parameter.
    pub(crate) fn global_value(&self, name: &str) -> Result<String> {
        if !(1..=u8::MAX.into()).contains(&name.len()) {
            return Err(Error::bad_request("a parameter's name must have from 1 to 255 bytes"));
        }
        if name == CLUSTER_NAME && serde_json::from_str::<String>(self.value.get()).is_err() {
            return Err(Error::bad_request("the cluster name must be a string"));
        }
        Ok(self.value.get().into())
    }
}

/// Why a parameter of this component cannot be changed.
pub(crate) fn unsupported(component: &str) -> Error {
    Error::bad_request(match component {
        "shovel" => "Leveret has no shovels".into(),
        _ if component.starts_with("federation") => "Leveret has no federation".into(),
        _ => format!("Leveret has no component '{component}'"),
    })
}

pub(crate) enum Parameter {
    Limits(VhostLimits),
    OperatorPolicy(Arc<Policy>),
    Policy(Arc<Policy>),
}

impl Parameter {
    fn component_and_name(&self) -> (&str, &str) {
        match self {
            Self::Limits(_) => (LIMITS, "limits"),
            Self::OperatorPolicy(policy) => (OPERATOR_POLICY, &policy.name),
            Self::Policy(policy) => (POLICY, &policy.name),
        }
    }

    pub(crate) fn write(&self, row: &mut Row<'_>) {
        let (component, name) = self.component_and_name();
        row.put("component", component).put("name", name);
        match self {
            Self::Limits(limits) => row.put("value", limits.to_map()),
            Self::OperatorPolicy(policy) | Self::Policy(policy) => {
                row.object("value", |row| policies::write_rule(policy, row))
            }
        };
    }

    pub(crate) fn of_vhost(vhost: &Vhost) -> Vec<Self> {
        let limits = Some(vhost.spec().limits).filter(|limits| *limits != VhostLimits::default());
        let policies = vhost.policies(PolicyKind::Operator).into_iter().map(Self::OperatorPolicy);
        limits.map(Self::Limits).into_iter().chain(policies).collect()
    }
}

fn chosen(call: &Call) -> Vec<(Name, Parameter)> {
    let is_chosen = |parameter: &Parameter| {
        let (component, name) = parameter.component_and_name();
        call.optional("component").is_none_or(|chosen| chosen == component)
            && call.optional("name").is_none_or(|chosen| chosen == name)
    };
    let of_vhost = |vhost: Arc<Vhost>| {
        // Regular policies are listed only if they are asked for.
        let policies = call.optional("component").map(|_| vhost.policies(PolicyKind::Regular)).unwrap_or_default();
        Parameter::of_vhost(&vhost)
            .into_iter()
            .chain(policies.into_iter().map(Parameter::Policy))
            .filter(is_chosen)
            .map(move |parameter| (vhost.name().clone(), parameter))
    };
    call.vhosts().into_iter().flat_map(of_vhost).collect()
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    call.list(
        chosen(call),
        |(_, parameter)| parameter.component_and_name().1.into(),
        |(vhost, parameter), row| parameter.write(row.put("vhost", vhost)),
    )
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let (vhost, parameter) = chosen(call).pop().ok_or_else(Error::not_found)?;
    call.one(|row| parameter.write(row.put("vhost", vhost)))
}

/// Sets or removes the parameter in the path. Returns whether there was one.
fn set(call: &Call, value: Option<&[u8]>) -> Result<Done<bool>> {
    match call.parameter("component") {
        POLICY => Err(Error::bad_request("policies are changed at /api/policies, and only read here")),
        OPERATOR_POLICY => {
            let kind = PolicyKind::Operator;
            policies::set(call, kind, value.map(|value| policies::Definition::from_parameter(value, kind)).transpose()?)
        }
        LIMITS => {
            // Limits restrain the vhost's users, so this takes an administrator, as `/api/vhost-limits` does.
            call.caller.require(Access::Administrator)?;
            let change = read_limits(value.unwrap_or(b"{}"))?;
            let existed = !chosen(call).is_empty();
            let stored =
                call.broker().put_vhost(&call.caller.actor(), call.vhost()?.name(), |spec| change.apply_to(spec))?;
            Ok(Done { value: existed, durable_at: stored.durable_at })
        }
        other => Err(unsupported(other)),
    }
}

/// The parameter holds all of a vhost's limits, so what it leaves out is lifted.
pub(crate) fn read_limits(value: &[u8]) -> Result<VhostChange> {
    let mut change =
        VhostChange { max_connections: Update::Set(None), max_queues: Update::Set(None), ..Default::default() };
    json::parse::<GivenLimits>(value)?.add_to_vhost(&mut change)?;
    Ok(change)
}

pub(crate) fn put(call: &Call) -> Result<Reply> {
    let existed = set(call, Some(call.json::<Definition>()?.value.get().as_bytes()))?;
    Ok(Reply::stored(!existed.value, existed.durable_at))
}

pub(crate) fn delete(call: &Call) -> Result<Reply> {
    if chosen(call).is_empty() { Err(Error::not_found()) } else { Reply::deleted(set(call, None)?) }
}

pub(crate) fn write_global((name, json): &(Name, String), row: &mut Row<'_>) {
    row.put("name", name).put("value", serde_json::from_str::<&RawValue>(json).ok());
}

pub(crate) fn list_global(call: &Call) -> Result<Reply> {
    call.list(call.broker().global_parameters(), |(name, _)| (**name).into(), write_global)
}

pub(crate) fn show_global(call: &Call) -> Result<Reply> {
    let found = call.broker().global_parameters().remove_entry(call.parameter("name")).ok_or_else(Error::not_found)?;
    call.one(|row| write_global(&found, row))
}

pub(crate) fn put_global(call: &Call) -> Result<Reply> {
    let name = call.parameter("name");
    let existed = call.broker().set_global_parameter(
        &call.caller.actor(),
        name,
        Some(call.json::<Definition>()?.global_value(name)?),
    );
    Ok(Reply::stored(!existed.value, existed.durable_at))
}

pub(crate) fn delete_global(call: &Call) -> Result<Reply> {
    Reply::deleted(call.broker().set_global_parameter(&call.caller.actor(), call.parameter("name"), None))
}

pub(crate) fn cluster_name(call: &Call) -> Result<Reply> {
    Ok(Reply::json(json!({ "name": call.broker().cluster_name() })))
}

pub(crate) fn put_cluster_name(call: &Call) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Cluster {
        name: String,
    }
    let name = json!(call.json::<Cluster>()?.name).to_string();
    Ok(Reply::changed(call.broker().set_global_parameter(&call.caller.actor(), CLUSTER_NAME, Some(name)).durable_at))
}
