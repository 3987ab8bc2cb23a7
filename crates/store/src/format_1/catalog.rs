//! Format 1's tables, in which each log has one row.

use std::collections::BTreeMap;
use std::ops::Range;

use redb::{ReadableTable, TableDefinition};
use serde::Deserialize;

use crate::catalog::{Catalog, Checkpoint, Meta, decode, definitions};
use crate::error::Result;
use crate::journal::file::{FileNumber, Place};
use crate::journal::reader::Boundary;
use crate::log::{Cursor, DeliveryCounts, Head, Segment, SegmentRow, Snapshot};
use crate::segment::SegmentId;
use crate::seq_set::SeqSet;
use crate::{DeliveryCount, LogId, Sequence, Tally, Timestamp};

const META: TableDefinition<'_, (), &[u8]> = TableDefinition::new("meta");
const LOGS: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("logs");

#[derive(Deserialize)]
struct StoredMeta {
    salt: u64,
    generation: FileNumber,
    next_log_id: LogId,
}

#[derive(Deserialize)]
pub(super) struct StoredLog {
    end: Sequence,
    segments: Vec<StoredSegment>,
    start: Cursor,
    /// In order.
    settled: Vec<Range<Sequence>>,
    counts: Vec<(Sequence, DeliveryCount)>,
    taken_before: Sequence,
}

#[derive(Deserialize)]
struct StoredSegment {
    id: SegmentId,
    seqs: Range<Sequence>,
    len: u32,
    newest: Timestamp,
    written: Tally,
    persistent: Tally,
}

impl From<StoredLog> for Snapshot {
    fn from(StoredLog { end, segments, start, settled, counts: each_count, taken_before }: StoredLog) -> Self {
        let mut counts = DeliveryCounts::default();
        each_count.into_iter().for_each(|(seq, count)| counts.set(seq, count));
        let row = |StoredSegment { id, seqs, len, newest, written, persistent }| {
            let mut holes = SeqSet::default();
            let from_start = &settled[settled.partition_point(|hole| hole.end <= seqs.start)..];
            for hole in from_start.iter().take_while(|hole| hole.start < seqs.end) {
                holes.insert_range(hole.start.max(seqs.start)..hole.end.min(seqs.end));
            }
            let segment =
                Segment { id, seqs, len, weight: len.into(), newest, written, persistent, ..Segment::default() };
            SegmentRow { segment, holes }
        };
        let head = Head { end, start, counts, taken_end: taken_before };
        Self { head, rows: segments.into_iter().map(row).collect(), removed: Vec::new() }
    }
}

/// Replay starts in format 1's journal.
pub(crate) fn read(catalog: &Catalog) -> Result<Checkpoint> {
    catalog.reading(|transaction| {
        let stored = transaction.open_table(META)?.get(())?.map(|meta| meta.value().to_vec());
        let StoredMeta { salt, generation, next_log_id } = decode(&stored.unwrap_or_default())?;
        let start = Boundary { place: Place::start_of(generation), ..Boundary::default() };
        let mut logs = BTreeMap::new();
        for row in transaction.open_table(LOGS)?.iter()? {
            let (id, log) = row?;
            logs.insert(LogId(id.value()), decode::<StoredLog>(log.value())?.into());
        }
        Ok(Checkpoint {
            meta: Meta { salt, start, log_ids_end: next_log_id },
            definitions: definitions(transaction)?,
            logs,
        })
    })
}

pub(super) fn remove_tables(catalog: &Catalog) -> Result<()> {
    let mut update = catalog.begin_update()?;
    update
        .change(|transaction, _| Ok(transaction.delete_table(META).and(transaction.delete_table(LOGS)).map(drop)?))?;
    update.commit(&catalog.read()?.meta).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_read_as_format_1_stored_it() {
        let segment = [7, 2, 9, 100, 50, 7, 70, 5, 55];
        let stored = [&[9, 1][..], &segment, &[3, 16], &[2, 0, 3, 5, 6], &[1, 4, 2, 60], &[6]].concat();
        let Snapshot { head, rows, .. } = postcard::from_bytes::<StoredLog>(&stored).unwrap().into();
        assert_eq!((head.end, head.taken_end), (Sequence::new(9), Sequence::new(6)));
        assert_eq!(head.start, Cursor { seq: Sequence::new(3), offset: 16 });
        assert_eq!(
            head.counts.get(Sequence::new(4)),
            DeliveryCount { returns: 2, not_before: Timestamp::from_millis(60) }
        );

        let [SegmentRow { segment, holes }] = &rows[..] else { panic!("one segment") };
        assert_eq!((segment.id, segment.len, segment.newest), (SegmentId(7), 100, Timestamp::from_millis(50)));
        assert_eq!(segment.seqs, Sequence::new(2)..Sequence::new(9));
        assert_eq!(segment.persistent, Tally { count: 5, body_bytes: 55 });
        assert!((0..10).filter(|number| holes.contains(Sequence::new(*number))).eq([2, 5]));
    }
}
