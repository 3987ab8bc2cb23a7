//! The metrics of the broker as a whole.

use std::sync::atomic::Ordering::Relaxed;

use leveret_core::{Counter, RABBITMQ_VERSION, VERSION};
use leveret_store::SyncTimes;

use super::text::{Labels, Text};
use crate::api::overview::ERLANG_VERSION;
use crate::http::Call;
use crate::process;

pub(super) fn write_identity(call: &Call, endpoint: &str, text: &mut Text) {
    let identity = Labels::new(&[
        ("rabbitmq_node", call.node_name()),
        ("rabbitmq_cluster", &call.broker().cluster_name()),
        ("rabbitmq_cluster_permanent_id", &format!("leveret-{}", call.node_name())),
        ("rabbitmq_endpoint", endpoint),
    ]);
    text.metric("identity_info", "The node and its cluster").sample(&identity, 1);
    let versions =
        [("rabbitmq_version", RABBITMQ_VERSION), ("erlang_version", ERLANG_VERSION), ("leveret_version", VERSION)];
    text.metric("build_info", "Versions").sample(&Labels::new(&versions), 1);
}

pub(super) fn write(call: &Call, text: &mut Text) {
    write_resources(call, text);
    write_messages(call, text);
    let times = call.broker().store().sync_times();
    let bounds = SyncTimes::BOUNDS_MICROS.map(|micros| (micros as f64 / 1e6).to_string());
    let metric = ("leveret_sync_duration_seconds", "Time to write and sync one batch of the journal");
    text.histogram(metric, &bounds, &times.counts, times.total.as_secs_f64());
}

#[rustfmt::skip]
fn write_resources(call: &Call, text: &mut Text) {
    let (broker, churn, resources) = (call.broker(), call.broker().churn(), call.broker().alarms.resources());
    let (descriptors, most_descriptors) = (process::open_descriptors(), process::descriptor_limit());
    let (clients, vhosts) = (broker.clients(), broker.vhosts());
    let channels: Vec<_> = clients.iter().flat_map(|client| client.channels()).collect();
    let consumers = channels.iter().map(|channel| u64::from(channel.consumers.load(Relaxed))).sum();
    let publishers = channels.iter().filter(|channel| channel.counters.read()[Counter::Published as usize] > 0);
    for (name, help, value) in [
        ("erlang_uptime_seconds", "Time since the broker started", call.management.uptime()),
        ("process_resident_memory_bytes", "Memory in use", resources.memory_used),
        ("resident_memory_limit_bytes", "Memory use that raises the alarm", resources.memory_limit),
        ("disk_space_available_bytes", "Free space for the data directory", resources.disk_free),
        ("disk_space_available_limit_bytes", "Free space below which the alarm is raised", resources.disk_free_limit),
        ("process_open_fds", "Open file descriptors", descriptors),
        ("process_max_fds", "The limit on file descriptors", most_descriptors),
        ("alarms_memory_used_watermark", "1 during the memory alarm", resources.is_low_on_memory().into()),
        ("alarms_free_disk_space_watermark", "1 during the disk alarm", resources.is_low_on_disk().into()),
        ("alarms_file_descriptor_limit", "1 while 90% of descriptors are open", (descriptors >= most_descriptors / 10 * 9).into()),
        ("connections", "Open connections", clients.len() as u64),
        ("connections_opened_total", "Connections opened", churn.connections_opened.load(Relaxed)),
        ("connections_closed_total", "Connections closed", churn.connections_closed.load(Relaxed)),
        ("channels", "Open channels", channels.len() as u64),
        ("channels_opened_total", "Channels opened", churn.channels_opened.load(Relaxed)),
        ("channels_closed_total", "Channels closed", churn.channels_closed.load(Relaxed)),
        ("queues", "Queues", vhosts.iter().map(|vhost| vhost.queues().len() as u64).sum()),
        ("queues_declared_total", "Queue declarations", churn.queues_declared.load(Relaxed)),
        ("queues_created_total", "Queues created", churn.queues_created.load(Relaxed)),
        ("queues_deleted_total", "Queues deleted", churn.queues_deleted.load(Relaxed)),
        ("consumers", "Consumers", consumers),
        ("global_consumers", "Consumers", consumers),
        ("global_publishers", "Open channels that have published", publishers.count() as u64),
    ] {
        text.metric(name, help).sample(&Labels::default(), value);
    }
}

fn write_messages(call: &Call, text: &mut Text) {
    use Counter::*;
    const TOTALS: [(&str, &str, &[Counter]); 14] = [
        ("received", "Messages from publishers", &[Published]),
        ("received_confirm", "Messages from publishers that want confirms", &[PublishedWithConfirm]),
        ("routed", "Messages that reached a queue", &[Routed]),
        ("confirmed", "Messages confirmed", &[Confirmed]),
        ("unroutable_dropped", "Unroutable messages dropped", &[DroppedUnroutable]),
        ("unroutable_returned", "Unroutable messages returned", &[ReturnedUnroutable]),
        ("delivered", "Messages delivered", &[Delivered, DeliveredNoAck, Got, GotNoAck]),
        ("delivered_consume_auto_ack", "Messages sent to consumers that do not ack", &[DeliveredNoAck]),
        ("delivered_consume_manual_ack", "Messages sent to consumers that ack", &[Delivered]),
        ("delivered_get_auto_ack", "Messages fetched with no ack", &[GotNoAck]),
        ("delivered_get_manual_ack", "Messages fetched to be acked", &[Got]),
        ("get_empty", "Fetches that found nothing", &[GotEmpty]),
        ("redelivered", "Messages delivered again", &[Redelivered]),
        ("acknowledged", "Messages acked", &[Acked]),
    ];
    let (counts, protocol) = (call.management.traffic.total(call.broker()), Labels::new(&[("protocol", "amqp091")]));
    for (name, help, counters) in TOTALS {
        let total = counters.iter().map(|counter| counts[*counter as usize]).sum();
        text.metric(&format!("global_messages_{name}_total"), help).sample(&protocol, total);
    }
    // Spelt as the dashboard selects them, since Prometheus 2 compares them as text.
    let bounds: [_; Counter::SIZE_BOUNDS.len()] =
        ["100.0", "1000.0", "10000.0", "100000.0", "1e+06", "1e+07", "5e+07", "1e+08"].map(String::from);
    let metric = ("message_size_bytes", "Sizes of the bodies that were published");
    text.histogram(metric, &bounds, &counts[Counter::FIRST_SIZE..], counts[PublishedBytes as usize] as f64);
}
