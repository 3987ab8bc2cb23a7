//! Durable storage for the broker. It knows bytes and ids, not AMQP.
//!
//! A [`Store`] keeps *definitions*, a small map from keys to values, and *logs*, ordered lists of payloads that are
//! taken from the front and later settled. Every durable change is appended to one journal. What outlives the journal,
//! or does not fit in memory, moves to each log's segment files, and a checkpoint in the catalog says where it is.
//!
//! All file work is done by a few synchronous steps ([`Store::flush`], [`Store::spill`], [`Store::load`],
//! [`Store::checkpoint`]). [`Workers`] runs each on a thread; a simulation calls them in an order of its choosing.

#![warn(missing_docs)]

mod account;
mod agenda;
mod backpressure;
mod backup;
mod catalog;
mod check;
mod checkpoint;
mod config;
mod disk;
mod error;
mod gather;
mod journal;
mod layout;
mod log;
mod memory;
mod paging;
mod payload;
mod reads;
mod recovery;
mod registry;
mod scheduling;
mod segment;
mod seq_set;
mod sequence;
mod shared;
mod signal;
mod sparse_deque;
mod spool;
mod store;
mod tally;
mod time;
mod workers;

pub use account::{Account, Charge, Claim, LARGE_MESSAGE_BYTES, MemoryUse, OutOfMemory};
pub use backpressure::Backpressure;
pub use check::{Report, check, salvage};
pub use config::Config;
#[cfg(any(test, feature = "simulation"))]
pub use disk::simulated::{Fault, SimulatedDisk};
pub use disk::{Disk, File, real::RealDisk};
pub use error::{Damage, StoreError};
pub use gather::Gather;
pub use journal::record::{BodyId, Change, parse_for_fuzzing};
pub use journal::{AtomicSection, Position, SyncTimes};
pub use layout::erase;
pub use log::{DeliveryCount, Log, LogId, LogOwner, Next, Purged, Scanned, Scanner, Taken};
pub use payload::{Payload, PayloadBuilder};
pub use scheduling::{LongWork, give_way};
pub use sequence::Sequence;
pub use sparse_deque::{Keyed, SparseDeque};
pub use spool::{Spool, SpoolDamaged};
pub use store::{Definitions, Store};
pub use tally::Tally;
pub use time::{Millis, Timestamp};
pub use workers::Workers;
