//! Objects in the terms in which they are compared and shown.
//!
//! Tables are compared as JSON. A file cannot say how wide an integer is, and a client's choice must not be a difference.

use std::collections::BTreeSet;

use leveret_core::{Arguments, Binding, ExchangeSpec, Kind, Name, Policy, QueueType, VhostSpec};
use serde_json::{Map, Value, json};

use crate::json::Shown;

pub(super) type Fields = Map<String, Value>;

pub(super) fn table(arguments: &Arguments) -> Fields {
    fields(json!(Shown::table(arguments)), None)
}

fn fields(own: Value, arguments: Option<&Arguments>) -> Fields {
    let own = if let Value::Object(own) = own { own } else { Fields::new() };
    arguments.map(table).into_iter().flatten().chain(own).collect()
}

/// An export names the default queue type even if the vhost only inherits it, which is no difference.
pub(super) fn vhost(spec: &VhostSpec, inherited: QueueType) -> Fields {
    let own = json!({
        "description": Some(&spec.description).filter(|text| !text.is_empty()),
        "tags": Some(&spec.tags).filter(|tags| !tags.is_empty()),
        "default_queue_type": spec.default_queue_type.unwrap_or(inherited).as_str(),
        "tracing": spec.is_tracing,
        "protected_from_deletion": spec.is_protected,
        "max-connections": spec.limits.max_connections,
        "max-queues": spec.limits.max_queues,
    });
    fields(own, None)
}

pub(super) fn policy(policy: &Policy) -> Fields {
    let own = json!({ "pattern": policy.pattern.as_str(), "apply-to": policy.applies_to, "priority": policy.priority });
    fields(own, Some(&policy.definition))
}

pub(super) fn exchange(spec: &ExchangeSpec) -> Fields {
    let ExchangeSpec { kind, durable, auto_delete, internal, arguments, .. } = spec;
    fields(
        json!({ "type": kind, "durable": durable, "auto_delete": auto_delete, "internal": internal }),
        Some(arguments),
    )
}

pub(super) fn queue(durable: bool, auto_delete: bool, arguments: Option<&Arguments>) -> Fields {
    fields(json!({ "durable": durable, "auto_delete": auto_delete }), arguments)
}

/// What is worth saying of a new object.
pub(super) fn summary(fields: &Fields) -> String {
    let word = |(name, value): (&String, &Value)| match value {
        Value::Null | Value::Bool(false) => None,
        Value::Bool(true) => Some(name.clone()),
        _ => Some(format!("{name}: {value}")),
    };
    Vec::from_iter(fields.iter().filter_map(word)).join(", ")
}

/// `None` if they are the same.
pub(super) fn difference(current: &Fields, wanted: &Fields) -> Option<String> {
    let show = |fields: &Fields, name| fields.get(name).filter(|value| !value.is_null()).map(Value::to_string);
    let step = |name| {
        let [from, to] = [current, wanted].map(|fields| show(fields, name).unwrap_or_else(|| "not set".into()));
        (from != to).then(|| format!("{name}: {from} -> {to}"))
    };
    let steps = Vec::from_iter(BTreeSet::from_iter(current.keys().chain(wanted.keys())).into_iter().filter_map(step));
    (!steps.is_empty()).then(|| steps.join(", "))
}

/// What tells one binding from another.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BindingKey(Name, Kind, Name, Name, String);

impl BindingKey {
    pub(super) fn of(binding: &Binding) -> Self {
        let Binding { source, destination_kind, destination, routing_key, arguments } = binding.clone();
        let arguments = Some(table(&arguments)).filter(|table| !table.is_empty());
        let arguments = arguments.map(|table| format!(" {}", Value::from(table))).unwrap_or_default();
        Self(source, destination_kind, destination, routing_key, arguments)
    }

    pub(super) fn name(&self) -> String {
        format!("{} -> {} {}", self.0, self.1.as_str(), self.2)
    }

    pub(super) fn detail(&self) -> String {
        format!("key {}{}", json!(self.3), self.4)
    }
}
