//! A batch's contents: as they gather until the next flush, and as they are read back.

use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};

use super::bodies::{BODY_HEADER_BYTES, BodyId, mask_at};
use super::file::{HEADER_BYTES, Header, Place, word_at};
use super::progress::Position;
use super::record::Record;
use crate::{Gather, Payload};

/// What one flush has made durable. It is the same on every store that has it, wherever that keeps it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub(crate) number: Position,
    pub(crate) bodies: Vec<Payload>,
    /// Every body that they name is in `bodies`.
    pub(crate) records: Vec<Record<'static>>,
}

impl Batch {
    /// Batches are numbered from one, without gaps, for as long as the store exists.
    pub fn number(&self) -> Position {
        self.number
    }

    /// From what follows the header of a batch at `place`. `None` unless all of it is intact.
    pub(super) fn parse(contents: &[u8], header: &Header, salt: u64, place: Place) -> Option<Self> {
        let (mut bodies, mut records) = contents.split_at_checked(header.bodies_len as usize)?;
        let mut batch = Self { number: header.number, ..Self::default() };
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        while !bodies.is_empty() {
            let offset = place.offset + HEADER_BYTES as u64 + header.bodies_len - bodies.len() as u64;
            let body_header = bodies.split_off(..BODY_HEADER_BYTES)?;
            let stored = bodies.split_off(..word_at(body_header, 0) as usize)?;
            if crc32_iscsi(stored) ^ mask_at(salt, Place { offset, ..place }) != word_at(body_header, 4) {
                return None;
            }
            digest.update(&body_header[4..]);
            batch.bodies.push(Payload::from_stored(stored)?);
        }
        digest.update(records);
        if digest.finalize() as u32 != header.crc {
            return None;
        }
        while !records.is_empty() {
            records = batch.parse_record(records)?;
        }
        Some(batch)
    }

    /// Adds the record at the start of `bytes`, and returns the rest.
    pub(crate) fn parse_record<'a>(&mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let (record, rest) = postcard::take_from_bytes(bytes).ok()?;
        if let Record::Append { entries, .. } = &record
            && entries.iter().any(|entry| entry.body.0 as usize >= self.bodies.len())
        {
            return None;
        }
        self.records.push(record);
        Some(rest)
    }

    /// What logs take its bodies by, if it is at `place`. Without a place, nothing can refer to them.
    pub(crate) fn body_ids(&self, place: Option<Place>) -> Vec<BodyId> {
        let mut offset = HEADER_BYTES;
        let mut ids = Vec::with_capacity(self.bodies.len());
        for (index, body) in self.bodies.iter().enumerate() {
            ids.push(BodyId::new(index, place.map_or(0, |place| place.offset + offset as u64)));
            offset += BODY_HEADER_BYTES + body.stored().len();
        }
        let mut takers = vec![0u8; ids.len()];
        for record in &self.records {
            let Record::Append { entries, .. } = record else { continue };
            for index in entries.iter().map(|entry| entry.body.0 as usize) {
                takers[index] = takers[index].saturating_add(1);
                ids[index].note_takers(takers[index]);
            }
        }
        ids
    }
}

/// A batch on its way to a file.
pub(crate) struct BatchBuffer {
    /// Room for the header, and then the bodies without their checksums.
    pub(super) output: Gather,
    records: Vec<u8>,
    body_count: usize,
    /// How many log entries its records touch, or are as costly as.
    pub(super) entry_count: usize,
}

impl Default for BatchBuffer {
    fn default() -> Self {
        let mut buffer = Self { output: Gather::default(), records: Vec::new(), body_count: 0, entry_count: 0 };
        buffer.clear(0);
        buffer
    }
}

impl BatchBuffer {
    /// Empties it, and keeps at most `kept_bytes` of its memory.
    pub(super) fn clear(&mut self, kept_bytes: usize) {
        self.output.clear();
        self.output.bytes.shrink_to(kept_bytes);
        self.output.bytes.resize(HEADER_BYTES, 0);
        self.records.clear();
        self.records.shrink_to(kept_bytes / 4);
        self.body_count = 0;
        self.entry_count = 0;
    }

    #[inline]
    pub(super) fn bodies_len(&self) -> usize {
        self.output.len() - HEADER_BYTES
    }

    #[inline]
    pub(super) fn contents_len(&self) -> u64 {
        (self.bodies_len() + self.records.len()) as u64
    }

    /// For a batch that will start at `batch_offset` of its file.
    #[inline]
    pub(super) fn add_body(&mut self, payload: &Payload, batch_offset: u64) -> BodyId {
        let id = BodyId::new(self.body_count, batch_offset + self.output.len() as u64);
        self.body_count += 1;
        self.output.bytes.extend_from_slice(&(payload.stored().len() as u64).to_le_bytes());
        self.output.put(payload, payload.stored());
        id
    }

