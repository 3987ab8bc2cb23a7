//! What a queue's arguments and policies come to. The rules for each key are in [`super::queue_keys`].

use leveret_codec::{Exception, TableWriter, Value, decode_field_table};
use leveret_store::Millis;

use crate::model::arguments::{Arguments, show, text};
use crate::model::death::DeadLetterStrategy;
use crate::model::names::{Name, Resource};
use crate::model::policy::{AppliedPolicies, PolicyKind};
use crate::model::queue_keys::{ByPolicy, DEAD_LETTER_EXCHANGE, DEAD_LETTER_ROUTING_KEY, KEYS, QueueKey};
use crate::model::queue_type::{QUEUE_TYPE, QueueType};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Overflow {
    #[default]
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

/// Which returned messages wait before they are delivered again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum RetryWhen {
    #[default]
    Never,
    Always,
    /// After `basic.reject`, or the loss of the consumer.
    Failed,
    /// After `basic.nack`, `basic.recover` or a consumer timeout.
    Returned,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct QueueSettings {
    pub(crate) unused_ttl: Option<Millis>,
    pub(crate) message_ttl: Option<Millis>,
    pub(crate) dead_letter_exchange: Option<Name>,
    pub(crate) dead_letter_routing_key: Option<Name>,
    pub(crate) keeps_undeliverable_dead_letters: bool,
    pub(crate) max_length: Option<u64>,
    pub(crate) max_bytes: Option<u64>,
    pub(crate) overflow: Overflow,
    pub(crate) max_priority: u8,
    pub(crate) single_active_consumer: bool,
    /// Negative for none.
    pub(crate) delivery_limit: Option<i64>,
    pub(crate) retry_when: RetryWhen,
    pub(crate) retry_min: Millis,
    pub(crate) retry_max: Option<Millis>,
    pub(crate) consumer_timeout: Option<Millis>,
    pub(crate) group_header: Option<Name>,
    pub(crate) dedup_window: Option<Millis>,
    pub(crate) dedup_header: Option<Name>,
    pub(crate) max_age: Option<Millis>,
    pub(crate) segment_bytes: Option<u64>,
}

const QUORUM_DELIVERY_LIMIT: i64 = 20;

fn argument_keys() -> impl Iterator<Item = &'static QueueKey> {
    KEYS.iter().filter(|key| key.is_argument)
}

pub(crate) fn argument_names() -> impl Iterator<Item = &'static str> {
    KEYS.iter().map(|key| key.name).chain([QUEUE_TYPE])
}

fn keys_of(queue_type: QueueType) -> impl Iterator<Item = &'static QueueKey> {
    argument_keys().filter(move |key| key.types.contains(queue_type))
}

/// The dead-letter exchange that these arguments name.
pub(crate) fn dead_letter_exchange<'a>(
    arguments: &'a Arguments,
    queue: Resource<'_>,
) -> Result<Option<&'a str>, Exception> {
    let name = |value| text(value).map_err(|_| queue.invalid_type(DEAD_LETTER_EXCHANGE, value.type_name()));
    arguments.get(DEAD_LETTER_EXCHANGE).map(name).transpose()
}

/// Checks the arguments of a new queue.
pub(crate) fn validate(queue_type: QueueType, arguments: &Arguments, queue: Resource<'_>) -> Result<(), Exception> {
    for key in keys_of(queue_type) {
        let Some(value) = arguments.get(key.name) else { continue };
        (key.set)(&mut QueueSettings::default(), value).map_err(|fault| queue.invalid_argument(key.name, fault))?;
        if key.name == DEAD_LETTER_ROUTING_KEY && arguments.get(DEAD_LETTER_EXCHANGE).is_none() {
            return Err(queue.invalid_argument(key.name, "routing_key_but_no_dlx_defined"));
        }
    }
    let foreign = argument_keys().find(|key| !key.types.contains(queue_type) && arguments.get(key.name).is_some());
    foreign.map_or(Ok(()), |key| Err(queue_type.refuses(key.name, queue)))
}

/// Refuses changes to what is fixed when a queue is made. That is whatever a policy cannot set either.
pub(crate) fn require_changeable(
    current: &Arguments,
    wanted: &Arguments,
    queue: Resource<'_>,
) -> Result<(), Exception> {
    let names = current.table().iter().chain(wanted.table().iter()).map(|(name, _)| String::from_utf8_lossy(name));
    for name in names.filter(|name| current.get(name) != wanted.get(name)) {
        match argument_keys().find(|key| key.name == name) {
            Some(key) if key.by_policy != ByPolicy::No => {}
            None if name != QUEUE_TYPE => {
                return Err(queue.invalid_argument(&name, "it is not an argument that Leveret acts on"));
            }
            _ => return Err(queue.invalid_argument(&name, "it cannot be changed on a queue that exists")),
        }
    }
    Ok(())
}

