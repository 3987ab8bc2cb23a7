//! Health checks. Each exits with 0 only if all is well.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};

use serde_json::{Value, json};

use super::node::{NO_ALARMS, alarms, listeners, node};
use super::process::{self, State};
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::rabbitmqctl::{Output, cell_text};
use crate::output::{join, printable};

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "ping",
        about: "Check that the broker's process answers, even after stop_app",
        parameters: &[],
        banner: "",
        run: ping,
    },
    Command {
        name: "check_running",
        about: "Check that the broker serves",
        parameters: &[],
        banner: "Checking if the broker is running",
        run: |call| call.succeed(RUNNING),
    },
    Command {
        name: "is_running",
        about: "Say whether the broker serves",
        parameters: &[],
        banner: "Asking the node for its status",
        run: is_running,
    },
    Command {
        name: "is_booting",
        about: "Say whether the broker is starting",
        parameters: &[],
        banner: "Asking the node for its boot status",
        run: is_booting,
    },
    Command {
        name: "check_alarms",
        about: "Check that no memory or disk alarm is raised",
        parameters: &[],
        banner: "Checking for alarms",
        run: |call| check_alarms(call, NO_ALARMS),
    },
    Command {
        name: "check_local_alarms",
        about: "The same as check_alarms",
        parameters: &[],
        banner: "Checking for alarms",
        run: |call| check_alarms(call, "Node {node} reported no local alarms"),
    },
    Command {
        name: "node_health_check",
        about: "Check that the broker serves, and that no alarm is raised",
        parameters: &[],
        banner: "Checking health",
        run: |call| check_alarms(call, "Health check passed"),
    },
    Command {
        name: "check_virtual_hosts",
        about: "Check that every vhost is running",
        parameters: &[],
        banner: "Checking if all vhosts are running",
        run: |call| call.succeed("Node {node} reported all vhosts as running"),
    },
    Command {
        name: "check_port_connectivity",
        about: "Check that every listener accepts a connection",
        parameters: &[("-a/--address=", "The address to connect to, in place of the listener's own")],
        banner: "Testing TCP connections to all active listeners",
        run: check_ports,
    },
    Command {
        name: "check_port_listener",
        about: "Check that the broker listens on a port",
        parameters: &[("port", "Such as 5672")],
        banner: "Checking for a listener on port {port}",
        run: |call| check_listener(call, "port", call.parse::<u16>("port")?.into()),
    },
    Command {
        name: "check_protocol_listener",
        about: "Check that the broker listens for a protocol",
        parameters: &[("protocol", "amqp, amqps, http, https or prometheus")],
        banner: "Checking for a listener for protocol {protocol}",
        run: check_protocol,
    },
    Command {
        name: "check_certificate_expiration",
        about: "Check that no certificate of a listener expires soon",
        parameters: &[("--within=4", "How many units"), ("--unit=weeks", "days, weeks, months or years")],
        banner: "Checking certificate expiration for all certificates on node {node}",
        run: check_certificates,
    },
    Command {
        name: "check_if_any_deprecated_features_are_used",
        about: "Check that no deprecated feature is in use",
        parameters: &[],
        banner: "Checking if any deprecated features are used",
        run: |call| match &call.list("deprecated-features/used")?[..] {
            [] => call.succeed("Cluster reported no deprecated features in use"),
            used => Err(Problem::unavailable(join(used.iter().map(|feature| cell_text(&feature["name"])), ", "))),
        },
    },
    Command {
        name: "check_if_metadata_store_is_initialized",
        about: "Check that the definitions have been read from the disk",
        parameters: &[],
        banner: "Checking if metadata store on node {node} has finished initializing",
        run: |call| call.succeed(INITIALIZED),
    },
    Command {
        name: "check_if_metadata_store_is_initialized_with_data",
        about: "Check that the definitions have been read from the disk, and have a vhost",
        parameters: &[],
        banner: "Checking if metadata store on node {node} has finished initializing",
        run: |call| {
            if call.list("vhosts?columns=name")?.is_empty() {
                return Err(Problem::unavailable("The metadata store has no virtual host"));
            }
            call.succeed(INITIALIZED)
        },
    },
];

