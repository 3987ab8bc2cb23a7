//! What a journal batch contains: a run of `postcard` values.
//!
//! Records are outcomes. They carry their own ids, so replay never routes, expires or checks a limit, and applying one
//! that a checkpoint already reflects changes nothing.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{BodyId, Change};
use crate::{Gather, LogId, Mark, Payload};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Record<'a> {
    /// Fills the rest of the batch. Its tag is zero, so zeros are padding.
    Padding,
    /// Followed by a payload of this length. The bodies of a batch are numbered from zero.
    Body {
        len: u32,
    },
    /// Sequence numbers, each with a body from earlier in the same batch.
    Append {
        log: LogId,
        entries: Cow<'a, [(u64, BodyId)]>,
    },
    /// Sequence numbers and weights: replay keeps the totals right without reading a segment.
    Settle {
        log: LogId,
        entries: Cow<'a, [(u64, u32)]>,
    },
    /// Settles everything below `end` but the entries that were held at the time.
    Purge {
        log: LogId,
        end: u64,
        held: Cow<'a, [(u64, u32)]>,
    },
    Mark {
        log: LogId,
        marks: Cow<'a, [(u64, Mark)]>,
    },
    Define {
        changes: Cow<'a, [Change]>,
    },
}

impl Record<'_> {
    pub(crate) fn encode(&self, out: &mut Gather) {
        out.bytes = postcard::to_extend(self, std::mem::take(&mut out.bytes)).expect("plain data");
    }

    /// How many log entries replaying this touches.
    pub(crate) fn entry_count(&self) -> usize {
        match self {
            Self::Append { entries, .. } => entries.len(),
            Self::Settle { entries, .. } | Self::Purge { held: entries, .. } => entries.len(),
            Self::Mark { marks, .. } => marks.len(),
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
pub(crate) struct Parsed {
    pub(crate) bodies: Vec<Payload>,
    pub(crate) records: Vec<Record<'static>>,
}

pub(crate) fn parse(mut bytes: &[u8]) -> Option<Parsed> {
    let mut parsed = Parsed::default();
    while !bytes.is_empty() {
        let record;
        (record, bytes) = postcard::take_from_bytes(bytes).ok()?;
        match &record {
            Record::Padding => break,
            Record::Body { len } => parsed.bodies.push(Payload::from_stored(bytes.split_off(..*len as usize)?)?),
            Record::Append { entries, .. } if entries.iter().any(|(_, id)| id.index() >= parsed.bodies.len()) => {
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

    fn record() -> impl Strategy<Value = Record<'static>> {
        let log = any::<u64>().prop_map(LogId);
        let entries = vec(any::<(u64, u32)>(), 0..5).prop_map(Cow::Owned);
        let appended = vec(any::<u64>().prop_map(|seq| (seq, BodyId(0))), 0..5).prop_map(Cow::Owned);
        prop_oneof![
            (log.clone(), appended).prop_map(|(log, entries)| Record::Append { log, entries }),
            (log.clone(), entries.clone()).prop_map(|(log, entries)| Record::Settle { log, entries }),
            (log, any::<u64>(), entries).prop_map(|(log, end, held)| Record::Purge { log, end, held }),
            vec(any::<Change>(), 0..3).prop_map(|changes| Record::Define { changes: changes.into() }),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn records_read_back_and_mutations_stay_in_bounds(
            contents: Vec<u8>, records in vec(record(), 0..6), at: prop::sample::Index, byte: u8,
        ) {
            let (mut out, body) = (Gather::default(), Payload::new(1, 2, &[&contents]));
            encode_body(&body, &mut out);
            records.iter().for_each(|record| record.encode(&mut out));
            let parsed = parse(&out.bytes).unwrap();
            prop_assert_eq!((parsed.bodies, parsed.records), (vec![body], records));

            *at.get_mut(&mut out.bytes) = byte;
            parse_for_fuzzing(&out.bytes);
            let mutated = parse(&out.bytes).unwrap_or_default();
            for record in &mutated.records {
                if let Record::Append { entries, .. } = record {
                    prop_assert!(entries.iter().all(|(_, id)| id.index() < mutated.bodies.len()));
                }
            }
        }
    }
}
