//! Totals over entries.

use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

/// A number of entries, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// How many entries there are.
    pub count: u64,
    /// The sum of their [`Payload::body_bytes`](crate::Payload::body_bytes).
    pub body_bytes: u64,
}

impl Tally {
    #[inline]
    pub(crate) fn one(body_bytes: u32) -> Self {
        Self { count: 1, body_bytes: body_bytes.into() }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.body_bytes += other.body_bytes;
    }
}

/// Saturates, because totals that were recovered past damage can be too low.
impl SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.count = self.count.saturating_sub(other.count);
        self.body_bytes = self.body_bytes.saturating_sub(other.body_bytes);
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        for tally in tallies {
            total += tally;
        }
        total
    }
}
