//! How entries are laid out in a segment.
//!
//! A record is this header, little-endian, and then its contents:
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | CRC-32C of the rest of the record, masked with the salt, the segment's id and the record's offset |
//! | 4 | length of the contents. Bit 31 is set if it is persistent, and bit 30 if it has references |
//! | 8 | sequence number of its first entry |
//!
//! The mask makes a record valid in one place only. So after damage it is safe to search byte by byte for the next one.
//!
//! The contents are one entry's payload, or the references of several entries as `postcard` values: the number of a journal
//! file, and then a [`Step`] for each entry. The entries of one record all have that record's offset.

use crc_fast::{CrcAlgorithm, Digest, crc32_iscsi};
use serde::{Deserialize, Serialize};

use crate::journal::bodies::BodyPlace;
use crate::journal::file::{FileNumber, long_at, word_at};
use crate::{Gather, Payload, Sequence};

pub(super) const HEADER_BYTES: usize = 16;
const PERSISTENT_BIT: u32 = 1 << 31;
const REFERENCES_BIT: u32 = 1 << 30;
/// A read that starts within a record decodes all of it, and damage costs all of it.
const MOST_REFERENCES: usize = 128;
/// No record of references is longer than this.
pub(super) const MOST_REFERENCES_BYTES: usize = HEADER_BYTES + 10 + 25 * MOST_REFERENCES;

/// What a segment has of an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    Copy(Payload),
    Reference(BodyPlace),
}

impl Stored {
    /// What a copy takes, or would.
    #[inline]
    pub(crate) fn weight(&self) -> usize {
        HEADER_BYTES
            + match self {
                Self::Copy(payload) => payload.stored().len(),
                Self::Reference(place) => place.len as usize,
            }
    }

    #[inline]
    pub(crate) fn reference(&self) -> Option<BodyPlace> {
        if let Self::Reference(place) = self { Some(*place) } else { None }
    }
}

/// An entry as it is in a segment: [`Stored`], or with its payload wherever that was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SegmentRecord<P = Payload> {
    pub(crate) seq: Sequence,
    pub(crate) offset: u32,
    pub(crate) persistent: bool,
    pub(crate) payload: P,
}

/// One reference, counted from the one before. The first is counted from the header's number, and from offset zero.
#[derive(Serialize, Deserialize)]
struct Step {
    numbers: u64,
    /// From the end of one body to the start of the next.
    gap: i64,
    len: u32,
}

/// A header that could be that of a record. Its checksum is still to be checked.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) masked_crc: u32,
    /// Of the whole record.
    pub(super) len: usize,
    pub(super) seq: Sequence,
    pub(super) persistent: bool,
    pub(super) has_references: bool,
}

impl Header {
    #[inline]
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let word = word_at(bytes, 4);
        Self {
            masked_crc: word_at(bytes, 0),
            len: HEADER_BYTES + (word & !(PERSISTENT_BIT | REFERENCES_BIT)) as usize,
            seq: Sequence::new(long_at(bytes, 8)),
            persistent: word & PERSISTENT_BIT != 0,
            has_references: word & REFERENCES_BIT != 0,
        }
    }
}

/// The entries in the contents of a record of references.
pub(super) fn references(mut seq: Sequence, contents: &[u8]) -> impl Iterator<Item = (Sequence, BodyPlace)> {
    let (file, mut rest) = postcard::take_from_bytes::<FileNumber>(contents).unwrap_or_default();
    let mut end = 0u64;
    std::iter::from_fn(move || {
        let step: Step;
        (step, rest) = postcard::take_from_bytes(rest).ok()?;
        seq = Sequence::new(seq.get().checked_add(step.numbers)?);
        let place = BodyPlace { file, offset: end.checked_add_signed(step.gap)?.try_into().ok()?, len: step.len };
        end = place.extent().end;
        Some((seq, place))
    })
}

/// Appends the entries to `out`, whose start is at `base` of its segment, and gives each its offset.
pub(super) fn encode(entries: &mut [SegmentRecord<Stored>], base: u32, mask: impl Fn(u32) -> u32, out: &mut Gather) {
    let file = |entry: &SegmentRecord<Stored>| entry.payload.reference().map(|place| place.file);
    let runs = entries.chunk_by_mut(|before, next| file(before).is_some() && file(before) == file(next));
    for record in runs.flat_map(|run| run.chunks_mut(MOST_REFERENCES)) {
        let offset = base + out.len() as u32;
        record.iter_mut().for_each(|entry| entry.offset = offset);
        let first = &record[0];
        let start = out.bytes.len();
        out.bytes.extend_from_slice(&[0; 8]);
        out.bytes.extend_from_slice(&first.seq.get().to_le_bytes());
        let mut spliced: &[u8] = &[];
        let mut flags = if first.persistent { PERSISTENT_BIT } else { 0 };
        match &first.payload {
            Stored::Copy(payload) => {
                out.put(payload, payload.stored());
                if out.bytes.len() == start + HEADER_BYTES {
                    spliced = payload.stored();
                }
            }
            Stored::Reference(place) => {
                flags |= REFERENCES_BIT;
                encode_references(place.file, record, &mut out.bytes);
            }
        }
        let copied = &mut out.bytes[start..];
        let len = (copied.len() - HEADER_BYTES + spliced.len()) as u32;
        copied[4..8].copy_from_slice(&(len | flags).to_le_bytes());
        let crc = if spliced.is_empty() {
            crc32_iscsi(&copied[4..])
        } else {
            let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
            digest.update(&copied[4..]);
            digest.update(spliced);
            digest.finalize() as u32
        };
        copied[..4].copy_from_slice(&(crc ^ mask(offset)).to_le_bytes());
    }
}

fn encode_references(file: FileNumber, entries: &[SegmentRecord<Stored>], out: &mut Vec<u8>) {
    let mut bytes = postcard::to_extend(&file, std::mem::take(out)).expect("plain data");
    let (mut seq, mut end) = (entries[0].seq, 0);
    for (next_seq, place) in entries.iter().filter_map(|entry| Some((entry.seq, entry.payload.reference()?))) {
        let step = Step { numbers: next_seq.get() - seq.get(), gap: i64::from(place.offset) - end, len: place.len };
        bytes = postcard::to_extend(&step, bytes).expect("plain data");
        (seq, end) = (next_seq, place.extent().end as i64);
    }
    *out = bytes;
}

pub(crate) fn parse_for_fuzzing(bytes: &[u8]) {
    if let Some((header, contents)) = bytes.split_at_checked(HEADER_BYTES) {
        references(Header::parse(header).seq, contents).for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_take_a_few_bytes_each_and_read_back_in_any_order_of_offsets() {
        let entry = |(seq, offset)| SegmentRecord {
            seq: Sequence::new(seq),
            offset: 0,
            persistent: true,
            payload: Stored::Reference(BodyPlace { file: FileNumber(7), offset, len: 12 }),
        };
        let mut entries = [(5, 80), (6, 100), (9, 60)].map(entry);
        let mut out = Gather::default();
        encode(&mut entries, 40, |_| 0, &mut out);
        assert_eq!(out.bytes[4..], [11, 0, 0, 0xC0, 5, 0, 0, 0, 0, 0, 0, 0, 7, 0, 160, 1, 12, 1, 0, 12, 3, 119, 12]);
        let expected = entries.iter().map(|entry| (entry.seq, entry.payload.reference().unwrap()));
        assert!(references(Sequence::new(5), &out.bytes[HEADER_BYTES..]).eq(expected));
        assert!(entries.iter().all(|entry| entry.offset == 40));
    }
}
