//! Reads the journal back, and tells a torn tail from damage.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::file::{BLOCK_BYTES, FileNumber, HEADER_BYTES, Header, Kind, Place, padded};
use super::progress::Position;
use crate::Damage;
use crate::disk::{Directory, Handle};
use crate::error::Result;

const SEARCH_BYTES: u64 = 1 << 20;

/// How one format keeps its batches.
pub(crate) trait Layout {
    const HEADER_BYTES: usize;
    fn path(file: FileNumber) -> String;
    /// The header at the start of `block`, if it is an intact one that was written at `place`.
    fn header(block: &[u8], salt: u64, place: Place) -> Option<Header>;
    /// From what follows the header, if that is intact.
    fn batch(contents: &[u8], header: &Header, salt: u64, place: Place) -> Option<Batch>;
}

/// The layout that is written today.
pub(crate) struct Current;

impl Layout for Current {
    const HEADER_BYTES: usize = HEADER_BYTES;

    fn path(file: FileNumber) -> String {
        file.path()
    }

    fn header(block: &[u8], salt: u64, place: Place) -> Option<Header> {
        Header::decode(block, salt, place)
    }

    fn batch(contents: &[u8], header: &Header, salt: u64, place: Place) -> Option<Batch> {
        Batch::parse(contents, header, salt, place)
    }
}

/// A stretch of the journal that was synced and can no longer be read.
pub(crate) struct Hole {
    pub(crate) damage: Damage,
    pub(crate) start: Place,
    /// Where intact batches resume in the same file, if they do.
    pub(crate) end: Option<u64>,
    /// Whether it takes in the end of a file that has a successor.
    pub(crate) closes_file: bool,
    /// Of the last intact batch before it.
    pub(crate) number_before: Position,
}

/// A file that is shorter than it was.
pub(crate) struct Truncation {
    pub(crate) damage: Damage,
    pub(crate) file: FileNumber,
    pub(crate) expected_len: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct IntactBatch {
    pub(crate) place: Place,
    pub(crate) header: Header,
    pub(crate) len: u64,
}

impl IntactBatch {
    pub(crate) fn end(&self) -> Place {
        self.place.after(self.header.kind, self.len)
    }
}

/// A point between two batches.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Boundary {
    pub(crate) place: Place,
    pub(crate) number_before: Position,
}

impl Boundary {
    /// The start of a new journal.
    pub(crate) const FIRST: Self =
        Self { place: Place { file: FileNumber(1), offset: 0 }, number_before: Position::new(0) };
}

/// The state in which the journal was found.
#[derive(Default)]
pub(crate) struct Findings {
    /// Where the next batch goes.
    pub(crate) end: Boundary,
    /// The start of the last file, if reading began in an earlier one.
    pub(crate) file_start: Option<Boundary>,
    pub(crate) last_batch: Option<IntactBatch>,
    /// The size of the intact batches.
    pub(crate) bytes: u64,
    /// Whether a batch was begun at `end` and is incomplete.
    pub(crate) torn: bool,
    pub(crate) holes: Vec<Hole>,
    pub(crate) truncated: Vec<Truncation>,
}

impl Findings {
    /// What stops a start.
    pub(crate) fn damage(&self) -> impl Iterator<Item = &Damage> {
        let holes = self.holes.iter().map(|hole| &hole.damage);
        holes.chain(self.truncated.iter().map(|truncation| &truncation.damage))
    }
}

/// Reads batches at any place. A file that is missing counts as empty.
pub(crate) struct Reader<L> {
    directory: Directory,
    salt: u64,
    open: Option<(FileNumber, Handle)>,
    buffer: Vec<u8>,
    layout: PhantomData<L>,
}

impl<L: Layout> Reader<L> {
    pub(crate) fn new(directory: Directory, salt: u64) -> Self {
        Self { directory, salt, open: None, buffer: Vec::new(), layout: PhantomData }
    }

