//! The metrics of queues.

use std::sync::Arc;

use leveret_core::model::death::DeathReason;
use leveret_core::model::queue_type::QueueType;
use leveret_core::queue::Queue;
use leveret_core::queue::report::QueueReport;
use leveret_core::runtime::counters::QueueCounters;
use leveret_store::Timestamp;

use super::scrape::Total::{Highest, Omitted, Sum};
use super::scrape::{Detail, Metric, Scrape};
use super::text::{Labels, Value};

struct Seen {
    queue: Arc<Queue>,
    report: QueueReport,
    now: Timestamp,
}

impl Seen {
    fn oldest_age(&self) -> Value {
        Value::seconds(self.report.details.oldest_arrival.map_or(0, |arrival| self.now.since(arrival).get()))
    }

    fn died(&self, reason: DeathReason) -> Value {
        self.report.counters.died[reason as usize].into()
    }
}

#[rustfmt::skip]
const QUEUES: &[Metric<Seen>] = &[
    ("queue_coarse_metrics", "queue_messages", Sum, "Ready and unacked messages", |seen| seen.report.all_messages.into()),
    ("queue_coarse_metrics", "queue_messages_ready", Sum, "Messages waiting for a consumer", |seen| seen.report.ready.count.into()),
    ("queue_coarse_metrics", "queue_messages_unacked", Sum, "Messages not yet settled", |seen| seen.report.unacked.count.into()),

    ("queue_metrics queue_consumer_count", "queue_consumers", Sum, "Consumers", |seen| seen.report.consumers.into()),
    ("queue_metrics", "queue_consumer_capacity", Omitted, "The share of time in which consumers took every message at once",
        |seen| seen.report.details.consumer_capacity.into()),
    ("queue_metrics", "queue_consumer_utilisation", Sum, "The same as consumer capacity", |seen| seen.report.details.consumer_capacity.into()),
    ("queue_metrics", "queue_process_memory_bytes", Sum, "What its messages take in memory", |seen| seen.report.details.memory_bytes.into()),
    ("queue_metrics", "queue_messages_bytes", Sum, "Bodies of ready and unacked messages", |seen| (seen.report.ready.body_bytes + seen.report.unacked.body_bytes).into()),
    ("queue_metrics", "queue_messages_ready_bytes", Sum, "Bodies of ready messages", |seen| seen.report.ready.body_bytes.into()),
    ("queue_metrics", "queue_messages_unacked_bytes", Sum, "Bodies of unacked messages", |seen| seen.report.unacked.body_bytes.into()),
    ("queue_metrics", "queue_head_message_timestamp", Omitted, "The timestamp property of the first message", |seen| seen.report.details.head_timestamp.into()),
    ("queue_metrics", "stream_segments", Sum, "Segment files of a stream", |seen| seen.report.details.stream_segments.into()),
    ("queue_metrics", "leveret_queue_oldest_message_age_seconds", Highest, "How long the oldest ready message has waited", Seen::oldest_age),

    ("queue_exchange_metrics channel_queue_exchange_metrics", "queue_messages_published_total", Sum, "Messages taken in", |seen| seen.report.counters.published.into()),
    ("queue_exchange_metrics", "queue_exchange_messages_published_total", Sum, "Messages taken in", |seen| seen.report.counters.published.into()),

    ("queue_delivery_metrics", "queue_messages_delivered_ack_total", Sum, "Messages sent to consumers that ack", |seen| seen.report.counters.delivered.into()),
    ("queue_delivery_metrics", "queue_messages_delivered_total", Sum, "Messages sent to consumers that do not ack", |seen| seen.report.counters.delivered_no_ack.into()),
    ("queue_delivery_metrics", "queue_get_ack_total", Sum, "Messages fetched to be acked", |seen| seen.report.counters.got.into()),
    ("queue_delivery_metrics", "queue_get_total", Sum, "Messages fetched with no ack", |seen| seen.report.counters.got_no_ack.into()),
    ("queue_delivery_metrics", "queue_get_empty_total", Sum, "Fetches that found nothing", |seen| seen.report.counters.got_empty.into()),
    ("queue_delivery_metrics", "queue_messages_redelivered_total", Sum, "Messages delivered again", |seen| seen.report.counters.redelivered.into()),
    ("queue_delivery_metrics", "queue_messages_acked_total", Sum, "Messages acked", |seen| seen.report.counters.acked.into()),

    ("queue_loss_metrics", "leveret_queue_messages_expired_total", Sum, "Messages that outlived their time to live", |seen| seen.died(DeathReason::Expired)),
    ("queue_loss_metrics", "leveret_queue_messages_maxlen_total", Sum, "Messages pushed out by a length limit", |seen| seen.died(DeathReason::MaxLength)),
    ("queue_loss_metrics", "leveret_queue_messages_rejected_total", Sum, "Messages rejected without requeue", |seen| seen.died(DeathReason::Rejected)),
    ("queue_loss_metrics", "leveret_queue_messages_delivery_limit_total", Sum, "Messages that came back too often", |seen| seen.died(DeathReason::DeliveryLimit)),
    ("queue_loss_metrics", "leveret_queue_messages_refused_total", Sum, "Publishes that the queue was too full for", |seen| seen.report.counters.refused.into()),
];

#[rustfmt::skip]
const INFO: &[Metric<Seen>] = &[
    ("queue_coarse_metrics queue_metrics queue_consumer_count", "queue_info", Omitted, "The type of each queue", |_| Value::Whole(1)),
];

pub(super) fn type_label(queue_type: QueueType) -> &'static str {
    match queue_type {
        QueueType::Classic => "rabbit_classic_queue",
        QueueType::Quorum => "rabbit_quorum_queue",
        QueueType::Stream => "rabbit_stream_queue",
    }
}

/// Also adds each queue's counters to `by_type`, which is indexed by [`QueueType`].
pub(super) fn write(scrape: &mut Scrape<'_>, by_type: &mut [QueueCounters]) {
    if !scrape.wants_any(QUEUES) {
        return;
    }
    let now = scrape.call.broker().now();
    let queues = scrape.vhosts().into_iter().flat_map(|vhost| vhost.queues());
    let queues: Vec<_> =
        queues.filter_map(|queue| Some(Seen { report: QueueReport::detailed(&queue)?, queue, now })).collect();
    for Seen { queue, report, .. } in &queues {
        by_type[queue.queue_type() as usize].add(&report.counters);
    }
    if scrape.detail != Detail::Chosen {
        scrape.text.metric("queues", "Queues").sample(&Labels::default(), queues.len().into());
    }
    scrape.write(QUEUES, &queues, |Seen { queue, .. }| {
        Labels::new(&[("vhost", queue.resource().vhost), ("queue", queue.name())])
    });
    scrape.write(INFO, &queues, |Seen { queue, .. }| {
        Labels::new(&[
            ("vhost", queue.resource().vhost),
            ("queue", queue.name()),
            ("queue_type", type_label(queue.queue_type())),
            ("membership", "leader"),
        ])
    });
}
