//! Moving dead messages to the dead-letter exchange.
//!
//! A dead message stays in its queue, held, until the atomic group that adds it to its targets also settles it. One
//! drainer at a time does that, so dead letters that can be delivered keep their order, and it never holds two queues' locks.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use leveret_store::{Load, Log, Next};

use super::death::{DeathReason, dead_letter};
use super::lanes::Lanes;
use super::settings::Settings;
use super::state::State;
use super::{Effects, Queue, Ticket};
use crate::vhost::{Entry, Plan, Publication};
use crate::{DropReason, Message, Millis, NEVER};

const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
/// With this many waiting, the queue stops expiring and dropping until the drainer has caught up.
const MOST_PENDING: usize = 16 * BATCH_MESSAGES;
const UNDELIVERABLE_RETRY_MS: Millis = 1000;
/// How long the drainer stands back when the disk is behind.
const CONGESTION_PAUSE_MS: Millis = 5;

pub(super) enum Corpse {
    Held(Ticket),
    /// It never entered the queue, and its publisher has been told so.
    Refused(Message),
}

#[derive(Default)]
pub(super) struct DeadLetters {
    pending: VecDeque<(Corpse, DeathReason)>,
    /// Finished dead letters that no target could take, under `at-least-once`.
    pub(super) undeliverable: Option<Box<Log>>,
    retry_at: Millis,
    /// What the last batch weighed on. No further one is moved while the disk is behind with it.
    load: Load,
    paused_until: Millis,
    is_draining: bool,
    is_loading: bool,
}

/// Where a message in a batch has come from.
enum Source {
    Dead(Option<Ticket>, DeathReason),
    Undeliverable(u64),
}

impl DeadLetters {
    pub(super) fn add(&mut self, corpse: Corpse, reason: DeathReason) {
        self.pending.push_back((corpse, reason));
    }

    /// The messages that are on their way out.
    pub(super) fn len(&self) -> u64 {
        self.pending.len() as u64 + self.kept()
    }

    pub(super) fn kept(&self) -> u64 {
        self.undeliverable.as_ref().map_or(0, |log| log.ready().count)
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.pending.len() >= MOST_PENDING
    }

    pub(super) fn note_load(&mut self) {
        self.is_loading = false;
    }

    /// When there is something for a drainer to do.
    #[inline]
    pub(super) fn next_due(&self, now: Millis) -> Millis {
        match &self.undeliverable {
            _ if self.is_draining || self.is_loading => NEVER,
            _ if !self.pending.is_empty() => now.max(self.paused_until),
            Some(log) if log.ready().count > 0 => self.retry_at.max(self.paused_until).max(now),
            _ => NEVER,
        }
    }

    fn take_batch(&mut self, lanes: &mut Lanes, now: Millis) -> Vec<(Source, Message)> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
            let next = match (self.pending.pop_front(), &mut self.undeliverable) {
                (Some((Corpse::Refused(message), reason)), _) => Next::Ready((Source::Dead(None, reason), message)),
                (Some((Corpse::Held(ticket), reason)), _) => match lanes.log_of(ticket).fetch(ticket.seq()) {
                    Next::Ready(payload) => Next::Ready((Source::Dead(Some(ticket), reason), Message(payload.clone()))),
                    Next::Loading => {
                        self.pending.push_front((Corpse::Held(ticket), reason));
                        Next::Loading
                    }
                    Next::Nothing => continue,
                },
                (None, Some(log)) if self.retry_at <= now => match log.peek() {
                    Next::Ready((seq, _)) => {
                        Next::Ready((Source::Undeliverable(seq), Message(log.take(seq, true).payload)))
                    }
                    Next::Loading => Next::Loading,
                    Next::Nothing => Next::Nothing,
                },
                (None, _) => Next::Nothing,
            };
            let Next::Ready((source, message)) = next else {
                self.is_loading = matches!(next, Next::Loading);
                break;
            };
            bytes += message.size();
            batch.push((source, message));
        }
        self.is_draining = !batch.is_empty();
        batch
    }
}

/// What becomes of a letter once its targets have been tried.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// Delivered, or dropped.
    Done,
    /// To the back of the undeliverable letters.
    Kept,
    /// Left at their front, because there is no other for it to hold up.
    LeftInPlace,
}

impl Source {
    /// The message as it goes out under today's settings, which may have been corrected since it died.
    fn letter(&self, message: &Message, queue: &str, settings: &Settings, now: Millis) -> Publication {
        let routing_key = settings.dead_letter_routing_key.as_deref();
        Publication::dead_letter(match (self, settings.dead_letter_exchange.as_deref()) {
            (_, None) => message.clone(),
            (Self::Dead(_, reason), Some(exchange)) => {
                dead_letter(message, queue, *reason, (exchange, routing_key), now)
            }
            (Self::Undeliverable(_), Some(exchange)) => {
                message.parts().into_dead_letter(exchange.as_bytes(), routing_key.map(str::as_bytes)).to_message(now)
            }
        })
    }

