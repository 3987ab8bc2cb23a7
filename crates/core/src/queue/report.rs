//! What a queue says about itself.

use leveret_store::Tally;

use super::{ConsumerSpec, Queue};
use crate::{Applied, Millis};

/// Totals since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueCounters {
    pub published: u64,
    pub delivered: u64,
    pub redelivered: u64,
    pub acked: u64,
}

#[derive(Clone, Debug, Default)]
pub struct QueueReport {
    pub ready: Tally,
    /// Delivered and unsettled, waiting for a retry, or on the way to the dead-letter exchange.
    pub held: Tally,
    pub waiting_for_retry: u64,
    pub dead_letters: u64,
    /// When the oldest ready message arrived. Streams do not say.
    pub oldest_arrival: Option<Millis>,
    pub consumers: usize,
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
        let mut inner = self.inner.lock();
        let (state, policies) = inner.as_mut().map(|inner| (&mut inner.state, inner.policies.clone()))?;
        Some(QueueReport {
            ready: Tally { count: state.ready_count(), ..state.lanes.ready() },
            held: state.lanes.held(),
            waiting_for_retry: state.retries.len() as u64,
            dead_letters: state.dead_letters.len(),
            oldest_arrival: state.stream.is_none().then(|| state.lanes.oldest_arrival()).flatten(),
            consumers: state.consumers.len(),
            delivery_limit: state.settings.delivery_limit,
            counters: state.counters,
            policies,
        })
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
