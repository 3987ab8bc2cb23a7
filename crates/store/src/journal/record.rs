//! What a journal batch contains: a run of `postcard` values.
//!
//! Records are outcomes. They carry their own ids, so replay never routes, expires or checks a limit, and applying one
//! that a checkpoint already reflects changes nothing.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{DeliveryCount, Gather, LogId, Payload, Sequence};

/// Names a body within the [`AtomicSection`](crate::AtomicSection) that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BodyId(pub(super) u32);

impl BodyId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A definition's key, with its new value or `None` to remove it.
pub type Change = (Vec<u8>, Option<Vec<u8>>);

/// An entry, and its body from earlier in the same batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct EntryBody {
    pub(crate) seq: Sequence,
    pub(crate) body: BodyId,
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
    /// Fills the rest of the batch. Its tag is zero, so zeros are padding.
    Padding,
    /// Followed by a payload of this length. The bodies of a batch are numbered from zero.
    Body { len: u32 },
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
}

impl Record<'_> {
    pub(crate) fn encode(&self, out: &mut Gather) {
        out.bytes = postcard::to_extend(self, std::mem::take(&mut out.bytes)).expect("plain data");
    }

    /// How many log entries replaying this touches.
    pub(crate) fn entry_count(&self) -> usize {
        match self {
            Self::Append { entries, .. } => entries.len(),
            Self::Settle { entries, .. } | Self::Purge { unacked: entries, .. } => entries.len(),
            Self::Count { entries, .. } => entries.len(),
            Self::Padding | Self::Body { .. } | Self::Define { .. } => 0,
        }
    }
}

pub(crate) fn encode_body(payload: &Payload, out: &mut Gather) {
    Record::Body { len: payload.stored().len() as u32 }.encode(out);
    out.put(payload, payload.stored());
}

/// A batch's bodies and its other records. Every [`BodyId`] in the records is an index into `bodies`.
#[derive(Debug, Default)]
pub(crate) struct ParsedBatch {
    pub(crate) bodies: Vec<Payload>,
    pub(crate) records: Vec<Record<'static>>,
}

pub(crate) fn parse(mut bytes: &[u8]) -> Option<ParsedBatch> {
    let mut parsed = ParsedBatch::default();
    while !bytes.is_empty() {
        let (record, rest) = postcard::take_from_bytes(bytes).ok()?;
        bytes = rest;
        match &record {
            Record::Padding => break,
            Record::Body { len } => parsed.bodies.push(Payload::from_stored(bytes.split_off(..*len as usize)?)?),
            Record::Append { entries, .. } if entries.iter().any(|entry| entry.body.index() >= parsed.bodies.len()) => {
                return None;
            }
            _ => parsed.records.push(record),
        }
    }
    Some(parsed)
}

/// Runs the parsers of stored bytes, without their checksums in the way.
#[doc(hidden)]
pub fn parse_for_fuzzing(bytes: &[u8]) {
    parse(bytes);
    let _ = postcard::from_bytes::<crate::log::Snapshot>(bytes);
    crate::segment::parse_for_fuzzing(bytes);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::Timestamp;

    fn record() -> impl Strategy<Value = Record<'static>> {
        let log = any::<u64>().prop_map(LogId);
        let seq = any::<u64>().prop_map(Sequence::new);
        let size = (seq.clone(), any::<u32>()).prop_map(|(seq, body_bytes)| EntrySize { seq, body_bytes });
        let entries = vec(size, 0..5).prop_map(Cow::Owned);
        let appended = vec(seq.clone().prop_map(|seq| EntryBody { seq, body: BodyId(0) }), 0..5).prop_map(Cow::Owned);
        prop_oneof![
            (log.clone(), appended).prop_map(|(log, entries)| Record::Append { log, entries }),
            (log.clone(), entries.clone()).prop_map(|(log, entries)| Record::Settle { log, entries }),
            (log, seq, entries).prop_map(|(log, end, unacked)| Record::Purge { log, end, unacked }),
            vec(any::<Change>(), 0..3).prop_map(|changes| Record::Define { changes: changes.into() }),
        ]
    }

    #[test]
    fn the_stored_form_is_that_of_format_1() {
        let log = LogId(9);
        let seq = Sequence::new(7);
        let sizes = vec![EntrySize { seq, body_bytes: 20 }];
        let count = DeliveryCount { returns: 3, not_before: Timestamp::from_millis(40) };
        let cases: [(Record<'_>, &[u8]); 5] = [
            (Record::Append { log, entries: vec![EntryBody { seq, body: BodyId(5) }].into() }, &[2, 9, 1, 7, 5]),
            (Record::Settle { log, entries: sizes.clone().into() }, &[3, 9, 1, 7, 20]),
            (Record::Purge { log, end: seq.next(), unacked: sizes.into() }, &[4, 9, 8, 1, 7, 20]),
            (Record::Count { log, entries: vec![EntryCount { seq, count }].into() }, &[5, 9, 1, 7, 3, 40]),
            (Record::Define { changes: vec![(vec![8], None)].into() }, &[6, 1, 1, 8, 0]),
        ];
        for (record, stored) in cases {
            assert_eq!(postcard::to_stdvec(&record).unwrap(), stored, "{record:?}");
        }

        let mut out = Gather::default();
        encode_body(&Payload::new(Timestamp::from_millis(1), 2, &[&[3]]), &mut out);
        assert_eq!(out.bytes, [1, 13, 1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 3]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn records_read_back_and_mutations_stay_in_bounds(
            contents: Vec<u8>, records in vec(record(), 0..6), at: prop::sample::Index, byte: u8,
        ) {
            let mut out = Gather::default();
            let body = Payload::new(Timestamp::from_millis(1), 2, &[&contents]);
            encode_body(&body, &mut out);
            records.iter().for_each(|record| record.encode(&mut out));
            let parsed = parse(&out.bytes).unwrap();
            prop_assert_eq!((parsed.bodies, parsed.records), (vec![body], records));

            *at.get_mut(&mut out.bytes) = byte;
            parse_for_fuzzing(&out.bytes);
            let mutated = parse(&out.bytes).unwrap_or_default();
            for record in &mutated.records {
                if let Record::Append { entries, .. } = record {
                    prop_assert!(entries.iter().all(|entry| entry.body.index() < mutated.bodies.len()));
                }
            }
        }
    }
}
