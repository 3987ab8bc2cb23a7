//! A buffer that writes payloads out without copying the large ones.

use std::ops::Range;

use crate::Payload;

/// Output for a file or socket. Small payloads are copied into it, and large ones are written from where they are.
#[derive(Default)]
pub struct Gather {
    /// What has been copied. Anything may be appended to it directly.
    pub bytes: Vec<u8>,
    splices: Vec<Splice>,
    spliced_len: usize,
}

/// A part of a payload that is written from where it is.
struct Splice {
    /// It belongs before the byte of [`Gather::bytes`] at this index.
    at: usize,
    payload: Payload,
    range: Range<usize>,
}

impl AsMut<Vec<u8>> for Gather {
    #[inline]
    fn as_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl Gather {
    /// Below this, a copy is cheaper than one more piece to write.
    const SPLICE_BYTES: usize = 32 * 1024;
    /// Many readers may share a payload, so one of this size is not copied even if it goes out in small parts.
    const NEVER_COPIED_BYTES: usize = 128 * 1024;

    /// Appends `part`, which must be a slice of `payload`.
    #[inline]
    pub fn put(&mut self, payload: &Payload, part: &[u8]) {
        if part.len() < Self::SPLICE_BYTES && payload.stored().len() < Self::NEVER_COPIED_BYTES {
            self.bytes.extend_from_slice(part);
        } else {
            let start = part.as_ptr().addr() - payload.stored().as_ptr().addr();
            self.splices.push(Splice {
                at: self.bytes.len(),
                payload: payload.clone(),
                range: start..start + part.len(),
            });
            self.spliced_len += part.len();
        }
    }

    /// The size of the output, in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.spliced_len
    }

    /// Whether there is no output.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Discards the output, and keeps the buffer's memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.splices.clear();
        self.spliced_len = 0;
    }

    /// What has been copied, and each part that has not, with the index of the copied byte that it comes before.
    pub(crate) fn parts_mut(&mut self) -> (&mut Vec<u8>, impl Iterator<Item = (usize, &[u8])>) {
        (&mut self.bytes, self.splices.iter().map(|splice| (splice.at, &splice.payload.stored()[splice.range.clone()])))
    }

    /// The output, in order.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let rest = &self.bytes[self.splices.last().map_or(0, |splice| splice.at)..];
        let mut copied_start = 0;
        let spliced = self.splices.iter().flat_map(move |splice| {
            let copied = &self.bytes[copied_start..splice.at];
            copied_start = splice.at;
            [copied, &splice.payload.stored()[splice.range.clone()]]
        });
        spliced.chain([rest]).filter(|piece| !piece.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;

    #[test]
    fn a_large_payload_is_not_copied_however_small_its_parts() {
        let payload = Payload::new(Timestamp::EPOCH, 0, &[&[7; 1 << 20]]);
        let mut gather = Gather::default();
        payload.contents().chunks(4088).for_each(|part| gather.put(&payload, part));
        assert_eq!((gather.bytes.len(), gather.len()), (0, 1 << 20));
    }

    #[test]
    fn gather_keeps_copied_and_spliced_parts_in_order() {
        let contents: Vec<u8> = (0..100_000u32).map(|number| number as u8).collect();
        let payload = Payload::new(Timestamp::from_millis(7), 9, &[&contents]);
        assert_eq!(payload.arrived_at(), Timestamp::from_millis(7));
        assert_eq!(payload.body_bytes(), 9);
        let mut gather = Gather::default();
        for range in [0..3, 3..50_000, 50_000..99_000, 99_000..100_000] {
            gather.put(&payload, &payload.contents()[range]);
        }
        assert_eq!(gather.bytes.len(), 1003);
        assert_eq!(gather.len(), contents.len());
        assert_eq!(gather.pieces().collect::<Vec<_>>().concat(), contents);
    }
}
