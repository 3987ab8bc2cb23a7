//! The records of a batch: a run of `postcard` values. All durable state follows from them.
//!
//! Records are outcomes. They carry their own ids, so replay never routes, expires or checks a limit, and applying one
//! that a checkpoint already reflects changes nothing. They name no file, and nothing else that is true of one disk only.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::bodies::BodyIndex;
use crate::{DeliveryCount, LogId, Sequence, Tally};

/// A changed definition stays in memory until the next checkpoint, and takes as much as this many log entries.
const ENTRIES_PER_CHANGE: usize = 4;

/// A definition's key, with its new value or `None` to remove it.
pub type Change = (Vec<u8>, Option<Vec<u8>>);

/// An entry, and its body in the same batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EntryBody {
    pub(crate) seq: Sequence,
    pub(crate) body: BodyIndex,
}

/// An entry and its size, with which replay keeps the totals right without reading a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EntrySize {
    pub(crate) seq: Sequence,
    pub(crate) body_bytes: u32,
}

/// An entry and its delivery count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EntryCount {
    pub(crate) seq: Sequence,
    pub(crate) count: DeliveryCount,
}

/// The order of the variants and of their fields is the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    /// The numbers below `end` are used up, such as by transient entries. It precedes any snapshot that says so.
    Reserve { log: LogId, end: Sequence },
    /// The entries below `end` may have been delivered, and no other has. It can be lower than the one before.
    Taken { log: LogId, end: Sequence },
    /// Adds entries to a log.
    Append { log: LogId, entries: Cow<'a, [EntryBody]> },
    /// Removes entries for good.
    Settle { log: LogId, entries: Cow<'a, [EntrySize]> },
    /// Settles everything below `end` but the entries that were unacked at the time.
    Purge { log: LogId, end: Sequence, unacked: Cow<'a, [EntrySize]> },
    /// Sets delivery counts.
    Count { log: LogId, entries: Cow<'a, [EntryCount]> },
    /// Changes definitions.
    Define { changes: Cow<'a, [Change]> },
    /// Settles everything below `end`, which came to `removed`.
    Trim { log: LogId, end: Sequence, removed: Tally },
    /// Removes a log with all its entries.
    Drop { log: LogId },
    /// The log ids below `end` are used up. It precedes any checkpoint that says so.
    ReserveLogs { end: LogId },
}

impl Record<'_> {
    /// How many log entries replaying this touches, or is as costly as.
    #[inline]
    pub(crate) fn entry_count(&self) -> usize {
        match self {
            Self::Append { entries, .. } => entries.len(),
            Self::Settle { entries, .. } | Self::Purge { unacked: entries, .. } => entries.len(),
            Self::Count { entries, .. } => entries.len(),
            Self::Define { changes } => changes.len() * ENTRIES_PER_CHANGE,
            Self::Reserve { .. }
            | Self::Taken { .. }
            | Self::Trim { .. }
            | Self::Drop { .. }
            | Self::ReserveLogs { .. } => 1,
        }
    }

    /// The log that it changes.
    pub(crate) fn log(&self) -> Option<LogId> {
        match *self {
            Self::Reserve { log, .. }
            | Self::Taken { log, .. }
            | Self::Append { log, .. }
            | Self::Settle { log, .. }
            | Self::Purge { log, .. }
            | Self::Count { log, .. }
            | Self::Trim { log, .. }
            | Self::Drop { log } => Some(log),
            Self::Define { .. } | Self::ReserveLogs { .. } => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;

    #[test]
    fn the_stored_form_stays_the_same() {
        let log = LogId(9);
        let seq = Sequence::new(7);
        let sizes = vec![EntrySize { seq, body_bytes: 20 }];
        let count = DeliveryCount { returns: 3, not_before: Timestamp::from_millis(40) };
        let cases: [(Record<'_>, &[u8]); 10] = [
            (Record::Reserve { log, end: seq }, &[0, 9, 7]),
            (Record::Taken { log, end: seq }, &[1, 9, 7]),
            (Record::Append { log, entries: vec![EntryBody { seq, body: BodyIndex(5) }].into() }, &[2, 9, 1, 7, 5]),
            (Record::Settle { log, entries: sizes.clone().into() }, &[3, 9, 1, 7, 20]),
            (Record::Purge { log, end: seq.next(), unacked: sizes.into() }, &[4, 9, 8, 1, 7, 20]),
            (Record::Count { log, entries: vec![EntryCount { seq, count }].into() }, &[5, 9, 1, 7, 3, 40]),
            (Record::Define { changes: vec![(vec![8], None)].into() }, &[6, 1, 1, 8, 0]),
            (Record::Trim { log, end: seq, removed: Tally { count: 2, body_bytes: 30 } }, &[7, 9, 7, 2, 30]),
            (Record::Drop { log }, &[8, 9]),
            (Record::ReserveLogs { end: log }, &[9, 9]),
        ];
        for (record, stored) in cases {
            assert_eq!(postcard::to_stdvec(&record).unwrap(), stored, "{record:?}");
        }
    }
}
