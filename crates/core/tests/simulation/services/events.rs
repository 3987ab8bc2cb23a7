//! Counts of what has happened, to show that a run has put each check to work.

use std::collections::BTreeMap;

use leveret_core::model::death::DeathReason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    Acked,
    DeliveredWithoutAck,
    DeliveryWaitedForSync,
    PrefetchHeldBack,
    RequeuedByClose,
    Retried,
    RetriedAfterRestart,
    DeadByRejection,
    DeadByQueueTtl,
    DeadByOwnTtl,
    DeadByDropHead,
    DeadByRefusal,
    DeadByDeliveryLimit,
    DroppedWithoutExchange,
    Refused,
    SparedByLongerTtl,
    PolicySet,
    PolicyCleared,
    PolicyUndoneByCrash,
    AckUndoneByCrash,
}

impl Event {
    const ALL: [Self; 20] = [
        Self::Acked,
        Self::DeliveredWithoutAck,
        Self::DeliveryWaitedForSync,
        Self::PrefetchHeldBack,
        Self::RequeuedByClose,
        Self::Retried,
        Self::RetriedAfterRestart,
        Self::DeadByRejection,
        Self::DeadByQueueTtl,
        Self::DeadByOwnTtl,
        Self::DeadByDropHead,
        Self::DeadByRefusal,
        Self::DeadByDeliveryLimit,
        Self::DroppedWithoutExchange,
        Self::Refused,
        Self::SparedByLongerTtl,
        Self::PolicySet,
        Self::PolicyCleared,
        Self::PolicyUndoneByCrash,
        Self::AckUndoneByCrash,
    ];

    /// What `x-death` says, if this is a way to die.
    pub(super) fn death_reason(self) -> Option<DeathReason> {
        match self {
            Self::DeadByRejection => Some(DeathReason::Rejected),
            Self::DeadByQueueTtl | Self::DeadByOwnTtl => Some(DeathReason::Expired),
            Self::DeadByDropHead | Self::DeadByRefusal => Some(DeathReason::MaxLength),
            Self::DeadByDeliveryLimit => Some(DeathReason::DeliveryLimit),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Events(BTreeMap<Event, u64>);

impl Events {
    pub(super) fn count(&mut self, event: Event) {
        *self.0.entry(event).or_default() += 1;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (event, count) in &other.0 {
            *self.0.entry(*event).or_default() += count;
        }
    }

    pub(crate) fn missing(&self) -> Vec<Event> {
        Event::ALL.into_iter().filter(|event| !self.0.contains_key(event)).collect()
    }
}
