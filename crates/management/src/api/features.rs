//! Feature flags and plugins, which tools ask about before they rely on something.

use crate::http::{Call, Error, Reply, Result};

/// RabbitMQ's plugins whose work is built in.
pub const BUILT_IN_PLUGINS: [&str; 7] = [
    "rabbitmq_auth_mechanism_ssl",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_management",
    "rabbitmq_management_agent",
    "rabbitmq_prometheus",
    "rabbitmq_web_dispatch",
];

/// RabbitMQ's flags for behaviour that Leveret always has.
const FLAGS: [(&str, &str); 13] = [
    ("detailed_queues_endpoint", "Queues are listed at /api/queues/detailed too"),
    ("drop_unroutable_metric", "Unroutable messages that are dropped are counted"),
    ("empty_basic_get_metric", "Each basic.get that finds nothing is counted"),
    ("implicit_default_bindings", "Every queue is bound to the default exchange"),
    ("quorum_queue", "Queues of type quorum"),
    ("rabbit_exchange_type_local_random", "Exchanges of type x-local-random"),
    ("stream_filtering", "Consumers of a stream can filter it"),
    ("stream_queue", "Queues of type stream, over AMQP 0-9-1"),
    ("user_limits", "Limits on a user's connections and channels"),
    ("virtual_host_metadata", "Descriptions and tags of vhosts"),
    ("rabbitmq_4.0.0", "The behaviour of RabbitMQ 4"),
    ("rabbitmq_4.1.0", "The behaviour of RabbitMQ 4.1"),
    ("rabbitmq_4.2.0", "The behaviour of RabbitMQ 4.2"),
];

pub(crate) fn flags(call: &Call) -> Result<Reply> {
    call.list(
        FLAGS,
        |(name, _)| (*name).into(),
        |(name, description), row| {
            row.put("name", name)
                .put("desc", description)
                .put("doc_url", "")
                .put("state", "enabled")
                .put("stability", "required")
                .put("require_level", "hard")
                .put("experiment_level", "supported")
                .put("provided_by", "leveret");
        },
    )
}

pub(crate) fn enable(call: &Call) -> Result<Reply> {
    match call.parameter("name") {
        name if name == "all" || FLAGS.iter().any(|(known, _)| *known == name) => Ok(Reply::no_content()),
        name => Err(Error::bad_request(format!("Leveret does not have the feature '{name}'"))),
    }
}

/// Answers with an empty list, for the kinds of object that Leveret never has.
pub(crate) fn none(call: &Call) -> Result<Reply> {
    call.list([(); 0], |()| "".into(), |(), _| {})
}

/// Does nothing, because a single node has nowhere to move a queue to.
pub(crate) fn rebalance(_: &Call) -> Result<Reply> {
    Ok(Reply::no_content())
}
