//! A work queue's messages that are on their way to its dead-letter exchange.
//!
//! A dead letter stays in its queue, as unacknowledged, until the atomic section that adds it to its targets also
//! settles it. One batch is out at a time, so dead letters that can be delivered keep their order.

use std::collections::VecDeque;

use leveret_store::{Backpressure, Log, Millis, Next, Sequence, Store, Timestamp};

use crate::model::death::{DeathReason, dead_letter};
use crate::model::delivery::EntryId;
use crate::model::message::Message;
use crate::model::publication::Publication;
use crate::model::queue_settings::QueueSettings;
use crate::model::queue_spec::QueueRecord;
use crate::queue::batch_limit::{BatchLength, BatchLimit};
use crate::queue::work::priority_logs::PriorityLogs;

/// With this many waiting, the queue stops expiring and dropping until they have been fetched.
const MOST_WAITING_DEAD_LETTERS: usize = 32 * BatchLimit::USUAL_MESSAGES;
const UNDELIVERABLE_RETRY: Millis = Millis::new(1000);

pub(super) enum DeadLetter {
    InQueue(EntryId),
    /// It never entered the queue, and its publisher has been told so.
    Refused(Message),
}

#[derive(Default)]
pub(in crate::queue) struct DeadLetters {
    waiting: VecDeque<(DeadLetter, DeathReason)>,
    /// Under `at-least-once`, the finished dead letters that no target could take.
    undeliverable: Option<Box<Log>>,
    retry_undeliverable_at: Timestamp,
    /// What the last batch has added to the store. No further one is handed out while the disk is behind with it.
    backpressure: Backpressure,
    paused_until: Timestamp,
    batch_length: BatchLength,
    is_batch_out: bool,
    is_reading_from_disk: bool,
}

/// Where a message in a batch has come from.
enum Provenance {
    /// It has just died. It has no entry if it was refused.
    Dead(Option<EntryId>, DeathReason),
    Undeliverable(Sequence),
}

/// Dead letters that have been handed out, to be routed.
pub(crate) struct DeadLetterBatch {
    messages: Vec<(Provenance, Message)>,
    /// As they were when the batch was taken.
    pub(crate) settings: QueueSettings,
    has_more_undeliverable: bool,
}

/// What becomes of a dead letter once its targets have been tried.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LetterFate {
    /// It has been delivered, or is dropped.
    Done,
    /// It goes to the back of the undeliverable ones.
    Kept,
    /// It stays at their front, because there is no other for it to hold up.
    LeftInPlace,
}

/// A batch whose letters have been given to their targets.
pub(crate) struct MovedDeadLetters<'a> {
    pub(crate) batch: &'a DeadLetterBatch,
    /// Those at the front of the batch. The rest go back to wait.
    pub(crate) letters: &'a [Publication],
    /// The parts of the store that delivering them has added to.
    pub(crate) backpressure: Backpressure,
}

impl DeadLetterBatch {
    /// The messages as they go out under today's settings, which may have been corrected since they died.
    pub(crate) fn letters(&self, queue: &str, now: Timestamp) -> Vec<Publication> {
        let key = self.settings.dead_letter_routing_key.as_deref();
        let exchange = self.settings.dead_letter_exchange.as_deref();
        let letter = |(provenance, message): &(Provenance, Message)| {
            let Some(exchange) = exchange else { return message.clone() };
            match provenance {
                Provenance::Dead(_, reason) => dead_letter(message, queue, *reason, (exchange, key), now),
                Provenance::Undeliverable(_) => {
                    message.parts().into_dead_letter(exchange.as_bytes(), key.map(str::as_bytes)).to_message(now)
                }
            }
        };
        self.messages.iter().map(letter).map(Publication::dead_letter).collect()
    }

    /// For the letter at `index`, once its targets have been tried.
    pub(crate) fn fate(&self, index: usize, letter: &Publication) -> LetterFate {
        let has_failed = letter.is_refused || (!letter.is_routed && !letter.is_looping);
        let keeps = self.settings.keeps_undeliverable_dead_letters;
        let has_exchange = self.settings.dead_letter_exchange.is_some();
        match self.messages[index].0 {
            _ if !has_failed => LetterFate::Done,
            Provenance::Dead(..) if keeps && has_exchange => LetterFate::Kept,
            Provenance::Dead(..) => LetterFate::Done,
            Provenance::Undeliverable(_) if !keeps && has_exchange => LetterFate::Done,
            Provenance::Undeliverable(_) if self.has_more_undeliverable => LetterFate::Kept,
            Provenance::Undeliverable(_) => LetterFate::LeftInPlace,
        }
    }
}

impl DeadLetters {
    pub(super) fn new(undeliverable: Option<Box<Log>>) -> Self {
        Self { undeliverable, ..Self::default() }
    }

    pub(super) fn add(&mut self, letter: DeadLetter, reason: DeathReason) {
        self.waiting.push_back((letter, reason));
    }

    /// All that are on their way out.
    pub(in crate::queue) fn len(&self) -> u64 {
        self.waiting.len() as u64 + self.kept()
    }

    /// How many are undeliverable.
    pub(in crate::queue) fn kept(&self) -> u64 {
        self.undeliverable.as_ref().map_or(0, |log| log.ready().count)
    }

    #[inline]
    pub(in crate::queue) fn undeliverable_log(&mut self) -> Option<&mut Log> {
        self.undeliverable.as_deref_mut()
    }

    pub(super) fn into_log(self) -> Option<Log> {
        self.undeliverable.map(|log| *log)
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.waiting.len() >= MOST_WAITING_DEAD_LETTERS
    }

