//! The handlers, by the kind of object. Each module also has the form in which a request or a file defines one.

pub(crate) mod bindings;
pub(crate) mod connections;
pub(crate) mod exchanges;
pub(crate) mod features;
pub(crate) mod health;
pub(crate) mod limits;
pub(crate) mod login;
pub(crate) mod messages;
pub(crate) mod nodes;
pub(crate) mod overview;
pub(crate) mod parameters;
pub(crate) mod permissions;
pub(crate) mod policies;
pub(crate) mod queues;
pub(crate) mod users;
pub(crate) mod vhosts;

use axum::http::StatusCode;
use leveret_core::model::names::Kind;

use crate::http::{Call, Error, Result};
use crate::json::{Flag, Row};

/// Where the definition of a queue or an exchange comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Request,
    File,
}

impl Source {
    /// As in RabbitMQ, a definition without `durable` is durable in a file, and transient in a request.
    fn is_durable(self, given: Option<Flag>) -> bool {
        given.map_or(self == Self::File, |Flag(is_durable)| is_durable)
    }
}

/// RabbitMQ fills these lists of traffic by channel, exchange or queue only if its `rates_mode` is `detailed`.
fn write_no_breakdown(row: &mut Row<'_>, lists: [&'static str; 2]) {
    for name in lists {
        row.put(name, [(); 0]);
    }
}

/// For a request about the messages of something. As in RabbitMQ, this comes before any right is checked.
fn require_exists(call: &Call, kind: Kind, name: &str) -> Result<()> {
    let vhost = call.vhost()?;
    let exists = match kind {
        Kind::Queue => vhost.queue(name).is_some(),
        Kind::Exchange => vhost.exchange(name).is_some(),
    };
    if exists { Ok(()) } else { Err(Error::new(StatusCode::NOT_FOUND, format!("no {}", vhost.resource(kind, name)))) }
}