/// The changes that turn `current` into `wanted`, or why an update would refuse them.
///
/// The queue's type is left out of it, because a queue has one whether or not an argument names it.
pub fn changes_towards(
    queue_type: QueueType,
    current: &Arguments,
    wanted: &Arguments,
    queue: Resource<'_>,
) -> Result<Arguments, Exception> {
    let removed = current.table().iter().filter(|(name, _)| wanted.table().get(name).is_none());
    let set = wanted.table().iter().filter(|(name, value)| current.table().get(name) != Some(*value));
    let mut changes = TableWriter::default();
    for (name, value) in removed.map(|(name, _)| (name, Value::Void)).chain(set) {
        if name != QUEUE_TYPE.as_bytes() {
            changes.put(name, value);
        }
    }
    let changes = Arguments::new(&decode_field_table(changes.as_table()).unwrap_or_default())?;
    let result = current.with(&changes)?;
    require_changeable(current, &result, queue)?;
    validate(queue_type, &result, queue)?;
    Ok(changes)
}

/// Compares a redeclare with the queue that exists. Its values are not validated: a wrong one merely differs.
pub(crate) fn require_equivalent(
    (default_type, received): (QueueType, &Arguments),
    (current_type, current): (QueueType, &Arguments),
    queue: Resource<'_>,
) -> Result<(), Exception> {
    if received != current {
        keys_of(current_type)
            .filter(|key| key.is_compared)
            .try_for_each(|key| received.require_same(current, key.name, queue))?;
    }
    let received_type = QueueType::named_in(received).map_or_else(|| default_type.as_str().into(), show);
    queue.require_same(QUEUE_TYPE, received_type.as_str(), current_type.as_str())
}

/// Compares a redeclare of a classic queue with the quorum queue that has taken its place, in what both types have.
pub(crate) fn require_roughly_equivalent(
    received: &Arguments,
    current: &Arguments,
    queue: Resource<'_>,
) -> Result<(), Exception> {
    let compared = [
        DEAD_LETTER_EXCHANGE,
        DEAD_LETTER_ROUTING_KEY,
        "x-expires",
        "x-max-length",
        "x-max-length-bytes",
        "x-single-active-consumer",
        "x-message-ttl",
    ];
    compared.into_iter().try_for_each(|key| received.require_same(current, key, queue))
}

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The queue's own arguments, as declared or updated.
    Argument,
    /// The regular policy that applies to the queue.
    Policy,
    /// The operator policy that applies to the queue.
    OperatorPolicy,
}

/// The value that counts for one key.
fn value_of<'a>(
    key: &QueueKey,
    queue_type: QueueType,
    arguments: &'a Arguments,
    policies: &'a AppliedPolicies,
) -> Option<(Value<'a>, Origin)> {
    let declared = arguments.get(key.name).map(|value| (value, Origin::Argument));
    let by_policy = policies.get(key.policy_name()).filter(|_| key.by_policy != ByPolicy::No).map(|(value, kind)| {
        (key.bounded(value), if kind == PolicyKind::Operator { Origin::OperatorPolicy } else { Origin::Policy })
    });
    match (declared, by_policy) {
        (Some(declared), Some(by_policy)) if !key.policy_wins_on.contains(queue_type) || policies.are_from_0_1_0 => {
            Some(key.choose(declared, by_policy))
        }
        _ => by_policy.or(declared),
    }
}

/// The value that counts for each key that has one. Its name is the argument's.
pub fn effective<'a>(
    queue_type: QueueType,
    arguments: &'a Arguments,
    policies: &'a AppliedPolicies,
) -> impl Iterator<Item = (&'static str, Value<'a>, Origin)> {
    keys_of(queue_type).filter_map(move |key| {
        value_of(key, queue_type, arguments, policies).map(|(value, origin)| (key.name, value, origin))
    })
}

impl QueueSettings {
    pub(crate) fn dead_letter_strategy(&self) -> DeadLetterStrategy {
        match self.dead_letter_exchange {
            None => DeadLetterStrategy::Disabled,
            Some(_) if self.keeps_undeliverable_dead_letters => DeadLetterStrategy::AtLeastOnce,
            Some(_) => DeadLetterStrategy::AtMostOnce,
        }
    }

    pub(crate) fn has_same_dead_letter_target(&self, other: &Self) -> bool {
        self.dead_letter_exchange == other.dead_letter_exchange
            && self.dead_letter_routing_key == other.dead_letter_routing_key
    }

    pub(crate) fn resolve(queue_type: QueueType, arguments: &Arguments, policies: &AppliedPolicies) -> Self {
        let mut settings = Self::default();
        for key in keys_of(queue_type) {
            if let Some((value, _)) = value_of(key, queue_type, arguments, policies) {
                // Only a value that an earlier version stored can be invalid here, and the start has reported it.
                let _ = (key.set)(&mut settings, value);
            }
        }
        // Without a dead-letter exchange, a limit that nobody asked for would destroy messages.
        if queue_type == QueueType::Quorum && settings.dead_letter_exchange.is_some() {
            settings.delivery_limit.get_or_insert(QUORUM_DELIVERY_LIMIT);
        }
        settings.delivery_limit.take_if(|limit| *limit < 0);
        settings
    }
}

/// Which messages a shorter time to live reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TtlReach {
    /// Those that are in the queue too. This is for our own commands, which first say what it would cost.
    #[default]
    Backlog,
    /// As in RabbitMQ, which stamps each message with its time to live as it arrives.
    LaterMessages,
}
