//! Memory and disk, and the limits that raise their alarms.

use std::cmp::Reverse;

use leveret_config::parse_size;
use serde_json::{Value, json};

use super::node::node;
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::printable;
use crate::output::rabbitmqctl::Output;

pub(super) const UNIT: (&str, &str) = ("--unit=", "bytes, kb, mb, gb or tb");

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "set_vm_memory_high_watermark",
        about: "Set the memory at which publishers are held, until the next start",
        parameters: &[
            ("limit", "A fraction of the memory, such as 0.6, or the word absolute"),
            ("[size]", "After absolute: such as 2GiB"),
        ],
        banner: "Setting memory threshold",
        run: set_memory_limit,
    },
    Command {
        name: "set_disk_free_limit",
        about: "Set the free disk space at which publishers are held, until the next start",
        parameters: &[
            ("limit", "A size, such as 1GB, or the word mem_relative"),
            ("[fraction]", "After mem_relative: a multiple of the memory"),
        ],
        banner: "Setting disk free limit",
        run: set_disk_limit,
    },
    Command {
        name: "deactivate_free_disk_space_monitoring",
        about: "Raise no disk alarm, until the next start",
        parameters: &[],
        banner: "Deactivating free disk space monitoring on node {node}",
        run: |call| call.put("leveret/limits", json!({ "monitors_disk": false })),
    },
    Command {
        name: "activate_free_disk_space_monitoring",
        about: "Raise the disk alarm again when space is short",
        parameters: &[],
        banner: "[Re-]activating free disk space monitoring on node {node}",
        run: |call| call.put("leveret/limits", json!({ "monitors_disk": true })),
    },
    Command {
        name: "memory_breakdown",
        about: "Show what holds the broker's memory",
        parameters: &[UNIT],
        banner: "Reporting memory breakdown on node {node}",
        run: |call| {
            let (text, json) = memory_by_kind(call, &node(call)?)?;
            Ok(Output::Document { text, json })
        },
    },
];

/// What holds the node's memory, the largest first, as text and as JSON.
pub(super) fn memory_by_kind(call: &Call, node: &Value) -> Result<(String, Value), Problem> {
    let mut kinds = Vec::from_iter(node["memory"].as_object().into_iter().flatten());
    kinds.sort_by_key(|(_, bytes)| Reverse(bytes.as_u64()));
    let total: f64 = kinds.iter().filter_map(|(_, bytes)| bytes.as_f64()).sum();
    let mut lines = Vec::new();
    let mut json = json!({});
    for (kind, bytes) in kinds {
        let percentage = (bytes.as_f64().unwrap_or_default() / total.max(1.0) * 10_000.0).round() / 100.0;
        lines.push(format!("{}: {} ({percentage:.2}%)", printable(kind), in_unit(call, bytes)?));
        json[kind] = json!({ "bytes": bytes, "percentage": percentage });
    }
    Ok((lines.join("\n"), json))
}

/// A number of bytes in the unit that the caller has chosen, or else in one that suits it.
pub(super) fn in_unit(call: &Call, bytes: &Value) -> Result<String, Problem> {
    const UNITS: [[&str; 2]; 5] =
        [["bytes", "bytes"], ["kb", "kilobytes"], ["mb", "megabytes"], ["gb", "gigabytes"], ["tb", "terabytes"]];
    let bytes = bytes.as_u64().unwrap_or_default();
    let Some(unit) = call.optional("unit") else { return Ok(bytesize::ByteSize(bytes).to_string()) };
    match UNITS.iter().position(|names| names.contains(&unit.to_lowercase().as_str())) {
        Some(0) => Ok(format!("{bytes} {unit}")),
        Some(power) => Ok(format!("{:.4} {unit}", bytes as f64 / 1000_f64.powi(power as i32))),
        None => Err(Problem::usage(format!("unit '{unit}' is not supported. Please use one of: bytes, mb, gb"))),
    }
}

fn size(call: &Call, name: &str) -> Result<u64, Problem> {
    parse_size(call.text(name)).map_err(Problem::data)
}

fn fraction(call: &Call, name: &str, most: f64) -> Result<f64, Problem> {
    let fraction = Some(call.parse(name)?).filter(|fraction| (0.0..=most).contains(fraction));
    fraction.ok_or_else(|| Problem::data(format!("the {name} is not between 0 and {most}")))
}

fn set_memory_limit(call: &Call) -> Result<Output, Problem> {
    let limit = match call.text("limit") {
        "absolute" => json!({ "memory_limit": size(call, "size")? }),
        _ => json!({ "memory_fraction": fraction(call, "limit", 1.0)? }),
    };
    call.put("leveret/limits", limit)
}

fn set_disk_limit(call: &Call) -> Result<Output, Problem> {
    let limit = match call.text("limit") {
        "mem_relative" => json!({ "disk_free_fraction": fraction(call, "fraction", 1000.0)? }),
        _ => json!({ "disk_free_limit": size(call, "limit")? }),
    };
    call.put("leveret/limits", limit)
}
