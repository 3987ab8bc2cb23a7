//! The stretch of time that one bucket covers. It is part of the bucket's stored key.

use super::HEAP_MESSAGES;
use crate::Millis;

/// The widths of buckets, as powers of two of a millisecond.
const SHIFTS: [u8; 8] = [0, 5, 10, 16, 22, 28, 34, 40];
const LEVELS: u64 = SHIFTS.len() as u64;
/// New messages go to this level or above. The narrower ones serve to split a bucket that is too full for the heap.
const SECOND_LEVEL: u8 = 2;
const BUCKETS_AHEAD: u64 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub(crate) start: Millis,
    pub(crate) level: u8,
}

impl Span {
    fn around(due: Millis, level: u8) -> Self {
        let shift = SHIFTS[usize::from(level)];
        Self { start: due >> shift << shift, level }
    }

    pub(super) fn for_new(due: Millis, now: Millis) -> Self {
        let fits = |level: &u8| due.saturating_sub(now) >> SHIFTS[usize::from(*level)] < BUCKETS_AHEAD;
        Self::around(due, (SECOND_LEVEL..SHIFTS.len() as u8).find(fits).expect("the widest level spans any delay"))
    }

    /// Early enough that dealing out a full bucket delays nothing.
    pub(super) fn opens_at(self) -> Millis {
        self.start.saturating_sub((1 << SHIFTS[usize::from(self.level.max(SECOND_LEVEL))]) / 2)
    }

    /// Whether a bucket with this many messages is indexed in the heap, rather than dealt out into narrower ones.
    pub(super) fn is_indexed(self, messages: u64) -> bool {
        self.level == 0 || self.level <= SECOND_LEVEL && messages <= HEAP_MESSAGES as u64
    }

    /// The part of this span, one level down, in which `due` falls.
    pub(super) fn part_around(self, due: Millis) -> Self {
        Self::around(due, self.level - 1)
    }

    /// Numbers ascend as spans do.
    pub(super) fn number(self) -> u64 {
        self.start * LEVELS + u64::from(self.level)
    }

    pub(super) fn from_number(number: u64) -> Self {
        Self { start: number / LEVELS, level: (number % LEVELS) as u8 }
    }
}

/// Whether a message that is due at `time` goes before all of a bucket. Within one millisecond, first come is first.
pub(super) fn precedes(time: Millis, bucket: Span) -> bool {
    time < bucket.start || time == bucket.start && bucket.level == 0
}
