//! The metrics of queues, exchanges, connections and channels: for each one, or for all together.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_core::{ChannelHandle, Client, Counter, ExchangeReport, Millis, QueueReport};

use super::text::{Labels, Text};
use crate::api::connections::channels;
use crate::http::Call;
use crate::stats::Counts;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Totals,
    Each,
    /// Each, for the families and vhosts that the query names.
    Chosen,
}

/// RabbitMQ's family, the name, the help text, and how to read it.
type Metric<T> = (&'static str, &'static str, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const QUEUES: &[Metric<(QueueReport, Millis)>] = &[
    ("queue_coarse_metrics", "queue_messages", "Ready and unacked messages", |(queue, _)| queue.ready.count + queue.held.count),
    ("queue_coarse_metrics", "queue_messages_ready", "Messages waiting for a consumer", |(queue, _)| queue.ready.count),
    ("queue_coarse_metrics", "queue_messages_unacked", "Messages not yet settled", |(queue, _)| queue.held.count),
    ("queue_metrics queue_consumer_count", "queue_consumers", "Consumers", |(queue, _)| queue.consumers as u64),
    ("queue_metrics", "queue_messages_bytes", "Bodies of ready and unacked messages", |(queue, _)| queue.ready.weight + queue.held.weight),
    ("queue_metrics", "queue_messages_ready_bytes", "Bodies of ready messages", |(queue, _)| queue.ready.weight),
    ("queue_metrics", "queue_messages_unacked_bytes", "Bodies of unacked messages", |(queue, _)| queue.held.weight),
    ("queue_metrics", "leveret_queue_oldest_message_age_seconds", "How long the oldest ready message has waited",
        |(queue, now)| queue.oldest_arrival.map_or(0, |arrival| now.saturating_sub(arrival))),
    ("queue_exchange_metrics", "queue_messages_published_total", "Messages taken in", |(queue, _)| queue.counters.published),
    ("queue_delivery_metrics", "queue_messages_delivered_total", "Messages delivered", |(queue, _)| queue.counters.delivered),
    ("queue_delivery_metrics", "queue_messages_redelivered_total", "Messages delivered again", |(queue, _)| queue.counters.redelivered),
    ("queue_delivery_metrics", "queue_messages_acked_total", "Messages acked", |(queue, _)| queue.counters.acked),
];

#[rustfmt::skip]
const EXCHANGES: &[Metric<ExchangeReport>] = &[
    ("exchange_metrics", "exchange_messages_published_total", "Messages published to it", |exchange| exchange.published_in),
    ("exchange_metrics", "leveret_exchange_messages_delayed", "Messages waiting for their time", |exchange| exchange.delayed.unwrap_or(0)),
    ("exchange_metrics", "leveret_exchange_filter_errors_total", "Times that a filter could not be evaluated", |exchange| exchange.filter_errors),
];

#[rustfmt::skip]
const CONNECTIONS: &[Metric<Arc<Client>>] = &[
    ("connection_coarse_metrics", "connection_incoming_bytes_total", "Bytes received", |client| client.bytes_received.load(Relaxed)),
    ("connection_coarse_metrics", "connection_outgoing_bytes_total", "Bytes sent", |client| client.bytes_sent.load(Relaxed)),
    ("connection_metrics", "connection_channels", "Open channels", |client| client.channels().len() as u64),
];

#[rustfmt::skip]
const CHANNELS: &[Metric<Arc<ChannelHandle>>] = &[
    ("channel_metrics", "channel_consumers", "Consumers", |channel| channel.consumers.load(Relaxed).into()),
    ("channel_metrics", "channel_prefetch", "The prefetch count", |channel| channel.prefetch_count.load(Relaxed).into()),
    ("channel_metrics", "channel_messages_unacked", "Deliveries not yet settled", |channel| channel.unacked.load(Relaxed).into()),
    ("channel_metrics", "channel_messages_unconfirmed", "Publishes not yet confirmed", |channel| channel.unconfirmed.load(Relaxed).into()),
];

#[rustfmt::skip]
const TRAFFIC: &[Metric<Counts>] = &[
    ("channel_exchange_metrics", "channel_messages_published_total", "Messages published", |counts| counts[Counter::Published as usize]),
    ("channel_exchange_metrics", "channel_messages_confirmed_total", "Messages confirmed", |counts| counts[Counter::Confirmed as usize]),
    ("channel_exchange_metrics", "channel_messages_unroutable_dropped_total", "Unroutable messages dropped", |counts| counts[Counter::DroppedUnroutable as usize]),
    ("channel_exchange_metrics", "channel_messages_unroutable_returned_total", "Unroutable messages returned", |counts| counts[Counter::ReturnedUnroutable as usize]),
    ("channel_queue_metrics", "channel_messages_delivered_ack_total", "Messages sent to consumers that ack", |counts| counts[Counter::Delivered as usize]),
    ("channel_queue_metrics", "channel_messages_delivered_total", "Messages sent to consumers that do not ack", |counts| counts[Counter::DeliveredNoAck as usize]),
    ("channel_queue_metrics", "channel_messages_redelivered_total", "Messages delivered again", |counts| counts[Counter::Redelivered as usize]),
    ("channel_queue_metrics", "channel_messages_acked_total", "Messages acked", |counts| counts[Counter::Acked as usize]),
];

struct Scrape<'a> {
    call: &'a Call,
    detail: Detail,
    text: &'a mut Text,
}

