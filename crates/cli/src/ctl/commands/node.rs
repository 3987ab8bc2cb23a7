//! The node: its status and its feature flags.

use leveret_client::http::Error;
use leveret_core::{RABBITMQ_VERSION, VERSION};
use leveret_management::BUILT_IN_PLUGINS;
use serde_json::{Value, json};

use super::listings;
use super::resources::{UNIT, in_unit, memory_by_kind};
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem, print};
use crate::output::rabbitmqctl::{Format, Output, cell_text};
use crate::output::{join, printable};

pub(super) const NO_ALARMS: &str = "Node {node} reported no alarms, local or clusterwide";

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "status",
        about: "Show versions, alarms, memory, disk, totals and listeners",
        parameters: &[UNIT],
        banner: "",
        run: status,
    },
    Command {
        name: "report",
        about: "Show the status and every listing, for a request for help",
        parameters: &[],
        banner: "Reporting server status of node {node}",
        run: report,
    },
    Command {
        name: "cluster_status",
        about: "Show the one node that there is",
        parameters: &[],
        banner: "",
        run: cluster_status,
    },
    Command {
        name: "version",
        about: "Print the version of RabbitMQ that this program stands in for",
        parameters: &[],
        banner: "",
        run: |_| Ok(Output::value(RABBITMQ_VERSION.into())),
    },
    Command {
        name: "server_version",
        about: "Print the version of RabbitMQ that the broker stands in for",
        parameters: &[],
        banner: "",
        run: |call| Ok(Output::value(call.get("overview")?["rabbitmq_version"].take())),
    },
    Command {
        name: "listeners",
        about: "List the listeners",
        parameters: &[],
        banner: "",
        run: |call| {
            let listeners = listeners(call)?;
            Ok(Output::Document { text: describe(&listeners), json: json!({ "result": "ok", "listeners": listeners }) })
        },
    },
    Command {
        name: "alarms",
        about: "List the alarms that are raised",
        parameters: &[],
        banner: "",
        run: |call| {
            let alarms = alarms(&node(call)?);
            let name = call.node_name()?;
            let text =
                if alarms.is_empty() { call.with_node_name(NO_ALARMS, str::to_owned)? } else { alarms.join("\n") };
            Ok(Output::Document { text, json: json!({ "result": "ok", "node": name, "alarms": alarms }) })
        },
    },
    Command {
        name: "set_cluster_name",
        about: "Set the name that clients and tools see",
        parameters: &[("name", "The new name")],
        banner: "Setting cluster name to {name}",
        run: |call| call.put("cluster-name", json!({ "name": call.text("name") })),
    },
    Command {
        name: "list_feature_flags",
        about: "List feature flags, which are all enabled",
        parameters: &[("[columns...]", "name, state, stability, provided_by, desc or doc_url")],
        banner: "Listing feature flags",
        run: |call| {
            let columns = Some(call.all("columns")).filter(|columns| !columns.is_empty());
            Ok(Output::table(&call.list("feature-flags")?, &columns.unwrap_or(vec!["name", "state"])))
        },
    },
    Command {
        name: "enable_feature_flag",
        about: "Succeed if a feature flag is enabled",
        parameters: &[("name", "A flag, or all"), ("-o/--opt-in", "Not needed"), ("-e/--experimental", "Not needed")],
        banner: "Enabling feature flag \"{name}\"",
        run: enable_feature_flag,
    },
];

pub(super) fn node(call: &Call) -> Result<Value, Problem> {
    Ok(call.list("nodes")?.into_iter().next().unwrap_or_default())
}

pub(super) fn listeners(call: &Call) -> Result<Vec<Value>, Problem> {
    listeners_in(&call.get("overview")?)
}

/// The API calls their address `ip_address`, and rabbitmqctl `interface`.
fn listeners_in(overview: &Value) -> Result<Vec<Value>, Problem> {
    let mut listeners: Vec<Value> = serde_json::from_value(overview["listeners"].clone()).map_err(Error::from)?;
    for listener in listeners.iter_mut().filter_map(Value::as_object_mut) {
        listener.insert("interface".into(), listener.get("ip_address").cloned().into());
    }
    Ok(listeners)
}

fn describe(listeners: &[Value]) -> String {
    let line = |listener: &Value| {
        let [interface, port, protocol] = ["interface", "port", "protocol"].map(|field| cell_text(&listener[field]));
        let purpose = match protocol.as_str() {
            "amqp" => "AMQP 0-9-1",
            "amqp/ssl" => "AMQP 0-9-1 over TLS",
            "http" => "HTTP API",
            "https" => "HTTP API over TLS (HTTPS)",
            _ => "Prometheus exporter API",
        };
        format!("Interface: {interface}, port: {port}, protocol: {protocol}, purpose: {purpose}")
    };
    join(listeners.iter().map(line), "\n")
}