    pub(in crate::queue) fn is_half_full(&self) -> bool {
        self.waiting.len() >= MOST_WAITING_DEAD_LETTERS / 2
    }

    pub(in crate::queue) fn note_read_from_disk(&mut self) {
        self.is_reading_from_disk = false;
    }

    /// When there will be a batch to hand out.
    #[inline]
    pub(in crate::queue) fn next_due(&self, now: Timestamp) -> Timestamp {
        if self.is_batch_out || self.is_reading_from_disk {
            Timestamp::NEVER
        } else if !self.waiting.is_empty() {
            now.max(self.paused_until)
        } else if self.kept() > 0 {
            now.max(self.paused_until).max(self.retry_undeliverable_at)
        } else {
            Timestamp::NEVER
        }
    }

    pub(in crate::queue) fn take_batch(
        &mut self,
        logs: &mut PriorityLogs,
        settings: &QueueSettings,
        store: &Store,
        now: Timestamp,
    ) -> Option<DeadLetterBatch> {
        if let Some(pause) = store.pause_for_moves(self.backpressure) {
            self.paused_until = now + pause;
        } else {
            // Reading a large letter back can congest the store by itself, and a pause would see it evicted again.
            self.backpressure = Backpressure::default();
        }
        if self.next_due(now) > now {
            return None;
        }
        let mut messages = Vec::new();
        let mut limit = self.batch_length.limit(BatchLimit::USUAL_MESSAGES);
        while limit.has_room() {
            let next = self.take_next(logs, now);
            let Next::Ready((provenance, message)) = next else {
                self.is_reading_from_disk = matches!(next, Next::Loading);
                break;
            };
            limit.count(message.size());
            messages.push((provenance, message));
        }
        self.is_batch_out = !messages.is_empty();
        // As many as a usual batch takes keep their order, even if this one is shorter.
        let mut usual = BatchLimit::of_messages(BatchLimit::USUAL_MESSAGES.saturating_sub(self.kept() as usize) + 1);
        messages.iter().for_each(|(_, message)| usual.count(message.size()));
        let has_more_undeliverable = self.kept() > 0 && !usual.has_room();
        self.is_batch_out.then(|| DeadLetterBatch { messages, settings: settings.clone(), has_more_undeliverable })
    }

    /// Those that have just died go before those that were undeliverable.
    fn take_next(&mut self, logs: &mut PriorityLogs, now: Timestamp) -> Next<(Provenance, Message)> {
        while let Some((letter, reason)) = self.waiting.pop_front() {
            let entry = match letter {
                DeadLetter::Refused(message) => return Next::Ready((Provenance::Dead(None, reason), message)),
                DeadLetter::InQueue(entry) => entry,
            };
            match logs.log_of(entry).fetch(entry.seq()) {
                Next::Ready(payload) => {
                    return Next::Ready((Provenance::Dead(Some(entry), reason), Message(payload.clone())));
                }
                Next::Loading => {
                    self.waiting.push_front((letter, reason));
                    return Next::Loading;
                }
                // Its body was damaged on disk.
                Next::Nothing => {}
            }
        }
        let Some(log) = self.undeliverable.as_mut().filter(|_| self.retry_undeliverable_at <= now) else {
            return Next::Nothing;
        };
        match log.peek() {
            Next::Ready((seq, _)) => {
                Next::Ready((Provenance::Undeliverable(seq), Message(log.take(seq, true).payload)))
            }
            Next::Loading => Next::Loading,
            Next::Nothing => Next::Nothing,
        }
    }

    /// Settles the batch that is out, and keeps those of its letters that are to be tried again.
    pub(in crate::queue) fn finish_batch(
        &mut self,
        logs: &mut PriorityLogs,
        record: &QueueRecord,
        moved: MovedDeadLetters<'_>,
        open_undeliverable: impl Fn() -> Box<Log>,
        now: Timestamp,
    ) {
        for (index, letter) in moved.letters.iter().enumerate() {
            let fate = moved.batch.fate(index, letter);
            if fate != LetterFate::Done {
                self.retry_undeliverable_at = now + UNDELIVERABLE_RETRY;
            }
            if fate == LetterFate::Kept {
                let body = letter.body.filter(|_| record.persists(&letter.message));
                self.undeliverable.get_or_insert_with(&open_undeliverable).push(letter.message.payload().clone(), body);
            }
            match (&moved.batch.messages[index].0, &mut self.undeliverable) {
                (Provenance::Dead(Some(entry), _), _) => logs.log_of(*entry).settle(entry.seq()),
                (Provenance::Undeliverable(seq), Some(log)) if fate == LetterFate::LeftInPlace => log.put_back(*seq),
                (Provenance::Undeliverable(seq), Some(log)) => log.settle(*seq),
                _ => {}
            }
        }
        for (provenance, message) in moved.batch.messages[moved.letters.len()..].iter().rev() {
            match (provenance, &mut self.undeliverable) {
                (Provenance::Dead(entry, reason), _) => {
                    let letter = entry.map_or_else(|| DeadLetter::Refused(message.clone()), DeadLetter::InQueue);
                    self.waiting.push_front((letter, *reason));
                }
                (Provenance::Undeliverable(seq), Some(log)) => log.put_back(*seq),
                (Provenance::Undeliverable(_), None) => {}
            }
        }
        self.batch_length.note_moved(moved.letters.len(), moved.batch.messages.len());
        self.is_batch_out = false;
        self.backpressure = moved.backpressure;
        self.waiting.shrink_to(2 * self.waiting.len());
    }
}
