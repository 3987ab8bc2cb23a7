//! What a queue says about itself.

use leveret_store::{Log, Millis, Tally, Timestamp};

use crate::model::names::Name;
use crate::model::policy::AppliedPolicies;
use crate::model::queue_type::QueueType;
use crate::queue::Queue;
use crate::queue::base::QueueBase;
use crate::queue::consumers::{Consumer, ConsumerSpec};
use crate::queue::state::{QueueState, Variant};
use crate::queue::work::messages::Messages;
use crate::runtime::counters::QueueCounters;

/// A queue's figures at one moment.
#[derive(Clone, Debug, Default)]
pub struct QueueReport {
    /// The messages that wait to be delivered.
    pub ready: Tally,
    /// Delivered and unsettled, waiting for a retry, or on the way to the dead-letter exchange.
    pub unacked: Tally,
    /// What deleting the queue would destroy.
    pub all_messages: u64,
    /// How many of the unacknowledged messages wait for a delayed retry.
    pub waiting_for_retry: u64,
    /// How many are on their way to the dead-letter exchange, or are kept because it has no queue for them.
    pub dead_letters: u64,
    /// Those on standby too.
    pub consumers: usize,
    /// `None` unless a consumer has asked to be the only one.
    pub exclusive_consumer_tag: Option<Name>,
    /// Under `x-single-active-consumer`, the one that gets the messages.
    pub single_active_consumer_tag: Option<Name>,
    /// The queue's own, or else the broker's.
    pub consumer_timeout: Option<Millis>,
    /// The one in force, which may be a quorum queue's default.
    pub delivery_limit: Option<i64>,
    /// What has passed through it since the broker started.
    pub counters: QueueCounters,
    /// The ones that apply to it now.
    pub policies: AppliedPolicies,
    /// Empty in a brief report.
    pub details: QueueDetails,
}

/// The figures that cost more to work out. Each is `None` for the queues that it means nothing for.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueDetails {
    /// What its messages take in memory. A body that several queues share counts in each.
    pub memory_bytes: u64,
    /// The messages that a restart would keep. A durable classic queue holds both kinds, and does not count them apart.
    pub persistent: Option<Tally>,
    /// When the oldest ready message arrived.
    pub oldest_arrival: Option<Timestamp>,
    /// The `timestamp` property of the first message, which may be unsettled.
    pub head_timestamp: Option<u64>,
    /// From 0 to 1: for how much of the last seconds its consumers took every message at once.
    pub consumer_capacity: Option<f64>,
    /// When anything last happened to it.
    pub last_active: Option<Timestamp>,
    /// For a quorum queue, unless it keeps order per key.
    pub quorum_ready: Option<QuorumReady>,
    /// How many segments a stream has on disk.
    pub stream_segments: Option<u64>,
}

/// A quorum queue's ready messages: those that have come back, and the others by priority.
#[derive(Clone, Copy, Debug)]
pub struct QuorumReady {
    /// Those that have been delivered before.
    pub returned: u64,
    /// Those with a priority up to 4.
    pub normal: u64,
    /// Those with a priority above 4.
    pub high: u64,
}

/// One consumer's figures at one moment.
pub struct ConsumerReport {
    /// What it has asked for.
    pub spec: ConsumerSpec,
    /// How many deliveries it has been given and has not settled.
    pub unacked: u32,
    /// False while it stands by for a single active consumer.
    pub is_active: bool,
}

impl QueueReport {
    /// Without details, which can cost a read from the disk. `None` if the queue has been deleted.
    pub fn brief(queue: &Queue) -> Option<Self> {
        queue.read(|state| Self::of(queue, state))
    }

    /// `None` if the queue has been deleted.
    pub fn detailed(queue: &Queue) -> Option<Self> {
        let mut slot = queue.state.lock();
        let state = slot.as_mut()?;
        let brief = Self::of(queue, state);
        Some(Self { details: QueueDetails::of(queue, state), ..brief })
    }

