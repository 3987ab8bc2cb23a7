//! Commands about clusters that scripts run on any node, answered for a node that is alone.

use std::time::Duration;

use serde_json::{Value, json};

use super::NAME;
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::rabbitmqctl::Output;

const USUAL_WAIT: Duration = Duration::from_secs(300);
const NOTHING_TO_DO: &str = "This is a single node, so there is nothing to do";

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "await_online_nodes",
        about: "Wait until this many nodes are online; there is one",
        parameters: &[("count", "How many")],
        banner: "Will wait for at least {count} nodes to join the cluster",
        run: await_nodes,
    },
    Command {
        name: "has_reached_target_cluster_size",
        about: "Check that every node has joined; there is no other",
        parameters: &[],
        banner: "Checking if target cluster size has been reached on node {node}",
        run: |call| call.succeed("Target cluster size has been reached on node {node}"),
    },
    Command {
        name: "check_if_node_is_quorum_critical",
        about: "Check that stopping costs no other node its quorum; there is no other",
        parameters: &[],
        banner: "Checking if node {node} is critical for quorum of any queues/streams",
        run: |call| {
            call.succeed("Node {node} seems to be the only one in a single node cluster, the check does not apply")
        },
    },
    Command {
        name: "check_if_node_is_mirror_sync_critical",
        about: "Check that stopping costs no mirrored queue its messages; no queue is mirrored",
        parameters: &[],
        banner: "",
        run: |call| call.succeed("ok"),
    },
    Command {
        name: "check_if_new_quorum_queue_replicas_have_finished_initial_sync",
        about: "Check that no replica is catching up; there are none",
        parameters: &[],
        banner: "Checking if node {node} runs promotable replicas of any queues",
        run: |call| call.succeed("Node {node} reported no queues with promotable replicas"),
    },
    Command {
        name: "check_for_quorum_queues_without_an_elected_leader",
        about: "Check that quorum queues have a leader; this node leads them all",
        parameters: &[("[pattern]", "Which queues"), ("--across-all-vhosts", "In every vhost")],
        banner: "Checking leader replicas of quorum queues matching '{pattern}' in vhost {vhost}",
        run: |call| call.succeed("Node {node} reported all quorum queue as having responsive leader replicas"),
    },
    Command {
        name: "check_if_cluster_has_classic_queue_mirroring_policy",
        about: "Check that no policy asks for mirroring; Leveret refuses those that do",
        parameters: &[],
        banner: "Checking if cluster has any classic queue mirroring policy",
        run: |call| call.succeed("Cluster reported no policies that enable classic queue mirroring"),
    },
    Command {
        name: "await_online_quorum_plus_one",
        about: "Wait for other replicas; a single node has none to wait for",
        parameters: &[],
        banner: "",
        run: |call| call.succeed(NOTHING_TO_DO),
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
        run: |call| call.succeed(NOTHING_TO_DO),
    },
    Command {
        name: "post_upgrade",
        about: "The same as rebalance",
        parameters: &[],
        banner: "Executing post upgrade tasks",
        run: |call| call.succeed(NOTHING_TO_DO),
    },
    Command {
        name: "quorum_status",
        about: "Show the one member of a quorum queue",
        parameters: &[NAME],
        banner: "Status of quorum queue {name} on node {node}",
        run: |call| {
            let queue = queue_of_type(call, "quorum")?;
            let member = json!({ "Node Name": queue["node"], "Raft State": "leader", "Membership": "voter" });
            Ok(Output::table(&[member], &["Node Name", "Raft State", "Membership"]))
        },
    },
    Command {
        name: "stream_status",
        about: "Show the one member of a stream",
        parameters: &[NAME],
        banner: "Status of stream {name} on node {node}",
        run: |call| {
            let mut stream = queue_of_type(call, "stream")?;
            stream["role"] = "writer".into();
            Ok(Output::table(&[stream], &["role", "node", "messages", "readers=consumers"]))
        },
    },
];

fn await_nodes(call: &Call) -> Result<Output, Problem> {
    let count: u32 = call.text("count").parse().map_err(|_| Problem::usage("the count is not a whole number"))?;
    let node = call.node_name()?;
    if count <= 1 {
        return Ok(Output::Nothing);
    }
    // No other node can join, so there is no use in waiting out the time.
    let seconds = call.timeout.unwrap_or(USUAL_WAIT).as_secs();
    Err(Problem::failed(format!("Not enough nodes would join {node}'s cluster in {seconds} s: Leveret is one node")))
}

fn queue_of_type(call: &Call, wanted: &str) -> Result<Value, Problem> {
    let queue = call.queue()?;
    match queue["type"].as_str().unwrap_or_default() {
        kind if kind == wanted => Ok(queue),
        kind => Err(Problem::unavailable(format!("Cannot get {wanted} status of a {kind} queue"))),
    }
}
