//! Segment files: a log's entries in order, appended and never changed.
//!
//! A record is this header, little-endian, and then the payload:
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | CRC-32C of the rest of the record, masked with the salt, the segment's id and the record's offset |
//! | 4 | length of the payload, with the top bit set if the entry is persistent |
//! | 8 | sequence number |
//!
//! The mask makes a record valid in one place only. So after damage it is safe to search byte by byte for the next one.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::disk::{Directory, Handle};
use crate::error::Result;
use crate::layout::SEGMENTS;
use crate::{Config, Damage, Gather, Payload, PayloadBuilder, Sequence};

const RECORD_HEADER_BYTES: usize = 16;
const PERSISTENT_BIT: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SegmentId(pub(crate) u64);

impl SegmentId {
    pub(crate) fn file_name(self) -> String {
        format!("{:012}.seg", self.0)
    }

    pub(crate) fn path(self) -> String {
        format!("{SEGMENTS}/{}", self.file_name())
    }

    pub(crate) fn from_file_name(name: &str) -> Option<Self> {
        name.strip_suffix(".seg")?.parse().ok().map(Self)
    }

    fn mask(self, salt: u64, offset: u32) -> u32 {
        const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
        (((salt ^ self.0).wrapping_mul(ODD) ^ u64::from(offset)).wrapping_mul(ODD) >> 32) as u32
    }
}

/// An entry as it is in a segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SegmentRecord {
    pub(crate) seq: Sequence,
    pub(crate) offset: u32,
    pub(crate) persistent: bool,
    pub(crate) payload: Payload,
}

impl SegmentRecord {
    /// The offset of the next record.
    pub(crate) fn end(&self) -> u32 {
        self.offset + (RECORD_HEADER_BYTES + self.payload.stored().len()) as u32
    }
}

/// What to read: about `len` bytes from `offset`, and at least one whole record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ReadPlan {
    pub(crate) segment: SegmentId,
    /// How long the log knows the file to be. A crash may have left more.
    pub(crate) segment_len: u32,
    pub(crate) seqs: Range<Sequence>,
    pub(crate) offset: u32,
    pub(crate) len: usize,
}

/// The result of a read.
#[derive(Debug, Default)]
pub(crate) struct Chunk {
    pub(crate) records: Vec<SegmentRecord>,
    pub(crate) next_offset: u32,
    /// Every number below this has been read, is damaged, or is not in the segment.
    pub(crate) next_seq: Sequence,
    pub(crate) damage: Vec<Damage>,
}

impl Chunk {
    pub(crate) fn memory_bytes(&self) -> usize {
        self.records.iter().map(|record| record.payload.memory_bytes() + 2 * size_of::<SegmentRecord>()).sum()
    }
}

/// The first record of a read is larger than its reader has memory for.
pub(crate) struct TooLarge {
    pub(crate) record_bytes: usize,
}

/// The store's segment files, as its workers share them.
pub(crate) struct Segments {
    /// Stays locked while a change to a segment is planned, written and recorded.
    pub(crate) writer: Mutex<SegmentFiles>,
    pub(crate) reader: Mutex<SegmentFiles>,
    next_id: AtomicU64,
    spilled_bytes: AtomicU64,
}

impl Segments {
    pub(crate) fn new(directory: &Directory, salt: u64, config: &Config, next_id: SegmentId) -> Self {
        Self {
            writer: Mutex::new(SegmentFiles::new(directory.clone(), salt, config)),
            reader: Mutex::new(SegmentFiles::new(directory.clone(), salt, config)),
            next_id: AtomicU64::new(next_id.0),
            spilled_bytes: AtomicU64::new(0),
        }
    }

    pub(crate) fn allocate_id(&self) -> SegmentId {
        SegmentId(self.next_id.fetch_add(1, Relaxed))
    }

    /// What has been written since the last checkpoint, which is also when dead segments were last deleted.
    pub(crate) fn spilled_bytes(&self) -> u64 {
        self.spilled_bytes.load(Relaxed)
    }

