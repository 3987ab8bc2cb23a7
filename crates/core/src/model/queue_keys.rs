//! The table of queue arguments and policy keys. It drives parsing, equivalence, and the choice and merging of policies.

use leveret_codec::Value;

use crate::model::arguments::{ValueError, boolean, choice, duration, integer, interval, number, short_text, text};
use crate::model::message::MAX_TTL_MS;
use crate::model::policy::PolicyKind;
use crate::model::queue_settings::{Overflow, QueueSettings, RetryWhen};
use crate::model::queue_type::QueueType;

pub(super) const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
pub(super) const DEAD_LETTER_ROUTING_KEY: &str = "x-dead-letter-routing-key";

/// A set of queue types.
#[derive(Clone, Copy)]
pub(super) struct Types(&'static [QueueType]);

impl Types {
    pub(super) fn contains(self, queue_type: QueueType) -> bool {
        self.0.contains(&queue_type)
    }
}

const NONE: Types = Types(&[]);
const CLASSIC: Types = Types(&[QueueType::Classic]);
const QUORUM: Types = Types(&[QueueType::Quorum]);
const STREAM: Types = Types(&[QueueType::Stream]);
const QUEUES: Types = Types(&[QueueType::Classic, QueueType::Quorum]);
const NOT_CLASSIC: Types = Types(&[QueueType::Quorum, QueueType::Stream]);
const NOT_QUORUM: Types = Types(&[QueueType::Classic, QueueType::Stream]);
const ANY: Types = Types(&[QueueType::Classic, QueueType::Quorum, QueueType::Stream]);

/// Whether policies may set a key, under its name without `x-`, and which value counts if several are given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ByPolicy {
    No,
    /// The argument counts before the policy.
    Regular,
    /// Likewise, and an operator policy counts before a regular one.
    Either,
    /// The lowest of the argument, the policy and the operator policy counts.
    Lowest,
    Highest,
}

type Setter = fn(&mut QueueSettings, Value<'_>) -> Result<(), ValueError>;

pub(super) struct QueueKey {
    pub(super) name: &'static str,
    /// The types that Leveret accepts it for.
    pub(super) types: Types,
    pub(super) by_policy: ByPolicy,
    /// The types on which what the policies say counts before the argument, whatever `by_policy` says.
    pub(super) policy_wins_on: Types,
    /// The types for which RabbitMQ passes over a whole policy that holds this key, and takes the next match.
    passed_over_by: Types,
    /// A policy's number from 0 up is valid, and is brought within these.
    policy_bounds: (i64, i64),
    /// Whether a redeclare must agree on it.
    pub(super) is_compared: bool,
    /// If not, an argument of this name is as any unknown one.
    pub(super) is_argument: bool,
    /// False for a key that tunes something which Leveret does not have. Its value is only checked.
    has_effect: bool,
    pub(super) set: Setter,
}

impl QueueKey {
    const fn new(name: &'static str, types: Types, by_policy: ByPolicy, has_effect: bool, set: Setter) -> Self {
        Self {
            name,
            types,
            by_policy,
            policy_wins_on: NONE,
            passed_over_by: NONE,
            policy_bounds: (0, i64::MAX),
            is_compared: true,
            is_argument: true,
            has_effect,
            set,
        }
    }

    const fn policy_wins_on(self, types: Types) -> Self {
        Self { policy_wins_on: types, ..self }
    }

    const fn passed_over_by(self, types: Types) -> Self {
        Self { passed_over_by: types, ..self }
    }

    const fn policy_bounds(self, least: i64, most: i64) -> Self {
        Self { policy_bounds: (least, most), ..self }
    }

    const fn not_compared(self) -> Self {
        Self { is_compared: false, ..self }
    }

    const fn only_in_policies(self) -> Self {
        Self { is_argument: false, ..self }
    }

    pub(super) fn policy_name(&self) -> &'static str {
        &self.name["x-".len()..]
    }

    /// A policy's value, as [`Self::set`] takes it. RabbitMQ accepts a wider range there than in an argument.
    pub(super) fn bounded<'a>(&self, value: Value<'a>) -> Value<'a> {
        let (least, most) = self.policy_bounds;
        match value {
            Value::Integer(number @ 0..) => Value::Integer(number.clamp(least, most)),
            other => other,
        }
    }

    /// Of two values, the one that counts. `preferred` does, unless the key goes by size.
    pub(super) fn choose<'a, T>(&self, preferred: (Value<'a>, T), other: (Value<'a>, T)) -> (Value<'a>, T) {
        // As unsigned, a negative number, which means no limit, is the highest.
        let size = |value: Value<'_>| value.as_integer().map(i64::cast_unsigned);
        match self.by_policy {
            ByPolicy::Lowest if size(other.0) < size(preferred.0) => other,
            ByPolicy::Highest if size(other.0) > size(preferred.0) => other,
            _ => preferred,
        }
    }
}

