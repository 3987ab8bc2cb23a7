//! Memory and disk, and the limits that raise their alarms.

use leveret_config::parse_size;
use serde_json::{Value, json};

use super::node::node;
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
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
        about: "Show the memory that the broker uses, which is not broken down further",
        parameters: &[UNIT],
        banner: "Reporting memory breakdown on node {node}",
        run: |call| {
            let used = &node(call)?["mem_used"];
            let text = format!("other_system: {} (100.0%)", in_unit(call, used)?);
            Ok(Output::Document { text, json: json!({ "other_system": { "bytes": used, "percentage": 100.0 } }) })
        },
    },
];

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
