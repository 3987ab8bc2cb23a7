//! What a queue says about itself.

use leveret_codec::Value;
use leveret_store::Tally;

use super::state::State;
use super::{ConsumerSpec, Origin, Queue, QueueType, settings};
use crate::{Applied, Arguments, Millis, Name};

/// Totals since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueCounters {
    pub published: u64,
    /// To consumers that acknowledge.
    pub delivered: u64,
    pub delivered_no_ack: u64,
    /// By `basic.get`, to be acknowledged.
    pub got: u64,
    pub got_no_ack: u64,
    pub got_empty: u64,
    pub redelivered: u64,
    pub acked: u64,
    /// Publishes that the queue was too full for.
    pub refused: u64,
    /// By [`super::DeathReason`], whether they were dead-lettered or dropped.
    pub died: [u64; super::DeathReason::ALL.len()],
}

impl QueueCounters {
    /// To consumers and by `basic.get`.
    pub fn handed_out(&self) -> u64 {
        self.delivered + self.delivered_no_ack + self.got + self.got_no_ack
    }

    pub fn add(&mut self, other: &Self) {
        self.published += other.published;
        self.delivered += other.delivered;
        self.delivered_no_ack += other.delivered_no_ack;
        self.got += other.got;
        self.got_no_ack += other.got_no_ack;
        self.got_empty += other.got_empty;
        self.redelivered += other.redelivered;
        self.acked += other.acked;
        self.refused += other.refused;
        for (total, count) in self.died.iter_mut().zip(other.died) {
            *total += count;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct QueueReport {
    pub ready: Tally,
    /// Delivered and unsettled, waiting for a retry, or on the way to the dead-letter exchange.
    pub held: Tally,
    /// What deleting the queue would destroy.
    pub all_messages: u64,
    pub waiting_for_retry: u64,
    pub dead_letters: u64,
    pub consumers: usize,
    pub exclusive_consumer_tag: Option<Name>,
    pub single_active_consumer_tag: Option<Name>,
    pub consumer_timeout: Option<Millis>,
    pub delivery_limit: Option<i64>,
    pub counters: QueueCounters,
    pub policies: Applied,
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
    pub oldest_arrival: Option<Millis>,
    /// The `timestamp` property of the first message, which may be unsettled.
    pub head_timestamp: Option<u64>,
    /// From 0 to 1: for how much of the last seconds its consumers took every message at once.
    pub consumer_capacity: Option<f64>,
    pub last_active: Option<Millis>,
    pub quorum_ready: Option<QuorumReady>,
    pub stream_segments: Option<u64>,
}

/// A quorum queue's ready messages: those that have come back, and the others by priority.
#[derive(Clone, Copy, Debug)]
pub struct QuorumReady {
    pub returned: u64,
    pub normal: u64,
    pub high: u64,
}

impl QuorumReady {
    fn of(state: &State) -> Option<Self> {
        // Under order per key, messages are also set aside that have never been out.
        if state.queue_type != QueueType::Quorum || state.groups.is_some() {
            return None;
        }
        let returned = |lane: usize| state.lanes.all[lane].log.aside().len() as u64;
        let fresh = |lane: usize| state.lanes.all[lane].log.ready().count.saturating_sub(returned(lane));
        Some(Self { returned: returned(0) + returned(1), normal: fresh(0), high: fresh(1) })
    }
}

pub struct ConsumerReport {
    pub spec: ConsumerSpec,
    pub unacked: u32,
    pub is_active: bool,
}

impl Queue {
    /// `None` if the queue has been deleted.
    pub fn report(&self) -> Option<QueueReport> {
        self.describe(true)
    }

    /// A report without details, which can cost a read from the disk.
    pub fn brief_report(&self) -> Option<QueueReport> {
        self.describe(false)
    }

    fn describe(&self, with_details: bool) -> Option<QueueReport> {
        let mut inner = self.inner.lock();
        let (state, policies) = inner.as_mut().map(|inner| (&mut inner.state, inner.policies.clone()))?;
        let exclusive = state.consumers.iter().next().filter(|(consumer, _)| consumer.spec.exclusive);
        let single_active = state.settings.single_active_consumer.then(|| state.consumers.iter().find(|(_, is)| *is));
        Some(QueueReport {
            exclusive_consumer_tag: exclusive.map(|(consumer, _)| consumer.spec.tag.clone()),
            single_active_consumer_tag: single_active.flatten().map(|(consumer, _)| consumer.spec.tag.clone()),
            consumer_timeout: state.settings.consumer_timeout.or(self.context.config.consumer_timeout),
            ready: Tally { count: state.ready_count(), ..state.lanes.ready() },
            held: state.lanes.held(),
            all_messages: state.message_count(),
            waiting_for_retry: state.retries.len() as u64,
            dead_letters: state.dead_letters.len(),
            consumers: state.consumers.len(),
            delivery_limit: state.settings.delivery_limit,
            counters: state.counters,
            policies,
            details: if with_details { self.details(state) } else { QueueDetails::default() },
        })
    }

    fn details(&self, state: &mut State) -> QueueDetails {
        let persistent = match self.queue_type() {
            _ if !self.is_stored() => Some(Tally::default()),
            QueueType::Classic => None,
            QueueType::Quorum | QueueType::Stream => Some([state.lanes.ready(), state.lanes.held()].into_iter().sum()),
        };
        let memory_bytes = state.lanes.all.iter().map(|lane| lane.log.resident_bytes() as u64).sum();
        let common = QueueDetails { memory_bytes, persistent, ..QueueDetails::default() };
        if state.stream.is_some() {
            return QueueDetails { stream_segments: Some(state.lanes.all[0].log.segment_count() as u64), ..common };
        }
        let has_consumers = !state.consumers.is_empty();
        let capacity = if has_consumers { state.activity.consumer_capacity(self.context.clock.now()) } else { 0.0 };
        QueueDetails {
            oldest_arrival: state.lanes.oldest_arrival(),
            head_timestamp: state.lanes.head_timestamp(),
            // It only ever nears 0, and would be written with hundreds of digits.
            consumer_capacity: Some((capacity * 1000.0).round() / 1000.0),
            last_active: Some(state.activity.last_change()),
            quorum_ready: QuorumReady::of(state),
            ..common
        }
    }

    /// The value that counts for each setting, under its argument's name, given these arguments and policies.
    pub fn effective_settings<'a>(
        &self,
        arguments: &'a Arguments,
        policies: &'a Applied,
    ) -> impl Iterator<Item = (&'static str, Value<'a>, Origin)> + use<'a> {
        settings::effective(self.queue_type(), arguments, policies)
    }

    pub fn consumers(&self) -> Vec<ConsumerReport> {
        let inner = self.inner.lock();
        let consumers = inner.iter().flat_map(|inner| inner.state.consumers.iter());
        consumers
            .map(|(consumer, is_active)| ConsumerReport {
                spec: consumer.spec.clone(),
                unacked: consumer.unacked,
                is_active,
            })
            .collect()
    }
}
