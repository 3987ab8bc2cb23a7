//! Bodies in the journal's files, where they stay for as long as segments refer to them.
//!
//! A body is its length (4 bytes, little-endian), a checksum (4) and a payload. The checksum is the CRC-32C of the payload,
//! masked with the salt and the body's place. So a body can be verified without its batch, and passes for no other.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::file::{FileNumber, Place, word_at};
use super::rewritten::Index;
use crate::disk::{Directory, Handle};
use crate::error::{Result, unless_cut_short};
use crate::window::{Source, Window, mask};
use crate::{Damage, Payload};

pub(crate) const BODY_HEADER_BYTES: usize = 8;
/// Reading over a gap of this size is cheaper than another read.
const BRIDGED_BYTES: u64 = 16 << 10;

/// Two logs may each copy a body, as when one queue of many and an audit queue get a message.
const SEVERAL_TAKERS: u8 = 3;

/// A body of an [`AtomicSection`](crate::AtomicSection), which logs can take while that is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BodyId {
    pub(crate) index: BodyIndex,
    /// In the batch's file. Zero if nothing can refer to it.
    pub(crate) offset: u32,
    pub(crate) is_shared: bool,
}

impl BodyId {
    pub(crate) fn new(index: usize, offset: u64) -> Self {
        Self { index: BodyIndex(index as u32), offset: offset.try_into().unwrap_or(0), is_shared: false }
    }

    /// Says how many logs will take it. If those are several, none makes a copy.
    #[inline]
    pub fn note_takers(&mut self, count: u8) {
        self.is_shared = count >= SEVERAL_TAKERS;
    }
}

/// Which of its batch's bodies a record means, counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BodyIndex(pub(crate) u32);

/// Where a body was written. It stays valid when the file is rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BodyPlace {
    pub(crate) file: FileNumber,
    pub(crate) offset: u32,
    /// Of the payload.
    pub(crate) len: u32,
}

impl BodyPlace {
    /// What it takes of the file.
    #[inline]
    pub(crate) fn extent(self) -> Range<u64> {
        let start = self.offset.into();
        start..start + BODY_HEADER_BYTES as u64 + u64::from(self.len)
    }
}

#[inline]
pub(super) fn mask_at(salt: u64, place: Place) -> u32 {
    mask(!salt, place.file.0, place.offset)
}

/// A journal file that is open for its bodies, whether or not it has been rewritten.
pub(crate) struct BodyFile {
    pub(crate) handle: Handle,
    pub(crate) len: u64,
    index: Option<Index>,
}

impl BodyFile {
    /// The original comes first, so that putting it back mends a damaged rewrite. That is also the order in which the
    /// two come and go.
    pub(crate) fn open(directory: &Directory, number: FileNumber) -> Result<Option<Self>> {
        if let Some(handle) = directory.open_if_present(&number.path())? {
            return Ok(Some(Self { len: handle.size()?, handle, index: None }));
        }
        directory.open_if_present(&number.rewritten_path())?.map(Self::rewritten).transpose()
    }

    pub(crate) fn rewritten(handle: Handle) -> Result<Self> {
        let len = handle.size()?;
        Ok(Self { index: Some(Index::read(&handle, len)?), handle, len })
    }

    /// Whether these stretches of the original `file` are all here, and consist of intact bodies.
    pub(crate) fn has_intact(
        &self,
        file: FileNumber,
        stretches: &[Range<u64>],
        salt: u64,
        piece_bytes: usize,
    ) -> Result<bool> {
        let mut buffer = Vec::new();
        let mut window = Window::new(Source::File(&self.handle), &mut buffer, piece_bytes);
        window.read_ahead_to = self.len;
        for stretch in stretches {
            let Some(mut rest) = self.locate(stretch.clone()) else { return Ok(false) };
            while rest.end - rest.start > BODY_HEADER_BYTES as u64 {
                let place = Place { file, offset: stretch.end - (rest.end - rest.start) };
                let header = window.bytes(rest.start, BODY_HEADER_BYTES)?;
                let (len, crc) = (word_at(header, 0), word_at(header, 4) ^ mask_at(salt, place));
                let start = rest.start + BODY_HEADER_BYTES as u64;
                rest.start = start + u64::from(len);
                if rest.start > rest.end || window.checksum(start..rest.start, |_| ())? != crc {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Where a stretch of the original is now, if that is within the file.
    #[inline]
    pub(crate) fn locate(&self, original: Range<u64>) -> Option<Range<u64>> {
        let start = self.index.as_ref().map_or(Some(original.start), |index| index.offset_of(original.start))?;
        Some(start..start + (original.end - original.start)).filter(|extent| extent.end <= self.len)
    }

    /// Gives `found` the payload of each of the `places` in turn, or `None` for one that is not there intact.
    pub(crate) fn read(
        &self,
        places: &[BodyPlace],
        salt: u64,
        (buffer, piece_bytes): (&mut Vec<u8>, usize),
        mut found: impl FnMut(Option<Payload>),
    ) -> Result<()> {
        let extents = Vec::from_iter(places.iter().map(|place| self.locate(place.extent()).unwrap_or_default()));
        let is_near = |before: &Range<u64>, next: &Range<u64>| {
            next.start.checked_sub(before.end).is_some_and(|gap| gap <= BRIDGED_BYTES)
        };
        let span = |neighbours: &[Range<u64>]| neighbours[0].start..neighbours[neighbours.len() - 1].end;
        // The disk then fetches scattered bodies side by side.
        extents
            .chunk_by(is_near)
            .skip(1)
            .map(span)
            .filter(|span| !span.is_empty())
            .for_each(|span| self.handle.will_read(span));

        let mut window = Window::new(Source::File(&self.handle), buffer, piece_bytes);
        let mut places = places.iter();
        for neighbours in extents.chunk_by(is_near) {
            window.read_ahead_to = span(neighbours).end;
            for (extent, place) in neighbours.iter().zip(&mut places) {
                found(if extent.is_empty() {
                    None
                } else {
                    unless_cut_short(read_body(&mut window, extent, *place, salt))?.flatten()
                });
            }
        }
        Ok(())
    }
}

#[inline]
fn read_body(window: &mut Window<'_>, extent: &Range<u64>, place: BodyPlace, salt: u64) -> Result<Option<Payload>> {
    let header = window.bytes(extent.start, BODY_HEADER_BYTES)?;
    let crc = word_at(header, 4) ^ mask_at(salt, Place { file: place.file, offset: place.offset.into() });
    window.payload(extent.start + BODY_HEADER_BYTES as u64..extent.end, place.len as usize, crc)
}

/// Says what is wrong with a body that could not be read. Also returns the name of its file.
pub(crate) fn describe_missing(directory: &Directory, place: BodyPlace) -> Result<(Damage, String)> {
    let Some(file) = BodyFile::open(directory, place.file)? else {
        return Ok((directory.damage(&place.file.path(), 0, "the file is missing"), place.file.path()));
    };
    let damage = match file.locate(place.extent()) {
        Some(extent) => file.handle.damage(extent.start, "a body fails its checksum"),
        None => file.handle.damage(file.len, "the file ends before a body"),
    };
    Ok((damage, if file.index.is_some() { place.file.rewritten_path() } else { place.file.path() }))
}
