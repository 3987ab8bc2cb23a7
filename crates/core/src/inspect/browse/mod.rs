//! Reading a queue, or the messages that an exchange is delaying, without disturbing it; and deleting or moving some.

pub mod place;
pub mod removal;

use std::sync::Arc;
use std::task::{Poll, Waker};

use leveret_codec::Exception;
use leveret_store::{Next, Scanned, Scanner, Sequence, Timestamp};

use crate::inspect::browse::place::{Cutoff, Place};
use crate::model::delay::due_of;
use crate::model::message::Message;
use crate::model::names::{Kind, Name, refusal};
use crate::model::permission::Right;
use crate::model::queue_type::QueueType;
use crate::queue::Queue;
use crate::queue::batch_limit::BatchLimit;
use crate::queue::browsable::Browsable;
use crate::session::Session;

/// A message that a pass has read. It is still in its queue, so a consumer may take it at any moment.
#[derive(Clone, Debug)]
pub struct Found {
    /// Where it lies, which also serves as its id.
    pub place: Place,
    /// As it is stored, without the headers that a delivery would add.
    pub message: Message,
    /// When a delayed message is to go out.
    pub due: Option<Timestamp>,
    persistent: bool,
}

/// A pass over the ready messages. Each log is read as far as it went when the pass reached it, so a pass ends even if
/// the messages that it moves come back.
pub struct Browser {
    source: Arc<dyn Browsable>,
    kind: Kind,
    is_stream: bool,
    name: Name,
    /// `None` at the end.
    log: Option<u64>,
    scanner: Scanner,
    end: Option<Sequence>,
    cutoff: Option<Cutoff>,
}

impl Browser {
    /// Browses a queue, or with [`Kind::Exchange`] what an `x-delayed-message` exchange holds. Both need read access.
    pub fn open(session: &Session, kind: Kind, name: &str, from: Place) -> Result<Browser, Exception> {
        let mut browser = match kind {
            Kind::Queue => Self::of_queue(session.readable_queue(name)?),
            Kind::Exchange => {
                session.require(Right::Read, kind, name)?;
                let _ = session.find_exchange(name)?;
                let never_delays =
                    || refusal(format!("{} does not delay messages", session.vhost.resource(kind, name)));
                Self::new(session.vhost.delays(name).ok_or_else(never_delays)?, kind, name.into())
            }
        };
        browser.skip_to(from);
        Ok(browser)
    }

    fn new(source: Arc<dyn Browsable>, kind: Kind, name: Name) -> Self {
        Self {
            source,
            kind,
            is_stream: false,
            name,
            log: Some(0),
            scanner: Scanner::at(Sequence::FIRST),
            end: None,
            cutoff: None,
        }
    }

    pub(crate) fn of_queue(queue: Arc<Queue>) -> Self {
        let name = queue.name().clone();
        let is_stream = queue.queue_type() == QueueType::Stream;
        Self { is_stream, ..Self::new(queue, Kind::Queue, name) }
    }

    /// What has arrived by `now`, which is the present.
    pub fn cutoff(&self, now: Timestamp) -> Cutoff {
        if self.kind == Kind::Exchange {
            return Cutoff::Time(now);
        }
        let mut ends = Vec::new();
        loop {
            let level = ends.len();
            self.source.visit(level as u64, &mut |_, log| {
                ends.push(log.next_seq());
                None
            });
            if ends.len() == level {
                return Cutoff::Levels(ends);
            }
        }
    }

    /// Reads no log beyond `cutoff`. Delayed messages beyond it are still found: see [`Cutoff::includes`].
    pub fn stop_at(&mut self, cutoff: Cutoff) {
        self.cutoff = Some(cutoff);
        self.end = None;
    }

    /// Passes over what is before `place`.
    pub fn skip_to(&mut self, place: Place) {
        match self.log {
            Some(log) if log == place.log => self.scanner.move_to(place.seq),
            Some(log) if log < place.log => {
                self.log = Some(place.log);
                self.scanner = Scanner::at(place.seq);
                self.end = None;
            }
            _ => {}
        }
    }

    /// Passes over the rest of the log that `place` is in.
    pub(crate) fn skip_log_of(&mut self, place: Place) {
        self.skip_to(Place { log: place.log + 1, seq: Sequence::FIRST });
    }

    /// Where another pass would take over from this one. `None` at the end.
    pub fn next_place(&self) -> Option<Place> {
        self.log.map(|log| Place { log, seq: self.scanner.seq() })
    }

    /// Those that the session may see of the next messages: at most 1,024, or about a mebibyte. There may be more even
    /// if this is empty: see [`Self::next_place`].
    pub async fn next_batch(&mut self, session: &Session) -> Vec<Found> {
        std::future::poll_fn(|context| self.poll_batch(session, context.waker())).await
    }

    /// Like [`Self::next_batch`]. If it has to wait for the disk, `waker` is woken to ask again.
    pub fn poll_batch(&mut self, session: &Session, waker: &Waker) -> Poll<Vec<Found>> {
        self.poll_all(waker).map(|mut batch| {
            batch.retain(|found| self.kind == Kind::Queue || session.may_see_in(&self.name, &found.message.parts()));
            batch
        })
    }

    pub(crate) async fn next_of_all(&mut self) -> Vec<Found> {
        std::future::poll_fn(|context| self.poll_all(context.waker())).await
    }

    fn poll_all(&mut self, waker: &Waker) -> Poll<Vec<Found>> {
        let mut batch = Vec::new();
        let mut limit = BatchLimit::of_messages(BatchLimit::USUAL_MESSAGES);
        let mut is_reading = false;
        while let Some(from) = self.log.filter(|_| batch.is_empty() && !is_reading) {
            self.log = None;
            self.source.visit(from, &mut |number, log| {
                if number != from {
                    self.scanner = Scanner::at(Sequence::FIRST);
                    self.end = None;
                }
                self.log = Some(number);
                let fixed_end = self.cutoff.as_ref().and_then(|cutoff| cutoff.end_of(number));
                let end = *self.end.get_or_insert(fixed_end.unwrap_or(log.next_seq()));
                while limit.has_room() {
                    match log.scan(&mut self.scanner) {
                        Next::Ready(Scanned { seq, payload, persistent }) if seq < end => {
                            let due = (self.kind == Kind::Exchange).then(|| due_of(payload));
                            limit.count(payload.contents().len());
                            batch.push(Found {
                                place: Place { log: number, seq },
                                message: Message(payload.clone()),
                                due,
                                persistent,
                            });
                            self.scanner.move_to(seq.next());
                        }
                        Next::Loading => {
                            is_reading = true;
                            break;
                        }
                        _ => {
                            self.log = number.checked_add(1);
                            self.scanner = Scanner::at(Sequence::FIRST);
                            self.end = None;
                            break;
                        }
                    }
                }
                is_reading.then(|| waker.clone())
            });
        }
        if is_reading && batch.is_empty() { Poll::Pending } else { Poll::Ready(batch) }
    }
}
