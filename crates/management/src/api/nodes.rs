//! The one node, and the limits that raise its alarms.

use leveret_core::broker::Broker;
use leveret_store::MemoryUse;
use serde::Deserialize;

use super::features::BUILT_IN_PLUGINS;
use super::overview::{write_contexts, write_exchange_types, write_versions};
use crate::http::{Call, Error, Reply, Result};
use crate::json::Row;
use crate::process;
use crate::stats::{History, Subject, figures};

macro_rules! with_details {
    ($($name:literal),*) => { [$(($name, concat!($name, "_details"))),*] };
}

/// RabbitMQ no longer counts these. It gives them as 0, since collectors stop at a field that is missing.
#[rustfmt::skip]
const RETIRED_FIGURES: &[(&str, &str)] = &with_details![
    "sockets_used", "io_read_count", "io_read_bytes", "io_read_avg_time", "io_write_count", "io_write_bytes",
    "io_write_avg_time", "io_sync_count", "io_sync_avg_time", "io_seek_count", "io_seek_avg_time", "io_reopen_count",
    "msg_store_read_count", "msg_store_write_count", "queue_index_read_count", "queue_index_write_count"
];

fn write_settings(call: &Call, row: &mut Row<'_>) {
    let node = &call.management.node;
    row.put("db_dir", node.data_dir.to_string_lossy())
        .put("config_files", Vec::from_iter(node.config_files.iter().map(|file| file.to_string_lossy())))
        .put("log_files", &node.log_files)
        .put("max_message_size", call.broker().config().max_message_bytes)
        .put("mem_calculation_strategy", "rss")
        .put("rates_mode", "basic")
        .put("enabled_plugins", BUILT_IN_PLUGINS)
        .list("auth_mechanisms", &node.auth_mechanisms, |name, row| {
            row.put("name", name).put("description", format_args!("SASL {name}")).put("enabled", true);
        });
    write_exchange_types(call, row);
    write_contexts(call, row);
}

/// What is charged for each use, and last what the process takes beyond that: its code, its threads' stacks, and what
/// the allocator keeps.
pub(crate) fn memory_by_kind(broker: &Broker) -> Vec<(&'static str, u64)> {
    let used = |(purpose, name)| (name, broker.store().account().used(purpose) as u64);
    let mut kinds = Vec::from(MemoryUse::ALL.map(used));
    let charged: u64 = kinds.iter().map(|(_, bytes)| bytes).sum();
    kinds.push(("other_system", broker.alarms.resources().memory_used.saturating_sub(charged)));
    kinds
}

fn write(call: &Call, row: &mut Row<'_>) {
    let resources = call.broker().alarms.resources();
    write_versions(row.put("name", call.node_name()));
    row.put("type", "disc")
        .put("running", true)
        .put("being_drained", call.broker().is_stopping())
        .put("os_pid", std::process::id().to_string())
        .put("uptime", call.management.uptime())
        .put("processors", std::thread::available_parallelism().map_or(1, usize::from))
        .put("mem_total", resources.memory_total)
        .put("mem_limit", resources.memory_limit)
        .object("memory", |row| {
            for (kind, bytes) in memory_by_kind(call.broker()) {
                row.put(kind, bytes);
            }
        })
        .put("log_lines_dropped", (call.management.node.dropped_log_lines)())
        .put("mem_alarm", resources.is_low_on_memory())
        .put("disk_free_limit", resources.disk_free_limit)
        .put("disk_free_alarm", resources.is_low_on_disk())
        .put("fd_total", process::descriptor_limit());
    write_settings(call, row);
    // Tools require these, which describe Erlang and clusters.
    row.put("run_queue", 0).put("proc_used", 0).put("proc_total", 0);
    for name in ["partitions", "cluster_links", "applications"] {
        row.put(name, [(); 0]);
    }
    row.put("sockets_total", 0);
    for (name, details) in RETIRED_FIGURES {
        row.put(name, 0).object(details, |row| {
            row.put("rate", 0.0);
        });
    }
    call.put_figures(row, &[Subject::Broker], figures::resources(call.broker()));
    call.put_figures(row, &[Subject::Broker], figures::churn(call.broker()));
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    call.list([call.node_name()], |name| (*name).into(), |_, row| write(call, row))
}

/// Refuses a path that names another node.
pub(super) fn require_this(call: &Call) -> Result<()> {
    if call.optional("node").is_none_or(|name| name == call.node_name()) { Ok(()) } else { Err(Error::not_found()) }
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    require_this(call)?;
    call.one(|row| write(call, row))
}

/// Forgets the samples that rates come from. Counts stay.
pub(crate) fn reset_history(call: &Call) -> Result<Reply> {
    require_this(call)?;
    *call.management.history.write() = History::default();
    Ok(Reply::no_content())
}

pub(crate) fn put_log_level(call: &Call) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Logging {
        level: String,
    }
    let set = call.management.node.set_log_level.as_ref().ok_or_else(Error::not_found)?;
    set(&call.json::<Logging>()?.level).map_err(Error::bad_request)?;
    Ok(Reply::no_content())
}

/// Fractions are of the total memory, for the disk too, as in RabbitMQ.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Limits {
    memory_limit: Option<u64>,
    memory_fraction: Option<f64>,
    disk_free_limit: Option<u64>,
    disk_free_fraction: Option<f64>,
    monitors_disk: Option<bool>,
}

pub(crate) fn put_limits(call: &Call) -> Result<Reply> {
    let given = call.json::<Limits>()?;
    let total = call.broker().alarms.resources().memory_total;
    let bytes = |name, limit, fraction, most| match (limit, fraction) {
        (limit, None) => Ok(limit),
        (None, Some(fraction)) if (0.0..=most).contains(&fraction) => Ok(Some((total as f64 * fraction) as u64)),
        (None, Some(_)) => Err(Error::bad_request(format!("{name}_fraction must be from 0 to {most}"))),
        (Some(_), Some(_)) => Err(Error::bad_request(format!("give either {name}_limit or {name}_fraction"))),
    };
    let memory = bytes("memory", given.memory_limit, given.memory_fraction, 1.0)?;
    let disk = bytes("disk_free", given.disk_free_limit, given.disk_free_fraction, 1e9)?;
    call.broker().update_resources(|resources| {
        resources.memory_limit = memory.unwrap_or(resources.memory_limit);
        resources.disk_free_limit = disk.unwrap_or(resources.disk_free_limit);
        resources.monitors_disk = given.monitors_disk.unwrap_or(resources.monitors_disk);
    });
    Ok(Reply::no_content())
}
