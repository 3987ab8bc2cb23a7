//! What a queue's arguments and policies mean. One table drives parsing, equivalence and the merging of policies.

use leveret_codec::{Exception, Value};

use super::queue_type::{QUEUE_TYPE, QueueType};
use crate::arguments::{Fault, boolean, choice, integer, interval, number, short_text, show, text};
use crate::message::MAX_TTL_MS;
use crate::{Arguments, Millis, Name, Resource};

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
pub(crate) struct Settings {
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

const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const DEAD_LETTER_ROUTING_KEY: &str = "x-dead-letter-routing-key";
const QUORUM_DELIVERY_LIMIT: i64 = 20;

// Sets of queue types.
const CLASSIC: u8 = 1;
const QUORUM: u8 = 2;
const STREAM: u8 = 4;
const QUEUES: u8 = CLASSIC | QUORUM;
const ANY: u8 = QUEUES | STREAM;

/// Whether a policy may set the key, under its name without `x-`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ByPolicy {
    No,
    UnlessDeclared,
    /// The lowest of the argument, the policy and the operator policy counts.
    Lowest,
}

struct Key {
    name: &'static str,
    types: u8,
    by_policy: ByPolicy,
    /// Whether a redeclare must agree on it.
    is_compared: bool,
    set: fn(&mut Settings, Value<'_>) -> Result<(), Fault>,
}

/// A row of the table: name, queue types, policy rule, and how a value sets a field or is merely checked.
macro_rules! key {
    ($name:expr, $types:expr, $by_policy:ident, |$value:ident| $field:ident = $parse:expr) => {
        key!(@ $name, $types, $by_policy, |settings, $value| { settings.$field = $parse; Ok(()) })
    };
    ($name:expr, $types:expr, $by_policy:ident, check |$value:ident| $check:expr) => {
        key!(@ $name, $types, $by_policy, |_, $value| $check.map(drop))
    };
    (@ $name:expr, $types:expr, $by_policy:ident, $set:expr) => {
        Key { name: $name, types: $types, by_policy: ByPolicy::$by_policy, is_compared: true, set: $set }
    };
}

/// In the order in which RabbitMQ checks them.
const KEYS: &[Key] = &[
    key!("x-expires", QUEUES, Lowest, |value| unused_ttl = Some(number(value, 1, MAX_TTL_MS)?)),
    key!("x-message-ttl", QUEUES, Lowest, |value| message_ttl = Some(number(value, 0, MAX_TTL_MS)?)),
    key!(DEAD_LETTER_EXCHANGE, QUEUES, UnlessDeclared, |value| dead_letter_exchange = Some(short_text(value)?.into())),
    key!(DEAD_LETTER_ROUTING_KEY, QUEUES, UnlessDeclared, |value| dead_letter_routing_key =
        Some(short_text(value)?.into())),
    key!("x-dead-letter-strategy", QUEUES, UnlessDeclared, |value| keeps_undeliverable_dead_letters =
        choice(value, &[("at-most-once", false), ("at-least-once", true)], "invalid_dlx_strategy")?),
    key!("x-max-length", QUEUES, Lowest, |value| max_length = Some(number(value, 0, i64::MAX)?)),
    key!("x-max-length-bytes", ANY, Lowest, |value| max_bytes = Some(number(value, 0, i64::MAX)?)),
    key!("x-max-priority", CLASSIC, No, |value| max_priority = max_priority(value)?),
    key!("x-overflow", QUEUES, UnlessDeclared, |value| overflow = choice(value, &OVERFLOWS, "invalid_overflow")?),
    key!("x-single-active-consumer", QUEUES, No, |value| single_active_consumer = boolean(value)?),
    key!("x-delivery-limit", QUEUES, Lowest, |value| delivery_limit = Some(integer(value)?)),
    key!("x-delayed-retry-type", QUEUES, UnlessDeclared, |value| retry_when =
        choice(value, &RETRY_TYPES, "\"expected disabled, all, failed or returned, got '{}'\"")?),
    key!("x-delayed-retry-min", QUEUES, UnlessDeclared, |value| retry_min = number(value, 0, MAX_TTL_MS)?),
    key!("x-delayed-retry-max", QUEUES, UnlessDeclared, |value| retry_max = Some(number(value, 0, MAX_TTL_MS)?)),
    key!("x-group-header", QUEUES, UnlessDeclared, |value| group_header = Some(short_text(value)?.into())),
    key!("x-dedup-window", ANY, UnlessDeclared, |value| dedup_window = Some(number(value, 1, MAX_TTL_MS)?)),
    key!("x-dedup-header", ANY, UnlessDeclared, |value| dedup_header = Some(short_text(value)?.into())),
    key!("x-max-age", STREAM, UnlessDeclared, |value| max_age = Some(interval(text(value)?).ok_or("invalid_max_age")?)),
    key!("x-stream-max-segment-size-bytes", STREAM, UnlessDeclared, |value| segment_bytes =
        Some(number(value, 0, 3_000_000_000)?)),
    Key {
        is_compared: false,
        ..key!("x-consumer-timeout", ANY, Lowest, |value| consumer_timeout = Some(number(value, 1, MAX_TTL_MS)?))
    },
    // These tune what Leveret does not have.
    key!("x-max-in-memory-length", QUORUM, Lowest, check | value | number(value, 0, i64::MAX)),
    key!("x-max-in-memory-bytes", QUORUM, Lowest, check | value | number(value, 0, i64::MAX)),
    key!(
        "x-queue-mode",
        CLASSIC,
        UnlessDeclared,
        check | value | choice(value, &[("default", ()), ("lazy", ())], "\"unsupported queue mode '{}'\"")
    ),
    key!("x-queue-version", CLASSIC, UnlessDeclared, check | value | queue_version(value)),
    key!("x-quorum-initial-group-size", QUORUM, No, check | value | number(value, 1, i64::MAX)),
    key!("x-target-group-size", ANY, Lowest, check | value | number(value, 1, i64::MAX)),
    key!("x-initial-cluster-size", STREAM, UnlessDeclared, check | value | number(value, 1, i64::MAX)),
    key!(
        "x-queue-leader-locator",
        ANY,
        UnlessDeclared,
        check | value | choice(value, &LOCATORS, "invalid_queue_locator_arg")
    ),
    key!("x-queue-master-locator", CLASSIC, UnlessDeclared, check | value | Ok::<_, Fault>(value)),
];

const OVERFLOWS: [(&str, Overflow); 3] = [
    ("drop-head", Overflow::DropHead),
    ("reject-publish", Overflow::Reject),
    ("reject-publish-dlx", Overflow::RejectAndDeadLetter),
];
const RETRY_TYPES: [(&str, RetryWhen); 4] = [
    ("disabled", RetryWhen::Never),
    ("all", RetryWhen::Always),
    ("failed", RetryWhen::Failed),
    ("returned", RetryWhen::Returned),
];
const LOCATORS: [(&str, ()); 4] = [("client-local", ()), ("balanced", ()), ("random", ()), ("least-leaders", ())];

fn max_priority(value: Value<'_>) -> Result<u8, Fault> {
    let priority = number(value, 0, i64::MAX)?;
    priority.try_into().map_err(|_| format!("{{max_value_exceeded,{priority}}}"))
}

fn queue_version(value: Value<'_>) -> Result<(), Fault> {
    match number(value, 0, i64::MAX)? {
        1 | 2 => Ok(()),
        other => Err(format!("\"unsupported queue version '{other}'\"")),
    }
}

impl Key {
    fn suits(&self, queue_type: QueueType) -> bool {
        let bit = match queue_type {
            QueueType::Classic => CLASSIC,
            QueueType::Quorum => QUORUM,
            QueueType::Stream => STREAM,
        };
        self.types & bit != 0
    }