    fn of(queue: &Queue, state: &QueueState) -> Self {
        let QueueBase { consumers, settings, counters, .. } = &state.base;
        let messages = state.work().map(|work| &work.messages);
        let exclusive = consumers.iter().next().filter(|(consumer, _)| consumer.spec.exclusive);
        let single_active =
            if settings.single_active_consumer { consumers.iter().find(|(_, is_active)| *is_active) } else { None };
        Self {
            ready: state.ready(),
            unacked: messages.map(|messages| messages.logs.unacked()).unwrap_or_default(),
            all_messages: state.message_count(),
            waiting_for_retry: messages.map_or(0, |messages| messages.retries.len()),
            dead_letters: messages.map_or(0, |messages| messages.dead_letters.len()),
            consumers: consumers.len(),
            exclusive_consumer_tag: exclusive.map(|(consumer, _)| consumer.spec.tag.clone()),
            single_active_consumer_tag: single_active.map(|(consumer, _)| consumer.spec.tag.clone()),
            consumer_timeout: settings.consumer_timeout.or(queue.context.config.consumer_timeout),
            delivery_limit: settings.delivery_limit,
            counters: *counters,
            policies: state.policies.clone(),
            details: QueueDetails::default(),
        }
    }
}

impl QueueDetails {
    fn of(queue: &Queue, state: &mut QueueState) -> Self {
        let persistent = |all: Tally| match queue.queue_type() {
            _ if !queue.is_stored() => Some(Tally::default()),
            QueueType::Classic => None,
            QueueType::Quorum | QueueType::Stream => Some(all),
        };
        let work = match &mut state.variant {
            Variant::Work(work) => work,
            Variant::Stream(stream) => {
                return Self {
                    memory_bytes: stream.log.resident_bytes() as u64,
                    persistent: persistent(stream.log.ready()),
                    stream_segments: Some(stream.log.segment_count() as u64),
                    ..Self::default()
                };
            }
        };
        let has_consumers = !state.base.consumers.is_empty();
        let capacity = if has_consumers { work.activity.consumer_capacity(queue.context.clock.now()) } else { 0.0 };
        let quorum_ready = (queue.queue_type() == QueueType::Quorum).then(|| QuorumReady::of(&work.messages)).flatten();
        let logs = &mut work.messages.logs;
        Self {
            memory_bytes: logs.iter().map(|log| log.resident_bytes() as u64).sum(),
            persistent: persistent([logs.ready(), logs.unacked()].into_iter().sum()),
            oldest_arrival: logs.oldest_arrival(),
            head_timestamp: logs.head_timestamp(),
            // Rounded, because it approaches 0 without reaching it, and would be written with hundreds of digits.
            consumer_capacity: Some((capacity * 1000.0).round() / 1000.0),
            last_active: Some(work.activity.last_change()),
            quorum_ready,
            stream_segments: None,
        }
    }
}

impl QuorumReady {
    /// `None` under order per key, which also sets messages aside that have never been out.
    fn of(messages: &Messages) -> Option<Self> {
        let returned = Log::returned_count;
        let mut fresh = messages.logs.iter().map(|log| log.ready().count.saturating_sub(returned(log)));
        let counts =
            Self { returned: messages.logs.iter().map(returned).sum(), normal: fresh.next()?, high: fresh.next()? };
        messages.key_order.is_none().then_some(counts)
    }
}

impl ConsumerReport {
    /// One for each of the queue's consumers.
    pub fn all(queue: &Queue) -> Vec<Self> {
        let report = |(consumer, is_active): (&Consumer, bool)| Self {
            spec: consumer.spec.clone(),
            unacked: consumer.unacked,
            is_active,
        };
        queue.read(|state| state.base.consumers.iter().map(report).collect()).unwrap_or_default()
    }
}

/// How many ids are within the queue's deduplication window.
pub fn remembered_ids(queue: &Queue) -> usize {
    queue.read(|state| state.dedup.as_ref().map_or(0, |dedup| dedup.len())).unwrap_or(0)
}
