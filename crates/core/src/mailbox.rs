//! How queues, and the rest of the broker, reach a connection.
//!
//! A mailbox is bounded by credit: queues stop delivering while it is full, so a client that does not read costs little.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::task::Waker;

use leveret_codec::{Exception, Value};
use parking_lot::Mutex;

use crate::{Message, Position, Ticket};

/// The connection's own name for one of its consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConsumerId {
    pub channel: u16,
    pub slot: u16,
}

#[derive(Debug)]
pub struct Delivery {
    pub message: Message,
    pub ticket: Ticket,
    pub consumer: ConsumerId,
    pub redelivered: bool,
    pub annotation: Annotation,
}

/// A header that the queue adds to one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Annotation {
    None,
    DeliveryCount(u32),
    StreamOffset,
}

impl Delivery {
    /// What a delivery takes up besides its message: frame headers, the consumer tag and this struct.
    const OVERHEAD_BYTES: usize = 96;

    #[inline]
    pub(crate) fn cost(&self) -> usize {
        self.message.size() + Self::OVERHEAD_BYTES
    }

    #[inline]
    pub fn added_header(&self) -> Option<(&'static [u8], Value<'static>)> {
        match self.annotation {
            Annotation::None => None,
            Annotation::DeliveryCount(count) => Some((b"x-delivery-count", Value::Integer(count.into()))),
            Annotation::StreamOffset => Some((b"x-stream-offset", Value::Integer(self.ticket.seq() as i64))),
        }
    }
}

#[derive(Debug)]
pub enum Event {
    /// The consumer's queue is gone. This follows its last delivery.
    Cancelled(ConsumerId),
    AlarmsChanged,
    PermissionsChanged,
    Close(Exception),
}

/// Deliveries to one consumer.
#[derive(Debug, Default)]
pub struct Run {
    pub deliveries: Vec<Delivery>,
    /// What they count for against the mailbox.
    pub bytes: usize,
    /// Neither they nor the consumer's later runs may be sent before this is synced.
    pub durable_at: Position,
}

impl Run {
    pub fn consumer(&self) -> Option<ConsumerId> {
        self.deliveries.first().map(|first| first.consumer)
    }
}

#[derive(Default)]
pub struct Mail {
    pub runs: Vec<Run>,
    /// Consumers that found the mailbox full, and wait to be resumed.
    pub starved: Vec<ConsumerId>,
    pub events: Vec<Event>,
}

#[derive(Default)]
pub struct Mailbox {
    state: Mutex<(Mail, Option<Waker>)>,
    bytes: AtomicUsize,
    has_mail: AtomicBool,
    has_events: AtomicBool,
}

impl Mailbox {
    pub const CAPACITY_BYTES: usize = 512 * 1024;

    /// Names the task to wake whenever something is posted.
    pub fn attach(&self, waker: Waker) {
        self.state.lock().1 = Some(waker);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Whether there is room beyond `staged` bytes that are about to be posted. Any one message fits an empty mailbox.
    #[inline]
    pub(crate) fn has_room(&self, staged: usize) -> bool {
        self.bytes() + staged < Self::CAPACITY_BYTES
    }

    fn update(&self, change: impl FnOnce(&mut Mail)) {
        let mut state = self.state.lock();
        change(&mut state.0);
        if let Some(waker) = &state.1 {
            waker.wake_by_ref();
        }
    }

    pub(crate) fn post(&self, run: Run, starved: Option<ConsumerId>) {
        self.update(|mail| {
            self.bytes.store(self.bytes() + run.bytes, Relaxed);
            mail.runs.extend(Some(run).filter(|run| !run.deliveries.is_empty()));
            mail.starved.extend(starved);
            self.has_mail.store(true, Release);
        });
    }

    pub fn notify(&self, event: Event) {
        self.update(|mail| {
            mail.events.push(event);
            self.has_events.store(true, Release);
        });
    }

    pub fn has_deliveries(&self) -> bool {
        self.has_mail.load(Acquire)
    }

    pub fn has_events(&self) -> bool {
        self.has_events.load(Acquire)
    }

    /// Takes the contents. They count against the mailbox until a collection `makes_room`, which is for when all that was
    /// collected before has been written out.
    pub fn collect(&self, makes_room: bool) -> Mail {
        let mut state = self.state.lock();
        if makes_room {
            self.bytes.store(0, Relaxed);
            self.has_mail.store(false, Relaxed);
        }
        self.has_events.store(false, Relaxed);
        std::mem::take(&mut state.0)
    }
}
