//! Reading a queue, or the messages that an exchange is delaying, without disturbing it; and deleting or moving some.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::task::{Poll, Waker};

use leveret_codec::Exception;
use leveret_store::{Log, Next, Scanned, Scanner};

use crate::delay::due_of;
use crate::names::refusal;
use crate::queue::death::revive;
use crate::vhost::Plan;
use crate::{Effects, Kind, Message, Millis, Name, Publication, Queue, QueueType, Right, Session};

const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

/// Something that keeps messages in numbered logs.
pub(crate) trait Shelf: Send + Sync {
    /// Runs `visit` on the first log whose number is at least `from`, if there is one, and then commits.
    /// A waker that `visit` returns is woken when a read from disk may have finished.
    fn visit(&self, from: u64, visit: &mut dyn FnMut(u64, &mut Log) -> Option<Waker>) -> Effects;
}

/// A message's place, which is its id for as long as it stays there. Places ascend in the order of browsing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    log: u64,
    seq: u64,
}

impl Place {
    pub fn successor(self) -> Self {
        Self { seq: self.seq.saturating_add(1), ..self }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.log, self.seq)
    }
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            text.split_once('-').and_then(|(log, seq)| Some(Self { log: log.parse().ok()?, seq: seq.parse().ok()? }))
        };
        parse().ok_or_else(|| format!("'{text}' is not a message id, such as 0-17"))
    }
}

/// What had arrived at some moment, so that a pass which is resumed later can leave out the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Horizon {
    /// The end of each of a queue's lanes.
    Lanes(Vec<u64>),
    /// Delayed messages change logs as their time nears, so they go by when they arrived.
    Time(Millis),
}

impl Horizon {
    pub fn includes(&self, found: &Found) -> bool {
        match self {
            Self::Lanes(_) => self.end_of(found.place.log).is_some_and(|end| found.place.seq < end),
            Self::Time(time) => found.message.arrived_at() <= *time,
        }
    }

    fn end_of(&self, log: u64) -> Option<u64> {
        let Self::Lanes(ends) = self else { return None };
        Some(ends.get(log as usize).copied().unwrap_or(0))
    }
}

impl fmt::Display for Horizon {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lanes(ends) => formatter.write_str(&Vec::from_iter(ends.iter().map(u64::to_string)).join(".")),
            Self::Time(time) => write!(formatter, "t{time}"),
        }
    }
}

impl FromStr for Horizon {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.strip_prefix('t') {
            Some(time) => time.parse().map(Self::Time),
            None => text.split('.').map(str::parse).collect::<Result<_, _>>().map(Self::Lanes),
        };
        parsed.map_err(|_| "`until` is not one that an earlier answer gave".into())
    }
}

#[derive(Clone, Debug)]
pub struct Found {
    pub place: Place,
    pub message: Message,
    /// When a delayed message is to go out.
    pub due: Option<Millis>,
    persistent: bool,
}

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
}

/// A pass over the ready messages. Each log is read as far as it went when the pass reached it, so a pass ends even if
/// the messages that it moves come back.
pub struct Browser {
    shelf: Arc<dyn Shelf>,
    kind: Kind,
    is_stream: bool,
    name: Name,
    /// `None` at the end.
    log: Option<u64>,
    scanner: Scanner,
    end: Option<u64>,
    horizon: Option<Horizon>,
}

impl Session {
    /// Browses a queue, or with [`Kind::Exchange`] what an `x-delayed-message` exchange holds. Both need read access.
    pub fn browse(&self, kind: Kind, name: &str, from: Place) -> Result<Browser, Exception> {
        let (shelf, is_stream): (Arc<dyn Shelf>, _) = match kind {
            Kind::Queue => {
                self.readable_queue(name).map(|queue| (queue.clone() as _, queue.queue_type() == QueueType::Stream))?
            }
            Kind::Exchange => {
                self.require(Right::Read, kind, name)?;
                let _ = self.find_exchange(name)?;
                let delays = self.vhost.delays(name);
                (
                    delays.ok_or_else(|| {
                        refusal(format!("{} does not delay messages", self.vhost.resource(kind, name)))
                    })?,
                    false,
                )
            }
        };
        Ok(Browser {
            shelf,
            kind,
            is_stream,
            name: name.into(),
            log: Some(from.log),
            scanner: Scanner::at(from.seq),
            end: None,
            horizon: None,
        })
    }
}

impl Browser {
    /// What has arrived by `now`, which is the present.
    pub fn horizon(&self, now: Millis) -> Horizon {
        if self.kind == Kind::Exchange {
            return Horizon::Time(now);
        }
        let mut ends = Vec::new();
        loop {
            let lane = ends.len();
            self.shelf.visit(lane as u64, &mut |_, log| {
                ends.push(log.next_seq());
                None
            });
            if ends.len() == lane {
                return Horizon::Lanes(ends);
            }
        }
    }

    /// Reads no lane beyond `horizon`. Delayed messages beyond it are still found: see [`Horizon::includes`].
    pub fn stop_at(&mut self, horizon: Horizon) {
        (self.horizon, self.end) = (Some(horizon), None);
    }

