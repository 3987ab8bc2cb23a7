//! The keys for what a new vhost is given: limits, operator policies and users.

use leveret_codec::{FieldTable, FieldValue};
use leveret_config::{Entry, Source};
use leveret_core::model::arguments::Arguments;
use leveret_core::model::config::DefaultUser;
use leveret_core::model::pattern::Pattern;
use leveret_core::model::policy::{AppliesTo, Policy, PolicyKind};
use leveret_core::model::vhost_spec::VhostLimits;

use super::read_pattern;
use super::users::permission;
use crate::Failure;
use crate::settings::Settings;
use crate::settings::values::Size;

pub(super) fn apply(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let defaults = &mut settings.broker.vhost_defaults;
    for (_, group) in members(source, "default_limits.vhosts") {
        let limits = VhostLimits {
            max_connections: source.parse(&format!("{group}.max_connections"))?,
            max_queues: source.parse(&format!("{group}.max_queues"))?,
        };
        defaults.limits.push((pattern(source, &group, "pattern")?, limits));
    }
    for (name, group) in members(source, "default_policies.operator") {
        let vhosts = pattern(source, &group, "vhost_pattern")?;
        let policy = operator_policy(source, &group, &name)?;
        defaults.operator_policies.extend(policy.map(|policy| (vhosts, policy)));
    }
    for (name, group) in members(source, "default_users") {
        let lists = source.take_all(&format!("{group}.tags"));
        let tags = lists.iter().filter(|list| list.value != "none").flat_map(|list| list.value.split(','));
        let user = DefaultUser {
            name: name.as_str().into(),
            password: source.read(&format!("{group}.password"), Entry::text)?,
            tags: tags.map(|tag| tag.trim().into()).collect(),
            permission: permission(source, &group)?,
        };
        defaults.users.push((pattern(source, &group, "vhost_pattern")?, user));
    }
    Ok(())
}

/// Each one's name, and the start of its keys.
fn members(source: &Source, group: &str) -> Vec<(String, String)> {
    source.names_in(group).into_iter().map(|name| (name.replace("\\.", "."), format!("{group}.{name}"))).collect()
}

/// A pattern that is not set matches everything.
fn pattern(source: &mut Source, group: &str, name: &str) -> Result<Pattern, Failure> {
    match source.read(&format!("{group}.{name}"), read_pattern)? {
        Some(pattern) => Ok(pattern),
        None => Ok(Pattern::new(".*")?),
    }
}

/// `None` if none of its keys has an effect.
fn operator_policy(source: &mut Source, group: &str, name: &str) -> Result<Option<Policy>, Failure> {
    type Reader = fn(&Entry) -> Result<u64, Failure>;
    let milliseconds: Reader = |entry| Ok(entry.duration()?.as_millis().try_into().unwrap_or(u64::MAX));
    let bytes: Reader = |entry| entry.binary_size().map(|Size(bytes)| bytes);
    let keys = [
        ("delivery_limit", Entry::parse as Reader),
        ("expires", milliseconds),
        ("max_in_memory_bytes", bytes),
        ("max_in_memory_length", Entry::parse),
        ("max_length", Entry::parse),
        ("max_length_bytes", bytes),
        ("message_ttl", milliseconds),
    ];
    let mut definition = FieldTable::default();
    for (key, read) in keys {
        if let Some(value) = source.read(&format!("{group}.{key}"), read)? {
            let value = FieldValue::LongLongInt(value.try_into().unwrap_or(i64::MAX));
            definition.insert(key.replace('_', "-").into(), value);
        }
    }
    let targets = [
        ("all", AppliesTo::All),
        ("queues", AppliesTo::Queues),
        ("classic_queues", AppliesTo::ClassicQueues),
        ("quorum_queues", AppliesTo::QuorumQueues),
        ("streams", AppliesTo::Streams),
    ];
    let policy = Policy {
        name: name.into(),
        pattern: pattern(source, group, "queue_pattern")?,
        applies_to: source.choice(&format!("{group}.apply_to"), &targets)?.unwrap_or_default(),
        priority: Default::default(),
        definition: Arguments::new(&definition)?,
    };
    if definition.inner().is_empty() {
        return Ok(None);
    }
    policy.validate(PolicyKind::Operator).map_err(|exception| format!("{group}: {}", exception.detail))?;
    Ok(Some(policy))
}