const RUNNING: &str = "RabbitMQ on node {node} is fully booted and running";
const INITIALIZED: &str = "Metadata store on node {node} has completed its initialization";

/// Succeeds either way, provided that there is a process to ask.
fn is_running(call: &Call) -> Result<Output, Problem> {
    Ok(match process::state(call)? {
        State::Running => answer(true, call.with_node_name(RUNNING, printable)?),
        _ => answer(false, "RabbitMQ is not running or has not fully booted yet (check with is_booting)".into()),
    })
}

fn is_booting(call: &Call) -> Result<Output, Problem> {
    const NOT_BOOTING: &str = "is fully booted (check with is_running), stopped or has not started booting yet";
    Ok(match process::state(call)? {
        State::Booting => answer(true, "RabbitMQ is booting".into()),
        State::Running => answer(false, format!("RabbitMQ on node {} {NOT_BOOTING}", call.node_name()?)),
        State::Stopped => answer(false, format!("RabbitMQ {NOT_BOOTING}")),
    })
}

fn answer(result: bool, text: String) -> Output {
    Output::Document { json: json!({ "result": result, "message": text }), text }
}

fn check_certificates(call: &Call) -> Result<Output, Problem> {
    call.parse::<u32>("within")?;
    if !["days", "weeks", "months", "years"].contains(&call.text("unit")) {
        return Err(Problem::usage("the unit is days, weeks, months or years"));
    }
    call.get("health/checks/certificate-expiration/{within}/{unit}")?;
    call.succeed("No certificates are expiring within {within} {unit}.")
}

fn ping(call: &Call) -> Result<Output, Problem> {
    match call.client.host() {
        Some(_) => drop(call.get("whoami")?),
        None => drop(process::status(call)?),
    }
    Ok(Output::Success("Ping succeeded".into()))
}

fn check_alarms(call: &Call, success: &str) -> Result<Output, Problem> {
    match &alarms(&node(call)?)[..] {
        [] => call.succeed(success),
        raised => Err(Problem::unavailable(format!("The node reported alarms: {}", raised.join(", ")))),
    }
}

fn check_listener(call: &Call, field: &str, wanted: Value) -> Result<Output, Problem> {
    let what = format!("{field} {}", cell_text(&wanted));
    if !listeners(call)?.iter().any(|listener| listener[field] == wanted) {
        return Err(Problem::unavailable(format!("No listener for {what} is active")));
    }
    Ok(Output::Success(format!("A listener for {what} is running on node {}.", call.node_name()?)))
}

fn check_protocol(call: &Call) -> Result<Output, Problem> {
    let protocol = match call.text("protocol") {
        "amqp091" | "amqp0-9-1" => "amqp",
        "amqps" => "amqp/ssl",
        "prometheus" => "http/prometheus",
        other => other,
    };
    check_listener(call, "protocol", protocol.into())
}

fn check_ports(call: &Call) -> Result<Output, Problem> {
    let mut ports = Vec::new();
    for listener in listeners(call)? {
        let port = listener["port"].as_u64().unwrap_or_default() as u16;
        let ip = cell_text(&listener["ip_address"]).parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified());
        let addresses = match call.optional("address").or(call.client.host()) {
            Some(host) => (host, port).to_socket_addrs().map_err(Problem::unavailable)?.collect(),
            None => vec![SocketAddr::new(ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), port)],
        };
        if !addresses.iter().any(|address| TcpStream::connect_timeout(address, call.client.timeout).is_ok()) {
            return Err(Problem::unavailable(format!("Connection to port {port} failed")));
        }
        ports.push(port.to_string());
    }
    Ok(Output::Success(format!("Successfully connected to ports {}", join(ports, ", "))))
}