    pub(crate) fn note_spilled(&self, bytes: u64) {
        self.spilled_bytes.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn reset_spilled_bytes(&self) {
        self.spilled_bytes.store(0, Relaxed);
    }
}

/// Reads and writes segments. Open files do not grow with the backlog: all but a few are open only during a call.
pub(crate) struct SegmentFiles {
    directory: Directory,
    salt: u64,
    /// A chunk is read in pieces of this size, which stay in the processor's cache while they are verified and copied.
    /// It is also the smallest write that is worth sending on to the disk by itself.
    piece_bytes: usize,
    buffer: Gather,
    /// Files whose write-back has been started. Linux may forget its failure if they are closed before the sync.
    syncing: Vec<OpenSegment>,
}

pub(crate) struct OpenSegment {
    id: SegmentId,
    file: Handle,
}

/// A header that could be that of a record. Its checksum is still to be checked.
#[derive(Clone, Copy)]
struct RecordHeader {
    masked_crc: u32,
    /// Of the whole record.
    len: usize,
    seq: Sequence,
    persistent: bool,
}

impl RecordHeader {
    /// `room` is what is left of the file from the header's start.
    fn parse(bytes: &[u8; RECORD_HEADER_BYTES], plan: &ReadPlan, room: u32) -> Option<Self> {
        let word = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"));
        let seq = Sequence::new(u64::from_le_bytes(bytes[8..].try_into().expect("eight bytes")));
        let len = RECORD_HEADER_BYTES + (word(4) & !PERSISTENT_BIT) as usize;
        let header = Self { masked_crc: word(0), len, seq, persistent: word(4) & PERSISTENT_BIT != 0 };
        (plan.seqs.contains(&seq) && len <= room as usize).then_some(header)
    }

    /// The payload of a record that is all in `bytes`, if it has the checksum `crc`.
    fn payload_in(self, bytes: &[u8], crc: u32) -> Option<Payload> {
        let record = &bytes[..self.len];
        (crc32_iscsi(&record[4..]) == crc).then(|| Payload::from_stored(&record[RECORD_HEADER_BYTES..]))?
    }
}

impl SegmentFiles {
    const MOST_SYNCING_FILES: usize = 4;

    pub(crate) fn new(directory: Directory, salt: u64, config: &Config) -> Self {
        Self { directory, salt, piece_bytes: config.chunk_bytes / 4, buffer: Gather::default(), syncing: Vec::new() }
    }

    /// Writes consecutive records at their offsets, without syncing.
    pub(crate) fn write(&mut self, segment: SegmentId, records: &[SegmentRecord]) -> Result<()> {
        let Some(first) = records.first() else { return Ok(()) };
        self.buffer.clear();
        for record in records {
            let stored = record.payload.stored();
            let mut header = [0; RECORD_HEADER_BYTES];
            let len = stored.len() as u32 | if record.persistent { PERSISTENT_BIT } else { 0 };
            header[4..8].copy_from_slice(&len.to_le_bytes());
            header[8..].copy_from_slice(&record.seq.get().to_le_bytes());
            let start = self.buffer.bytes.len();
            self.buffer.bytes.extend_from_slice(&header);
            self.buffer.put(&record.payload, stored);
            let copied = &self.buffer.bytes[start + 4..];
            let payload_was_copied = copied.len() > stored.len();
            let crc = if payload_was_copied {
                crc32_iscsi(copied)
            } else {
                let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
                digest.update(copied);
                digest.update(stored);
                digest.finalize() as u32
            };
            let masked = crc ^ segment.mask(self.salt, record.offset);
            self.buffer.bytes[start..start + 4].copy_from_slice(&masked.to_le_bytes());
        }
        let written = self.write_buffer(segment, first);
        self.buffer.clear();
        written
    }

    /// A large persistent chunk goes on to the disk at once. Left to the checkpoint, a whole generation would go in one
    /// burst, and every confirm would wait behind it.
    fn write_buffer(&mut self, segment: SegmentId, first: &SegmentRecord) -> Result<()> {
        let file = self.directory.open_or_create(&segment.path())?;
        file.write_gathered(&self.buffer, first.offset.into())?;
        if !first.persistent || self.buffer.len() < self.piece_bytes {
            return Ok(());
        }
        if self.syncing.len() < Self::MOST_SYNCING_FILES && self.syncing.iter().all(|open| open.id != segment) {
            self.syncing.push(OpenSegment { id: segment, file });
        }
        self.syncing.iter().find(|open| open.id == segment).map_or(Ok(()), |open| open.file.start_sync())
    }

    /// Hands over the files among `segments` that are being kept open, to be closed after their sync or removal.
    pub(crate) fn take_syncing(&mut self, segments: &[SegmentId]) -> Vec<OpenSegment> {
        self.syncing.extract_if(.., |open| segments.contains(&open.id)).collect()
    }

    /// Reads the next chunk of a plan to read a whole segment. `None` at its end.
    pub(crate) fn read_on(&mut self, plan: &mut ReadPlan) -> Result<Option<Chunk>> {
        if plan.offset >= plan.segment_len {
            return Ok(None);
        }
        let chunk = self.read(plan)?;
        plan.offset = chunk.next_offset;
        Ok(Some(chunk))
    }

    pub(crate) fn read(&mut self, plan: &ReadPlan) -> Result<Chunk> {
        Ok(self.read_within(plan, usize::MAX)?.unwrap_or_else(|_| unreachable!("no record is that large")))
    }

