//! How often entries have been put back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Sequence, Timestamp};

/// What is stored about an entry that has been put back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryCount {
    /// How many of its deliveries have come back.
    pub returns: u32,
    /// When it may be delivered again. The log only stores this; its owner does the waiting.
    pub not_before: Timestamp,
}

/// The counts of one log. Most entries have none.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct DeliveryCounts(BTreeMap<Sequence, DeliveryCount>);

impl DeliveryCounts {
    #[inline]
    pub(super) fn get(&self, seq: Sequence) -> DeliveryCount {
        self.0.get(&seq).copied().unwrap_or_default()
    }

    pub(super) fn set(&mut self, seq: Sequence, count: DeliveryCount) {
        self.0.insert(seq, count);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, seq: Sequence) {
        if !self.0.is_empty() {
            self.0.remove(&seq);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(Sequence) -> bool) {
        self.0.retain(|&seq, _| keep(seq));
    }

    pub(super) fn copy_below(&self, end: Sequence) -> Self {
        Self(self.0.range(..end).map(|(&seq, &count)| (seq, count)).collect())
    }
}
