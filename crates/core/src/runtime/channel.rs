//! What queues and the HTTP API see of a channel.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use leveret_store::MemoryUse;

use crate::model::config::Config;
use crate::runtime::client::Client;
use crate::runtime::counters::Counters;
use crate::runtime::mailbox::Mailbox;

const UNACKED_WHEN_SHORT: u32 = 256;

/// A channel's credit, which all its consumers' queues draw on, and its figures.
pub struct ChannelHandle {
    /// `None` for a channel that the broker has opened for itself, with no connection.
    pub client: Option<Arc<Client>>,
    pub(crate) mailbox: Arc<Mailbox>,
    /// As its client numbers it.
    pub number: u16,
    /// The messages that have passed through it.
    pub counters: Counters,
    /// The limit that its next consumer will get. Zero means none.
    pub prefetch_count: AtomicU32,
    /// How many deliveries it has sent that are not settled, those of `basic.get` included.
    pub unacked: AtomicU32,
    /// How many publishes wait for their confirm.
    pub unconfirmed: AtomicU32,
    /// What the open transaction holds.
    pub uncommitted_publishes: AtomicU32,
    /// How many acks and rejects the open transaction holds.
    pub uncommitted_settlements: AtomicU32,
    /// How many it has that are not cancelled.
    pub consumers: AtomicU32,
    /// Whether it has sent `confirm.select`.
    pub confirms: AtomicBool,
    /// Whether it has sent `tx.select`.
    pub is_transactional: AtomicBool,
    /// Deliveries to consumers that have not been settled.
    in_flight: AtomicU32,
    global_prefetch_count: AtomicU32,
    max_unacked: u32,
}

impl ChannelHandle {
    pub(crate) fn new(client: Option<Arc<Client>>, mailbox: Arc<Mailbox>, number: u16, config: &Config) -> Self {
        Self {
            client,
            mailbox,
            number,
            counters: Counters::default(),
            prefetch_count: u32::from(config.default_prefetch).into(),
            unacked: 0.into(),
            unconfirmed: 0.into(),
            uncommitted_publishes: 0.into(),
            uncommitted_settlements: 0.into(),
            consumers: 0.into(),
            confirms: false.into(),
            is_transactional: false.into(),
            in_flight: 0.into(),
            global_prefetch_count: 0.into(),
            max_unacked: config.max_unacked,
        }
    }

    /// The limit that its consumers share. Zero means none.
    pub fn global_prefetch_count(&self) -> u32 {
        self.global_prefetch_count.load(Relaxed)
    }

    /// The channel's consumers must be resumed afterwards.
    pub(crate) fn set_global_prefetch_count(&self, count: u16) {
        self.global_prefetch_count.store(count.into(), Relaxed);
    }

    pub(crate) fn in_flight(&self) -> u32 {
        self.in_flight.load(Relaxed)
    }

    /// How many unacknowledged deliveries a channel may have while the broker has too many. A client that hoards them
    /// then leaves the others enough to work with.
    #[inline]
    pub(crate) fn limit_by_memory(&self) -> Option<u32> {
        let account = self.mailbox.account();
        // A message that is requeued stays in memory if a later one is still out, and only a delivery can add to those.
        let requeued = account.used(MemoryUse::SetAside).saturating_sub(account.limit(MemoryUse::SetAside));
        let limit = account.limit(MemoryUse::Unacked);
        let excess = (account.used(MemoryUse::Unacked) + requeued).checked_sub(limit)?;
        Some(if excess < limit / 2 { UNACKED_WHEN_SHORT } else { 1 })
    }

    #[inline]
    fn limit(&self) -> u32 {
        let most = self.limit_by_memory().map_or(self.max_unacked, |most| most.min(self.max_unacked));
        match self.global_prefetch_count() {
            0 => most,
            count => count.min(most),
        }
    }

    #[inline]
    pub(crate) fn has_credit(&self) -> bool {
        self.in_flight.load(Relaxed) < self.limit()
    }

    #[inline]
    pub(crate) fn take_credit(&self) -> bool {
        self.in_flight.fetch_update(Relaxed, Relaxed, |count| (count < self.limit()).then_some(count + 1)).is_ok()
    }

    /// The consumers that wait for it must be resumed afterwards.
    #[inline]
    pub(crate) fn return_credit(&self, count: u32) {
        if count > 0 {
            let in_flight_before = self.in_flight.fetch_sub(count, Relaxed);
            debug_assert!(in_flight_before >= count, "no more credit comes back than was taken");
        }
    }
}
