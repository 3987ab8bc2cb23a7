//! Moving messages from one place in a vhost to another, so that a crash leaves each in exactly one.
//!
//! Dead letters, delayed messages and an operator's moves all go this way. Their source hands out a batch and keeps it.
//! The batch is routed. Then one atomic section gives it to its queues and settles it at the source. No two queues are
//! ever locked at once.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_store::{AtomicSection, Backpressure, Timestamp};

use crate::model::effects::Effects;
use crate::model::publication::Publication;
use crate::queue::Queue;
use crate::queue::delayed::{DelayedMessages, DueBatch};
use crate::queue::work::dead_letters::{DeadLetterBatch, LetterFate, MovedDeadLetters};
use crate::routing::batch::EntryPoint;
use crate::routing::plan::RoutingPlan;
use crate::runtime::drops::DropReason;
use crate::turn::{self, Slice};
use crate::vhost::Vhost;

/// Outside a turn, this ends the draining of a queue that keeps making dead letters.
const DRAINING_STEPS: usize = 1 << 19;

/// Where a batch that is being moved has come from. Both methods are called inside the atomic section.
pub(crate) trait MoveSource {
    /// Called first. A source whose messages others can take meanwhile takes them out now, and withholds from the plan
    /// those that have gone.
    fn claim(&mut self, _plan: &mut RoutingPlan) -> Effects {
        Effects::default()
    }

    /// Called once the queues have the batch, which now says what became of each message.
    fn settle(&mut self, _batch: &mut [Publication], _section: &AtomicSection<'_>, _added_to: Backpressure) -> Effects {
        Effects::default()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Mover<'a> {
    vhost: &'a Vhost,
    now: Timestamp,
}

impl<'a> Mover<'a> {
    #[inline]
    pub(crate) fn new(vhost: &'a Vhost, now: Timestamp) -> Self {
        Self { vhost, now }
    }

    /// Gives `batch` to the queues of `plan`, atomically with taking it from its source.
    pub(crate) fn carry_out(
        self,
        batch: &mut [Publication],
        plan: &mut RoutingPlan,
        source: &mut impl MoveSource,
    ) -> Effects {
        let store = &self.vhost.context.store;
        let section = store.atomic_section();
        let mut effects = source.claim(plan);
        effects |= plan.enqueue(batch, &section, self.now);
        effects |= source.settle(batch, &section, effects.backpressure);
        effects
    }

    /// Routes one batch of the messages whose delay is over.
    pub(super) fn release_due(self, delayed: &DelayedMessages) {
        let Some(due) = delayed.take_due(self.now) else { return };
        let mut batch = due.publications(self.now);
        let (mut plan, routed) = self.vhost.route_internal(&mut batch, EntryPoint::Released(&delayed.exchange));
        batch.truncate(routed);
        self.vhost.drops.record_unroutable(&batch, self.now);
        self.carry_out(&mut batch, &mut plan, &mut DueSource { delayed, due, now: self.now });
    }

    /// Moves one batch of a queue's dead letters. `None` if it had none, or they cannot be moved now.
    pub(super) fn move_dead_letters(self, queue: &Queue) -> Option<Effects> {
        let taken = queue.take_dead_letters(self.now)?;
        let mut letters = taken.letters(queue.name(), self.now);
        let has_exchange =
            taken.settings.dead_letter_exchange.as_ref().is_some_and(|name| self.vhost.find_exchange(name).is_some());
        let (mut plan, routed) = match has_exchange {
            _ if self.vhost.is_half_reconfigured() => (RoutingPlan::default(), 0),
            true => self.vhost.route_internal(&mut letters, EntryPoint::DeadLetter),
            false => (RoutingPlan::default(), letters.len()),
        };
        letters.truncate(routed);
        if taken.settings.keeps_undeliverable_dead_letters {
            plan.withhold_from_full_queues(&mut letters);
        }
        let effects =
            self.carry_out(&mut letters, &mut plan, &mut DeadLetterSource { queue, taken: &taken, now: self.now });
        self.account_for_dead_letters(queue, &taken, &letters, has_exchange);
        (routed > 0).then_some(effects)
    }

    /// Counts the dead letters that have arrived, and records those that were dropped.
    fn account_for_dead_letters(
        self,
        queue: &Queue,
        taken: &DeadLetterBatch,
        letters: &[Publication],
        has_exchange: bool,
    ) {
        let mut arrived = 0;
        for (index, letter) in letters.iter().enumerate() {
            let reason = match taken.fate(index, letter) {
                LetterFate::Kept | LetterFate::LeftInPlace => continue,
                LetterFate::Done if letter.is_routed => {
                    arrived += 1;
                    continue;
                }
                LetterFate::Done if !has_exchange => DropReason::MissingDeadLetterExchange,
                LetterFate::Done if letter.is_looping => DropReason::DeadLetterCycle,
                LetterFate::Done => DropReason::UnroutableDeadLetter,
            };
            self.vhost.drops.record(reason, Some(queue.name()), Some(letter.message.parts()), self.now);
        }
        if taken.settings.keeps_undeliverable_dead_letters {
            self.vhost.context.deaths.confirmed(queue.queue_type()).fetch_add(arrived, Relaxed);
        }
    }

    /// Moves dead letters on the task that caused them, so that they cannot pile up. The few that the turn leaves, and
    /// what dies in the targets, are moved by the timer. Call this with no atomic section open.
    #[inline]
    pub(crate) fn drain_dead_letters<'q>(self, queues: impl IntoIterator<Item = &'q Arc<Queue>>) -> Effects {
        let mut effects = Effects::default();
        for queue in queues {
            if queue.has_dead_letters() {
                self.vhost.wait_until_reconfigured();
            }
            let slice = Slice::of(DRAINING_STEPS);
            while queue.has_dead_letters()
                && (!turn::is_spent() && !slice.is_over() || queue.has_many_dead_letters())
                && let Some(moved) = self.move_dead_letters(queue)
            {
                effects |= moved;
            }
        }
        effects
    }
}

struct DueSource<'a> {
    delayed: &'a DelayedMessages,
    due: DueBatch,
    now: Timestamp,
}

impl MoveSource for DueSource<'_> {
    fn settle(&mut self, moved: &mut [Publication], _: &AtomicSection<'_>, added_to: Backpressure) -> Effects {
        self.delayed.finish_due(&self.due, moved.len(), added_to, self.now);
        Effects::default()
    }
}

struct DeadLetterSource<'a> {
    queue: &'a Queue,
    taken: &'a DeadLetterBatch,
    now: Timestamp,
}

impl MoveSource for DeadLetterSource<'_> {
    fn settle(&mut self, letters: &mut [Publication], section: &AtomicSection<'_>, added_to: Backpressure) -> Effects {
        // A letter that is kept has new headers, so its body is journalled again.
        let is_stored = |index, letter: &Publication| {
            self.taken.fate(index, letter) == LetterFate::Kept && self.queue.persists(&letter.message)
        };
        let to_store = letters.iter_mut().enumerate().filter(|(index, letter)| is_stored(*index, letter));
        section.put_bodies(to_store.map(|(_, letter)| (letter.message.payload(), &mut letter.body)));
        self.queue
            .finish_dead_letters(MovedDeadLetters { batch: self.taken, letters, backpressure: added_to }, self.now)
    }
}
