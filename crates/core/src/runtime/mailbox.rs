//! How queues, and the rest of the broker, reach a session.
//!
//! Queues stop delivering while a mailbox is full, so a client that does not read costs little.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Waker;

use leveret_codec::Exception;
use leveret_store::{Account, Charge, MemoryUse, Position};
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
    /// Consumers that found the mailbox full or their channel out of credit, and wait to be resumed.
    pub(crate) stalled: Vec<ConsumerId>,
    pub(crate) events: Vec<Event>,
}

struct Contents {
    mail: Mail,
    /// For the deliveries in `mail`.
    charge: Charge,
    reader: Option<Waker>,
}

/// Any thread can post to it, and one task collects.
pub struct Mailbox {
    account: Arc<Account>,
    contents: Mutex<Contents>,
    // These are written under the lock, and read without it.
    bytes: AtomicUsize,
    has_deliveries: AtomicBool,
    has_events: AtomicBool,
}

impl Mailbox {
    pub(crate) const CAPACITY_BYTES: usize = 512 * 1024;
    /// Its capacity while memory is short.
    const LEAST_CAPACITY_BYTES: usize = 8 * 1024;

    pub(crate) fn new(account: &Arc<Account>) -> Self {
        let contents = Contents { mail: Mail::default(), charge: account.open(MemoryUse::Deliveries), reader: None };
        Self {
            account: account.clone(),
            contents: contents.into(),
            bytes: 0.into(),
            has_deliveries: false.into(),
            has_events: false.into(),
        }
    }

    #[inline]
    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.account
    }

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
        let bytes = self.bytes() + staged;
        bytes < Self::LEAST_CAPACITY_BYTES || bytes < Self::CAPACITY_BYTES && !self.account.is_short()
    }

    fn update(&self, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.contents.lock();
        change(&mut contents);
        if let Some(reader) = &contents.reader {
            reader.wake_by_ref();
        }
    }

    /// `stalled` is the batch's consumer, if its queue has more for it than there was room or credit for.
    pub(crate) fn post(&self, batch: DeliveryBatch, stalled: Option<ConsumerId>) {
        debug_assert_eq!(batch.bytes, batch.deliveries.iter().map(Delivery::mailbox_bytes).sum::<usize>());
        self.update(|Contents { mail, charge, .. }| {
            self.bytes.store(self.bytes() + batch.bytes, Relaxed);
            charge.resize(charge.bytes() + batch.bytes);
            if !batch.deliveries.is_empty() {
                mail.batches.push(batch);
            }
            mail.stalled.extend(stalled);
            self.has_deliveries.store(true, Release);
        });
    }

    /// Posts an event. There is always room for those.
    pub fn notify(&self, event: Event) {
        self.update(|Contents { mail, .. }| {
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

    /// Takes the contents, which go on counting against the mailbox. Their charge moves to `charge`.
    pub(crate) fn collect(&self, charge: &mut Charge) -> Mail {
        let mut contents = self.contents.lock();
        charge.take_from(&mut contents.charge);
        self.has_events.store(false, Relaxed);
        std::mem::take(&mut contents.mail)
    }

    /// Takes the contents, and empties the mailbox. Call this when all that was collected before has been sent.
    pub(crate) fn collect_and_make_room(&self, charge: &mut Charge) -> Mail {
        let mut contents = self.contents.lock();
        charge.take_from(&mut contents.charge);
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
