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
