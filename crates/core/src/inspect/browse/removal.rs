//! Deleting or moving messages that a pass has found.

use foldhash::HashMap;
use leveret_codec::Exception;
use leveret_store::{Scanned, Timestamp};

use crate::inspect::browse::{Browser, Found};
use crate::model::audit::LogEntry;
use crate::model::death::revive;
use crate::model::effects::Effects;
use crate::model::names::{Kind, Name, refusal};
use crate::model::publication::Publication;
use crate::queue::browsable::Browsable;
use crate::routing::plan::{Recipient, RoutingPlan};
use crate::session::Session;
use crate::vhost::mover::{MoveSource, Mover};

/// Where removed messages go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination<'a> {
    /// They are deleted, and not dead-lettered.
    Nowhere,
    /// The back of this queue, in the same vhost.
    Queue(&'a str),
    /// The queue that each last died in, by its `x-death` header.
    Origin,
}

/// What has become of one message. It has left its source only if it is deleted, moved or gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It is destroyed.
    Deleted,
    /// It is now in this queue.
    Moved(Name),
    /// It has been delivered or dropped since it was found.
    Gone,
    /// It has no `x-death` header that names a queue to go back to.
    NotADeadLetter,
    /// This queue does not exist, or is exclusive.
    NoSuchQueue(Name),
    /// This queue would refuse it, or push another message out for it.
    QueueIsFull(Name),
    /// With the right that the user lacks.
    NotAllowed(Box<str>),
}

impl Outcome {
    fn has_left(&self) -> bool {
        matches!(self, Self::Deleted | Self::Moved(_))
    }
}

/// A queue that messages are moved to, and what [`RoutingPlan::add_numbered`] needs to find it again.
struct MoveTarget {
    queue: Recipient,
    number: u32,
    hint: u32,
}

/// Where each message is to go. The batch and the outcomes have an entry for each, also for those that go nowhere.
fn plan_moves(
    browser: &Browser,
    session: &Session,
    chosen: &[Found],
    destination: Destination<'_>,
    now: Timestamp,
) -> (RoutingPlan, Vec<Publication>, Vec<Outcome>) {
    let mut plan = RoutingPlan::default();
    let mut batch = Vec::new();
    let mut outcomes = Vec::new();
    let mut targets = HashMap::<Name, Option<MoveTarget>>::default();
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
            Some(MoveTarget { queue: Recipient::Queue(queue), number, hint: u32::MAX })
        });
        match target {
            Some(MoveTarget { queue, number, hint }) => {
                plan.add_numbered(hint, *number, queue, index);
                outcomes.push(Outcome::Moved(name));
            }
            None => outcomes.push(Outcome::NoSuchQueue(name)),
        }
    }
    (plan, batch, outcomes)
}

impl Browser {
    /// Deletes or moves messages of one batch, in order, atomically under a crash. With `is_dry_run` it only says
    /// what would happen.
    pub fn remove(
        &self,
        session: &Session,
        chosen: &[Found],
        destination: Destination<'_>,
        is_dry_run: bool,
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
        if is_dry_run {
            return Ok((outcomes, Effects::default()));
        }

        let mover = Mover::new(&session.vhost, now);
        let mut source = Chosen { source: &*self.source, found: chosen, outcomes: &mut outcomes };
        let mut effects = mover.carry_out(&mut batch, &mut plan, &mut source);
        effects.backpressure |= mover.drain_dead_letters(plan.queues()).backpressure;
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
}

/// Messages that were found a moment ago, and that a consumer may have taken since.
struct Chosen<'a> {
    source: &'a dyn Browsable,
    found: &'a [Found],
    outcomes: &'a mut [Outcome],
}

impl MoveSource for Chosen<'_> {
    /// Removes the messages whose outcome says that they leave, and corrects it for those that had left already.
    fn claim(&mut self, plan: &mut RoutingPlan) -> Effects {
        let mut leaving: Vec<_> =
            self.found.iter().zip(&mut *self.outcomes).filter(|(_, outcome)| outcome.has_left()).collect();
        leaving.sort_by_key(|(found, _)| found.place);
        let mut effects = Effects::default();
        for of_one_log in leaving.chunk_by_mut(|(first, _), (second, _)| first.place.log == second.place.log) {
            let scanned = Vec::from_iter(of_one_log.iter().map(|&(found, _)| Scanned {
                seq: found.place.seq,
                payload: found.message.payload(),
                persistent: found.persistent,
            }));
            let wanted = of_one_log[0].0.place.log;
            let mut were_there = vec![false; of_one_log.len()];
            effects |= self.source.visit(wanted, &mut |number, log| {
                if number == wanted {
                    were_there = log.remove(&scanned);
                }
                None
            });
            for ((_, outcome), was_there) in of_one_log.iter_mut().zip(were_there) {
                if !was_there {
                    **outcome = Outcome::Gone;
                }
            }
        }
        plan.withhold(self.outcomes.iter().map(|outcome| !matches!(outcome, Outcome::Moved(_))));
        effects
    }
}
