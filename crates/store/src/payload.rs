//! Payloads, and the buffer that writes them out.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

/// Immutable bytes in one allocation, shared by every log that holds them.
///
/// The stored form starts with the two facts that the store keeps count of: a time (`u64`) and a weight (`u32`), both
/// little-endian. The broker uses the time of arrival and the size of the body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload(Arc<[u8]>);

const PREFIX_BYTES: usize = 12;

impl Payload {
    pub fn new(time: u64, weight: u32, parts: &[&[u8]]) -> Self {
        let mut builder = PayloadBuilder::new(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| builder.put(part));
        builder.finish(time, weight)
    }

    pub(crate) fn from_stored(stored: &[u8]) -> Option<Self> {
        (stored.len() >= PREFIX_BYTES).then(|| Self(stored.into()))
    }

    pub(crate) fn stored(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn time(&self) -> u64 {
        u64::from_le_bytes(self.0[..8].try_into().expect("eight bytes"))
    }

    #[inline]
    pub fn weight(&self) -> u32 {
        u32::from_le_bytes(self.0[8..PREFIX_BYTES].try_into().expect("four bytes"))
    }

    #[inline]
    pub fn contents(&self) -> &[u8] {
        &self.0[PREFIX_BYTES..]
    }

    pub(crate) fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }
}

/// Fills a payload's allocation as its parts arrive, so that a body is copied once on its way in.
pub struct PayloadBuilder {
    bytes: Arc<[MaybeUninit<u8>]>,
    filled: usize,
}

#[expect(unsafe_code, reason = "safe code would clear or copy every body once more")]
impl PayloadBuilder {
    #[inline]
    pub fn new(contents_len: usize) -> Self {
        Self { bytes: Arc::new_uninit_slice(PREFIX_BYTES + contents_len), filled: PREFIX_BYTES }
    }

    #[inline]
    pub fn missing(&self) -> usize {
        self.bytes.len() - self.filled
    }

    /// Panics if `part` is longer than what is [missing](Self::missing).
    #[inline]
    pub fn put(&mut self, part: &[u8]) {
        assert!(part.len() <= self.missing());
        // SAFETY: the `Arc` is never cloned before `finish`, so `&mut self` is exclusive access to its contents,
        // which `part` therefore cannot overlap. The assertion keeps the write in bounds.
        unsafe {
            let start = Arc::as_ptr(&self.bytes).cast::<u8>().cast_mut().add(self.filled);
            start.copy_from_nonoverlapping(part.as_ptr(), part.len());
        }
        self.filled += part.len();
    }

    /// Panics if bytes are missing.
    #[inline]
    pub fn finish(mut self, time: u64, weight: u32) -> Payload {
        assert_eq!(self.missing(), 0);
        self.filled = 0;
        self.put(&time.to_le_bytes());
        self.put(&weight.to_le_bytes());
        // SAFETY: `put` has written the prefix just now, and everything after it before.
        Payload(unsafe { self.bytes.assume_init() })
    }
}

/// Output for a file or socket. Small payloads are copied into it, and large ones are written from where they are.
#[derive(Default)]
pub struct Gather {
    pub bytes: Vec<u8>,
    /// Each belongs before the byte of `bytes` at its index.
    splices: Vec<(usize, Payload, Range<usize>)>,
    spliced_len: usize,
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

    /// Appends `part`, which must be a slice of `payload`.
    #[inline]
    pub fn put(&mut self, payload: &Payload, part: &[u8]) {
        if part.len() < Self::SPLICE_BYTES {
            self.bytes.extend_from_slice(part);
        } else {
            let start = part.as_ptr().addr() - payload.0.as_ptr().addr();
            self.splices.push((self.bytes.len(), payload.clone(), start..start + part.len()));
            self.spliced_len += part.len();
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() + self.spliced_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.splices.clear();
        self.spliced_len = 0;
    }

    /// The output, in order.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let rest = &self.bytes[self.splices.last().map_or(0, |(at, ..)| *at)..];
        let spliced = self.splices.iter().scan(0, |start, (at, payload, range)| {
            Some([&self.bytes[std::mem::replace(start, *at)..*at], &payload.0[range.clone()]])
        });
        spliced.flatten().chain([rest]).filter(|piece| !piece.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gather_keeps_copied_and_spliced_parts_in_order() {
        let contents: Vec<u8> = (0..100_000u32).map(|number| number as u8).collect();
        let payload = Payload::new(7, 9, &[&contents]);
        assert_eq!((payload.time(), payload.weight()), (7, 9));
        let mut gather = Gather::default();
        for range in [0..3, 3..50_000, 50_000..99_000, 99_000..100_000] {
            gather.put(&payload, &payload.contents()[range]);
        }
        assert_eq!(gather.bytes.len(), 1003);
        assert_eq!(gather.len(), contents.len());
        assert_eq!(gather.pieces().collect::<Vec<_>>().concat(), contents);
    }
}
