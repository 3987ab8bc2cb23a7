//! The stretch of time that one bucket of delayed messages covers. It is part of the bucket's stored key.

use leveret_store::{Millis, Timestamp};

/// The widths of buckets, as powers of two of a millisecond.
const SHIFTS: [u8; 8] = [0, 5, 10, 16, 22, 28, 34, 40];
const LEVELS: u64 = SHIFTS.len() as u64;
/// Buckets of this level are about a second wide. New messages go to it or above, and the narrower levels serve only
/// to split a bucket that is too full to be indexed.
const SECOND_LEVEL: u8 = 2;
const BUCKETS_AHEAD: u64 = 128;
/// How many delayed messages are indexed in memory at a time.
pub(crate) const MOST_INDEXED: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub(crate) start: Timestamp,
    /// An index into the widths.
    pub(crate) level: u8,
}

impl Span {
    fn around(due: Timestamp, level: u8) -> Self {
        let shift = SHIFTS[usize::from(level)];
        Self { start: Timestamp::from_millis(due.as_millis() >> shift << shift), level }
    }

    /// The bucket for a message that has just arrived: the further off its time, the wider.
    pub(crate) fn for_new(due: Timestamp, now: Timestamp) -> Self {
        let fits = |level: &u8| due.since(now).get() >> SHIFTS[usize::from(*level)] < BUCKETS_AHEAD;
        Self::around(due, (SECOND_LEVEL..SHIFTS.len() as u8).find(fits).expect("the widest level spans any delay"))
    }

    /// Half its width before its start, which is early enough that splitting a full bucket delays nothing.
    pub(crate) fn opens_at(self) -> Timestamp {
        let width = 1 << SHIFTS[usize::from(self.level.max(SECOND_LEVEL))];
        self.start - Millis::new(width / 2)
    }

    /// Whether a bucket with this many messages is indexed when it opens, rather than split into narrower ones.
    pub(crate) fn is_indexed(self, messages: u64) -> bool {
        self.level == 0 || self.level <= SECOND_LEVEL && messages <= MOST_INDEXED as u64
    }

    /// The part of this span, one level down, in which `due` falls.
    pub(crate) fn part_around(self, due: Timestamp) -> Self {
        Self::around(due, self.level - 1)
    }

    /// Whether a message that is due at `time` goes before all of this bucket. Within a millisecond, first come is first.
    pub(crate) fn comes_after(self, time: Timestamp) -> bool {
        time < self.start || time == self.start && self.level == 0
    }

    /// Numbers ascend as spans do.
    pub(crate) fn number(self) -> u64 {
        self.start.as_millis() * LEVELS + u64::from(self.level)
    }

    pub(crate) fn from_number(number: u64) -> Self {
        Self { start: Timestamp::from_millis(number / LEVELS), level: (number % LEVELS) as u8 }
    }
}
