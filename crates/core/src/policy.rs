//! Policies: settings for the queues and exchanges whose names match a pattern.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_codec::Exception;
use serde::{Deserialize, Serialize};

use crate::arguments::short_text;
use crate::names::{check_given_name, refusal};
use crate::queue::settings::validate_policy_key;
use crate::{Arguments, Name, Pattern, QueueType};

pub(crate) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyKind {
    Regular,
    /// Sets upper limits that the vhost's users cannot raise.
    Operator,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AppliesTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: Name,
    pub pattern: Pattern,
    pub applies_to: AppliesTo,
    pub priority: i64,
    pub definition: Arguments,
}

impl Policy {
    pub fn validate(&self, kind: PolicyKind) -> Result<(), Exception> {
        check_given_name("policy name", &self.name)?;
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
}

/// The policies that count for one queue or exchange.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Applied {
    pub policy: Option<Arc<Policy>>,
    pub operator_policy: Option<Arc<Policy>>,
}

impl Applied {
    pub(crate) fn definitions(&self) -> [Option<&Arguments>; 2] {
        [&self.policy, &self.operator_policy].map(|policy| policy.as_ref().map(|policy| &policy.definition))
    }
}

/// A vhost's policies, by kind and name.
#[derive(Default)]
pub(crate) struct Policies(pub(crate) [BTreeMap<Name, Arc<Policy>>; 2]);

impl Policies {
    /// Of each kind, only the match with the highest priority counts. `None` stands for an exchange.
    pub(crate) fn applied_to(&self, name: &str, queue_type: Option<QueueType>) -> Applied {
        let [policy, operator_policy] = self.0.each_ref().map(|policies| {
            let matching =
                policies.values().filter(|policy| policy.applies_to.covers(queue_type) && policy.pattern.matches(name));
            matching.max_by_key(|policy| policy.priority).cloned()
        });
        Applied { policy, operator_policy: operator_policy.filter(|_| queue_type.is_some()) }
    }
}
