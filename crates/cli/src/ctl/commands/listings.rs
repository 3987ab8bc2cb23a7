//! The listings whose columns the caller chooses.

use leveret_client::http::encode;
use serde_json::Value;

use super::policies;
use crate::ctl::Command;
use crate::ctl::call::{Call, Problem};
use crate::output::rabbitmqctl::Output;

/// Columns are separated by spaces, each as [`Output::table`] takes it.
struct Listing {
    path: &'static str,
    usual: &'static str,
    others: &'static str,
}

const COLUMNS: (&str, &str) = ("[columns...]", "The columns to show; an unknown one gets the list of them all");

const VHOSTS: Listing = Listing {
    path: "vhosts",
    usual: "name",
    others: "tracing description tags default_queue_type cluster_state protected_from_deletion metadata",
};
const QUEUES: Listing = Listing {
    path: "queues/{vhost}",
    usual: "name messages",
    others: "type durable auto_delete exclusive arguments policy operator_policy effective_policy_definition state \
        messages_ready messages_unacknowledged messages_ram messages_persistent message_bytes message_bytes_ready \
        message_bytes_unacknowledged head_message_timestamp consumers consumer_utilisation memory \
        exclusive_consumer_tag owner_pid=owner_pid_details.name leader=node members online pid \
        exclusive_consumer_pid consumer_capacity messages_ready_ram messages_unacknowledged_ram message_bytes_ram \
        message_bytes_persistent disk_reads disk_writes",
};
const EXCHANGES: Listing =
    Listing { path: "exchanges/{vhost}", usual: "name type", others: "durable auto_delete internal arguments policy" };
const BINDINGS: Listing = Listing {
    path: "bindings/{vhost}",
    usual: "source_name=source source_kind destination_name=destination destination_kind=destination_type routing_key \
        arguments",
    others: "",
};
const CONNECTIONS: Listing = Listing {
    path: "connections",
    usual: "user peer_host peer_port state",
    others: "pid name host port vhost ssl protocol auth_mechanism channels channel_max frame_max timeout \
        client_properties connected_at recv_oct send_oct recv_cnt send_cnt send_pend ssl_protocol ssl_key_exchange \
        ssl_cipher ssl_hash peer_cert_subject peer_cert_issuer peer_cert_validity container_id",
};
const CHANNELS: Listing = Listing {
    path: "channels",
    usual: "pid=name user consumer_count messages_unacknowledged",
    others: "name connection=connection_details.name number vhost state transactional confirm messages_unconfirmed \
        messages_uncommitted acks_uncommitted prefetch_count global_prefetch_count",
};
const CONSUMERS: Listing = Listing {
    path: "consumers/{vhost}",
    usual: "queue_name=queue.name channel_pid=channel_details.name consumer_tag ack_required prefetch_count active \
        arguments",
    others: "activity_status exclusive",
};

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "list_vhosts",
        about: "List vhosts",
        parameters: &[COLUMNS],
        banner: "Listing vhosts",
        run: |call| VHOSTS.run(call),
    },
    Command {
        name: "list_queues",
        about: "List the queues of a vhost",
        parameters: &[
            COLUMNS,
            ("--online", "Every queue is online"),
            ("--offline", "None is"),
            ("--local", "Every queue is local"),
        ],
        banner: "Timeout: {timeout} seconds ...\nListing queues for vhost {vhost}",
        run: |call| {
            let is_any_wanted = !call.flag("offline") || call.flag("online") || call.flag("local");
            QUEUES.run(call).map(|all| if is_any_wanted { all } else { Output::table(&[], &[]) })
        },
    },
    Command {
        name: "list_unresponsive_queues",
        about: "Ask every queue of a vhost for its state. One that does not answer makes this time out",
        parameters: &[COLUMNS, ("--local", "Every queue is local"), ("--queue-timeout=", "Use --timeout")],
        banner: "Listing unresponsive queues for vhost {vhost}",
        run: |call| QUEUES.run(call).map(|_| Output::table(&[], &[])),
    },
    Command {
        name: "list_exchanges",
        about: "List the exchanges of a vhost",
        parameters: &[COLUMNS],
        banner: "Listing exchanges for vhost {vhost}",
        run: |call| EXCHANGES.run(call),
    },
    Command {
        name: "list_bindings",
        about: "List the bindings of a vhost",
        parameters: &[COLUMNS],
        banner: "Listing bindings for vhost {vhost}",
        run: |call| BINDINGS.run(call),
    },
    Command {
        name: "list_connections",
        about: "List connections",
        parameters: &[COLUMNS],
        banner: "Listing connections",
        run: |call| CONNECTIONS.run(call),
    },
    Command {
        name: "list_channels",
        about: "List channels",
        parameters: &[COLUMNS],
        banner: "Listing channels",
        run: |call| CHANNELS.run(call),
    },
    Command {
        name: "list_consumers",
        about: "List the consumers of a vhost",
        parameters: &[COLUMNS],
        banner: "Listing consumers in vhost {vhost}",
        run: |call| CONSUMERS.run(call),
    },
];

