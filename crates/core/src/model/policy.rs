//! Policies: settings for the queues and exchanges whose names match a pattern.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use leveret_codec::{Exception, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::model::arguments::{Arguments, short_text};
use crate::model::names::{Name, check_given_name, refusal};
use crate::model::pattern::Pattern;
use crate::model::queue_keys::{merge_policy_values, passes_over, validate_policy_key};
use crate::model::queue_type::QueueType;

pub(crate) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

/// A queue can have one policy of each kind at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKind {
    /// Sets what an argument could have set.
    Regular,
    /// Sets upper limits that the vhost's users cannot raise.
    Operator,
}

/// A policy's `apply-to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AppliesTo {
    /// Exchanges, and queues of every type.
    #[default]
    All,
    /// Exchanges, and no queue.
    Exchanges,
    /// Queues of every type, streams included.
    Queues,
    /// Only queues of the type `classic`.
    ClassicQueues,
    /// Only queues of the type `quorum`.
    QuorumQueues,
    /// Only queues of the type `stream`.
    Streams,
}

impl AppliesTo {
    /// `None` stands for an exchange.
    fn covers(self, queue_type: Option<QueueType>) -> bool {
        matches!(
            (self, queue_type),
            (Self::All, _)
                | (Self::Exchanges, None)
                | (Self::Queues, Some(_))
                | (Self::ClassicQueues, Some(QueueType::Classic))
                | (Self::QuorumQueues, Some(QueueType::Quorum))
                | (Self::Streams, Some(QueueType::Stream))
        )
    }
}

/// A policy's priority, which can be any number, as in RabbitMQ. It is in two parts so that whole numbers stay exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Priority {
    pub(crate) whole: i64,
    /// At least 0, and less than 1.
    pub(crate) fraction: f64,
}

impl From<i64> for Priority {
    fn from(whole: i64) -> Self {
        Self { whole, fraction: 0.0 }
    }
}

impl From<f64> for Priority {
    fn from(number: f64) -> Self {
        Self { whole: number.floor() as i64, fraction: number - number.floor() }
    }
}

impl Serialize for Priority {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.fraction == 0.0 {
            serializer.serialize_i64(self.whole)
        } else {
            serializer.serialize_f64(self.whole as f64 + self.fraction)
        }
    }
}

/// See [`Policy::choose`] for which one counts when several match.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// Unique among its vhost's policies of the same kind.
    pub name: Name,
    /// For the names of the queues and exchanges that it applies to.
    pub pattern: Pattern,
    /// Narrows that down by their type.
    pub applies_to: AppliesTo,
    /// Among those that match, the highest wins.
    pub priority: Priority,
    /// The settings, named as arguments are but without `x-`.
    pub definition: Arguments,
}

impl fmt::Display for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pattern, applies_to, priority, definition, .. } = self;
        let pattern = pattern.as_str();
        let applies_to = json!(applies_to);
        let priority = json!(priority);
        let applies_to = applies_to.as_str().unwrap_or_default();
        write!(
            formatter,
            "pattern: {pattern}, apply-to: {applies_to}, priority: {priority}, definition: [{definition}]"
        )
    }
}

impl Policy {
    /// Refuses a bad name or pattern, an empty definition, and any key or value that a policy of this kind cannot have.
    pub fn validate(&self, kind: PolicyKind) -> Result<(), Exception> {
        check_given_name("policy name", &self.name)?;
        self.pattern.check()?;
        if self.definition.table().iter().next().is_none() {
            return Err(refusal("no policy provided: the definition is empty"));
        }
        for (key, value) in self.definition.table().iter() {
            let key = String::from_utf8_lossy(key);
            let checked = match kind {
                PolicyKind::Regular if key == ALTERNATE_EXCHANGE => Some(short_text(value).map(drop)),
                _ => validate_policy_key(&key, value, kind == PolicyKind::Operator),
            };
            let why = match checked {
                Some(Ok(())) => continue,
                Some(Err(fault)) => format!("has an invalid value: {fault}"),
                None if key.starts_with("federation-") => "is not supported: Leveret has no federation".into(),
                None if key.starts_with("ha-") => "is not supported: Leveret does not mirror queues".into(),
                None => "is not a recognised policy setting".into(),
            };
            return Err(refusal(format!("'{key}' {why}")));
        }
        Ok(())
    }

    /// Among policies of one kind, the one that governs a queue, or with `None` an exchange: the match with the highest
    /// priority. RabbitMQ leaves a tie to chance. Here the last by name wins it.
    pub fn choose<'a>(
        policies: impl IntoIterator<Item = &'a Self>,
        name: &str,
        queue_type: Option<QueueType>,
    ) -> Option<&'a Self> {
        let is_passed_over = |policy: &Self| queue_type.is_some_and(|queue_type| policy.is_passed_over_by(queue_type));
        highest(policies.into_iter().filter(|policy| policy.covers(name, queue_type) && !is_passed_over(policy)))
    }

    fn covers(&self, name: &str, queue_type: Option<QueueType>) -> bool {
        self.applies_to.covers(queue_type) && self.pattern.matches_thoroughly(name)
    }

    fn is_passed_over_by(&self, queue_type: QueueType) -> bool {
        let names_the_type = !matches!(self.applies_to, AppliesTo::All | AppliesTo::Queues);
        self.definition.table().iter().any(|(key, _)| passes_over(queue_type, key, names_the_type))
    }
}

