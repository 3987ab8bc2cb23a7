//! The metrics of the process: its resources, its logins, its certificates and its disk.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

use leveret_core::runtime::alarms::Resources;
use leveret_core::runtime::totals::Churn;
use leveret_core::{RABBITMQ_VERSION, VERSION};
use leveret_store::SyncTimes;

use super::scrape::Total::{Omitted, Sum};
use super::scrape::{Detail, Metric, Scrape};
use super::text::{Histogram, Labels, Value};
use crate::api::overview::ERLANG_VERSION;
use crate::api::{login, nodes};
use crate::{Management, process};

struct Process {
    resources: Resources,
    descriptors: u64,
    most_descriptors: u64,
    started_at: u64,
    uptime: u64,
}

/// A metric in no family is left out of a detailed scrape.
#[rustfmt::skip]
const PROCESS: &[Metric<Process>] = &[
    ("node_coarse_metrics", "process_resident_memory_bytes", Sum, "Memory in use", |process| process.resources.memory_used.into()),
    ("node_coarse_metrics", "disk_space_available_bytes", Sum, "Free space for the data directory", |process| process.resources.disk_free.into()),
    ("node_coarse_metrics", "process_open_fds", Sum, "Open file descriptors", |process| process.descriptors.into()),
    ("node_metrics", "resident_memory_limit_bytes", Sum, "Memory use that raises the alarm", |process| process.resources.memory_limit.into()),
    ("node_metrics", "disk_space_available_limit_bytes", Sum, "Free space below which the alarm is raised", |process| process.resources.disk_free_limit.into()),
    ("node_metrics", "process_max_fds", Sum, "The limit on file descriptors", |process| process.most_descriptors.into()),
    ("node_metrics", "erlang_uptime_seconds", Sum, "Time since the broker started", |process| Value::seconds(process.uptime)),
    ("", "/process_start_time_seconds", Sum, "When the broker started", |process| (process.started_at / 1000).into()),
    ("", "alarms_memory_used_watermark", Sum, "1 during the memory alarm", |process| process.resources.is_low_on_memory().into()),
    ("", "alarms_free_disk_space_watermark", Sum, "1 during the disk alarm", |process| process.resources.is_low_on_disk().into()),
    ("", "alarms_file_descriptor_limit", Sum, "1 while 90% of descriptors are open",
        |process| (process.descriptors >= process.most_descriptors / 10 * 9).into()),
    ("", "unreachable_cluster_peers_count", Sum, "Other nodes that do not answer. There are no others", |_| Value::Whole(0)),
];

#[rustfmt::skip]
const SYNCS: &[Metric<SyncTimes>] = &[
    ("node_persister_metrics", "io_sync_ops_total", Sum, "Syncs of the journal", |times| times.counts.iter().sum::<u64>().into()),
    ("node_persister_metrics", "io_sync_time_seconds_total", Sum, "Time spent writing and syncing the journal", |times| times.total.as_secs_f64().into()),
];

/// A protocol, with how many logins succeeded and how many failed.
#[rustfmt::skip]
const LOGINS: &[Metric<(&str, u64, u64)>] = &[
    ("auth_attempt_metrics", "auth_attempts_total", Omitted, "Attempts to log in", |(_, succeeded, failed)| (succeeded + failed).into()),
    ("auth_attempt_metrics", "auth_attempts_succeeded_total", Omitted, "Logins that succeeded", |(_, succeeded, _)| (*succeeded).into()),
    ("auth_attempt_metrics", "auth_attempts_failed_total", Omitted, "Logins that were refused", |(_, _, failed)| (*failed).into()),
];

