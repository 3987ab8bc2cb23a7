//! What RabbitMQ's message interceptors add to each message that is published.

use leveret_codec::{Properties, TableWriter, Value};
use leveret_store::Timestamp;

use crate::model::config::Config;

const TIME_HEADER: &[u8] = b"timestamp_in_ms";
const NODE_HEADER: &[u8] = b"x-routed-by";

/// `headers` is where the new headers are kept.
pub(super) fn stamp<'a>(
    mut properties: Properties<'a>,
    config: &Config,
    now: Timestamp,
    headers: &'a mut TableWriter,
) -> Properties<'a> {
    let given = properties.headers.unwrap_or_default();
    let stamps = [
        (config.stamp_time, TIME_HEADER, Value::Integer(now.as_millis() as i64)),
        (config.stamp_node, NODE_HEADER, Value::String(config.node_name.as_bytes())),
    ];
    let is_due =
        |overwrites: Option<bool>, is_given: bool| overwrites.is_some_and(|overwrites| overwrites || !is_given);
    let due: Vec<_> =
        stamps.into_iter().filter(|(setting, name, _)| is_due(*setting, given.get(name).is_some())).collect();
    if !due.is_empty() {
        *headers = TableWriter::keeping(given, |key| due.iter().all(|(_, name, _)| *name != key));
        for (_, name, value) in due {
            headers.put(name, value);
        }
        properties.headers = Some(headers.as_table());
    }
    if is_due(config.stamp_time, properties.timestamp.is_some()) {
        properties.timestamp = Some(now.as_secs());
    }
    properties
}