/// A row of the table: name, queue types, policy rule, and how a value sets a field or is merely checked.
macro_rules! key {
    ($name:expr, $types:expr, $by_policy:ident, $value:ident => $field:ident = $parse:expr) => {
        QueueKey::new($name, $types, ByPolicy::$by_policy, true, |settings, $value| {
            settings.$field = $parse;
            Ok(())
        })
    };
    ($name:expr, $types:expr, $by_policy:ident, $value:ident => only check $check:expr) => {
        QueueKey::new($name, $types, ByPolicy::$by_policy, false, |_, $value| $check.map(drop))
    };
}

/// In the order in which RabbitMQ checks them.
pub(super) const KEYS: &[QueueKey] = &[
    key!("x-expires", QUEUES, Lowest, value => unused_ttl = Some(duration(value, 1)?))
        .passed_over_by(STREAM)
        .policy_bounds(0, MAX_TTL_MS),
    key!("x-message-ttl", QUEUES, Lowest, value => message_ttl = Some(duration(value, 0)?))
        .passed_over_by(STREAM)
        .policy_bounds(0, MAX_TTL_MS),
    key!(DEAD_LETTER_EXCHANGE, QUEUES, Regular, value => dead_letter_exchange = Some(short_text(value)?.into()))
        .passed_over_by(STREAM),
    key!(DEAD_LETTER_ROUTING_KEY, QUEUES, Regular, value => dead_letter_routing_key = Some(short_text(value)?.into()))
        .passed_over_by(STREAM),
    key!("x-dead-letter-strategy", QUEUES, Regular, value => keeps_undeliverable_dead_letters =
        choice(value, &[("at-most-once", false), ("at-least-once", true)], "invalid_dlx_strategy")?)
    .passed_over_by(NOT_QUORUM),
    key!("x-max-length", QUEUES, Lowest, value => max_length = Some(number(value, 0, i64::MAX)?))
        .passed_over_by(STREAM),
    key!("x-max-length-bytes", ANY, Lowest, value => max_bytes = Some(number(value, 0, i64::MAX)?))
        .policy_wins_on(STREAM),
    key!("x-max-priority", CLASSIC, No, value => max_priority = max_priority(value)?),
    key!("x-overflow", QUEUES, Either, value => overflow = choice(value, &OVERFLOWS, "invalid_overflow")?)
        .policy_wins_on(QUORUM)
        .passed_over_by(STREAM),
    key!("x-single-active-consumer", QUEUES, No, value => single_active_consumer = boolean(value)?),
    key!("x-delivery-limit", QUEUES, Lowest, value => delivery_limit = Some(integer(value)?))
        .passed_over_by(NOT_QUORUM),
    key!("x-delayed-retry-type", QUEUES, Regular, value => retry_when =
        choice(value, &RETRY_TYPES, "\"expected disabled, all, failed or returned, got '{}'\"")?),
    key!("x-delayed-retry-min", QUEUES, Regular, value => retry_min = duration(value, 0)?),
    key!("x-delayed-retry-max", QUEUES, Regular, value => retry_max = Some(duration(value, 0)?)),
    key!("x-group-header", QUEUES, Regular, value => group_header = Some(short_text(value)?.into())),
    key!("x-dedup-window", ANY, Regular, value => dedup_window = Some(duration(value, 1)?)),
    key!("x-dedup-header", ANY, Regular, value => dedup_header = Some(short_text(value)?.into())),
    key!("x-max-age", STREAM, Regular, value => max_age = Some(interval(text(value)?).ok_or("invalid_max_age")?))
        .policy_wins_on(STREAM)
        .passed_over_by(QUEUES),
    key!("x-stream-max-segment-size-bytes", STREAM, Regular, value => segment_bytes =
        Some(number(value, 0, 3_000_000_000)?))
    .policy_wins_on(STREAM)
    .passed_over_by(QUEUES),
    key!("x-consumer-timeout", ANY, Lowest, value => consumer_timeout = Some(duration(value, 1)?))
        .policy_bounds(1, MAX_TTL_MS)
        .not_compared(),
    key!("x-max-in-memory-length", QUORUM, Lowest, value => only check number(value, 0, i64::MAX))
        .passed_over_by(NOT_QUORUM),
    key!("x-max-in-memory-bytes", QUORUM, Lowest, value => only check number(value, 0, i64::MAX))
        .passed_over_by(NOT_QUORUM),
    key!("x-queue-mode", CLASSIC, Regular, value => only check
        choice(value, &[("default", ()), ("lazy", ())], "\"unsupported queue mode '{}'\""))
    .passed_over_by(NOT_CLASSIC),
    key!("x-queue-version", CLASSIC, Either, value => only check queue_version(value)),
    key!("x-quorum-initial-group-size", QUORUM, No, value => only check number(value, 1, i64::MAX)),
    key!("x-target-group-size", ANY, Highest, value => only check number(value, 1, i64::MAX))
        .passed_over_by(NOT_QUORUM),
    key!("x-initial-cluster-size", STREAM, Regular, value => only check number(value, 1, i64::MAX))
        .policy_wins_on(STREAM)
        .passed_over_by(QUEUES)
        .policy_bounds(1, i64::MAX),
    key!("x-stream-filter-size-bytes", STREAM, Regular, value => only check filter_size(value)).only_in_policies(),
    key!("x-queue-leader-locator", ANY, Regular, value => only check
        choice(value, &LOCATORS, "invalid_queue_locator_arg")),
    key!("x-queue-master-locator", CLASSIC, Either, value => only check Ok::<_, ValueError>(value))
        .passed_over_by(NOT_CLASSIC),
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

fn max_priority(value: Value<'_>) -> Result<u8, ValueError> {
    let priority = number(value, 0, i64::MAX)?;
    priority.try_into().map_err(|_| format!("{{max_value_exceeded,{priority}}}"))
}

fn queue_version(value: Value<'_>) -> Result<(), ValueError> {
    match number(value, 0, i64::MAX)? {
        1 | 2 => Ok(()),
        other => Err(format!("\"unsupported queue version '{other}'\"")),
    }
}

fn filter_size(value: Value<'_>) -> Result<(), ValueError> {
    match integer(value)? {
        16..=255 => Ok(()),
        other => Err(format!("{other} is not from 16 to 255")),
    }
}

fn policy_key(name: &[u8]) -> Option<&'static QueueKey> {
    KEYS.iter().find(|key| key.by_policy != ByPolicy::No && key.policy_name().as_bytes() == name)
}