    /// Stops before a record of more than `largest_bytes`.
    pub(crate) fn read_within(&mut self, plan: &ReadPlan, largest_bytes: usize) -> Result<Result<Chunk, TooLarge>> {
        let name = plan.segment.path();
        let mut chunk = Chunk { next_offset: plan.segment_len, next_seq: plan.seqs.end, ..Chunk::default() };
        let Some(file) = self.directory.open_if_present(&name)? else {
            chunk.damage.push(self.directory.damage(&name, 0, "the file is missing"));
            return Ok(Ok(chunk));
        };
        let end = file.size()?.min(plan.segment_len.into()) as u32;
        let pieces = plan.len.div_ceil(self.piece_bytes).max(1);
        let piece_len = (plan.len / pieces).max(RECORD_HEADER_BYTES);
        let mut offset = plan.offset;
        let mut wanted = piece_len;
        // Set from a damaged record until the next good one.
        let mut searching = false;
        let has_room = |offset: u32| (offset - plan.offset) as usize + piece_len <= plan.len;
        'pieces: while offset < end && (chunk.records.is_empty() || searching || has_room(offset)) {
            let mut bytes = file.read(&mut self.buffer.bytes, offset.into(), wanted.min((end - offset) as usize))?;
            wanted = piece_len;
            while offset < end && (bytes.len() >= RECORD_HEADER_BYTES || bytes.len() == (end - offset) as usize) {
                let header = bytes.first_chunk().and_then(|header| RecordHeader::parse(header, plan, end - offset));
                let crc = |header: RecordHeader| header.masked_crc ^ plan.segment.mask(self.salt, offset);
                let payload = match header {
                    None => None,
                    Some(header) if header.len > largest_bytes && (chunk.records.is_empty() || searching) => {
                        return Ok(Err(TooLarge { record_bytes: header.len }));
                    }
                    Some(header) if header.len > largest_bytes => break 'pieces,
                    Some(header) if header.len <= bytes.len() => header.payload_in(bytes, crc(header)),
                    Some(header) if header.len <= self.piece_bytes => {
                        wanted = header.len.max(piece_len);
                        break;
                    }
                    Some(_) if !chunk.records.is_empty() && !searching && !has_room(offset) => break 'pieces,
                    Some(header) => {
                        bytes = &[];
                        let record = offset..offset + header.len as u32;
                        read_in_pieces(&file, record, crc(header), &mut self.buffer.bytes, self.piece_bytes)?
                    }
                };
                let skip = match header.zip(payload) {
                    Some((RecordHeader { seq, persistent, len, .. }, payload)) => {
                        chunk.records.push(SegmentRecord { seq, offset, persistent, payload });
                        searching = false;
                        len
                    }
                    None => {
                        if !std::mem::replace(&mut searching, true) {
                            chunk.damage.push(file.damage(offset.into(), "a record fails its checksum"));
                        }
                        1
                    }
                };
                bytes = bytes.get(skip..).unwrap_or_default();
                offset += skip as u32;
            }
        }
        match chunk.records.last() {
            Some(last) if offset < end => {
                chunk.next_offset = offset;
                chunk.next_seq = last.seq.next();
            }
            _ if end < plan.segment_len => {
                chunk.damage.push(file.damage(end.into(), format!("the file had {} bytes", plan.segment_len)));
            }
            _ => {}
        }
        Ok(Ok(chunk))
    }
}

/// The payload of a large record, if it has the checksum `crc`. It is never in memory twice.
fn read_in_pieces(
    file: &Handle,
    record: Range<u32>,
    crc: u32,
    buffer: &mut Vec<u8>,
    piece_bytes: usize,
) -> Result<Option<Payload>> {
    let Some(mut payload) = PayloadBuilder::for_stored(record.len() - RECORD_HEADER_BYTES) else { return Ok(None) };
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&file.read(buffer, record.start.into(), RECORD_HEADER_BYTES)?[4..]);
    while payload.missing() > 0 {
        let offset = u64::from(record.end) - payload.missing() as u64;
        let piece = file.read(buffer, offset, piece_bytes.min(payload.missing()))?;
        digest.update(piece);
        payload.put(piece);
    }
    Ok((digest.finalize() as u32 == crc).then(|| payload.finish_stored()))
}

pub(crate) fn parse_for_fuzzing(bytes: &[u8]) {
    let segment_len = bytes.len() as u32;
    let plan = ReadPlan {
        segment: SegmentId(0),
        segment_len,
        seqs: Sequence::FIRST..Sequence::MAX,
        offset: 0,
        len: bytes.len(),
    };
    if let Some(header) = bytes.first_chunk().and_then(|header| RecordHeader::parse(header, &plan, segment_len)) {
        header.payload_in(bytes, header.masked_crc);
    }
}
