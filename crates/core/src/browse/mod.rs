//! Reading a queue, or the messages that an exchange is delaying, without disturbing it; and deleting or moving some.

mod place;
mod removal;

use std::sync::Arc;
use std::task::{Poll, Waker};

use leveret_codec::Exception;
use leveret_store::{Log, Next, Scanned, Scanner};

pub use self::place::{Horizon, Place};
pub use self::removal::{Destination, Outcome};
use crate::delay::due_of;
use crate::names::refusal;
use crate::{Effects, Kind, Message, Millis, Name, Queue, QueueType, Right, Session};

const BATCH_MESSAGES: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

/// Something that keeps messages in numbered logs.
pub(crate) trait Shelf: Send + Sync {
    /// Runs `visit` on the first log whose number is at least `from`, if there is one, and then commits.
    /// A waker that `visit` returns is woken when a read from disk may have finished.
    fn visit(&self, from: u64, visit: &mut dyn FnMut(u64, &mut Log) -> Option<Waker>) -> Effects;
}

#[derive(Clone, Debug)]
pub struct Found {
    pub place: Place,
    pub message: Message,
    /// When a delayed message is to go out.
    pub due: Option<Millis>,
    persistent: bool,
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
        let mut browser = match kind {
            Kind::Queue => Browser::of_queue(self.readable_queue(name)?),
            Kind::Exchange => {
                self.require(Right::Read, kind, name)?;
                let _ = self.find_exchange(name)?;
                let never_delays = || refusal(format!("{} does not delay messages", self.vhost.resource(kind, name)));
                Browser::new(self.vhost.delays(name).ok_or_else(never_delays)?, kind, name.into())
            }
        };
        browser.skip_to(from);
        Ok(browser)
    }
}

impl Browser {
    fn new(shelf: Arc<dyn Shelf>, kind: Kind, name: Name) -> Self {
        Self { shelf, kind, is_stream: false, name, log: Some(0), scanner: Scanner::at(0), end: None, horizon: None }
    }

    pub(crate) fn of_queue(queue: Arc<Queue>) -> Self {
        let (name, is_stream) = (queue.name().clone(), queue.queue_type() == QueueType::Stream);
        Self { is_stream, ..Self::new(queue, Kind::Queue, name) }
    }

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

    /// Passes over the rest of the log that `place` is in.
    pub(crate) fn skip_log_of(&mut self, place: Place) {
        self.skip_to(Place { log: place.log + 1, seq: 0 });
    }

    /// Where another pass would take over from this one. `None` at the end.
    pub fn next_place(&self) -> Option<Place> {
        self.log.map(|log| Place { log, seq: self.scanner.seq })
    }

    /// Those that the session may see of the next messages: at most 1,024, or about a mebibyte. There may be more even
    /// if this is empty: see [`Self::next_place`].
    pub async fn next_batch(&mut self, session: &Session) -> Vec<Found> {
        std::future::poll_fn(|context| self.poll_batch(session, context.waker())).await
    }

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
}
