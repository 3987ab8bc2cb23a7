//! The one node, and the limits that raise its alarms.

use serde::Deserialize;

use super::features::BUILT_IN_PLUGINS;
use super::overview::write_versions;
use crate::http::{Call, Error, Reply, Result};
use crate::json::Row;
use crate::process;
use crate::stats::{Subject, figures};

fn write(call: &Call, row: &mut Row<'_>) {
    let resources = call.broker().alarms.resources();
    write_versions(row.put("name", call.node_name()));
    row.put("type", "disc")
        .put("running", true)
        .put("being_drained", call.broker().is_stopping())
        .put("os_pid", std::process::id().to_string())
        .put("uptime", call.management.uptime())
        .put("processors", std::thread::available_parallelism().map_or(1, usize::from))
        .put("mem_used", resources.memory_used)
        .put("mem_total", resources.memory_total)
        .put("mem_limit", resources.memory_limit)
        .put("mem_alarm", resources.is_low_on_memory())
        .put("disk_free", resources.disk_free)
        .put("disk_free_limit", resources.disk_free_limit)
        .put("disk_free_alarm", resources.is_low_on_disk())
        .put("fd_used", process::open_descriptors())
        .put("fd_total", process::descriptor_limit())
        .put("max_message_size", call.broker().config().max_message_bytes)
        .put("rates_mode", "basic")
        .put("enabled_plugins", BUILT_IN_PLUGINS);
    // Tools require these, which describe Erlang and clusters.
    row.put("run_queue", 0).put("proc_used", 0).put("proc_total", 0);
    for name in ["partitions", "cluster_links", "applications"] {
        row.put(name, [(); 0]);
    }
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
}

pub(crate) fn put_limits(call: &Call) -> Result<Reply> {
    let (given, total) = (call.json::<Limits>()?, call.broker().alarms.resources().memory_total);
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
    });
    Ok(Reply::no_content())
}