fn header(column: &str) -> &str {
    column.split_once('=').map_or(column, |(header, _)| header)
}

impl Listing {
    fn run(&self, call: &Call) -> Result<Output, Problem> {
        let known: Vec<_> = self.usual.split_whitespace().chain(self.others.split_whitespace()).collect();
        let find = |name: &str| {
            known.iter().copied().find(|column| header(column) == name).ok_or_else(|| {
                let headers: Vec<_> = known.iter().copied().map(header).collect();
                Problem::usage(format!("Info key(s) {name} are not supported. There are: {}", headers.join(", ")))
            })
        };
        let asked = call.all("columns");
        let asked = asked.iter().flat_map(|names| names.split(',')).filter(|name| !name.is_empty());
        let mut columns = asked.map(find).collect::<Result<Vec<_>, _>>()?;
        if columns.is_empty() {
            columns.extend(self.usual.split_whitespace());
        }
        if self.path.contains("{vhost}") {
            call.vhost()?;
        }
        table(call, self.path, &columns)
    }
}

fn table(call: &Call, path: &str, columns: &[&str]) -> Result<Output, Problem> {
    let fields: Vec<_> = columns.iter().filter_map(|column| column.rsplit('=').next()?.split('.').next()).collect();
    let mut objects = call.list(&format!("{path}?columns={}", fields.join(",")))?;
    // The source of a binding is always an exchange, so the API has no such field.
    for object in objects.iter_mut().filter(|object| object.is_object()) {
        object["source_kind"] = "exchange".into();
    }
    Ok(Output::table(&objects, columns))
}

/// Every listing with a title, for the whole broker and then for each vhost.
pub(super) fn all(call: &Call) -> Result<Vec<(String, Output)>, Problem> {
    let in_full = |listing: &Listing, path: &str| {
        table(call, path, &Vec::from_iter(listing.usual.split_whitespace().chain(listing.others.split_whitespace())))
    };
    let mut sections = vec![
        ("Listing connections".to_owned(), in_full(&CONNECTIONS, CONNECTIONS.path)?),
        ("Listing channels".into(), in_full(&CHANNELS, CHANNELS.path)?),
    ];
    for vhost in call.list("vhosts?columns=name")?.iter().map(|vhost| &vhost["name"]).filter_map(Value::as_str) {
        let segment = encode(vhost);
        for (noun, listing) in
            [("queues", QUEUES), ("exchanges", EXCHANGES), ("bindings", BINDINGS), ("consumers", CONSUMERS)]
        {
            let output = in_full(&listing, &format!("{noun}/{segment}"))?;
            sections.push((format!("Listing {noun} for vhost {vhost}"), output));
        }
        let permissions =
            table(call, &format!("vhosts/{segment}/permissions"), &["user", "configure", "write", "read"])?;
        sections.push((format!("Listing permissions for vhost {vhost}"), permissions));
        let policies = table(call, &format!("policies/{segment}"), &policies::COLUMNS)?;
        sections.push((format!("Listing policies for vhost {vhost}"), policies));
    }
    Ok(sections)
}