    fn fate(&self, letter: &Publication, settings: &Settings, has_more_kept: bool) -> Fate {
        let has_failed = letter.is_refused || !letter.is_routed && !letter.is_looping;
        let (keeps, has_exchange) =
            (settings.keeps_undeliverable_dead_letters, settings.dead_letter_exchange.is_some());
        match self {
            Self::Dead(..) if has_failed && keeps && has_exchange => Fate::Kept,
            Self::Undeliverable(_) if has_failed && (keeps || !has_exchange) => {
                if has_more_kept {
                    Fate::Kept
                } else {
                    Fate::LeftInPlace
                }
            }
            _ => Fate::Done,
        }
    }
}

impl Queue {
    /// Moves one batch, unless someone else is doing so. Returns `None` if it had nothing to move.
    pub(crate) fn move_dead_letters(&self, now: Millis) -> Option<Effects> {
        let (vhost, store) = (self.vhost.upgrade()?, &self.context.store);
        let take = |state: &mut State| {
            let dead = &mut state.dead_letters;
            if store.is_congested(dead.load) {
                dead.paused_until = now + CONGESTION_PAUSE_MS;
            }
            let batch = (dead.next_due(now) <= now).then(|| dead.take_batch(&mut state.lanes, now))?;
            (!batch.is_empty()).then(|| (batch, state.settings.clone(), dead.kept() > 0))
        };
        let (batch, settings, has_more_kept) = self.change(now, take)?.0?;
        let mut letters: Vec<_> =
            batch.iter().map(|(source, message)| source.letter(message, self.name(), &settings, now)).collect();

        let mut plan = Plan::default();
        let has_exchange =
            settings.dead_letter_exchange.as_ref().is_some_and(|name| vhost.find_exchange(name).is_some());
        if has_exchange {
            vhost.route_internally(&mut letters, Entry::DeadLetter, &mut plan);
        }
        if settings.keeps_undeliverable_dead_letters {
            plan.withhold_from_full_queues(&mut letters);
        }

        let group = store.group();
        let mut effects = plan.deliver(&mut letters, &group, now);
        let fates: Vec<_> = batch
            .iter()
            .zip(&letters)
            .map(|((source, _), letter)| source.fate(letter, &settings, has_more_kept))
            .collect();
        let to_store = letters
            .iter_mut()
            .zip(&fates)
            .filter(|(letter, fate)| **fate == Fate::Kept && self.persists(&letter.message));
        group.put_bodies(to_store.map(|(letter, _)| (letter.message.payload(), &mut letter.body)));
        let finished = self.change(now, |state| {
            for (((source, _), letter), fate) in batch.iter().zip(&letters).zip(&fates) {
                self.conclude(state, source, letter, *fate, now);
            }
            let dead = &mut state.dead_letters;
            (dead.is_draining, dead.load) = (false, effects.load);
            dead.pending.shrink_to(2 * dead.pending.len());
        });
        drop(group);

        if settings.keeps_undeliverable_dead_letters {
            let taken = letters.iter().zip(&fates).filter(|(letter, fate)| letter.is_routed && **fate == Fate::Done);
            self.context.deaths.confirmed(self.queue_type()).fetch_add(taken.count() as u64, Relaxed);
        }
        for (letter, _) in letters.iter().zip(fates).filter(|(letter, fate)| !letter.is_routed && *fate == Fate::Done) {
            let reason = match (has_exchange, letter.is_looping) {
                (false, _) => DropReason::MissingDeadLetterExchange,
                (_, true) => DropReason::DeadLetterCycle,
                (_, false) => DropReason::UnroutableDeadLetter,
            };
            vhost.drops.record(reason, Some(self.name()), Some(letter.message.parts()), now);
        }
        effects |= finished.map(|(_, effects)| effects).unwrap_or_default();
        Some(effects)
    }

    fn conclude(&self, state: &mut State, source: &Source, letter: &Publication, fate: Fate, now: Millis) {
        let dead = &mut state.dead_letters;
        if fate != Fate::Done {
            dead.retry_at = now + UNDELIVERABLE_RETRY_MS;
        }
        if fate == Fate::Kept {
            let log = dead.undeliverable.get_or_insert_with(|| self.open_undeliverable());
            log.push(letter.message.payload().clone(), letter.body.filter(|_| self.persists(&letter.message)));
        }
        match (source, &mut dead.undeliverable) {
            (Source::Dead(Some(ticket), _), _) => state.lanes.log_of(*ticket).settle(ticket.seq()),
            (Source::Undeliverable(seq), Some(log)) if fate == Fate::LeftInPlace => log.put_back(*seq),
            (Source::Undeliverable(seq), Some(log)) => log.settle(*seq),
            _ => {}
        }
    }

    /// Lets whoever caused dead letters pay for moving them, so that they cannot pile up. What is left, and what dies
    /// in the targets, is moved by the timer.
    #[inline]
    pub(crate) fn drain_dead_letters(&self, now: Millis) -> Effects {
        let mut effects = Effects::default();
        for _ in 0..MOST_PENDING / BATCH_MESSAGES {
            let Some(moved) = self.has_dead_letters().then(|| self.move_dead_letters(now)).flatten() else { break };
            effects |= moved;
        }
        effects
    }
}
