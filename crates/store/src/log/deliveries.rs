//! How far a log's deliveries have got, as the journal has it.
//!
//! After a crash, exactly the entries below the last durable `Taken` record count as redelivered. So no persistent entry
//! may reach its consumer before such a record covers it. To spare deliveries that wait, the record is written a little
//! ahead of need: the further, the faster they go. Once they have paused, it is taken back to where they are.

use crate::{Position, Sequence};

/// How many numbers a record reaches ahead.
const FEWEST_AHEAD: u32 = 32;
/// Each record costs a sync. With less, those take a noticeable part of the processor from the fastest consumers.
const MOST_AHEAD: u32 = 32_768;
/// Within those bounds, it reaches ahead by this part of [`Deliveries::pace`].
const PACE_PER_NUMBER: u32 = 8;

/// A `Taken` record.
#[derive(Clone, Copy, Default)]
struct Cover {
    end: Sequence,
    durable_at: Position,
}

#[derive(Default)]
pub(super) struct Deliveries {
    /// No persistent entry from here on has been delivered.
    end: Sequence,
    latest: Cover,
    earlier: Cover,
    /// What the deliveries since the last call of [`Self::renewal`] need covered, if they have to wait for that.
    needed: Sequence,
    /// When all that have been made may be sent.
    send_at: Position,
    /// About how many there have been lately. It is raised when they have to wait.
    pace: u32,
    /// Since the last checkpoint.
    is_active: bool,
}

impl Deliveries {
    /// What the latest record covers.
    pub(super) fn covered_end(&self) -> Sequence {
        self.latest.end
    }

    #[inline]
    pub(super) fn send_at(&self) -> Position {
        self.send_at
    }

    /// Follows a record that is durable already.
    pub(super) fn apply(&mut self, end: Sequence) {
        self.latest = Cover { end, durable_at: Position::default() };
    }

    /// For a log that has been recovered. Returns the end of what may have been delivered.
    pub(super) fn resume(&mut self, next_seq: Sequence) -> Sequence {
        self.end = self.latest.end.min(next_seq);
        self.end
    }

    /// Notes that an entry is about to be delivered, and must be covered before it is sent.
    #[inline]
    pub(super) fn announce(&mut self, seq: Sequence) {
        self.needed = self.needed.max(seq.next());
        self.is_active = true;
    }

    /// Notes a delivery. It need not be announced if the entry itself will be in the same batch as the record: a crash
    /// then leaves both, or neither.
    #[inline]
    pub(super) fn note(&mut self, seq: Sequence) {
        self.end = self.end.max(seq.next());
        self.pace = self.pace.saturating_add(1);
    }

    /// Whether [`Self::renewal`] and [`Self::finish`] have anything to do.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.needed > Sequence::FIRST || self.end > self.latest.end
    }

    /// The end for a new record, if it is time for one, and whether deliveries will soon wait for it.
    #[inline]
    pub(super) fn renewal(&mut self, synced: Position) -> Option<(Sequence, bool)> {
        if self.needed == Sequence::FIRST {
            return (self.end > self.latest.end).then_some((self.end, false));
        }
        let front = self.needed.max(self.end);
        let ahead = |pace: u32| u64::from((pace / PACE_PER_NUMBER).clamp(FEWEST_AHEAD, MOST_AHEAD));
        if front.get() + ahead(self.pace) / 2 <= self.latest.end.get() {
            return None;
        }
        if self.needed > self.latest.end || self.latest.durable_at > synced {
            self.pace = self.pace.saturating_mul(2);
        }
        Some((Sequence::new(front.get() + ahead(self.pace)), true))
    }

    /// Notes a record that has been journalled.
    pub(super) fn note_record(&mut self, end: Sequence, durable_at: Position) {
        self.earlier = Cover { end: self.latest.end.min(end), ..self.latest };
        self.latest = Cover { end, durable_at };
    }

    /// Works out how long the announced deliveries have to wait. They must be covered by now.
    #[inline]
    pub(super) fn finish(&mut self) {
        let needed = std::mem::take(&mut self.needed);
        if needed > Sequence::FIRST {
            let cover = if needed <= self.earlier.end { self.earlier } else { self.latest };
            self.send_at = self.send_at.max(cover.durable_at);
        }
    }

    /// Whether the latest record covers entries that have not been delivered.
    pub(super) fn is_ahead(&self) -> bool {
        self.latest.end > self.end
    }

    /// For each checkpoint. Returns the end for a record that takes back what has not been needed.
    pub(super) fn retraction(&mut self, is_final: bool) -> Option<Sequence> {
        let has_paused = !std::mem::take(&mut self.is_active) || is_final;
        self.pace = if has_paused { 0 } else { self.pace.min(2 * MOST_AHEAD * PACE_PER_NUMBER) / 2 };
        (has_paused && self.is_ahead()).then_some(self.end)
    }
}
