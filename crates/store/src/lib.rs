//! Durable storage for the broker. It knows bytes and ids, not AMQP.
//!
//! A [`Store`] holds *definitions*, a small map from keys to values, and *logs*, ordered lists of payloads that are
//! taken from the front and later settled. Every durable change is appended to one journal. What outlives the journal,
//! or does not fit in memory, moves to each log's segment files, and a checkpoint in the catalog says where it is.
//!
//! All file work is done by a few synchronous steps ([`Store::flush`], [`Store::spill`], [`Store::load`],
//! [`Store::checkpoint`]). [`Workers`] runs each on a thread; a simulation calls them in an order of its choosing.

mod backup;
mod catalog;
mod check;
mod checkpoint;
mod disk;
mod error;
mod journal;
mod layout;
mod log;
mod memory;
mod paging;
mod payload;
mod recovery;
mod scheduling;
mod segment;
mod seq_set;
mod signal;
mod store;
mod time;
mod workers;

pub use check::{Report, check, salvage};
#[cfg(feature = "simulation")]
pub use disk::simulated::{Fault, SimulatedDisk};
pub use disk::{Disk, File, real::RealDisk};
pub use error::{Damage, StoreError};
pub use journal::record::parse_for_fuzzing;
pub use journal::{BodyId, Change, Group, Position, SyncTimes};
pub use layout::erase;
pub use log::{Host, Log, LogId, Mark, Next, Scanned, Scanner, Taken, Tally};
pub use payload::{Gather, Payload, PayloadBuilder};
pub use scheduling::give_way;
pub use store::{Config, Definitions, Load, Store};
pub use time::{Millis, Timestamp};
pub use workers::Workers;
