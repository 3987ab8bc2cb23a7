//! Objects in the terms in which `apply` compares and shows them.
//!
//! Tables are compared as a file writes them. A file cannot say how wide an integer is, so the width that a client
//! chose must not count as a difference.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::definitions::report::{Action, Item};
use crate::definitions::shown::Shown;
use crate::model::arguments::Arguments;
use crate::model::binding::Binding;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{Kind, Name};
use crate::model::policy::Policy;
use crate::model::queue_spec::QueueSpec;
use crate::model::queue_type::QueueType;
use crate::model::vhost_spec::VhostSpec;

/// An object's settings and arguments, by name.
pub(super) type Fields = Map<String, Value>;

fn fields(object: Value) -> Fields {
    match object {
        Value::Object(fields) => fields,
        _ => Fields::new(),
    }
}

pub(super) fn table(arguments: &Arguments) -> Fields {
    fields(json!(Shown::table(arguments)))
}

fn with_arguments(own: Fields, arguments: &Arguments) -> Fields {
    let mut all = table(arguments);
    all.extend(own);
    all
}

/// An export names the default queue type even if the vhost only inherits it, which is no difference.
pub(super) fn vhost(spec: &VhostSpec, inherited: QueueType) -> Fields {
    fields(json!({
        "description": (!spec.description.is_empty()).then_some(&spec.description),
        "tags": (!spec.tags.is_empty()).then_some(&spec.tags),
        "default_queue_type": spec.default_queue_type.unwrap_or(inherited).as_str(),
        "tracing": spec.is_tracing,
        "protected_from_deletion": spec.is_protected,
        "max-connections": spec.limits.max_connections,
        "max-queues": spec.limits.max_queues,
    }))
}

pub(super) fn policy(policy: &Policy) -> Fields {
    let own = json!({ "pattern": policy.pattern.as_str(), "apply-to": policy.applies_to, "priority": policy.priority });
    with_arguments(fields(own), &policy.definition)
}

pub(super) fn exchange(spec: &ExchangeSpec) -> Fields {
    let ExchangeSpec { kind, durable, auto_delete, internal, arguments, .. } = spec;
    let own = json!({ "type": kind, "durable": durable, "auto_delete": auto_delete, "internal": internal });
    with_arguments(fields(own), arguments)
}

pub(super) fn queue_flags(spec: &QueueSpec) -> Fields {
    fields(json!({ "durable": spec.durable, "auto_delete": spec.auto_delete }))
}

pub(super) fn queue(spec: &QueueSpec) -> Fields {
    with_arguments(queue_flags(spec), &spec.arguments)
}

/// The fields of a new object that are set, such as `durable, x-max-length: 5`.
pub(super) fn summary(fields: &Fields) -> String {
    let mut parts = Vec::new();
    for (name, value) in fields {
        match value {
            Value::Null | Value::Bool(false) => {}
            Value::Bool(true) => parts.push(name.clone()),
            _ => parts.push(format!("{name}: {value}")),
        }
    }
    parts.join(", ")
}

/// Such as `x-max-length: 5 -> 2`, or `None` if they are the same.
pub(super) fn difference(current: &Fields, wanted: &Fields) -> Option<String> {
    let show = |value: Option<&Value>| match value {
        None | Some(Value::Null) => "not set".into(),
        Some(value) => value.to_string(),
    };
    let names: BTreeSet<_> = current.keys().chain(wanted.keys()).collect();
    let mut parts = Vec::new();
    for name in names {
        let from = show(current.get(name));
        let to = show(wanted.get(name));
        if from != to {
            parts.push(format!("{name}: {from} -> {to}"));
        }
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// What it takes to make an object as the file wants it.
pub(super) struct Change {
    pub(super) action: Action,
    pub(super) detail: String,
}

/// `current` is `None` if the object does not exist. Returns `None` if it is as wanted.
pub(super) fn change(current: Option<Fields>, wanted: &Fields) -> Option<Change> {
    Some(match current {
        Some(current) => Change { action: Action::Update, detail: difference(&current, wanted)? },
        None => Change { action: Action::Create, detail: summary(wanted) },
    })
}

/// What tells one binding from another.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BindingKey<'a> {
    source: &'a str,
    destination_kind: Kind,
    destination: &'a str,
    routing_key: &'a str,
    arguments: Option<String>,
}

impl<'a> BindingKey<'a> {
    pub(super) fn of(binding: &'a Binding) -> Self {
        Self {
            source: &binding.source,
            destination_kind: binding.destination_kind,
            destination: &binding.destination,
            routing_key: &binding.routing_key,
            arguments: binding_arguments(binding),
        }
    }
}

/// As JSON text, or `None` if it has none.
fn binding_arguments(binding: &Binding) -> Option<String> {
    let arguments = table(&binding.arguments);
    (!arguments.is_empty()).then(|| Value::Object(arguments).to_string())
}

/// Such as `shop -> queue orders`.
pub(super) fn binding_name(binding: &Binding) -> String {
    format!("{} -> {} {}", binding.source, binding.destination_kind.as_str(), binding.destination)
}

pub(super) fn binding_item(vhost: &Name, binding: &Binding) -> Item {
    let key = json!(binding.routing_key);
    let detail = match binding_arguments(binding) {
        Some(arguments) => format!("key {key} {arguments}"),
        None => format!("key {key}"),
    };
    Item::in_vhost(vhost, "binding", &binding_name(binding)).with_detail(detail)
}
