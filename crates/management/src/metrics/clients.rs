//! The metrics of connections and channels.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_core::runtime::channel::ChannelHandle;
use leveret_core::runtime::client::Client;
use leveret_core::runtime::counters::Counter;

use super::messages::PROTOCOL;
use super::scrape::Total::Sum;
use super::scrape::{Detail, Metric, Scrape};
use super::text::{Labels, Value};
use crate::api::connections::channels;
use crate::stats::Counts;

#[rustfmt::skip]
const CONNECTIONS: &[Metric<Arc<Client>>] = &[
    ("connection_coarse_metrics", "connection_incoming_bytes_total", Sum, "Bytes received", |client| client.bytes_received.load(Relaxed).into()),
    ("connection_coarse_metrics", "connection_outgoing_bytes_total", Sum, "Bytes sent", |client| client.bytes_sent.load(Relaxed).into()),
    ("connection_metrics", "connection_channels", Sum, "Open channels", |client| client.channels().len().into()),
];

#[rustfmt::skip]
const CHANNELS: &[Metric<Arc<ChannelHandle>>] = &[
    ("channel_metrics", "channel_consumers", Sum, "Consumers", |channel| channel.consumers.load(Relaxed).into()),
    ("channel_metrics", "consumer_prefetch", Sum, "The prefetch count of each consumer", |channel| channel.prefetch_count.load(Relaxed).into()),
    ("channel_metrics", "channel_prefetch", Sum, "The prefetch count that consumers share", |channel| channel.global_prefetch_count().into()),
    ("channel_metrics", "channel_messages_unacked", Sum, "Deliveries not yet settled", |channel| channel.unacked.load(Relaxed).into()),
    ("channel_metrics", "channel_messages_unconfirmed", Sum, "Publishes not yet confirmed", |channel| channel.unconfirmed.load(Relaxed).into()),
    ("channel_metrics", "channel_messages_uncommitted", Sum, "Publishes in an open transaction", |channel| channel.uncommitted_publishes.load(Relaxed).into()),
    ("channel_metrics", "channel_acks_uncommitted", Sum, "Acks in an open transaction", |channel| channel.uncommitted_settlements.load(Relaxed).into()),
];

/// The counts of one channel, or of all.
type Traffic = (Option<Arc<ChannelHandle>>, Counts);

#[rustfmt::skip]
const TRAFFIC: &[Metric<Traffic>] = &[
    ("channel_exchange_metrics", "channel_messages_published_total", Sum, "Messages published", count::<{ Counter::Published as usize }>),
    ("channel_exchange_metrics", "channel_messages_confirmed_total", Sum, "Messages confirmed", count::<{ Counter::Confirmed as usize }>),
    ("channel_exchange_metrics", "channel_messages_unroutable_dropped_total", Sum, "Unroutable messages dropped", count::<{ Counter::DroppedUnroutable as usize }>),
    ("channel_exchange_metrics", "channel_messages_unroutable_returned_total", Sum, "Unroutable messages returned", count::<{ Counter::ReturnedUnroutable as usize }>),
    ("channel_queue_metrics", "channel_messages_delivered_ack_total", Sum, "Messages sent to consumers that ack", count::<{ Counter::Delivered as usize }>),
    ("channel_queue_metrics", "channel_messages_delivered_total", Sum, "Messages sent to consumers that do not ack", count::<{ Counter::DeliveredNoAck as usize }>),
    ("channel_queue_metrics", "channel_get_ack_total", Sum, "Messages fetched to be acked", count::<{ Counter::Got as usize }>),
    ("channel_queue_metrics", "channel_get_total", Sum, "Messages fetched with no ack", count::<{ Counter::GotNoAck as usize }>),
    ("channel_queue_metrics", "channel_get_empty_total", Sum, "Fetches that found nothing", count::<{ Counter::GotEmpty as usize }>),
    ("channel_queue_metrics", "channel_messages_redelivered_total", Sum, "Messages delivered again", count::<{ Counter::Redelivered as usize }>),
    ("channel_queue_metrics", "channel_messages_acked_total", Sum, "Messages acked", count::<{ Counter::Acked as usize }>),
];

fn count<const COUNTER: usize>((_, counts): &Traffic) -> Value {
    counts[COUNTER].into()
}

fn channel_labels(channel: &ChannelHandle) -> Labels {
    let Some(client) = &channel.client else { return Labels::default() };
    Labels::new(&[("vhost", &client.vhost), ("channel", &channels::name(client, channel))])
}

pub(super) fn write(scrape: &mut Scrape<'_>) {
    let mut clients = scrape.call.broker().clients.all();
    clients.retain(|client| scrape.wants_vhost(&client.vhost));
    let channels: Vec<_> = clients.iter().flat_map(|client| client.channels()).collect();
    if scrape.detail != Detail::Chosen {
        write_populations(scrape, &clients, &channels);
    }
    scrape.write(CONNECTIONS, &clients, |client| {
        Labels::new(&[("vhost", &client.vhost), ("connection", &client.name())])
    });
    scrape.write(CHANNELS, &channels, |channel| channel_labels(channel));
    let traffic: Vec<Traffic> = match scrape.detail {
        // The totals include closed channels, so that an alert sees the messages that a short-lived publisher lost.
        Detail::Totals => vec![(None, scrape.traffic())],
        _ => channels.iter().map(|channel| (Some(channel.clone()), channel.counters.read())).collect(),
    };
    scrape.write_each(TRAFFIC, &traffic, |(channel, _)| channel.as_deref().map(channel_labels).unwrap_or_default());
}

fn write_populations(scrape: &mut Scrape<'_>, clients: &[Arc<Client>], channels: &[Arc<ChannelHandle>]) {
    let consumers = channels.iter().map(|channel| channel.consumers.load(Relaxed) as usize).sum();
    let has_published = |channel: &&Arc<ChannelHandle>| {
        channel.counters.read()[Counter::Published as usize] > 0 || channel.uncommitted_publishes.load(Relaxed) > 0
    };
    let publishers = channels.iter().filter(has_published).count();
    for (name, help, labels, count) in [
        ("connections", "Open connections", &[][..], clients.len()),
        ("channels", "Open channels", &[], channels.len()),
        ("consumers", "Consumers", &[], consumers),
        ("global_consumers", "Consumers", &[PROTOCOL], consumers),
        ("global_publishers", "Open channels that have published", &[PROTOCOL], publishers),
    ] {
        scrape.text.metric(name, help).sample(&Labels::new(labels), count.into());
    }
}