impl Scrape<'_> {
    /// `objects` is not read unless one of the metrics is wanted.
    fn write<T>(&mut self, metrics: &[Metric<T>], objects: impl Iterator<Item = (Labels, T)>) {
        let is_wanted = |(families, ..): &&Metric<T>| {
            self.detail != Detail::Chosen
                || families.split(' ').any(|family| self.call.queries("family").any(|chosen| chosen == family))
        };
        let metrics: Vec<_> = metrics.iter().filter(is_wanted).collect();
        if metrics.is_empty() {
            return;
        }
        let objects: Vec<_> = objects.collect();
        for (_, name, help, read) in metrics {
            let (text, values) = (self.text.metric(name, help), objects.iter().map(|(_, object)| read(object)));
            match self.detail {
                Detail::Totals if name.ends_with("_age_seconds") => {
                    text.sample(&Labels::default(), values.fold(0, u64::max))
                }
                Detail::Totals => text.sample(&Labels::default(), values.sum()),
                _ => objects.iter().zip(values).for_each(|((labels, _), value)| text.sample(labels, value)),
            }
        }
    }
}

pub(super) fn write(call: &Call, detail: Detail, text: &mut Text) {
    let (broker, mut scrape) = (call.broker(), Scrape { call, detail, text });
    let is_chosen = |vhost: &str| {
        detail != Detail::Chosen || call.query("vhost").is_none() || call.queries("vhost").any(|name| name == vhost)
    };
    let (mut vhosts, mut clients, now) = (broker.vhosts(), broker.clients(), broker.now());
    vhosts.retain(|vhost| is_chosen(vhost.name()));
    clients.retain(|client| is_chosen(&client.vhost));
    let channels: Vec<_> = clients.iter().flat_map(|client| client.channels()).collect();
    let labelled = |labels: &dyn Fn() -> Labels| if detail == Detail::Totals { Labels::default() } else { labels() };
    let of_channel = |channel: &ChannelHandle| {
        labelled(&|| Labels::new(&[("vhost", &channel.client.vhost), ("channel", &channels::name(channel))]))
    };

    let queues = vhosts.iter().flat_map(|vhost| vhost.queues()).filter_map(|queue| {
        let labels = labelled(&|| Labels::new(&[("vhost", queue.resource().vhost), ("queue", queue.name())]));
        Some((labels, (queue.report()?, now)))
    });
    scrape.write(QUEUES, queues);
    let exchanges = vhosts.iter().flat_map(|vhost| {
        vhost.exchanges().into_iter().map(|exchange| {
            (labelled(&|| Labels::new(&[("vhost", vhost.name()), ("exchange", &exchange.spec.name)])), exchange)
        })
    });
    scrape.write(EXCHANGES, exchanges);
    let connections = clients.iter().map(|client| {
        (labelled(&|| Labels::new(&[("vhost", &client.vhost), ("connection", &client.name())])), client.clone())
    });
    scrape.write(CONNECTIONS, connections);
    scrape.write(CHANNELS, channels.iter().map(|channel| (of_channel(channel), channel.clone())));
    if detail == Detail::Totals {
        // With closed channels, so that an alert sees the messages that a short-lived publisher lost.
        scrape.write(TRAFFIC, [(Labels::default(), call.management.traffic.total(broker))].into_iter());
    } else {
        scrape.write(TRAFFIC, channels.iter().map(|channel| (of_channel(channel), channel.counters.read())));
    }
}
