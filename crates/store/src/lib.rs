//! Durable storage for the broker. It knows bytes and ids, not AMQP.
//!
//! A [`Store`] keeps *definitions*, a small map from keys to values, and *logs*, ordered lists of payloads that are
//! taken from the front and later settled. Every durable change is appended to one journal. An entry that outlives a
//! checkpoint, or does not fit in memory, goes to one of its log's segments: as a copy, or as a reference to its body in the
//! journal. A checkpoint in the catalog says where the segments are.
//!
//! All file work is done by a few synchronous steps ([`Store::flush`], [`Store::spill`], [`Store::load`],
//! [`Store::checkpoint`], [`Store::reclaim`]). [`Workers`] runs each on a thread; a simulation calls them in an order of its choosing.

#![warn(missing_docs)]

mod account;
mod agenda;
mod backpressure;
mod backup;
mod catalog;
mod check;
mod checkpoint;
mod config;
#[cfg(any(test, feature = "simulation"))]
mod contents;
mod disk;
mod error;
mod format_1;
mod gather;
mod journal;
mod layout;
mod log;
mod log_ids;
mod memory;
mod paging;
mod payload;
mod reads;
mod reclaim;
mod recovery;
mod recycling;
mod scheduling;
mod segment;
mod seq_set;
mod sequence;
mod shared;
mod signal;
mod space;
mod sparse_deque;
mod spool;
mod store;
mod tally;
mod time;
mod unowned;
mod window;
mod workers;

pub use account::{Account, Charge, Claim, LARGE_MESSAGE_BYTES, MemoryUse, OutOfMemory};
pub use backpressure::Backpressure;
pub use check::{Report, check, salvage};
pub use config::Config;
#[cfg(any(test, feature = "simulation"))]
pub use contents::{Contents, LogContents};
#[cfg(any(test, feature = "simulation"))]
pub use disk::simulated::{Fault, SimulatedDisk};
pub use disk::{Disk, File, real::RealDisk};
pub use error::{Damage, StoreError};
pub use gather::Gather;
pub use journal::batch::{Batch, parse_for_fuzzing};
pub use journal::bodies::BodyId;
pub use journal::feed::Feed;
pub use journal::record::Change;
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