/// Checks one key of a policy. `None` if it is not a queue's.
pub(crate) fn validate_policy_key(name: &str, value: Value<'_>, is_operator: bool) -> Option<Result<(), ValueError>> {
    let key = policy_key(name.as_bytes()).filter(|key| !is_operator || key.by_policy != ByPolicy::Regular)?;
    Some((key.set)(&mut QueueSettings::default(), key.bounded(value)))
}

/// Whether a policy that holds this key is passed over for a queue.
///
/// Where Leveret can do more than RabbitMQ, as with a delivery limit on a classic queue, a policy gets that only if it
/// `names_the_type`. One that was written for all of RabbitMQ's queues has never applied to those.
pub(crate) fn passes_over(queue_type: QueueType, name: &[u8], names_the_type: bool) -> bool {
    policy_key(name).is_some_and(|key| {
        let is_extension = key.has_effect && key.types.contains(queue_type);
        key.passed_over_by.contains(queue_type) && !(is_extension && names_the_type)
    })
}

/// What a policy and an operator policy give a key between them.
pub(crate) fn merge_policy_values<'a>(
    name: &str,
    regular: Option<Value<'a>>,
    operator: Option<Value<'a>>,
) -> Option<(Value<'a>, PolicyKind)> {
    let regular = regular.map(|value| (value, PolicyKind::Regular));
    let operator = operator.map(|value| (value, PolicyKind::Operator));
    match (operator, regular) {
        (Some(operator), Some(regular)) => Some(policy_key(name.as_bytes())?.choose(operator, regular)),
        _ => operator.or(regular),
    }
}
