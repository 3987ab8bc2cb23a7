//! Reads entries from segments, and the bodies that they refer to from the journal.

use std::ops::Range;

use super::SegmentId;
use super::record::{self, HEADER_BYTES, Header, MOST_REFERENCES_BYTES, SegmentRecord, Stored};
use crate::disk::Directory;
use crate::error::Result;
use crate::journal::bodies::{BodyFile, BodyPlace};
use crate::seq_set::SeqSet;
use crate::window::{Source, Window, mask};
use crate::{Config, Damage, Payload, Sequence};

/// What to read: about `len` bytes of entries from `from` on, and at least one entry.
#[derive(Clone, Debug)]
pub(crate) struct ReadPlan {
    pub(crate) segment: SegmentId,
    /// The segment's bytes, if it has no file.
    pub(crate) inline: Option<Vec<u8>>,
    /// How long the log knows the segment to be. A crash may have left more.
    pub(crate) segment_len: u32,
    /// What it would be if it had copies only.
    pub(crate) segment_weight: u64,
    pub(crate) seqs: Range<Sequence>,
    pub(crate) from: Sequence,
    /// Of a record that is not beyond `from`.
    pub(crate) offset: u32,
    /// Entries that are not wanted.
    pub(crate) skipped: SeqSet,
    pub(crate) len: usize,
}

impl ReadPlan {
    /// Makes it the plan for what follows `chunk`. Returns whether there is any more.
    pub(crate) fn go_past<P>(&mut self, chunk: &Chunk<P>) -> bool {
        (self.from, self.offset) = (chunk.next_seq, chunk.next_offset);
        self.offset < self.segment_len
    }
}

/// The result of a read.
#[derive(Debug)]
pub(crate) struct Chunk<P = Payload> {
    pub(crate) records: Vec<SegmentRecord<P>>,
    pub(crate) next_offset: u32,
    /// Every number below this has been read or skipped, is damaged, or is not in the segment.
    pub(crate) next_seq: Sequence,
    /// In the segment itself.
    pub(crate) damage: Vec<Damage>,
    /// The entries whose bodies are not where they refer to. That is damage too, if they are still live.
    pub(crate) missing: Vec<(Sequence, BodyPlace)>,
}

impl<P> Chunk<P> {
    pub(crate) fn has_faults(&self) -> bool {
        !self.damage.is_empty() || !self.missing.is_empty()
    }
}

impl Chunk {
    pub(crate) fn memory_bytes(&self) -> usize {
        self.records.iter().map(|record| record.payload.memory_bytes() + 2 * size_of::<SegmentRecord>()).sum()
    }
}

/// The first entry of a read is larger than its reader has memory for.
pub(crate) struct TooLarge {
    pub(crate) record_bytes: usize,
}

pub(crate) struct SegmentReader {
    directory: Directory,
    salt: u64,
    piece_bytes: usize,
    buffer: Vec<u8>,
}

impl SegmentReader {
    pub(crate) fn new(directory: Directory, salt: u64, config: &Config) -> Self {
        Self { directory, salt, piece_bytes: config.piece_bytes(), buffer: Vec::new() }
    }