pub(super) fn write(scrape: &mut Scrape<'_>, endpoint: &str) {
    let management = &*scrape.call.management;
    let broker = &management.broker;
    write_identity(scrape, endpoint);
    let process = Process {
        resources: broker.alarms.resources(),
        descriptors: process::open_descriptors(),
        most_descriptors: process::descriptor_limit(),
        started_at: management.started_at.as_millis(),
        uptime: management.uptime().get(),
    };
    scrape.write_one(PROCESS, process);
    write_churn(scrape, broker.churn());
    let logins = login::by_protocol(broker)
        .map(|(protocol, logins)| (protocol, logins.succeeded.load(Relaxed), logins.failed.load(Relaxed)));
    scrape.write_each(LOGINS, &logins, |(protocol, ..)| Labels::new(&[("protocol", protocol)]));
    scrape.write_one(SYNCS, broker.store().sync_times());
    if scrape.detail != Detail::Chosen {
        write_sync_times(scrape, &broker.store().sync_times());
        write_certificates(scrape, management);
        let text = scrape.text.metric("leveret_memory_bytes", "Memory in use, by what holds it");
        for (kind, bytes) in nodes::memory_by_kind(broker) {
            text.sample(&Labels::new(&[("kind", kind)]), bytes.into());
        }
        let text =
            scrape.text.metric("leveret_log_lines_dropped_total", "Lines that a log was too slow or unable to take");
        text.sample(&Labels::default(), (management.node.dropped_log_lines)().into());
    }
}

fn write_identity(Scrape { call, text, .. }: &mut Scrape<'_>, endpoint: &str) {
    let identity = Labels::new(&[
        ("rabbitmq_node", call.node_name()),
        ("rabbitmq_cluster", &call.broker().cluster_name()),
        ("rabbitmq_cluster_permanent_id", &format!("leveret-{}", call.node_name())),
        ("rabbitmq_endpoint", endpoint),
    ]);
    text.metric("/rabbitmq_identity_info", "The node and its cluster").sample(&identity, Value::Whole(1));
    let versions =
        [("rabbitmq_version", RABBITMQ_VERSION), ("erlang_version", ERLANG_VERSION), ("leveret_version", VERSION)];
    text.metric("/rabbitmq_build_info", "Versions").sample(&Labels::new(&versions), Value::Whole(1));
}

fn write_churn(scrape: &mut Scrape<'_>, churn: &Churn) {
    if !scrape.wants("connection_churn_metrics") {
        return;
    }
    for (name, help, total) in [
        ("connections_opened_total", "Connections opened", &churn.connections_opened),
        ("connections_closed_total", "Connections closed", &churn.connections_closed),
        ("channels_opened_total", "Channels opened", &churn.channels_opened),
        ("channels_closed_total", "Channels closed", &churn.channels_closed),
        ("queues_declared_total", "Queue declarations", &churn.queues_declared),
        ("queues_created_total", "Queues created", &churn.queues_created),
        ("queues_deleted_total", "Queues deleted", &churn.queues_deleted),
    ] {
        scrape.text.metric(name, help).sample(&Labels::default(), total.load(Relaxed).into());
    }
}

fn write_sync_times(scrape: &mut Scrape<'_>, times: &SyncTimes) {
    let bounds = SyncTimes::BOUNDS_MICROS.map(|micros| (micros as f64 / 1e6).to_string());
    let histogram = Histogram { bounds: &bounds, counts: &times.counts, sum: times.total.as_secs_f64() };
    let help = "Time to write and sync one batch of the journal";
    scrape.text.histogram("leveret_sync_duration_seconds", help, &[], histogram);
}

fn write_certificates(scrape: &mut Scrape<'_>, management: &Management) {
    let mut earliest = BTreeMap::new();
    for (protocol, certificates) in management.node.certificates.by_protocol() {
        for certificate in certificates {
            let kind = if certificate.is_authority { "cacertfile" } else { "certfile" };
            let time = earliest.entry((protocol, kind, certificate.file)).or_insert(certificate.expires_at);
            *time = certificate.expires_at.min(*time);
        }
    }
    let help = "When the first certificate in a file expires";
    let text = scrape.text.metric("leveret_certificate_expiry_timestamp_seconds", help);
    for ((protocol, kind, file), time) in earliest {
        let labels = Labels::new(&[("protocol", protocol), ("kind", kind), ("file", &file.to_string_lossy())]);
        text.sample(&labels, time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().into());
    }
}
