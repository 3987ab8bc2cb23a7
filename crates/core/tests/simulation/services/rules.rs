//! A queue's arguments and policy, and what the manual says that they come to.

use leveret_codec::FieldValue;
use leveret_core::model::delivery::RequeueCause;
use leveret_core::model::pattern::Pattern;
use leveret_core::model::policy::{AppliesTo, Policy};
use leveret_core::model::queue_settings::TtlReach;
use leveret_core::model::queue_spec::QueueSpec;
use leveret_store::{Millis, Timestamp};

use crate::fixtures::{DEAD_LETTER_EXCHANGE, arguments, text};
use crate::model::DEAD;

/// What a quorum queue has if it has a dead-letter exchange, and no other limit is given.
const QUORUM_DELIVERY_LIMIT: u32 = 20;
/// The broker remembers only so many earlier TTLs exactly.
const MOST_SPARED_BACKLOGS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Clone, Copy, Debug)]
struct Retry {
    /// `None` for every cause.
    after: Option<RequeueCause>,
    min: u64,
    max: u64,
}

/// What either the arguments or a policy say. Times are in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Settings {
    ttl: Option<u64>,
    max_length: Option<u64>,
    overflow: Option<Overflow>,
    delivery_limit: Option<u32>,
    retry: Option<Retry>,
}

fn lowest<T: Ord>(first: Option<T>, second: Option<T>) -> Option<T> {
    first.into_iter().chain(second).min()
}

pub(super) fn random_ttl(rng: &mut fastrand::Rng) -> u64 {
    [0, 50, 500, 5000, 5000, 50_000][rng.usize(..6)]
}

impl Settings {
    /// Each setting is given in one case of `one_in`.
    fn random(rng: &mut fastrand::Rng, one_in: u8) -> Self {
        let overflows = [Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx];
        let causes = [None, None, Some(RequeueCause::Failed), Some(RequeueCause::Declined)];
        let min = rng.u64(1..1000);
        let retry = Retry { after: causes[rng.usize(..4)], min, max: min + rng.u64(..2000) };
        Self {
            ttl: (rng.u8(..one_in) == 0).then(|| random_ttl(rng)),
            max_length: (rng.u8(..one_in) == 0).then(|| rng.u64(1..16)),
            overflow: (rng.u8(..one_in) == 0).then(|| overflows[rng.usize(..3)]),
            delivery_limit: (rng.u8(..one_in) == 0).then(|| rng.u32(..4)),
            retry: (rng.u8(..one_in) == 0).then_some(retry),
        }
    }

    /// `None`, which clears the policy, in about one case of three.
    pub(super) fn random_policy(rng: &mut fastrand::Rng) -> Option<Self> {
        Some(Self::random(rng, 2)).filter(|settings| !settings.as_arguments().is_empty() && rng.u8(..3) > 0)
    }

    fn as_arguments(&self) -> Vec<(&'static str, FieldValue)> {
        let number = |number: u64| FieldValue::from(number as i64);
        let overflow = self.overflow.map(|overflow| match overflow {
            Overflow::DropHead => "drop-head",
            Overflow::RejectPublish => "reject-publish",
            Overflow::RejectPublishDlx => "reject-publish-dlx",
        });
        let retry_type = self.retry.map(|retry| match retry.after {
            None => "all",
            Some(RequeueCause::Failed) => "failed",
            Some(_) => "returned",
        });
        let all = [
            ("x-message-ttl", self.ttl.map(number)),
            ("x-max-length", self.max_length.map(number)),
            ("x-overflow", overflow.map(text)),
            ("x-delivery-limit", self.delivery_limit.map(|limit| number(limit.into()))),
            ("x-delayed-retry-type", retry_type.map(text)),
            ("x-delayed-retry-min", self.retry.map(|retry| number(retry.min))),
            ("x-delayed-retry-max", self.retry.map(|retry| number(retry.max))),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }
}

/// The messages that had arrived when a TTL was shortened for later ones only.
#[derive(Clone, Copy, Debug)]
struct SparedBacklog {
    until: Timestamp,
    ttl: Millis,
}

/// All that governs one queue.
#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub(super) name: &'static str,
    pub(super) is_quorum: bool,
    pub(super) has_dead_letter_exchange: bool,
    arguments: Settings,
    policy: Option<Settings>,
    spared: Vec<SparedBacklog>,
}