    /// Passes over what is before `place`.
    pub fn skip_to(&mut self, place: Place) {
        match self.log {
            Some(log) if log == place.log => self.scanner.seq = self.scanner.seq.max(place.seq),
            Some(log) if log < place.log => {
                (self.log, self.scanner, self.end) = (Some(place.log), Scanner::at(place.seq), None);
            }
            _ => {}
        }
    }

    /// Where another pass would take over from this one. `None` at the end.
    pub fn next_place(&self) -> Option<Place> {
        self.log.map(|log| Place { log, seq: self.scanner.seq })
    }

    /// The next messages: at most 1,024, or about a mebibyte. Empty at the end.
    pub async fn next_batch(&mut self) -> Vec<Found> {
        std::future::poll_fn(|context| self.poll_batch(context.waker())).await
    }

    pub fn poll_batch(&mut self, waker: &Waker) -> Poll<Vec<Found>> {
        let (mut batch, mut bytes, mut is_loading) = (Vec::new(), 0, false);
        while let Some(from) = self.log.filter(|_| batch.is_empty() && !is_loading) {
            self.log = None;
            self.shelf.visit(from, &mut |number, log| {
                if number != from {
                    (self.scanner, self.end) = (Scanner::at(0), None);
                }
                self.log = Some(number);
                let fixed_end = self.horizon.as_ref().and_then(|horizon| horizon.end_of(number));
                let end = *self.end.get_or_insert(fixed_end.unwrap_or(log.next_seq()));
                while batch.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
                    match log.scan(&mut self.scanner) {
                        Next::Ready(Scanned { seq, payload, persistent }) if seq < end => {
                            let due = (self.kind == Kind::Exchange).then(|| due_of(payload));
                            bytes += payload.contents().len();
                            batch.push(Found {
                                place: Place { log: number, seq },
                                message: Message(payload.clone()),
                                due,
                                persistent,
                            });
                            self.scanner.seq = seq + 1;
                        }
                        Next::Loading => {
                            is_loading = true;
                            break;
                        }
                        _ => {
                            (self.log, self.scanner, self.end) = (number.checked_add(1), Scanner::at(0), None);
                            break;
                        }
                    }
                }
                is_loading.then(|| waker.clone())
            });
        }
        if is_loading && batch.is_empty() { Poll::Pending } else { Poll::Ready(batch) }
    }

    /// Deletes or moves messages of one batch, in order, atomically under a crash. With `is_rehearsal` it only says
    /// what would happen. Moving needs the right to publish to the default exchange.
    pub fn remove(
        &self,
        session: &Session,
        chosen: &[Found],
        destination: Destination<'_>,
        is_rehearsal: bool,
    ) -> Result<(Vec<Outcome>, Effects), Exception> {
        session.require(Right::Read, self.kind, &self.name)?;
        if self.is_stream {
            return Err(refusal(format!(
                "{} is a stream, which only retention removes from",
                session.vhost.resource(self.kind, &self.name)
            )));
        }
        if destination != Destination::Nowhere {
            session.require(Right::Write, Kind::Exchange, "")?;
        }
        let (now, mut plan, mut batch, mut targets) =
            (session.broker.now(), Plan::default(), Vec::new(), Vec::<(Arc<Queue>, u32)>::new());
        let mut outcomes = Vec::with_capacity(chosen.len());
        for (index, Found { message, .. }) in chosen.iter().enumerate() {
            let address = match destination {
                Destination::Nowhere => None,
                Destination::Queue(name) => Some((name.into(), message.arriving_at(now))),
                Destination::Origin => revive(message, now),
            };
            let Some((name, message)) = address else {
                outcomes.push(if destination == Destination::Nowhere {
                    Outcome::Deleted
                } else {
                    Outcome::NotADeadLetter
                });
                batch.push(Publication::moved(message.clone()));
                continue;
            };
            batch.push(Publication::moved(message));
            if targets.iter().all(|(queue, _)| *queue.name() != name) {
                targets.extend(
                    session.vhost.queue(&name).filter(|queue| queue.owner().is_none()).map(|queue| (queue, u32::MAX)),
                );
            }
            match targets.iter_mut().enumerate().find(|(_, (queue, _))| *queue.name() == name) {
                Some((slot, (queue, hint))) => {
                    plan.add_queue(hint, slot as u32, queue, index);
                    outcomes.push(Outcome::Moved(name));
                }
                None => outcomes.push(Outcome::NoSuchQueue(name)),
            }
        }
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
        Ok((outcomes, effects))
    }

    /// Removes the messages whose outcome says that they leave, and corrects it for those that had left already.
    fn take_out(&self, chosen: &[Found], outcomes: &mut [Outcome]) -> Effects {
        let mut leaving: Vec<_> = chosen
            .iter()
            .zip(outcomes)
            .filter(|(_, outcome)| matches!(outcome, Outcome::Deleted | Outcome::Moved(_)))
            .collect();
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