pub(super) fn alarms(node: &Value) -> Vec<&'static str> {
    let kinds = [("mem_alarm", "memory"), ("disk_free_alarm", "disk")];
    kinds.into_iter().filter(|(field, _)| node[field] == true).map(|(_, kind)| kind).collect()
}

fn status(call: &Call) -> Result<Output, Problem> {
    let node = node(call)?;
    let overview = call.get("overview")?;
    let listeners = listeners_in(&overview)?;
    let alarms = alarms(&node);
    let totals = &overview["object_totals"];
    let pid = cell_text(&node["os_pid"]);
    let uptime = node["uptime"].as_u64().unwrap_or_default() / 1000;
    let version = overview["leveret_version"].as_str().unwrap_or(VERSION);
    let vhosts = call.list("vhosts?columns=name")?.len();
    let size = |field: &str| in_unit(call, &node[field]);
    let text = [
        format!("Runtime\n\nOS PID: {pid}\nUptime (seconds): {uptime}\nLeveret version: {version}"),
        format!(
            "RabbitMQ version: {}\nNode name: {}",
            cell_text(&overview["rabbitmq_version"]),
            cell_text(&node["name"])
        ),
        format!("\nAlarms\n\n{}", if alarms.is_empty() { "(none)".into() } else { alarms.join("\n") }),
        format!("\nMemory\n\nTotal memory used: {}\nMemory high watermark: {}", size("mem_used")?, size("mem_limit")?),
        format!("\n{}", memory_by_kind(call, &node)?.0),
        format!("\nFile Descriptors\n\nTotal: {}, limit: {}", node["fd_used"], node["fd_total"]),
        format!("\nFree Disk Space\n\nLow free disk space watermark: {}", size("disk_free_limit")?),
        format!("Free disk space: {}", size("disk_free")?),
        format!("\nTotals\n\nConnection count: {}\nQueue count: {}", totals["connections"], totals["queues"]),
        format!("Virtual host count: {vhosts}\n\nListeners\n\n{}", describe(&listeners)),
    ];
    let mut memory = json!({ "strategy": "rss", "total": { "rss": node["mem_used"] } });
    for (kind, bytes) in node["memory"].as_object().into_iter().flatten() {
        memory[kind] = bytes.clone();
    }
    let json = json!({
        "pid": pid.parse::<u32>().ok(),
        "uptime": uptime,
        "product_name": "Leveret",
        "product_version": version,
        "rabbitmq_version": overview["rabbitmq_version"],
        "is_under_maintenance": false,
        "active_plugins": BUILT_IN_PLUGINS,
        "alarms": Vec::from_iter(alarms.iter().map(|kind| json!({ "type": "resource_limit", "resource": kind, "node": node["name"] }))),
        "memory": memory,
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "file_descriptors": { "total_used": node["fd_used"], "total_limit": node["fd_total"] },
        "disk_free": node["disk_free"],
        "disk_free_limit": node["disk_free_limit"],
        "totals": { "virtual_host_count": vhosts, "connection_count": totals["connections"], "queue_count": totals["queues"] },
        "listeners": listeners,
    });
    Ok(Output::Document { text: text.join("\n"), json })
}

fn report(call: &Call) -> Result<Output, Problem> {
    let mut sections = vec![("Status".to_owned(), status(call)?), ("Cluster status".into(), cluster_status(call)?)];
    sections.extend(listings::all(call)?);
    for (title, output) in sections {
        print(&format!("\n{} ...\n{}", printable(&title), output.render(Format::Table, true, false)))?;
    }
    Ok(Output::Nothing)
}

fn cluster_status(call: &Call) -> Result<Output, Problem> {
    let overview = call.get("overview")?;
    let [cluster, name] = ["cluster_name", "node"].map(|field| cell_text(&overview[field]));
    Ok(Output::Document {
        text: format!("Basics\n\nCluster name: {cluster}\n\nDisk Nodes\n\n{name}\n\nRunning Nodes\n\n{name}"),
        json: json!({ "cluster_name": cluster, "disk_nodes": [name], "running_nodes": [name], "partitions": {} }),
    })
}

fn enable_feature_flag(call: &Call) -> Result<Output, Problem> {
    let name = call.text("name");
    let flags = call.list("feature-flags")?;
    let is_enabled = name == "all" || flags.iter().any(|flag| flag["name"] == name && flag["state"] == "enabled");
    if is_enabled { Ok(Output::Nothing) } else { Err(call.missing("Feature flag \"{name}\"")) }
}