    /// Hands each intact batch from `start` on to `apply`, with its place.
    pub(crate) fn replay(
        &mut self,
        start: Boundary,
        mut apply: impl FnMut(Batch, Place) -> Result<()>,
    ) -> Result<Findings> {
        let mut findings = Findings { end: start, ..Findings::default() };
        loop {
            let place = findings.end.place;
            if place.offset == 0 && place != start.place {
                findings.file_start = Some(findings.end);
            }
            let found = self.header(place)?;
            if let Some(found) = found
                && let Some(batch) = self.contents(&found)?
            {
                apply(batch, place)?;
                findings.end = Boundary { place: found.end(), number_before: found.header.number };
                findings.bytes += found.len;
                findings.last_batch = Some(found);
                continue;
            }

            let next_file = Place::start_of(place.file.next());
            let end = self.search(Place { offset: place.offset + BLOCK_BYTES, ..place })?;
            let closes_file = end.is_none() && self.search(next_file)?.is_some();
            let file_len = self.file_len(place.file)?;
            let is_cut_short = found.is_some_and(|found| place.offset + found.len > file_len);
            // A checkpoint is committed only after the batch that follows it is synced.
            if end.is_some() || closes_file || is_cut_short || place == start.place {
                let damage = self.directory.damage(&L::path(place.file), place.offset, "a synced batch cannot be read");
                let number_before = findings.end.number_before;
                findings.holes.push(Hole { damage, start: place, end, closes_file, number_before });
            } else {
                findings.torn = found.is_some();
            }
            match end {
                Some(offset) => findings.end.place.offset = offset,
                None if closes_file => findings.end.place = next_file,
                None => break,
            }
        }
        for file in (start.place.file.0..=findings.end.place.file.0).map(FileNumber) {
            let last_batch = findings.last_batch.filter(|batch| batch.place.file == file);
            let expected_len = last_batch.map_or(1, |batch| u64::from(batch.header.file_blocks)) * BLOCK_BYTES;
            let len = self.file_len(file)?;
            if len < expected_len {
                let damage =
                    self.directory.damage(&L::path(file), len, format!("the file had at least {expected_len} bytes"));
                findings.truncated.push(Truncation { damage, file, expected_len });
            }
        }
        Ok(findings)
    }

    fn file_len(&mut self, file: FileNumber) -> Result<u64> {
        if self.open.as_ref().is_none_or(|(open, _)| *open != file) {
            self.open = self.directory.open_if_present(&L::path(file))?.map(|handle| (file, handle));
        }
        self.open.as_ref().map_or(Ok(0), |(_, handle)| handle.size())
    }

    fn bytes(&mut self, place: Place, len: u64) -> Result<Option<&[u8]>> {
        let is_within_file = place.offset + len <= self.file_len(place.file)?;
        let file = self.open.as_ref().filter(|_| is_within_file);
        file.map(|(_, handle)| handle.read(&mut self.buffer, place.offset, len as usize)).transpose()
    }

    /// The batch at `place`, as far as its header can tell.
    pub(crate) fn header(&mut self, place: Place) -> Result<Option<IntactBatch>> {
        let salt = self.salt;
        let header = self.bytes(place, L::HEADER_BYTES as u64)?.and_then(|bytes| L::header(bytes, salt, place));
        Ok(header.map(|header| IntactBatch {
            place,
            header,
            len: padded(L::HEADER_BYTES as u64 + header.contents_len()),
        }))
    }

    pub(crate) fn contents(&mut self, IntactBatch { place, header, .. }: &IntactBatch) -> Result<Option<Batch>> {
        if header.kind == Kind::GivenUp {
            return Ok(Some(Batch::default()));
        }
        let salt = self.salt;
        let bytes =
            self.bytes(Place { offset: place.offset + L::HEADER_BYTES as u64, ..*place }, header.contents_len())?;
        Ok(bytes.and_then(|bytes| L::batch(bytes, header, salt, *place)))
    }

    /// The offset of the first batch at or after `place` in its file.
    fn search(&mut self, mut place: Place) -> Result<Option<u64>> {
        let salt = self.salt;
        let file_len = self.file_len(place.file)?;
        while place.offset < file_len {
            let bytes = self.bytes(place, SEARCH_BYTES.min(file_len - place.offset))?.unwrap_or_default();
            for block in bytes.chunks(BLOCK_BYTES as usize) {
                if L::header(block, salt, place).is_some() {
                    return Ok(Some(place.offset));
                }
                place.offset += BLOCK_BYTES;
            }
        }
        Ok(None)
    }
}
