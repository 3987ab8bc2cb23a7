//! The journal's numbered files, and the batches in them.
//!
//! A batch starts on a block boundary, so writing one never touches the one before, and it is synced before the next is
//! written. Hence only the last batch can be torn, and a bad batch with a good one after it is damage. A file may be an
//! older one under a new name, so anything can follow its last batch.
//!
//! A batch is this header, little-endian, then its [bodies](super::bodies), then its [records](super::record), and then
//! zeros up to the next block:
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | the directory's salt |
//! | 8 | the file's number |
//! | 8 | the batch's number. An empty batch is a local mark, and repeats the number before it |
//! | 24 | zeros: room for the term and the id of the leader that made it, and for that leader's time |
//! | 8 + 8 | length of the bodies, and of the records |
//! | 4 | blocks that the file is known to have, which exposes truncation |
//! | 4 | [`Kind`] |
//! | 4 | CRC-32C of the bodies' own checksums and of the records |
//! | 4 | CRC-32C of the above and of the batch's offset |

use crc_fast::crc32_iscsi;
use serde::{Deserialize, Serialize};

use super::Position;
use crate::layout::{BODIES, JOURNAL};

pub(crate) const BLOCK_BYTES: u64 = 4096;
pub(crate) const HEADER_BYTES: usize = 80;

/// Names a file of the journal. It is this node's own business, and never in a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FileNumber(pub(crate) u64);

impl FileNumber {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Of the file as it was written.
    pub(crate) fn path(self) -> String {
        format!("{JOURNAL}/{:012}.log", self.0)
    }

    /// Of what is left of it after it has been [rewritten](super::rewritten).
    pub(crate) fn rewritten_path(self) -> String {
        format!("{BODIES}/{:012}.bodies", self.0)
    }

    pub(crate) fn from_file_name(name: &str) -> Option<Self> {
        name.strip_suffix(".log").or(name.strip_suffix(".bodies"))?.parse().ok().map(Self)
    }
}

/// A place in the journal's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) file: FileNumber,
    pub(crate) offset: u64,
}

impl Place {
    pub(crate) fn start_of(file: FileNumber) -> Self {
        Self { file, offset: 0 }
    }

    /// Where the next batch goes, after one of this kind and length that starts here.
    pub(crate) fn after(self, kind: Kind, batch_len: u64) -> Self {
        match kind {
            Kind::Closing => Self::start_of(self.file.next()),
            Kind::Ordinary | Kind::GivenUp => Self { offset: self.offset + batch_len, ..self },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Ordinary = 0,
    /// The last of its file.
    Closing = 1,
    /// A header that a salvage has put in front of damaged batches, to pass over them.
    GivenUp = 2,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) number: Position,
    pub(crate) bodies_len: u64,
    pub(crate) records_len: u64,
    pub(crate) file_blocks: u32,
    pub(crate) kind: Kind,
    pub(crate) crc: u32,
}

impl Header {
    pub(crate) fn encode(&self, salt: u64, place: Place) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + 4);
        let longs = [salt, place.file.0, self.number.get(), 0, 0, 0, self.bodies_len, self.records_len];
        bytes.extend(longs.into_iter().flat_map(u64::to_le_bytes));
        bytes.extend([self.file_blocks, self.kind as u32, self.crc].into_iter().flat_map(u32::to_le_bytes));
        bytes.extend(place.offset.to_le_bytes());
        let crc = crc32_iscsi(&bytes);
        bytes.truncate(HEADER_BYTES - 4);
        bytes.extend(crc.to_le_bytes());
        bytes
    }

    /// The header at the start of `block`, if it is an intact one that was written at `place`.
    pub(crate) fn decode(block: &[u8], salt: u64, place: Place) -> Option<Self> {
        let bytes = block.get(..HEADER_BYTES)?;
        if long_at(bytes, 0) != salt || long_at(bytes, 8) != place.file.0 {
            return None;
        }
        let header = Self {
            number: Position::new(long_at(bytes, 16)),
            bodies_len: long_at(bytes, 48),
            records_len: long_at(bytes, 56),
            file_blocks: word_at(bytes, 64),
            kind: *[Kind::Ordinary, Kind::Closing, Kind::GivenUp].get(word_at(bytes, 68) as usize)?,
            crc: word_at(bytes, 72),
        };
        (header.encode(salt, place) == bytes).then_some(header)
    }

    pub(crate) fn contents_len(&self) -> u64 {
        self.bodies_len + self.records_len
    }

    /// Whether it has nothing to apply, and so no number of its own.
    pub(crate) fn is_empty(&self) -> bool {
        self.contents_len() == 0 || self.kind == Kind::GivenUp
    }
}

/// What a batch takes of its file.
pub(crate) fn padded(len: u64) -> u64 {
    len.next_multiple_of(BLOCK_BYTES)
}

pub(crate) fn long_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..at + 8].try_into().expect("eight bytes"))
}

#[inline]
pub(crate) fn word_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].try_into().expect("four bytes"))
}
