//! Why a message does not arrive: its route, what holds its queue back, and what has been dropped.

use std::cmp::Reverse;

use leveret_core::inspect::explain::explain;
use leveret_core::inspect::why::{diagnose_queue, recent_drops};
use leveret_core::model::queue_settings;
use leveret_core::model::queue_settings::Origin;
use leveret_core::queue::report::{QueueReport, remembered_ids};
use leveret_core::session::Session;
use serde::Deserialize;
use serde_json::json;

use crate::api::messages::{PayloadEncoding, decode_payload, encode_properties};
use crate::api::{exchanges, queues};
use crate::http::{Call, Error, Reply, Result};
use crate::json::{GivenTable, Shown};

const MOST_DROPS: usize = 1000;

#[derive(Deserialize)]
struct Trial {
    routing_key: String,
    #[serde(default)]
    payload: String,
    payload_encoding: Option<PayloadEncoding>,
    #[serde(default)]
    properties: GivenTable,
}

pub(crate) fn route(call: &Call) -> Result<Reply> {
    let session = call.session()?;
    let trial = call.json::<Trial>()?;
    let body = decode_payload(&trial.payload, trial.payload_encoding)?;
    let properties = encode_properties(&trial.properties)?;
    Ok(Reply::json(json!(explain(&session, exchanges::name(call), &trial.routing_key, &properties, &body)?)))
}

pub(crate) fn queue(call: &Call) -> Result<Reply> {
    let session = call.session()?;
    let name = call.parameter("queue");
    let obstacles = diagnose_queue(&session, name)?;
    let found = session.vhost().queue(name).and_then(|queue| Some((QueueReport::brief(&queue)?, queue)));
    let (report, queue) = found.ok_or_else(Error::not_found)?;
    let arguments = queue.arguments();
    let history = queue.argument_history();
    call.one(|row| {
        row.put("hindrances", obstacles).put("remembered_ids", remembered_ids(&queue));
        row.list(
            "settings",
            queue_settings::effective(queue.queue_type(), &arguments, &report.policies),
            |(key, value, origin), row| {
                let origin = match origin {
                    Origin::Argument if history.is_from_update(key, value) => "update",
                    other => queues::origin_name(other),
                };
                row.put("key", key).put("value", Shown(value)).put("origin", origin);
            },
        );
    })
}

pub(crate) fn drops(call: &Call) -> Result<Reply> {
    let mut drops = Vec::new();
    for vhost in call.vhosts() {
        // A tag can show a user a vhost in which they have no rights, and so may see no drops.
        let Ok(session) = Session::open(call.broker(), call.caller.identity(), vhost.name()) else { continue };
        drops.extend(recent_drops(&session).into_iter().map(|dropped| (vhost.name().clone(), dropped)));
        drops.sort_by_key(|(_, dropped)| Reverse(dropped.time));
        drops.truncate(MOST_DROPS);
    }
    call.all(&drops, |(vhost, dropped), row| {
        let exchange = dropped.address.as_ref().map(|(exchange, _)| Shown::text(exchange));
        let key = dropped.address.as_ref().map(|(_, key)| Shown::text(key));
        row.put("vhost", vhost)
            .put("time", dropped.time)
            .put("count", dropped.count)
            .put("reason", dropped.reason)
            .put("queue", &dropped.queue)
            .put("exchange", exchange)
            .put("routing_key", key);
    })
}
