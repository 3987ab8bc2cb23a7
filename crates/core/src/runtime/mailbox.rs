//! How queues, and the rest of the broker, reach a session.
//!
//! Queues stop delivering while a mailbox is full, so a client that does not read costs little.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use leveret_codec::Exception;
use leveret_store::Position;
use parking_lot::Mutex;

use crate::model::delivery::{ConsumerId, Delivery};

/// News for a session, other than a delivery.
#[derive(Debug)]
pub enum Event {
    /// The consumer's queue is gone. This follows its last delivery.
    Cancelled(ConsumerId),
    /// A memory or disk alarm has been raised or cleared.
    AlarmsChanged,
    /// The user may have lost the right to read a queue that it consumes from.
    PermissionsChanged,
    /// The session is to end, with this reason.
    Close(Exception),
}

/// What one queue has given one consumer in one go.
#[derive(Debug, Default)]
pub struct DeliveryBatch {
    pub(crate) deliveries: Vec<Delivery>,
    /// What they count for in the mailbox.
    pub(crate) bytes: usize,
    /// Neither they nor the consumer's later batches may be sent before this is synced.
    pub(crate) durable_at: Position,
}

impl DeliveryBatch {
    /// How many messages it has.
    pub fn count(&self) -> usize {
        self.deliveries.len()
    }

    /// `None` if the batch is empty.
    pub fn consumer(&self) -> Option<ConsumerId> {
        self.deliveries.first().map(|first| first.consumer)
    }
}

/// What has been posted since the last collection.
#[derive(Default)]
pub(crate) struct Mail {
    pub(crate) batches: Vec<DeliveryBatch>,
    /// Consumers that found the mailbox full, and wait to be resumed.
    pub(crate) stalled: Vec<ConsumerId>,
    pub(crate) events: Vec<Event>,
}

#[derive(Default)]
struct Contents {
    mail: Mail,
    reader: Option<Waker>,
}

/// Any thread can post to it, and one task collects.
#[derive(Default)]
pub struct Mailbox {
    contents: Mutex<Contents>,
    // These are written under the lock, and read without it.
    bytes: AtomicUsize,
    has_deliveries: AtomicBool,
    has_events: AtomicBool,
}

impl Mailbox {
    pub(crate) const CAPACITY_BYTES: usize = 512 * 1024;

    /// Names the task to wake whenever something is posted.
    pub(crate) fn attach(&self, reader: Waker) {
        self.contents.lock().reader = Some(reader);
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
        let mut contents = self.contents.lock();
        change(&mut contents.mail);
        if let Some(reader) = &contents.reader {
            reader.wake_by_ref();
        }
    }

    /// `stalled` is the batch's consumer, if its queue has more for it than there was room for.
    pub(crate) fn post(&self, batch: DeliveryBatch, stalled: Option<ConsumerId>) {
        debug_assert_eq!(batch.bytes, batch.deliveries.iter().map(Delivery::mailbox_bytes).sum::<usize>());
        self.update(|mail| {
            self.bytes.store(self.bytes() + batch.bytes, Relaxed);
            if !batch.deliveries.is_empty() {
                mail.batches.push(batch);
            }
            mail.stalled.extend(stalled);
            self.has_deliveries.store(true, Release);
        });
    }

    /// Posts an event. There is always room for those.
    pub fn notify(&self, event: Event) {
        self.update(|mail| {
            mail.events.push(event);
            self.has_events.store(true, Release);
        });
    }

    #[inline]
    pub(crate) fn has_deliveries(&self) -> bool {
        self.has_deliveries.load(Acquire)
    }

    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        self.has_events.load(Acquire)
    }

    /// Takes the contents, which go on counting against the mailbox.
    pub(crate) fn collect(&self) -> Mail {
        let mut contents = self.contents.lock();
        self.has_events.store(false, Relaxed);
        std::mem::take(&mut contents.mail)
    }

    /// Takes the contents, and empties the mailbox. Call this when all that was collected before has been sent.
    pub(crate) fn collect_and_make_room(&self) -> Mail {
        let mut contents = self.contents.lock();
        debug_assert!(
            self.bytes() >= contents.mail.batches.iter().map(|batch| batch.bytes).sum(),
            "each batch counts until the mailbox is emptied"
        );
        self.bytes.store(0, Relaxed);
        self.has_deliveries.store(false, Relaxed);
        self.has_events.store(false, Relaxed);
        std::mem::take(&mut contents.mail)
    }
}
