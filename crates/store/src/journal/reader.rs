//! Reads the journal back, and tells a torn tail from damage.

use crc_fast::crc32_iscsi;

use super::file::{BLOCK_BYTES, HEADER_BYTES, Header, Place};
use super::record::{self, ParsedBatch};
use crate::Damage;
use crate::catalog::Meta;
use crate::disk::{Directory, Handle};
use crate::error::Result;
use crate::layout::JOURNALS;

const SEARCH_BYTES: u64 = 1 << 20;

/// A stretch of the journal that was synced and can no longer be read.
pub(crate) struct Hole {
    pub(crate) damage: Damage,
    pub(crate) start: Place,
    /// Where intact batches resume in the same file, if they do.
    pub(crate) end: Option<u64>,
    /// Whether it takes in the end of a generation that has a successor.
    pub(crate) closes_generation: bool,
}

/// A file that is shorter than a batch says it was.
pub(crate) struct Truncation {
    pub(crate) damage: Damage,
    pub(crate) file_index: usize,
    pub(crate) expected_len: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct IntactBatch {
    pub(crate) place: Place,
    pub(crate) header: Header,
}

/// The state in which the journal was found.
pub(crate) struct Findings {
    /// Where the next batch goes.
    pub(crate) end: Place,
    pub(crate) last_batch: Option<IntactBatch>,
    /// Whether a batch was begun at `end` and is incomplete.
    pub(crate) torn: bool,
    pub(crate) holes: Vec<Hole>,
    pub(crate) truncated: Vec<Truncation>,
}

struct Reader {
    files: [Handle; 2],
    file_lens: [u64; 2],
    salt: u64,
    buffer: Vec<u8>,
}

/// Hands each intact batch since the checkpoint to `apply`, with its generation.
pub(crate) fn read(directory: &Directory, meta: &Meta, mut apply: impl FnMut(u64, ParsedBatch)) -> Result<Findings> {
    let files = [directory.open_required(JOURNALS[0])?, directory.open_required(JOURNALS[1])?];
    let mut reader = Reader { file_lens: [files[0].size()?, files[1].size()?], files, salt: meta.salt, buffer: vec![] };
    let start = Place::start_of(meta.generation);
    let mut findings = Findings { end: start, last_batch: None, torn: false, holes: Vec::new(), truncated: Vec::new() };
    loop {
        let place = findings.end;
        let next_generation = Place::start_of(place.generation + 1);
        let header = reader.header(place)?;
        if let Some(header) = header
            && let Some(parsed) = reader.records(place, &header)?
        {
            apply(place.generation, parsed);
            findings.last_batch = Some(IntactBatch { place, header });
            findings.end = place.after(&header);
            continue;
        }

        let end = reader.search(Place { offset: place.offset + BLOCK_BYTES, ..place })?;
        let closes_generation = end.is_none() && reader.search(next_generation)?.is_some();
        let cut_short = header.is_some_and(|header| !reader.is_within_file(place, header.batch_len()));
        // A checkpoint is committed only after the first batch of its generation is synced.
        if end.is_some() || closes_generation || cut_short || place == start {
            let damage = reader.files[place.file_index()].damage(place.offset, "a synced batch cannot be read");
            findings.holes.push(Hole { damage, start: place, end, closes_generation });
        } else {
            findings.torn = header.is_some();
        }
        match end {
            Some(offset) => findings.end.offset = offset,
            None if closes_generation => findings.end = next_generation,
            None => break,
        }
    }
    for (index, blocks) in findings.last_batch.iter().flat_map(|batch| batch.header.file_blocks).enumerate() {
        let expected = u64::from(blocks) * BLOCK_BYTES;
        let found = reader.file_lens[index];
        if found < expected {
            let damage = reader.files[index].damage(found, format!("the file had at least {expected} bytes"));
            findings.truncated.push(Truncation { damage, file_index: index, expected_len: expected });
        }
    }
    Ok(findings)
}

impl Reader {
    fn is_within_file(&self, place: Place, len: u64) -> bool {
        place.offset + len <= self.file_lens[place.file_index()]
    }

    fn bytes(&mut self, place: Place, len: u64) -> Result<Option<&[u8]>> {
        if !self.is_within_file(place, len) {
            return Ok(None);
        }
        self.files[place.file_index()].read(&mut self.buffer, place.offset, len as usize).map(Some)
    }

    fn header(&mut self, place: Place) -> Result<Option<Header>> {
        let salt = self.salt;
        let bytes = self.bytes(place, HEADER_BYTES as u64)?;
        Ok(bytes.and_then(|bytes| Header::decode(bytes, salt, place.generation, place.offset)))
    }

    fn records(&mut self, place: Place, header: &Header) -> Result<Option<ParsedBatch>> {
        let bytes = self.bytes(Place { offset: place.offset + HEADER_BYTES as u64, ..place }, header.records_len)?;
        Ok(bytes.filter(|bytes| crc32_iscsi(bytes) == header.records_crc).and_then(record::parse))
    }

    /// The offset of the first batch of this generation at or after `place`.
    fn search(&mut self, mut place: Place) -> Result<Option<u64>> {
        let salt = self.salt;
        let file_len = self.file_lens[place.file_index()];
        while place.offset < file_len {
            let bytes = self.bytes(place, SEARCH_BYTES.min(file_len - place.offset))?.unwrap_or_default();
            for block in bytes.chunks(BLOCK_BYTES as usize) {
                if Header::decode(block, salt, place.generation, place.offset).is_some() {
                    return Ok(Some(place.offset));
                }
                place.offset += BLOCK_BYTES;
            }
        }
        Ok(None)
    }
}
