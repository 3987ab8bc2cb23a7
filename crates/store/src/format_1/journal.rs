//! Format 1's journal: two files in turn, where generation `g` is in file `g % 2`.
//!
//! A batch is this header, little-endian, then its records, and then zeros up to the next block:
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 + 8 + 8 | the directory's salt, the generation, and the length of the records |
//! | 4 + 4 | blocks that each file is known to have |
//! | 4 | kind: ordinary, closing, or written by a clean stop |
//! | 4 | CRC-32C of the records |
//! | 4 | CRC-32C of the above and of the batch's offset |
//!
//! Records 2 to 6 are as today. Record 0 fills the rest of the batch, and record 1 is a length and then a payload.

use crc_fast::crc32_iscsi;

use crate::disk::Directory;
use crate::error::Result;
use crate::journal::batch::Batch;
use crate::journal::file::{FileNumber, Header, Kind, Place, long_at, word_at};
use crate::journal::reader::{Findings, Layout};
use crate::{Payload, Position};

pub(crate) const FILES: [&str; 2] = ["journal-0", "journal-1"];
const KIND_AT: usize = 32;
const STOPPED: u32 = 2;

/// It has a generation in the place of a file's number.
pub(crate) struct First;

impl Layout for First {
    const HEADER_BYTES: usize = 44;

    fn path(generation: FileNumber) -> String {
        FILES[generation.0 as usize % 2].into()
    }

    fn header(block: &[u8], salt: u64, place: Place) -> Option<Header> {
        let bytes = block.get(..Self::HEADER_BYTES)?;
        let is_intact = || crc32_iscsi(&[&bytes[..40], &place.offset.to_le_bytes()].concat()) == word_at(bytes, 40);
        (long_at(bytes, 0) == salt && long_at(bytes, 8) == place.file.0 && is_intact()).then(|| Header {
            number: Position::default(),
            bodies_len: 0,
            records_len: long_at(bytes, 16),
            file_blocks: word_at(bytes, 24 + 4 * (place.file.0 as usize % 2)),
            kind: if word_at(bytes, KIND_AT) == Kind::Closing as u32 { Kind::Closing } else { Kind::Ordinary },
            crc: word_at(bytes, 36),
        })
    }

    fn batch(contents: &[u8], header: &Header, _: u64, _: Place) -> Option<Batch> {
        (crc32_iscsi(contents) == header.crc).then(|| parse(contents))?
    }
}

pub(super) fn parse(mut bytes: &[u8]) -> Option<Batch> {
    let mut batch = Batch::default();
    loop {
        match bytes {
            [] | [0, ..] => return Some(batch),
            [1, rest @ ..] => {
                let len: u32;
                (len, bytes) = postcard::take_from_bytes(rest).ok()?;
                batch.bodies.push(Payload::from_stored(bytes.split_off(..len as usize)?)?);
            }
            _ => bytes = batch.parse_record(bytes)?,
        }
    }
}

pub(super) fn has_stopped_cleanly(directory: &Directory, findings: &Findings) -> Result<bool> {
    let Some(last) = findings.last_batch else { return Ok(false) };
    let file = directory.open(&First::path(last.place.file))?;
    Ok(word_at(file.read(&mut Vec::new(), last.place.offset, First::HEADER_BYTES)?, KIND_AT) == STOPPED)
}
