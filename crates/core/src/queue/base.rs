//! What a work queue and a stream both have.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use leveret_store::{Account, Log, LogId, LogOwner, MemoryUse, Store, Timestamp};

use crate::model::death::DeathReason;
use crate::model::message::MessageParts;
use crate::model::names::Name;
use crate::model::queue_settings::QueueSettings;
use crate::model::queue_type::QueueType;
use crate::queue::consumers::Consumers;
use crate::runtime::counters::QueueCounters;
use crate::runtime::drops::{DropReason, Drops};
use crate::runtime::totals::Deaths;
use crate::turn::{self, Slice};

pub(super) struct QueueBase {
    pub(super) name: Name,
    pub(super) queue_type: QueueType,
    pub(super) settings: QueueSettings,
    pub(super) consumers: Consumers,
    pub(super) counters: QueueCounters,
    pub(super) drops: Arc<Drops>,
    pub(super) deaths: Arc<Deaths>,
    pub(super) account: Arc<Account>,
    /// What the present change may do beyond what it was asked. The timer sees to the rest.
    pub(super) slice: Slice,
    /// How many messages it has added or settled, and not yet made a delivery for.
    pub(super) requests: u32,
}

impl QueueBase {
    /// Pays for a message that has arrived or been settled, and allows for a delivery or a removal that follows from it.
    #[inline(always)]
    pub(super) fn note_request(&mut self) {
        turn::spend(1);
        self.slice.extend(12);
        self.requests += 1;
    }

    /// Whether such messages take so much memory that the queue should not add to its `count` of them. One that has few
    /// may go on, so that another's hoard does not stop it.
    #[inline]
    pub(super) fn has_too_many(&self, purpose: MemoryUse, count: usize) -> bool {
        count > 0 && self.account.is_full(purpose) && (count >= 1024 || self.account.is_overdrawn())
    }

    pub(super) fn has_dead_letter_exchange(&self) -> bool {
        self.settings.dead_letter_exchange.is_some()
    }

    /// For a message that dies here, whether it is dead-lettered or dropped.
    pub(super) fn count_death(&mut self, reason: DeathReason) {
        self.counters.died[reason as usize] += 1;
        self.deaths.total(self.queue_type, self.settings.dead_letter_strategy(), reason).fetch_add(1, Relaxed);
    }

    pub(super) fn record_drop(&self, reason: DropReason, message: Option<MessageParts<'_>>, now: Timestamp) {
        self.drops.record(reason, Some(&self.name), message, now);
    }
}

/// Opens a queue's logs, some of which are needed only later.
pub(super) struct LogOpener {
    pub(super) store: Store,
    pub(super) is_stored: bool,
    pub(super) owner: Weak<dyn LogOwner>,
}

impl LogOpener {
    pub(super) fn open(&self, id: LogId) -> Log {
        self.store.open_log(id, self.is_stored, self.owner.clone())
    }
}
