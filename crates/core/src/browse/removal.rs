//! Deleting or moving messages that a pass has found.

use std::sync::Arc;

use foldhash::HashMap;
use leveret_codec::Exception;
use leveret_store::Scanned;

use super::{Browser, Found};
use crate::audit::LogEntry;
use crate::names::refusal;
use crate::queue::death::revive;
use crate::vhost::Plan;
use crate::{Effects, Kind, Millis, Name, Publication, Queue, Session};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination<'a> {
    Nowhere,
    Queue(&'a str),
    /// The queue that each last died in, by its `x-death` header.
    Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Deleted,
    Moved(Name),
    /// It has been delivered or dropped since it was found.
    Gone,
    // For these, the message stays where it is.
    NotADeadLetter,
    NoSuchQueue(Name),
    QueueIsFull(Name),
    /// With the right that the user lacks.
    NotAllowed(Box<str>),
}

impl Outcome {
    fn has_left(&self) -> bool {
        matches!(self, Self::Deleted | Self::Moved(_))
    }
}

/// A queue that messages are moved to, and what [`Plan::add_queue`] needs to find it again.
struct Target {
    queue: Arc<Queue>,
    number: u32,
    hint: u32,
}

/// Where each message is to go. The batch and the outcomes have an entry for each, also for those that go nowhere.
fn plan_moves(
    browser: &Browser,
    session: &Session,
    chosen: &[Found],
    destination: Destination<'_>,
    now: Millis,
) -> (Plan, Vec<Publication>, Vec<Outcome>) {
    let (mut plan, mut batch, mut outcomes) = (Plan::default(), Vec::new(), Vec::new());
    let mut targets = HashMap::<Name, Option<Target>>::default();
    for (index, Found { message, .. }) in chosen.iter().enumerate() {
        let address = match destination {
            Destination::Nowhere => Err(Outcome::Deleted),
            Destination::Queue(name) => Ok((name.into(), message.arriving_at(now))),
            Destination::Origin => revive(message, now).ok_or(Outcome::NotADeadLetter),
        };
        let mut allowed = Ok(());
        if browser.kind == Kind::Exchange {
            allowed = session.require_cancelling(&browser.name, &message.parts());
        }
        if let Ok((_, moved)) = &address {
            allowed = allowed.and_then(|()| session.require_sending(&moved.parts()));
        }
        let (name, moved) = match allowed.map_err(|refusal| Outcome::NotAllowed(refusal.detail)).and(address) {
            Ok(address) => address,
            Err(outcome) => {
                batch.push(Publication::moved(message.clone()));
                outcomes.push(outcome);
                continue;
            }
        };
        batch.push(Publication::moved(moved));
        let number = targets.len() as u32;
        let target = targets.entry(name.clone()).or_insert_with(|| {
            let queue = session.vhost.queue(&name).filter(|queue| queue.owner().is_none())?;
            Some(Target { queue, number, hint: u32::MAX })
        });
        match target {
            Some(Target { queue, number, hint }) => {
                plan.add_queue(hint, *number, queue, index);
                outcomes.push(Outcome::Moved(name));
            }
            None => outcomes.push(Outcome::NoSuchQueue(name)),
        }
    }
    (plan, batch, outcomes)
}

impl Browser {
    /// Deletes or moves messages of one batch, in order, atomically under a crash. With `is_rehearsal` it only says
    /// what would happen.
    pub fn remove(
        &self,
        session: &Session,
        chosen: &[Found],
        destination: Destination<'_>,
        is_rehearsal: bool,
    ) -> Result<(Vec<Outcome>, Effects), Exception> {
        session.require_removing(self.kind, &self.name, destination != Destination::Nowhere)?;
        if self.is_stream {
            return Err(refusal(format!(
                "{} is a stream, which only retention removes from",
                session.vhost.resource(self.kind, &self.name)
            )));
        }
        let now = session.broker.now();
        let (mut plan, mut batch, mut outcomes) = plan_moves(self, session, chosen, destination, now);
        plan.withhold_from_full_queues(&mut batch);
        for (outcome, _) in outcomes.iter_mut().zip(&batch).filter(|(_, publication)| publication.is_refused) {
            if let Outcome::Moved(name) = outcome {
                *outcome = Outcome::QueueIsFull(name.clone());
            }
        }
        if is_rehearsal {
            return Ok((outcomes, Effects::default()));
        }

        let group = session.broker.store().group();
        let mut effects = self.take_out(chosen, &mut outcomes);
        plan.withhold(outcomes.iter().map(|outcome| !matches!(outcome, Outcome::Moved(_))));
        effects |= plan.deliver(&mut batch, &group, now);
        drop(group);
        effects.load |= plan.drain_dead_letters(now);
        self.log_removal(session, destination, &outcomes);
        Ok((outcomes, effects))
    }

    fn log_removal(&self, session: &Session, destination: Destination<'_>, outcomes: &[Outcome]) {
        let count = outcomes.iter().filter(|outcome| outcome.has_left()).count() as u64;
        let entry = LogEntry::in_vhost(session.vhost.name(), &self.name).messages(count);
        match destination {
            _ if count == 0 => {}
            Destination::Nowhere => entry.log(&session.actor, "messages deleted"),
            Destination::Queue(name) => entry.detail(format!("to queue {name}")).log(&session.actor, "messages moved"),
            Destination::Origin => entry.log(&session.actor, "messages replayed"),
        }
    }

    /// Removes the messages whose outcome says that they leave, and corrects it for those that had left already.
    fn take_out(&self, chosen: &[Found], outcomes: &mut [Outcome]) -> Effects {
        let mut leaving: Vec<_> = chosen.iter().zip(outcomes).filter(|(_, outcome)| outcome.has_left()).collect();
        leaving.sort_by_key(|(found, _)| found.place);
        let mut effects = Effects::default();
        for run in leaving.chunk_by_mut(|first, second| first.0.place.log == second.0.place.log) {
            let scanned = run.iter().map(|(found, _)| Scanned {
                seq: found.place.seq,
                payload: found.message.payload(),
                persistent: found.persistent,
            });
            let (scanned, wanted, mut removed) =
                (scanned.collect::<Vec<_>>(), run[0].0.place.log, vec![false; run.len()]);
            effects |= self.shelf.visit(wanted, &mut |number, log| {
                if number == wanted {
                    removed = log.remove(&scanned);
                }
                None
            });
            run.iter_mut()
                .zip(removed)
                .filter(|(_, was_there)| !was_there)
                .for_each(|((_, outcome), _)| **outcome = Outcome::Gone);
        }
        effects
    }
}