    #[inline]
    pub(super) fn add_record(&mut self, record: &Record<'_>) {
        self.records = postcard::to_extend(record, std::mem::take(&mut self.records)).expect("plain data");
        self.entry_count += record.entry_count();
    }

    /// It must be empty.
    pub(crate) fn add_batch(&mut self, batch: &Batch) {
        for body in &batch.bodies {
            self.add_body(body, 0);
        }
        batch.records.iter().for_each(|record| self.add_record(record));
    }

    /// Fills in the bodies' checksums for `place`, and puts the records behind them. Returns the checksum of the whole.
    ///
    /// That is left to the flush, so that it is not done under the lock that all publishers share.
    pub(super) fn seal(&mut self, salt: u64, place: Place) -> u32 {
        let mut checksums = Vec::with_capacity(4 * self.body_count);
        let mut offset = place.offset + HEADER_BYTES as u64;
        let mut at = HEADER_BYTES;
        let (bytes, splices) = self.output.parts_mut();
        let mut splices = splices.peekable();
        while at < bytes.len() {
            let len = word_at(bytes, at) as usize;
            let start = at + BODY_HEADER_BYTES;
            let spliced = splices.next_if(|(before, _)| *before == start).map(|(_, stored)| stored);
            let crc = crc32_iscsi(spliced.unwrap_or_else(|| &bytes[start..start + len]));
            let masked = (crc ^ mask_at(salt, Place { offset, ..place })).to_le_bytes();
            bytes[at + 4..start].copy_from_slice(&masked);
            checksums.extend(masked);
            offset += (BODY_HEADER_BYTES + len) as u64;
            at = if spliced.is_some() { start } else { start + len };
        }
        bytes.extend_from_slice(&self.records);
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&checksums);
        digest.update(&self.records);
        digest.finalize() as u32
    }
}

/// Runs the parsers of stored bytes, without their checksums in the way.
#[doc(hidden)]
pub fn parse_for_fuzzing(bytes: &[u8]) {
    Batch::default().parse_record(bytes);
    crate::format_1::parse_for_fuzzing(bytes);
    let _ = postcard::from_bytes::<crate::log::Head>(bytes);
    let _ = postcard::from_bytes::<crate::log::SegmentRow>(bytes);
    crate::segment::parse_for_fuzzing(bytes);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::journal::bodies::BodyIndex;
    use crate::journal::file::{FileNumber, Kind};
    use crate::journal::record::{EntryBody, EntrySize};
    use crate::{Change, LogId, Sequence, Timestamp};

    const PLACE: Place = Place { file: FileNumber(3), offset: 8192 };

    fn record() -> impl Strategy<Value = Record<'static>> {
        let log = any::<u64>().prop_map(LogId);
        let seq = any::<u64>().prop_map(Sequence::new);
        let sizes = vec((seq.clone(), any::<u32>()).prop_map(|(seq, body_bytes)| EntrySize { seq, body_bytes }), 0..5);
        let appended = vec(seq.clone().prop_map(|seq| EntryBody { seq, body: BodyIndex(0) }), 0..5);
        prop_oneof![
            (log.clone(), appended).prop_map(|(log, entries)| Record::Append { log, entries: entries.into() }),
            (log.clone(), sizes).prop_map(|(log, entries)| Record::Settle { log, entries: entries.into() }),
            (log, seq).prop_map(|(log, end)| Record::Taken { log, end }),
            vec(any::<Change>(), 0..3).prop_map(|changes| Record::Define { changes: changes.into() }),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_batch_reads_back_only_unchanged_and_in_its_own_place(
            lens in vec(prop_oneof![0..300usize, Just(40_000)], 1..4),
            records in vec(record(), 0..6),
            at: prop::sample::Index,
            bit in 0..8u8,
        ) {
            let bodies = lens.iter().map(|len| Payload::new(Timestamp::from_millis(1), 2, &[&vec![7; *len]])).collect();
            let batch = Batch { number: Position::new(5), bodies, records };
            let mut buffer = BatchBuffer::default();
            buffer.add_batch(&batch);
            let bodies_len = buffer.bodies_len() as u64;
            let records_len = buffer.contents_len() - bodies_len;
            let crc = buffer.seal(9, PLACE);
            let header = Header { number: batch.number, bodies_len, records_len, file_blocks: 0, kind: Kind::Ordinary, crc };
            let mut contents = Vec::from_iter(buffer.output.pieces()).concat().split_off(HEADER_BYTES);
            prop_assert_eq!(Batch::parse(&contents, &header, 9, PLACE), Some(batch));
            prop_assert_eq!(Batch::parse(&contents, &header, 9, Place { offset: 0, ..PLACE }), None);

            *at.get_mut(&mut contents) ^= 1u8 << bit;
            prop_assert_eq!(Batch::parse(&contents, &header, 9, PLACE), None);
            parse_for_fuzzing(&contents[bodies_len as usize..]);
        }
    }
}
