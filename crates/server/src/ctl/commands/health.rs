//! Health checks. Each exits with 0 only if all is well.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};

use serde_json::Value;

use super::node::{alarms, listeners, node};
use super::process;
use crate::ctl::call::{Call, Problem};
use crate::ctl::output::{cell_text, join};
use crate::ctl::{Command, Output};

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
        run: |call| {
            Ok(Output::Success(format!(
                "RabbitMQ on node {} is fully booted and running",
                cell_text(&node(call)?["name"])
            )))
        },
    },
    Command {
        name: "check_alarms",
        about: "Check that no memory or disk alarm is raised",
        parameters: &[],
        banner: "Checking for alarms",
        run: check_alarms,
    },
    Command {
        name: "check_local_alarms",
        about: "The same as check_alarms",
        parameters: &[],
        banner: "Checking for alarms",
        run: check_alarms,
    },
    Command {
        name: "node_health_check",
        about: "Check that the broker serves, and that no alarm is raised",
        parameters: &[],
        banner: "Checking health",
        run: |call| check_alarms(call).map(|_| Output::Success("Health check passed".into())),
    },
    Command {
        name: "check_virtual_hosts",
        about: "Check that every vhost is running",
        parameters: &[],
        banner: "Checking if all vhosts are running",
        run: |call| running(call, "All vhosts are running"),
    },
    Command {
        name: "check_port_connectivity",
        about: "Check that every listener accepts a connection",
        parameters: &[],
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
        name: "check_if_node_is_quorum_critical",
        about: "Check that stopping costs no other node its quorum; there is no other",
        parameters: &[],
        banner: "",
        run: |call| running(call, ALONE),
    },
    Command {
        name: "await_online_quorum_plus_one",
        about: "Wait for other replicas; a single node has none to wait for",
        parameters: &[],
        banner: "",
        run: |call| running(call, ALONE),
    },
    Command {
        name: "rebalance",
        about: "Spread queues over the nodes; a single node has nothing to move",
        parameters: &[
            ("[type]", "all, classic, quorum or stream"),
            ("--vhost-pattern=", "Which vhosts"),
            ("--queue-pattern=", "Which queues"),
        ],
        banner: "",
        run: |call| running(call, ALONE),
    },
];

const ALONE: &str = "This is a single node, so there is nothing to do";

fn running(call: &Call, message: &str) -> Result<Output, Problem> {
    node(call).map(|_| Output::Success(message.into()))
}

fn ping(call: &Call) -> Result<Output, Problem> {
    match call.client.host() {
        Some(_) => drop(call.get("whoami")?),
        None => drop(process::status(call)?),
    }
    Ok(Output::Success("Ping succeeded".into()))
}

fn check_alarms(call: &Call) -> Result<Output, Problem> {
    match &alarms(&node(call)?)[..] {
        [] => Ok(Output::Success("The node reported no alarms".into())),
        raised => Err(Problem::unavailable(format!("The node reported alarms: {}", raised.join(", ")))),
    }
}

fn check_listener(call: &Call, field: &str, wanted: Value) -> Result<Output, Problem> {
    match listeners(call)?.iter().any(|listener| listener[field] == wanted) {
        true => Ok(Output::Success(format!("A listener for {field} {wanted} is running"))),
        false => Err(Problem::unavailable(format!("No listener for {field} {wanted} is active"))),
    }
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
        let addresses = match call.client.host() {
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