    /// Gives `visit` each chunk of a plan up to the segment's end.
    pub(crate) fn read_to_end(&mut self, mut plan: ReadPlan, mut visit: impl FnMut(Chunk) -> Result<()>) -> Result<()> {
        loop {
            let stored = self.read_stored(&plan)?;
            let has_more = plan.go_past(&stored);
            visit(self.fetch_bodies(stored)?)?;
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Stops before an entry of more than `largest_bytes`.
    pub(crate) fn read(&mut self, plan: &ReadPlan, largest_bytes: usize) -> Result<Result<Chunk, TooLarge>> {
        match self.read_stored_within(plan, largest_bytes)? {
            Ok(stored) => self.fetch_bodies(stored).map(Ok),
            Err(too_large) => Ok(Err(too_large)),
        }
    }

    /// Reads the segment alone, and follows no reference.
    pub(crate) fn read_stored(&mut self, plan: &ReadPlan) -> Result<Chunk<Stored>> {
        Ok(self.read_stored_within(plan, usize::MAX)?.unwrap_or_else(|_| unreachable!("no entry is that large")))
    }

    fn read_stored_within(&mut self, plan: &ReadPlan, largest_bytes: usize) -> Result<Result<Chunk<Stored>, TooLarge>> {
        let chunk = Chunk {
            records: Vec::new(),
            next_offset: plan.segment_len,
            next_seq: plan.seqs.end,
            damage: Vec::new(),
            missing: Vec::new(),
        };
        let mut walk = Walk { plan, salt: self.salt, largest_bytes, weight: 0, chunk };
        let damage = |offset: u32, problem| self.directory.damage(&plan.segment.path(), offset.into(), problem);
        let file = if plan.inline.is_some() { None } else { self.directory.open_if_present(&plan.segment.path())? };
        let (source, len) = match (&plan.inline, &file) {
            (Some(bytes), _) => (Source::Memory(bytes), bytes.len() as u64),
            (None, Some(file)) => (Source::File(file), file.size()?),
            (None, None) => {
                walk.chunk.damage.push(damage(0, "the file is missing".into()));
                return Ok(Ok(walk.chunk));
            }
        };
        let end = len.min(plan.segment_len.into()) as u32;
        let mut window = Window::new(source, &mut self.buffer, self.piece_bytes);
        // About what the entries that are asked for take of the segment.
        let expected = (plan.len as u64 * u64::from(plan.segment_len) / plan.segment_weight.max(1)).max(512) * 9 / 8;
        let mut offset = plan.offset;
        // Set from a damaged record until the next good one.
        let mut is_searching = false;
        while offset < end {
            if u64::from(offset) >= window.read_ahead_to {
                window.read_ahead_to = (u64::from(offset) + expected).min(end.into());
            }
            match walk.record(&mut window, offset..end)? {
                Outcome::Passed { len } => (offset, is_searching) = (offset + len as u32, false),
                Outcome::Damaged => {
                    if !std::mem::replace(&mut is_searching, true) {
                        walk.chunk.damage.push(damage(offset, "a record fails its checksum".into()));
                    }
                    offset += 1;
                }
                Outcome::Stopped { weight, .. } if walk.chunk.records.is_empty() => {
                    return Ok(Err(TooLarge { record_bytes: weight }));
                }
                Outcome::Stopped { .. } => {
                    let next_seq = walk.chunk.records.last().expect("it is not empty").seq.next();
                    return Ok(Ok(Chunk { next_offset: offset, next_seq, ..walk.chunk }));
                }
            }
        }
        if end < plan.segment_len {
            walk.chunk.damage.push(damage(end, format!("the file had {} bytes", plan.segment_len)));
        }
        Ok(Ok(walk.chunk))
    }

    fn fetch_bodies(&mut self, stored: Chunk<Stored>) -> Result<Chunk> {
        let Chunk { records: entries, next_offset, next_seq, damage, mut missing } = stored;
        let places = Vec::from_iter(entries.iter().filter_map(|entry| entry.payload.reference()));
        let mut bodies = Vec::with_capacity(places.len());
        for places in places.chunk_by(|before, next| before.file == next.file) {
            match BodyFile::open(&self.directory, places[0].file)? {
                Some(file) => {
                    file.read(places, self.salt, (&mut self.buffer, self.piece_bytes), |body| bodies.push(body))?
                }
                None => bodies.extend(places.iter().map(|_| None)),
            }
        }
        let mut bodies = bodies.into_iter();
        let mut records = Vec::with_capacity(entries.len());
        for SegmentRecord { seq, offset, persistent, payload } in entries {
            let payload = match payload {
                Stored::Copy(payload) => Ok(payload),
                Stored::Reference(place) => bodies.next().flatten().ok_or(place),
            };
            match payload {
                Ok(payload) => records.push(SegmentRecord { seq, offset, persistent, payload }),
                Err(place) => missing.push((seq, place)),
            }
        }
        Ok(Chunk { records, next_offset, next_seq, damage, missing })
    }
}

/// What has become of the bytes at one offset.
enum Outcome {
    /// They are a record, all of whose entries have been taken or skipped.
    Passed {
        len: usize,
    },
    Damaged,
    /// The chunk has no room for the next entry.
    Stopped {
        weight: usize,
    },
}

/// One read's way through a segment.
struct Walk<'a> {
    plan: &'a ReadPlan,
    salt: u64,
    largest_bytes: usize,
    /// Of the chunk's entries.
    weight: usize,
    chunk: Chunk<Stored>,
}

impl Walk<'_> {
    #[inline]
    fn wants(&self, seq: Sequence) -> bool {
        seq >= self.plan.from && !self.plan.skipped.contains(seq)
    }

    #[inline]
    fn has_room_for(&self, weight: usize) -> bool {
        weight <= self.largest_bytes && (self.weight == 0 || self.weight + weight <= self.plan.len)
    }

    #[inline]
    fn take(&mut self, record: SegmentRecord<Stored>) {
        self.weight += record.payload.weight();
        self.chunk.records.push(record);
    }

    /// Looks at the record at the start of `rest`, which is what is left of the segment.
    #[inline]
    fn record(&mut self, window: &mut Window<'_>, rest: Range<u32>) -> Result<Outcome> {
        if rest.len() < HEADER_BYTES {
            return Ok(Outcome::Damaged);
        }
        let offset = rest.start;
        let Header { masked_crc, len, seq, persistent, has_references } =
            Header::parse(window.bytes(offset.into(), HEADER_BYTES)?);
        if !self.plan.seqs.contains(&seq) || len > rest.len() || has_references && len > MOST_REFERENCES_BYTES {
            return Ok(Outcome::Damaged);
        }
        let crc = masked_crc ^ mask(self.salt, self.plan.segment.0, offset.into());
        let checked = u64::from(offset) + 4..u64::from(offset) + len as u64;
        if has_references {
            let bytes = window.bytes(checked.start, len - 4)?;
            if crc_fast::crc32_iscsi(bytes) != crc {
                return Ok(Outcome::Damaged);
            }
            for (seq, place) in record::references(seq, &bytes[HEADER_BYTES - 4..]) {
                let payload = Stored::Reference(place);
                if self.wants(seq) && !self.has_room_for(payload.weight()) {
                    return Ok(Outcome::Stopped { weight: payload.weight() });
                } else if self.wants(seq) {
                    self.take(SegmentRecord { seq, offset, persistent, payload });
                }
            }
        } else if !self.wants(seq) {
            if window.checksum(checked, |_| ())? != crc {
                return Ok(Outcome::Damaged);
            }
        } else if self.has_room_for(len) {
            let Some(payload) = window.payload(checked, len - HEADER_BYTES, crc)? else { return Ok(Outcome::Damaged) };
            self.take(SegmentRecord { seq, offset, persistent, payload: Stored::Copy(payload) });
        } else {
            return Ok(Outcome::Stopped { weight: len });
        }
        Ok(Outcome::Passed { len })
    }
}
