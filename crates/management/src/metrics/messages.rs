//! The totals of messages in the whole broker. They outlive channels, queues and vhosts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use leveret_core::model::death::{DeadLetterStrategy, DeathReason};
use leveret_core::model::queue_type::QueueType;
use leveret_core::runtime::counters::{Counter, QueueCounters};
use leveret_core::runtime::totals::Deaths;

use super::queues::type_label;
use super::scrape::Scrape;
use super::text::{Histogram, Labels, Text};
use crate::stats::Counts;

pub(super) const PROTOCOL: (&str, &str) = ("protocol", "amqp091");

const PUBLISHES: [(&str, &str, Counter); 6] = [
    ("received", "Messages from publishers", Counter::Published),
    ("received_confirm", "Messages from publishers that want confirms", Counter::PublishedWithConfirm),
    ("routed", "Messages routed, once for each queue that they reached", Counter::Routed),
    ("confirmed", "Messages confirmed", Counter::Confirmed),
    ("unroutable_dropped", "Unroutable messages dropped", Counter::DroppedUnroutable),
    ("unroutable_returned", "Unroutable messages returned", Counter::ReturnedUnroutable),
];

type Read = fn(&QueueCounters) -> u64;

const DELIVERIES: [(&str, &str, Read); 8] = [
    ("delivered", "Messages delivered", QueueCounters::handed_out),
    ("delivered_consume_auto_ack", "Messages sent to consumers that do not ack", |counts| counts.delivered_no_ack),
    ("delivered_consume_manual_ack", "Messages sent to consumers that ack", |counts| counts.delivered),
    ("delivered_get_auto_ack", "Messages fetched with no ack", |counts| counts.got_no_ack),
    ("delivered_get_manual_ack", "Messages fetched to be acked", |counts| counts.got),
    ("get_empty", "Fetches that found nothing", |counts| counts.got_empty),
    ("redelivered", "Messages delivered again", |counts| counts.redelivered),
    ("acknowledged", "Messages acked", |counts| counts.acked),
];

/// The most that each of [`DELIVERIES`] has been, for each queue type. A scrape can miss a queue that is being
/// deleted, and Prometheus would take the fall for a restart.
#[derive(Default)]
pub(crate) struct Highest([[AtomicU64; QueueType::ALL.len()]; DELIVERIES.len()]);

/// `by_queue_type` is indexed by [`QueueType`].
pub(super) fn write(scrape: &mut Scrape<'_>, by_queue_type: &[QueueCounters]) {
    let counts = scrape.traffic();
    let Scrape { call, text, .. } = scrape;
    for (name, help, counter) in PUBLISHES {
        text.metric(&format!("global_messages_{name}_total"), help);
        text.sample(&Labels::new(&[PROTOCOL]), counts[counter as usize].into());
    }
    write_sizes(text, &counts);
    let replies = QueueCounters { delivered_no_ack: counts[Counter::DeliveredReplies as usize], ..Default::default() };
    write_deliveries(text, by_queue_type, &replies, &call.management.highest_deliveries);
    write_deaths(text, call.broker().deaths());
}

fn write_sizes(text: &mut Text, counts: &Counts) {
    // Spelt as the dashboard selects them, since Prometheus 2 compares them as text.
    let bounds: [_; Counter::SIZE_BOUNDS.len()] =
        ["100.0", "1000.0", "10000.0", "100000.0", "1e+06", "1e+07", "5e+07", "1e+08"].map(String::from);
    let sum = counts[Counter::PublishedBytes as usize] as f64;
    let histogram = Histogram { bounds: &bounds, counts: &counts[Counter::FIRST_SIZE..], sum };
    text.histogram("message_size_bytes", "Sizes of the bodies that were published", &[PROTOCOL], histogram);
}

fn write_deliveries(text: &mut Text, by_queue_type: &[QueueCounters], replies: &QueueCounters, highest: &Highest) {
    let labels = |queue_type| Labels::new(&[PROTOCOL, ("queue_type", queue_type)]);
    for ((name, help, read), highest) in DELIVERIES.into_iter().zip(&highest.0) {
        text.metric(&format!("global_messages_{name}_total"), help);
        for (_, queue_type) in QueueType::ALL {
            let total = read(&by_queue_type[queue_type as usize]);
            let total = total.max(highest[queue_type as usize].fetch_max(total, Relaxed));
            text.sample(&labels(type_label(queue_type)), total.into());
        }
        // RabbitMQ's name for what carries direct replies.
        text.sample(&labels("rabbit_volatile_queue"), read(replies).into());
    }
}

fn write_deaths(text: &mut Text, deaths: &Deaths) {
    // A stream never dead-letters a message.
    const QUEUE_TYPES: [QueueType; 2] = [QueueType::Classic, QueueType::Quorum];
    let labels = |queue_type, strategy| {
        Labels::new(&[("queue_type", type_label(queue_type)), ("dead_letter_strategy", strategy)])
    };
    for reason in DeathReason::ALL {
        let name = format!("global_messages_dead_lettered_{}_total", reason.as_str());
        text.metric(&name, "Messages that died for this reason. Where the strategy is disabled, they were dropped");
        for queue_type in QUEUE_TYPES {
            for (strategy_name, strategy) in DeadLetterStrategy::ALL {
                let total = deaths.total(queue_type, strategy, reason).load(Relaxed);
                text.sample(&labels(queue_type, strategy_name), total.into());
            }
        }
    }
    text.metric("global_messages_dead_lettered_confirmed_total", "Dead letters that their targets have taken");
    for queue_type in QUEUE_TYPES {
        text.sample(&labels(queue_type, "at_least_once"), deaths.confirmed(queue_type).load(Relaxed).into());
    }
}
