//! Sequence numbers, which name the entries of a log.

use serde::{Deserialize, Serialize};

/// An entry's number within its log. Numbers ascend in the order in which entries are pushed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sequence(u64);

impl Sequence {
    /// The number of a new log's first entry.
    pub const FIRST: Self = Self(0);
    /// Beyond every entry.
    pub(crate) const MAX: Self = Self(u64::MAX);

    /// From the bare number.
    #[inline]
    pub const fn new(number: u64) -> Self {
        Self(number)
    }

    /// The bare number.
    #[inline]
    pub const fn get(self) -> u64 {
        self.0
    }

    /// The number after this one.
    #[inline]
    #[must_use]
    pub const fn next(self) -> Self {
        Self(self.0 + 1)
    }
}
