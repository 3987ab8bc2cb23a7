//! Message bodies: a stamp, then random bytes.
//!
//! The bytes come from a fixed seed, so that another process can check them.

pub(crate) const STAMP_BYTES: usize = 12;
const NUMBER_BITS: u32 = 40;
const SEED: u64 = 0x1e7e_2e70;

/// Publisher (2 bytes), variant (1), number (5) and time (4), big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) publisher: u16,
    /// Which random bytes follow.
    pub(crate) variant: u8,
    /// Counts this publisher's messages from 0.
    pub(crate) number: u64,
    /// Wraps every 71 minutes, so only differences have a meaning.
    pub(crate) sent_at_micros: u32,
}

impl Stamp {
    #[inline]
    pub(crate) fn write(self, body: &mut [u8]) {
        let identity = u64::from(self.publisher) << 48 | u64::from(self.variant) << NUMBER_BITS | self.number;
        body[..8].copy_from_slice(&identity.to_be_bytes());
        body[8..STAMP_BYTES].copy_from_slice(&self.sent_at_micros.to_be_bytes());
    }

    #[inline]
    pub(crate) fn read(body: &[u8]) -> Option<Self> {
        let (identity, rest) = body.split_first_chunk()?;
        let identity = u64::from_be_bytes(*identity);
        Some(Self {
            publisher: (identity >> 48) as u16,
            variant: (identity >> NUMBER_BITS) as u8,
            number: identity & ((1 << NUMBER_BITS) - 1),
            sent_at_micros: u32::from_be_bytes(*rest.first_chunk()?),
        })
    }
}

/// 256 different bodies, as overlapping windows on one run of random bytes.
pub(crate) struct Bodies {
    pool: Vec<u8>,
    size: usize,
}

impl Bodies {
    pub(crate) fn new(size: usize) -> Self {
        let mut pool = vec![0; size + usize::from(u8::MAX)];
        fastrand::Rng::with_seed(SEED).fill(&mut pool);
        Self { pool, size }
    }

    /// A whole body, before it is stamped.
    pub(crate) fn variant(&self, variant: u8) -> &[u8] {
        &self.pool[variant.into()..][..self.size]
    }
}
