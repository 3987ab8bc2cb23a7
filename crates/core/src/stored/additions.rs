//! What later versions of each kind of definition add to version 1.
//!
//! A variant holds all that its version adds. Released variants must not change, and new ones go at the end.

use serde::{Deserialize, Serialize};

use crate::stored::version_1::Table;

/// For the kinds that are still at version 1.
#[derive(Serialize, Deserialize)]
pub(crate) enum Nothing {}

#[derive(Serialize, Deserialize)]
pub(crate) enum Password {
    /// Version 1's password is then `None`, which lets nobody in.
    Version2 { md5_hash: Vec<u8> },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Vhost {
    Version2 { is_protected: bool },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Policy {
    /// Every policy has this, which also says that it is chosen by RabbitMQ's rules.
    Version2 { priority_fraction: f64 },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Queue {
    Version2 {
        /// The arguments that the queue has had between its declared ones and its current ones.
        interim_arguments: Vec<Table>,
        /// Each is a time of arrival, and the time to live that messages up to then keep.
        earlier_ttls: Vec<(u64, u64)>,
    },
}