    fn policy_name(&self) -> &'static str {
        &self.name["x-".len()..]
    }
}

fn keys_of(queue_type: QueueType) -> impl Iterator<Item = &'static Key> {
    KEYS.iter().filter(move |key| key.suits(queue_type))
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
        (key.set)(&mut Settings::default(), value).map_err(|fault| queue.invalid_argument(key.name, fault))?;
        if key.name == DEAD_LETTER_ROUTING_KEY && arguments.get(DEAD_LETTER_EXCHANGE).is_none() {
            return Err(queue.invalid_argument(key.name, "routing_key_but_no_dlx_defined"));
        }
    }
    let foreign = KEYS.iter().find(|key| !key.suits(queue_type) && arguments.get(key.name).is_some());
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
        match KEYS.iter().find(|key| key.name == name) {
            Some(key) if key.by_policy != ByPolicy::No => {}
            None if name != QUEUE_TYPE => {
                return Err(queue.invalid_argument(&name, "it is not an argument that Leveret acts on"));
            }
            _ => return Err(queue.invalid_argument(&name, "it cannot be changed on a queue that exists")),
        }
    }
    Ok(())
}

/// Checks one key of a policy. `None` if it is not a queue's.
pub(crate) fn validate_policy_key(name: &str, value: Value<'_>, is_operator: bool) -> Option<Result<(), Fault>> {
    let allowed = |key: &&Key| {
        key.by_policy != ByPolicy::No && (!is_operator || key.by_policy == ByPolicy::Lowest || key.name == "x-overflow")
    };
    KEYS.iter()
        .filter(allowed)
        .find(|key| key.policy_name() == name)
        .map(|key| (key.set)(&mut Settings::default(), value))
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

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Argument,
    Policy,
    OperatorPolicy,
}

/// The value that counts for each key that has one. Its name is the argument's.
pub(crate) fn effective<'a>(
    queue_type: QueueType,
    arguments: &'a Arguments,
    [policy, operator_policy]: [Option<&'a Arguments>; 2],
) -> impl Iterator<Item = (&'static str, Value<'a>, Origin)> {
    keys_of(queue_type).filter_map(move |key| {
        let from =
            |policy: Option<&'a Arguments>| policy.filter(|_| key.by_policy != ByPolicy::No)?.get(key.policy_name());
        let sources = [
            (arguments.get(key.name), Origin::Argument),
            (from(operator_policy), Origin::OperatorPolicy),
            (from(policy), Origin::Policy),
        ];
        let mut values = sources.into_iter().filter_map(|(value, origin)| Some((key.name, value?, origin)));
        match key.by_policy {
            // As unsigned, a negative number, which means no limit, is the highest.
            ByPolicy::Lowest => values.min_by_key(|(_, value, _)| value.as_integer().map(i64::cast_unsigned)),
            _ => values.next(),
        }
    })
}

impl Settings {
    /// From arguments and policies that have been validated.
    pub(crate) fn resolve(queue_type: QueueType, arguments: &Arguments, policies: [Option<&Arguments>; 2]) -> Self {
        let mut settings = Self::default();
        for (name, value, _) in effective(queue_type, arguments, policies) {
            let key = KEYS.iter().find(|key| key.name == name).expect("it came from the table");
            (key.set)(&mut settings, value).expect("validated");
        }
        // Without a dead-letter exchange, a limit that nobody asked for would destroy messages.
        if queue_type == QueueType::Quorum && settings.dead_letter_exchange.is_some() {
            settings.delivery_limit.get_or_insert(QUORUM_DELIVERY_LIMIT);
        }
        settings.delivery_limit.take_if(|limit| *limit < 0);
        settings
    }
}
