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

use crate::json::Flag;

/// Where the definition of a queue or an exchange comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Request,
    File,
}

impl Source {
    /// In RabbitMQ, what does not say is durable in a file, and transient in a request.
    fn is_durable(self, given: Option<Flag>) -> bool {
        given.map_or(self == Self::File, |Flag(is_durable)| is_durable)
    }
}
