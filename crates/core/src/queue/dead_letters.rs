//! Moving dead messages to the dead-letter exchange.
//!
//! A dead message stays in its queue, held, until the atomic group that adds it to its targets also settles it. One
//! drainer at a time does that, so dead letters keep their order, and it never holds two queues' locks.

use std::collections::VecDeque;

use leveret_store::{Log, Next};

use super::death::{Reason, dead_letter};
use super::lanes::Lanes;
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
    pending: VecDeque<(Corpse, Reason)>,
    /// Finished dead letters that no target could take, under `at-least-once`.
    pub(super) undeliverable: Option<Box<Log>>,
    retry_at: Millis,
    paused_until: Millis,
    is_draining: bool,
    is_loading: bool,
}

/// Where a message in a batch has come from.
enum Source {
    Dead(Option<Ticket>, Reason),
    Undeliverable(u64),
}

impl DeadLetters {
    pub(super) fn add(&mut self, corpse: Corpse, reason: Reason) {
        self.pending.push_back((corpse, reason));
    }

    /// The messages that are on their way out.
    pub(super) fn len(&self) -> u64 {
        self.pending.len() as u64 + self.undeliverable.as_ref().map_or(0, |log| log.ready().count)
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

impl Queue {
    /// Moves one batch, unless someone else is doing so. Returns `None` if it had nothing to move.
    pub(crate) fn move_dead_letters(&self, now: Millis) -> Option<Effects> {
        let vhost = self.vhost.upgrade()?;
        let (batch, settings) = self
            .change(now, |state| {
                let is_due = state.dead_letters.next_due(now) <= now;
                is_due.then(|| (state.dead_letters.take_batch(&mut state.lanes, now), state.settings.clone()))
            })?
            .0?;
        if batch.is_empty() {
            return None;
        }

        let (sources, mut letters): (Vec<_>, Vec<_>) = batch
            .into_iter()
            .map(|(source, message)| {
                let letter = match (&source, &settings.dead_letter_exchange) {
                    (Source::Dead(_, reason), Some(exchange)) => {
                        let address = (&**exchange, settings.dead_letter_routing_key.as_deref());
                        dead_letter(&message, self.name(), *reason, address, now)
                    }
                    _ => message.arriving_at(now),
                };
                (source, Publication::dead_letter(letter))
            })
            .unzip();
        let keeps = settings.keeps_undeliverable_dead_letters && settings.dead_letter_exchange.is_some();
        let mut plan = Plan::default();
        // A policy that named the exchange may have been removed since these died.
        if settings.dead_letter_exchange.is_some() {
            vhost.route_internally(&mut letters, Entry::DeadLetter, &mut plan);
        }
        let has_exchange =
            settings.dead_letter_exchange.as_ref().is_some_and(|name| vhost.find_exchange(name).is_some());
        if keeps {
            plan.withhold_from_full_queues(&mut letters);
        }

        let store = &self.context.store;
        let group = store.group();
        let mut effects = plan.deliver(&mut letters, &group, now);
        let is_kept = |letter: &Publication| keeps && (letter.is_refused || !letter.is_routed && !letter.is_looping);
        let has_more = self
            .change(now, |state| state.dead_letters.undeliverable.as_ref().is_some_and(|log| log.ready().count > 0));
        // With more behind it, a letter that fails again goes to the back, so that it cannot block the rest.
        let stays =
            |source: &Source| matches!(source, Source::Undeliverable(_)) && !matches!(has_more, Some((true, _)));
        let to_store = sources.iter().zip(&mut letters).filter(|(source, letter)| is_kept(letter) && !stays(source));
        let to_store = to_store.filter(|(_, letter)| self.is_stored() && self.persists(&letter.message));
        group.put_bodies(to_store.map(|(_, letter)| (letter.message.payload(), &mut letter.body)));

        for letter in letters.iter().filter(|letter| !letter.is_routed && !is_kept(letter)) {
            let parts = letter.message.parts();
            let reason = if letter.is_looping {
                DropReason::DeadLetterCycle
            } else if has_exchange {
                DropReason::UnroutableDeadLetter
            } else {
                DropReason::MissingDeadLetterExchange
            };
            vhost.drops.record(reason, Some(self.name()), Some(parts), now);
        }
        let finished = self.change(now, |state| {
            for (source, letter) in sources.iter().zip(&letters) {
                if is_kept(letter) {
                    state.dead_letters.retry_at = now + UNDELIVERABLE_RETRY_MS;
                }
                let log = &mut state.dead_letters.undeliverable;
                if is_kept(letter) && !stays(source) {
                    let body = letter.body.filter(|_| self.persists(&letter.message));
                    log.get_or_insert_with(|| self.open_undeliverable()).push(letter.message.payload().clone(), body);
                }
                match (source, log) {
                    (Source::Dead(Some(ticket), _), _) => state.lanes.log_of(*ticket).settle(ticket.seq()),
                    (Source::Undeliverable(seq), Some(log)) if is_kept(letter) && stays(source) => log.put_back(*seq),
                    (Source::Undeliverable(seq), Some(log)) => log.settle(*seq),
                    _ => {}
                }
            }
            state.dead_letters.is_draining = false;
            state.dead_letters.pending.shrink_to(2 * state.dead_letters.pending.len());
            if store.is_congested(effects.load) {
                state.dead_letters.paused_until = now + CONGESTION_PAUSE_MS;
            }
        });
        effects |= finished.map(|(_, effects)| effects).unwrap_or_default();
        Some(effects)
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
