//! The two journal files, and the batches in them.
//!
//! Generation `g` fills file `g % 2` from its start, over whatever was there: overwriting allocated blocks spares each
//! sync a metadata write. A batch starts on a block boundary, so writing one never touches the one before, and it is
//! synced before the next is written. Hence only the last batch can be torn, and a bad batch with a good one after it
//! is damage.
//!
//! A batch is this header, little-endian, then its records, then zeros up to the next block:
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | the directory's salt |
//! | 8 | generation |
//! | 8 | length of the records |
//! | 4 + 4 | blocks that each file is known to have, which exposes truncation |
//! | 4 | [`Kind`] |
//! | 4 | CRC-32C of the records |
//! | 4 | CRC-32C of the above and of the batch's offset |

use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};

use crate::Gather;
use crate::disk::{Directory, Handle};
use crate::error::Result;
use crate::layout::JOURNALS;

pub(crate) const BLOCK_BYTES: u64 = 4096;
pub(crate) const HEADER_BYTES: usize = 44;
/// A file grows by some batches' worth at a time. The batch that has to wait for that waits in proportion.
const GROWTH_BATCHES: u64 = 8;
const LEAST_GROWTH_BYTES: u64 = 256 << 10;
const MOST_GROWTH_BYTES: u64 = 4 << 20;

/// A place in the journal's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) generation: u64,
    pub(crate) offset: u64,
}

impl Place {
    pub(crate) fn start_of(generation: u64) -> Self {
        Self { generation, offset: 0 }
    }

    pub(crate) fn file_index(self) -> usize {
        (self.generation % 2) as usize
    }

    /// The file of the generations before and after this one.
    pub(crate) fn other_file_index(self) -> usize {
        1 - self.file_index()
    }

    /// Where the next batch goes, after one that starts here.
    pub(super) fn after(self, batch: &Header) -> Self {
        match batch.kind {
            Kind::Closing => Self::start_of(self.generation + 1),
            Kind::Ordinary | Kind::Stopped => Self { offset: self.offset + batch.batch_len(), ..self },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Ordinary = 0,
    /// The last of its generation.
    Closing = 1,
    /// Written by a clean stop. If nothing follows it, the checkpoint is exact.
    Stopped = 2,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) generation: u64,
    pub(crate) records_len: u64,
    pub(crate) file_blocks: [u32; 2],
    pub(crate) kind: Kind,
    pub(crate) records_crc: u32,
}

impl Header {
    fn encode(&self, salt: u64, offset: u64) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + 4);
        bytes.extend([salt, self.generation, self.records_len].into_iter().flat_map(u64::to_le_bytes));
        let words = [self.file_blocks[0], self.file_blocks[1], self.kind as u32, self.records_crc];
        bytes.extend(words.into_iter().flat_map(u32::to_le_bytes));
        let crc = crc32_iscsi(&[&bytes[..], &offset.to_le_bytes()].concat());
        bytes.extend(crc.to_le_bytes());
        bytes
    }

    /// The header at the start of `block`, if it is an intact one of this generation that was written at `offset`.
    pub(crate) fn decode(block: &[u8], salt: u64, generation: u64, offset: u64) -> Option<Self> {
        let bytes = block.get(..HEADER_BYTES)?;
        let long = |at: usize| u64::from_le_bytes(bytes[at..at + 8].try_into().expect("eight bytes"));
        let word = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"));
        if long(0) != salt || long(8) != generation {
            return None;
        }
        let kind = *[Kind::Ordinary, Kind::Closing, Kind::Stopped].get(word(32) as usize)?;
        let header =
            Self { generation, records_len: long(16), file_blocks: [word(24), word(28)], kind, records_crc: word(36) };
        (header.encode(salt, offset) == bytes).then_some(header)
    }

    pub(crate) fn batch_len(&self) -> u64 {
        (HEADER_BYTES as u64 + self.records_len).next_multiple_of(BLOCK_BYTES)
    }
}

/// Empties `batch`, leaving room for the header.
pub(crate) fn reset(batch: &mut Gather) {
    batch.clear();
    batch.bytes.resize(HEADER_BYTES, 0);
}

