//! What the rest of the broker sees of a connection and its channels.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{Arguments, Mailbox, Millis, Name, Publication, User};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

#[derive(Clone, Debug)]
pub struct ClientDetails {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub is_tls: bool,
    pub tls: Option<Box<TlsDetails>>,
    pub mechanism: &'static str,
    pub properties: Arguments,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat_seconds: u16,
}

/// What a TLS handshake settled, spelt as RabbitMQ shows it.
#[derive(Clone, Debug)]
pub struct TlsDetails {
    /// Such as `tlsv1.3`.
    pub protocol: String,
    /// Such as `ecdhe_rsa`, and `any` under TLS 1.3.
    pub key_exchange: String,
    /// Such as `aes_256_gcm`.
    pub cipher: String,
    /// Such as `aead`.
    pub hash: String,
    pub peer_certificate: Option<PeerCertificate>,
}

#[derive(Clone, Debug)]
pub struct PeerCertificate {
    pub subject: String,
    pub issuer: String,
    /// Such as `2026-01-01T00:00:00Z - 2027-01-01T00:00:00Z`.
    pub validity: String,
}

pub struct Client {
    pub id: ClientId,
    pub user: Arc<User>,
    pub vhost: Name,
    pub connected_at: Millis,
    pub details: ClientDetails,
    pub mailbox: Mailbox,
    pub bytes_received: AtomicU64,
    pub bytes_sent: AtomicU64,
    pub is_blocked: AtomicBool,
    pub(crate) channels: Mutex<BTreeMap<u16, Arc<ChannelHandle>>>,
}

impl Client {
    /// As RabbitMQ names connections.
    pub fn name(&self) -> String {
        format!("{} -> {}", self.details.peer, self.details.local)
    }

    pub fn channels(&self) -> Vec<Arc<ChannelHandle>> {
        self.channels.lock().values().cloned().collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Published,
    PublishedBytes,
    PublishedWithConfirm,
    /// Once for each queue that a message reaches.
    Routed,
    Confirmed,
    DroppedUnroutable,
    ReturnedUnroutable,
    Delivered,
    DeliveredNoAck,
    Got,
    GotNoAck,
    GotEmpty,
    /// Direct replies, which are among [`Self::DeliveredNoAck`] too.
    DeliveredReplies,
    /// These two belong to connections, and are zero for a channel.
    BytesReceived,
    BytesSent,
    Redelivered,
    Acked,
}

impl Counter {
    /// The upper bounds, in bytes, by which published bodies are counted. One more count takes the rest.
    pub const SIZE_BOUNDS: [u32; 8] = [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];
    /// The counts by size follow the named counters.
    pub const FIRST_SIZE: usize = Self::Acked as usize + 1;
    pub const COUNT: usize = Self::FIRST_SIZE + Self::SIZE_BOUNDS.len() + 1;
}

#[derive(Default)]
pub struct Counters([AtomicU64; Counter::COUNT]);

impl Counters {
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        if amount > 0 {
            self.0[counter as usize].fetch_add(amount, Relaxed);
        }
    }

    /// Counts published messages by what became of them. `returned` of the unroutable ones went back.
    pub fn add_published(&self, batch: &[Publication], returned: u64) {
        let (mut bytes, mut routed, mut copies) = (0, 0, 0);
        let mut by_size = [0; Counter::SIZE_BOUNDS.len() + 1];
        for publication in batch {
            let size = publication.message.payload().weight();
            bytes += u64::from(size);
            routed += u64::from(publication.is_routed);
            copies += u64::from(publication.copies);
            by_size[Counter::SIZE_BOUNDS.iter().take_while(|bound| size > **bound).count()] += 1;
        }
        self.add(Counter::Published, batch.len() as u64);
        self.add(Counter::PublishedBytes, bytes);
        self.add(Counter::Routed, copies);
        self.add(Counter::ReturnedUnroutable, returned);
        self.add(Counter::DroppedUnroutable, batch.len() as u64 - routed - returned);
        for (total, count) in self.0[Counter::FIRST_SIZE..].iter().zip(by_size).filter(|(_, count)| *count > 0) {
            total.fetch_add(count, Relaxed);
        }
    }

    pub(crate) fn add_bytes_of(&self, client: &Client) {
        self.add(Counter::BytesReceived, client.bytes_received.load(Relaxed));
        self.add(Counter::BytesSent, client.bytes_sent.load(Relaxed));
    }

    /// Indexed by [`Counter`].
    pub fn read(&self) -> [u64; Counter::COUNT] {
        std::array::from_fn(|index| self.0[index].load(Relaxed))
    }

    pub(crate) fn absorb(&self, other: &Self) {
        self.0.iter().zip(other.read()).for_each(|(total, amount)| _ = total.fetch_add(amount, Relaxed));
    }
}

/// A channel's credit, which all its consumers' queues draw on, and its figures.
pub struct ChannelHandle {
    pub client: Arc<Client>,
    pub number: u16,
    pub counters: Counters,
    pub prefetch_count: AtomicU32,
    pub unacked: AtomicU32,
    pub unconfirmed: AtomicU32,
    /// What the open transaction holds.
    pub uncommitted_publishes: AtomicU32,
    pub uncommitted_settlements: AtomicU32,
    pub consumers: AtomicU32,
    pub confirms: AtomicBool,
    pub is_transactional: AtomicBool,
    /// Deliveries to consumers that have not been settled.
    in_flight: AtomicU32,
    global_prefetch_count: AtomicU32,
    max_unacked: u32,
}

impl ChannelHandle {
    pub(crate) fn new(client: Arc<Client>, number: u16, max_unacked: u32) -> Self {
        Self {
            client,
            number,
            counters: Counters::default(),
            prefetch_count: 0.into(),
            unacked: 0.into(),
            unconfirmed: 0.into(),
            uncommitted_publishes: 0.into(),
            uncommitted_settlements: 0.into(),
            consumers: 0.into(),
            confirms: false.into(),
            is_transactional: false.into(),
            in_flight: 0.into(),
            global_prefetch_count: 0.into(),
            max_unacked,
        }
    }

    #[inline]
    pub(crate) fn mailbox(&self) -> &Mailbox {
        &self.client.mailbox
    }

    pub fn global_prefetch_count(&self) -> u32 {
        self.global_prefetch_count.load(Relaxed)
    }

    /// The channel's consumers must be resumed afterwards.
    pub fn set_global_prefetch_count(&self, count: u16) {
        self.global_prefetch_count.store(count.into(), Relaxed);
    }

    #[inline]
    fn limit(&self) -> u32 {
        match self.global_prefetch_count() {
            0 => self.max_unacked,
            count => count.min(self.max_unacked),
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

    /// Returns whether credit had run out, in which case the channel's consumers must be resumed.
    #[inline]
    pub fn return_credit(&self, count: u32) -> bool {
        count > 0 && self.in_flight.fetch_sub(count, Relaxed) >= self.limit()
    }
}