impl Rules {
    pub(super) fn random(name: &'static str, rng: &mut fastrand::Rng) -> Self {
        Self {
            name,
            is_quorum: rng.bool(),
            has_dead_letter_exchange: rng.u8(..4) > 0,
            arguments: Settings::random(rng, 5),
            policy: None,
            spared: Vec::new(),
        }
    }

    pub(super) fn spec(&self) -> QueueSpec {
        let mut pairs = self.arguments.as_arguments();
        if self.is_quorum {
            pairs.push(("x-queue-type", text("quorum")));
        }
        if self.has_dead_letter_exchange {
            pairs.extend([(DEAD_LETTER_EXCHANGE, text("")), ("x-dead-letter-routing-key", text(DEAD))]);
        }
        QueueSpec { name: self.name.into(), durable: true, arguments: arguments(pairs), ..Default::default() }
    }

    /// It has the queue's name, and matches no other queue.
    pub(super) fn policy(&self) -> Option<Policy> {
        let pairs = self.policy?.as_arguments().into_iter().map(|(key, value)| (&key["x-".len()..], value));
        Some(Policy {
            name: self.name.into(),
            pattern: Pattern::new(&format!("^{}$", self.name)).unwrap(),
            applies_to: if self.is_quorum { AppliesTo::QuorumQueues } else { AppliesTo::ClassicQueues },
            priority: 0.into(),
            definition: arguments(pairs),
        })
    }

    pub(super) fn can_spare_backlog(&self) -> bool {
        self.spared.len() < MOST_SPARED_BACKLOGS
    }

    pub(super) fn change_policy(&mut self, policy: Option<Settings>, reach: TtlReach, now: Timestamp) {
        let old_ttl = self.ttl();
        self.policy = policy;
        match reach {
            _ if self.ttl() >= old_ttl => {}
            TtlReach::Backlog => self.spared.clear(),
            TtlReach::LaterMessages => self.spared.push(SparedBacklog { until: now, ttl: old_ttl }),
        }
    }

    fn by_policy(&self) -> Settings {
        self.policy.unwrap_or_default()
    }

    /// For a message that arrives now.
    pub(super) fn ttl(&self) -> Millis {
        lowest(self.arguments.ttl, self.by_policy().ttl).map_or(Millis::FOREVER, Millis::new)
    }

    /// When the queue's TTL is over for a message.
    pub(super) fn deadline(&self, arrived_at: Timestamp) -> Timestamp {
        let spared = self.spared.iter().filter(|backlog| arrived_at <= backlog.until);
        arrived_at + spared.map(|backlog| backlog.ttl).fold(self.ttl(), Millis::max)
    }

    pub(super) fn overflow(&self) -> Overflow {
        let argument = self.arguments.overflow;
        let policy = self.by_policy().overflow;
        if self.is_quorum { policy.or(argument) } else { argument.or(policy) }.unwrap_or(Overflow::DropHead)
    }

    fn max_length(&self) -> Option<u64> {
        lowest(self.arguments.max_length, self.by_policy().max_length)
    }

    /// With more ready messages than this, the oldest is dropped.
    pub(super) fn drops_beyond(&self) -> Option<u64> {
        self.max_length().filter(|_| self.overflow() == Overflow::DropHead)
    }

    /// With this many ready messages, the next is refused. A quorum queue lets one more in than its limit.
    pub(super) fn refuses_at(&self) -> Option<u64> {
        let limit = self.max_length().filter(|_| self.overflow() != Overflow::DropHead)?;
        Some(limit + u64::from(self.is_quorum))
    }

    pub(super) fn delivery_limit(&self) -> Option<u32> {
        let default = (self.is_quorum && self.has_dead_letter_exchange).then_some(QUORUM_DELIVERY_LIMIT);
        lowest(self.arguments.delivery_limit, self.by_policy().delivery_limit).or(default)
    }

    fn retry(&self) -> Option<Retry> {
        self.arguments.retry.or(self.by_policy().retry)
    }

    pub(super) fn counts_returns(&self) -> bool {
        self.is_quorum || self.delivery_limit().is_some() || self.retry().is_some()
    }

    /// When a message may go out again, which has just come back for the `returns`th time.
    pub(super) fn retry_at(&self, returns: u32, cause: RequeueCause, now: Timestamp) -> Timestamp {
        let retry = self.retry().filter(|retry| retry.after.is_none_or(|after| after == cause));
        retry.map_or(Timestamp::EPOCH, |retry| now + Millis::new(retry.max.min(retry.min * u64::from(returns))))
    }
}
