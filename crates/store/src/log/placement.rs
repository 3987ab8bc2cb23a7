//! Decides for each entry whether its segment gets a reference to the journal, or a copy.
//!
//! A reference spares the disk a second write. But if a log's bodies are small and lie far apart, it would take a read
//! for each to get them back. So an entry refers to its body if that is shared by several logs, or is in a run of this
//! log's bodies that is long enough to be worth a read. A large body is such a run by itself.

use std::ops::Range;

use super::changes::Changes;
use super::entry::Entry;
use crate::journal::bodies::BodyPlace;
use crate::journal::file::Place;
use crate::segment::{SegmentRecord, Stored};
use crate::{Config, Payload};

/// A run may be spread over this many times its own size.
const MOST_SPREAD: u64 = 4;
/// How far a write looks ahead, and so the most that it refers to.
const MOST_ENTRIES: usize = 4096;
const MOST_CHUNKS: usize = 8;

/// An entry that is to be written.
pub(super) struct Candidate<'a> {
    pub(super) entry: &'a Entry,
    payload: &'a Payload,
    /// Where its body is in the journal.
    pub(super) place: Option<BodyPlace>,
    is_referred_to: bool,
}

impl Candidate<'_> {
    pub(super) fn record(&self) -> SegmentRecord<Stored> {
        let payload = match self.place.filter(|_| self.is_referred_to) {
            Some(place) => Stored::Reference(place),
            None => Stored::Copy(self.payload.clone()),
        };
        SegmentRecord { seq: self.entry.seq, offset: 0, persistent: self.entry.persistent, payload }
    }
}

/// The first of the `unwritten` entries, as far as the journal has their bodies before `synced`. Nothing may refer to one
/// that it has not, since that could not be read back.
pub(super) fn candidates<'a>(
    unwritten: impl Iterator<Item = &'a Entry>,
    changes: &Changes,
    synced: Place,
    config: &Config,
) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    let mut room = MOST_CHUNKS * config.chunk_bytes;
    for entry in unwritten.take(MOST_ENTRIES) {
        let payload = entry.payload.as_ref().expect("only written entries are evicted");
        let len = payload.stored().len();
        let place = (entry.journal_offset > 0).then(|| BodyPlace {
            file: changes.file_of(entry.seq),
            offset: entry.journal_offset,
            len: len as u32,
        });
        if room == 0 || place.is_some_and(|place| Place { file: place.file, offset: place.offset.into() } >= synced) {
            break;
        }
        room = room.saturating_sub(if place.is_some() { len } else { MOST_CHUNKS * len });
        candidates.push(Candidate { entry, payload, place, is_referred_to: entry.is_shared });
    }
    candidates
}

/// Has every entry refer to its body, if it has one in the journal.
pub(super) fn refer_to_all(candidates: &mut [Candidate<'_>]) {
    candidates.iter_mut().for_each(|candidate| candidate.is_referred_to = true);
}

/// Has the entries refer to their bodies that are in runs of `run_bytes` or more.
pub(super) fn refer_to_runs(mut rest: &mut [Candidate<'_>], run_bytes: usize) {
    while !rest.is_empty() {
        let (count, bytes) = first_run(rest);
        let run;
        (run, rest) = rest.split_at_mut(count);
        if bytes >= run_bytes as u64 {
            refer_to_all(run);
        }
    }
}

/// How many entries the first run has, which is at least one, and the size of their bodies.
fn first_run(candidates: &[Candidate<'_>]) -> (usize, u64) {
    let Some(first) = candidates[0].place else { return (1, 0) };
    let mut span: Range<u64> = first.extent();
    let mut bytes = span.end - span.start;
    for (index, place) in candidates.iter().enumerate().skip(1).filter_map(|(index, next)| Some((index, next.place?))) {
        let extent = place.extent();
        let more_bytes = bytes + extent.end - extent.start;
        span = span.start.min(extent.start)..span.end.max(extent.end);
        // A large body makes no run of a small one that is far from it.
        if place.file != first.file || span.end - span.start > MOST_SPREAD * bytes + (extent.end - extent.start) {
            return (index, bytes);
        }
        bytes = more_bytes;
    }
    (candidates.len(), bytes)
}
