//! What a queue says about itself.

use leveret_codec::Value;
use leveret_store::Tally;

use super::{ConsumerSpec, Origin, Queue, settings};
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
    /// When the oldest ready message arrived. Streams do not say.
    pub oldest_arrival: Option<Millis>,
    pub consumers: usize,
    pub exclusive_consumer_tag: Option<Name>,
    pub single_active_consumer_tag: Option<Name>,
    pub consumer_timeout: Option<Millis>,
    pub delivery_limit: Option<i64>,
    pub counters: QueueCounters,
    pub policies: Applied,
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

    /// A report without `oldest_arrival`, which can cost a read from the disk.
    pub fn brief_report(&self) -> Option<QueueReport> {
        self.describe(false)
    }

    fn describe(&self, with_age: bool) -> Option<QueueReport> {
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
            oldest_arrival: (with_age && state.stream.is_none()).then(|| state.lanes.oldest_arrival()).flatten(),
            consumers: state.consumers.len(),
            delivery_limit: state.settings.delivery_limit,
            counters: state.counters,
            policies,
        })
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
