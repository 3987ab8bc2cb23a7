//! Payloads: the contents of a log's entries.

use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::Timestamp;

/// Immutable bytes in one allocation, shared by every log that has them.
///
/// The stored form starts with the two facts that the store keeps count of: the time of arrival (`u64`) and the size
/// of the message's body (`u32`), both little-endian. The contents follow.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload(Arc<[u8]>);

const PREFIX_BYTES: usize = 12;

impl Payload {
    /// A payload whose contents are `parts`, one after another.
    pub fn new(arrived_at: Timestamp, body_bytes: u32, parts: &[&[u8]]) -> Self {
        let mut builder = PayloadBuilder::new(parts.iter().map(|part| part.len()).sum());
        for part in parts {
            builder.put(part);
        }
        builder.finish(arrived_at, body_bytes)
    }

    pub(crate) fn from_stored(stored: &[u8]) -> Option<Self> {
        (stored.len() >= PREFIX_BYTES).then(|| Self(stored.into()))
    }

    pub(crate) fn stored(&self) -> &[u8] {
        &self.0
    }

    /// When the message reached the broker.
    #[inline]
    pub fn arrived_at(&self) -> Timestamp {
        Timestamp::from_millis(u64::from_le_bytes(self.0[..8].try_into().expect("eight bytes")))
    }

    /// The size that the payload counts for in a [`Tally`](crate::Tally): that of the message's body.
    #[inline]
    pub fn body_bytes(&self) -> u32 {
        u32::from_le_bytes(self.0[8..PREFIX_BYTES].try_into().expect("four bytes"))
    }

    /// The bytes that it was made from.
    #[inline]
    pub fn contents(&self) -> &[u8] {
        &self.0[PREFIX_BYTES..]
    }

    /// What its allocation takes. The allocator has four sizes for each doubling, so that can be a quarter more than
    /// was asked for.
    #[inline]
    pub(crate) fn memory_bytes(&self) -> usize {
        const COUNTS_BYTES: usize = 2 * size_of::<usize>();
        const COARSEST_STEP: usize = 64 << 10;
        let asked = self.0.len() + COUNTS_BYTES;
        let below_step = (usize::MAX >> asked.leading_zeros() >> 3) & (COARSEST_STEP - 1);
        (asked + below_step) & !below_step
    }

    pub(crate) fn reference_count(&self) -> usize {
        Arc::strong_count(&self.0)
    }
}

/// Fills a payload's allocation as its parts arrive, so that a body is copied once on its way in.
pub struct PayloadBuilder {
    bytes: Arc<[MaybeUninit<u8>]>,
    /// The bytes from `start` up to this have been written.
    filled: usize,
    start: usize,
}

#[expect(unsafe_code, reason = "safe code would clear or copy every body once more")]
impl PayloadBuilder {
    /// Allocates a payload for this many bytes of contents.
    #[inline]
    pub fn new(contents_len: usize) -> Self {
        Self { bytes: Arc::new_uninit_slice(PREFIX_BYTES + contents_len), filled: PREFIX_BYTES, start: PREFIX_BYTES }
    }

    /// For a payload in its stored form, which has the prefix already. `None` if `len` is too short for that.
    pub(crate) fn for_stored(len: usize) -> Option<Self> {
        (len >= PREFIX_BYTES).then(|| Self { bytes: Arc::new_uninit_slice(len), filled: 0, start: 0 })
    }

    /// What has been put so far.
    #[inline]
    pub fn received(&self) -> &[u8] {
        // SAFETY: `put` has written these bytes.
        unsafe { self.bytes[self.start..self.filled].assume_init_ref() }
    }

    /// How many bytes are to be put in all.
    #[inline]
    pub fn total_len(&self) -> usize {
        self.bytes.len() - self.start
    }

    /// How many bytes have yet to be put.
    #[inline]
    pub fn missing(&self) -> usize {
        self.bytes.len() - self.filled
    }

    /// Appends to the contents. Panics if `part` is longer than what is [missing](Self::missing).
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

    /// Makes the payload. Panics if bytes are missing.
    #[inline(always)]
    pub fn finish(mut self, arrived_at: Timestamp, body_bytes: u32) -> Payload {
        assert_eq!(self.missing(), 0);
        self.filled = 0;
        self.put(&arrived_at.as_millis().to_le_bytes());
        self.put(&body_bytes.to_le_bytes());
        self.filled = self.bytes.len();
        self.start = 0;
        self.finish_stored()
    }

    /// Panics if any of the stored form is missing.
    #[inline]
    pub(crate) fn finish_stored(self) -> Payload {
        assert!(self.start == 0 && self.missing() == 0);
        // SAFETY: `put` has written every byte.
        Payload(unsafe { self.bytes.assume_init() })
    }
}