fn highest<'a>(policies: impl Iterator<Item = &'a Policy>) -> Option<&'a Policy> {
    policies.reduce(|best, next| if (next.priority, &next.name) > (best.priority, &best.name) { next } else { best })
}

/// The policy that a name is to have, or `None` to remove it.
pub type PolicyChange = (PolicyKind, Name, Option<Policy>);

/// The policies that count for one queue or exchange.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AppliedPolicies {
    /// The regular policy that has won, if any matches.
    pub policy: Option<Arc<Policy>>,
    /// Likewise among the operator policies.
    pub operator_policy: Option<Arc<Policy>>,
    /// See [`Policies::are_from_0_1_0`].
    pub(crate) are_from_0_1_0: bool,
}

impl AppliedPolicies {
    /// The value that the two policies give a key between them, and the kind of the one that it comes from.
    pub(crate) fn get(&self, key: &str) -> Option<(Value<'_>, PolicyKind)> {
        let [regular, operator] =
            [&self.policy, &self.operator_policy].map(|policy| policy.as_ref()?.definition.get(key));
        merge_policy_values(key, regular, operator)
    }

    /// Every key of either policy, in order, with the value that they give it between them.
    pub fn merged_definition(&self) -> BTreeMap<&str, Value<'_>> {
        let policies = self.policy.iter().chain(&self.operator_policy);
        let keys =
            policies.flat_map(|policy| policy.definition.table().iter()).flat_map(|(key, _)| str::from_utf8(key));
        keys.filter_map(|key| Some((key, self.get(key)?.0))).collect()
    }
}

/// A vhost's policies, by kind and name.
#[derive(Clone, Default)]
pub(crate) struct Policies {
    pub(crate) by_kind: [BTreeMap<Name, Arc<Policy>>; 2],
    /// True only during the first start after that version, until `vhost/upgrade.rs` has found the change harmless. It
    /// passed over no policy, and let no policy win over an argument.
    pub(crate) are_from_0_1_0: bool,
}

impl Policies {
    /// Returns the policy that had that kind and name.
    pub(crate) fn change(&mut self, (kind, name, policy): &PolicyChange) -> Option<Arc<Policy>> {
        let of_its_kind = &mut self.by_kind[*kind as usize];
        match policy {
            // It stays the same one, so that nothing has to choose its policy again.
            Some(policy) if let Some(same) = of_its_kind.get(name).filter(|old| ***old == *policy) => {
                Some(same.clone())
            }
            Some(policy) => of_its_kind.insert(name.clone(), Arc::new(policy.clone())),
            None => of_its_kind.remove(name),
        }
    }

    /// Like [`Self::applied_to`], for something that had `before` until `changes` were made. Unless its own policy is
    /// among them, only they can take its place, so the others are not tried again.
    pub(crate) fn applied_after(
        &self,
        changes: &[PolicyChange],
        before: &AppliedPolicies,
        name: &str,
        queue_type: Option<QueueType>,
    ) -> AppliedPolicies {
        let choose = |kind: PolicyKind, own: &Option<Arc<Policy>>| {
            let all = &self.by_kind[kind as usize];
            let has_stayed = own.as_ref().is_none_or(|own| all.get(&own.name).is_some_and(|now| Arc::ptr_eq(now, own)));
            let chosen = if has_stayed {
                let changed =
                    changes.iter().filter(|(other, ..)| *other == kind).filter_map(|(_, name, _)| all.get(name));
                let challenger = Policy::choose(changed.map(|policy| &**policy), name, queue_type);
                highest(own.as_deref().into_iter().chain(challenger))
            } else {
                Policy::choose(all.values().map(|policy| &**policy), name, queue_type)
            };
            all.get(&chosen?.name).cloned()
        };
        AppliedPolicies {
            policy: choose(PolicyKind::Regular, &before.policy),
            operator_policy: choose(PolicyKind::Operator, &before.operator_policy),
            are_from_0_1_0: self.are_from_0_1_0,
        }
    }

    /// About what they take, with their compiled patterns.
    pub(crate) fn memory_bytes(&self) -> usize {
        let of_one = |policy: &Arc<Policy>| 2048 + policy.pattern.memory_bytes() + policy.definition.size();
        self.by_kind.iter().flat_map(BTreeMap::values).map(of_one).sum()
    }

    /// `None` stands for an exchange.
    pub(crate) fn applied_to(&self, name: &str, queue_type: Option<QueueType>) -> AppliedPolicies {
        let [policy, operator_policy] = self.by_kind.each_ref().map(|policies| {
            let all = policies.values().map(|policy| &**policy);
            let chosen = match self.are_from_0_1_0 {
                true => highest(all.filter(|policy| policy.covers(name, queue_type))),
                false => Policy::choose(all, name, queue_type),
            };
            policies.get(&chosen?.name).cloned()
        });
        AppliedPolicies { policy, operator_policy, are_from_0_1_0: self.are_from_0_1_0 }
    }
}