pub(crate) fn create(directory: &Directory, salt: u64) -> Result<()> {
    JOURNALS.iter().try_for_each(|name| directory.write_file(name, &[0; BLOCK_BYTES as usize]))?;
    Writer::open(directory, salt, Place::start_of(0), BLOCK_BYTES)?.write_empty(0, Kind::Ordinary)
}

pub(crate) struct Writer {
    files: [Handle; 2],
    /// Synced lengths.
    file_lens: [u64; 2],
    /// A file that a huge batch has stretched is cut back to this when it is free.
    kept_len: u64,
    salt: u64,
    /// Where the next batch goes.
    place: Place,
}

impl Writer {
    pub(crate) fn open(directory: &Directory, salt: u64, place: Place, kept_len: u64) -> Result<Self> {
        let files = [directory.open_required(JOURNALS[0])?, directory.open_required(JOURNALS[1])?];
        files.iter().try_for_each(Handle::sync)?;
        let file_lens = [files[0].size()?, files[1].size()?];
        Ok(Self { files, file_lens, kept_len, salt, place })
    }

    pub(crate) fn place(&self) -> Place {
        self.place
    }

    /// Writes an empty batch that takes up at least `len` bytes, and syncs it.
    pub(crate) fn write_empty(&mut self, len: u64, kind: Kind) -> Result<()> {
        let mut batch = Gather::default();
        batch.bytes.resize(HEADER_BYTES.max(len as usize), 0);
        self.write(&mut batch, kind)
    }

    /// Writes a batch that began with [`reset`], and syncs it.
    pub(crate) fn write(&mut self, batch: &mut Gather, kind: Kind) -> Result<()> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        // The first piece starts with the room for the header.
        let mut skip = HEADER_BYTES;
        for piece in batch.pieces() {
            digest.update(&piece[skip..]);
            skip = 0;
        }
        let records_len = (batch.len() - HEADER_BYTES) as u64;
        let padding = batch.len().next_multiple_of(BLOCK_BYTES as usize) - batch.len();
        batch.bytes.resize(batch.bytes.len() + padding, 0);

        let index = self.place.file_index();
        let end = self.place.offset + batch.len() as u64;
        self.make_room(index, end)?;
        // The header claims no more of a file than trimming would leave, because the other file may be trimmed before
        // the next batch. Of this file it claims a block beyond the batch, so that a cut at the batch's end shows.
        let mut claimed = [self.kept_len; 2];
        claimed[index] = self.kept_len.max(end + BLOCK_BYTES);
        let header = Header {
            generation: self.place.generation,
            records_len,
            file_blocks: [0, 1].map(|file| (self.file_lens[file].min(claimed[file]) / BLOCK_BYTES) as u32),
            kind,
            records_crc: digest.finalize() as u32,
        };
        batch.bytes[..HEADER_BYTES].copy_from_slice(&header.encode(self.salt, self.place.offset));
        self.files[index].write_gathered(batch, self.place.offset)?;
        self.files[index].sync()?;

        self.place = self.place.after(&header);
        Ok(())
    }

    /// Growth is synced before a batch relies on it, so a file that is too short has been truncated, not torn.
    fn make_room(&mut self, index: usize, end: u64) -> Result<()> {
        if end >= self.file_lens[index] {
            let growth =
                (GROWTH_BATCHES * (end - self.place.offset)).clamp(LEAST_GROWTH_BYTES, MOST_GROWTH_BYTES).min(end);
            self.files[index].write_zeros(end..end + growth)?;
            self.files[index].sync()?;
            self.file_lens[index] = end + growth;
        }
        Ok(())
    }

    /// Call only when a checkpoint has made the previous generation unnecessary.
    pub(crate) fn trim_free_file(&mut self) -> Result<()> {
        let index = self.place.other_file_index();
        if self.file_lens[index] > self.kept_len {
            self.files[index].resize(self.kept_len)?;
            self.files[index].sync()?;
            self.file_lens[index] = self.kept_len;
        }
        Ok(())
    }
}
