//! What channels and queues count of the messages that pass through them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::model::death::DeathReason;
use crate::model::publication::Publication;
use crate::runtime::client::Client;

/// One of the totals in [`Counters`]. Each counts messages unless its name says bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Whatever became of them.
    Published,
    /// Only the bodies count.
    PublishedBytes,
    /// Those published on a channel in confirm mode.
    PublishedWithConfirm,
    /// Once for each queue that a message reaches.
    Routed,
    /// Publishes that have been answered, with an ack or a nack.
    Confirmed,
    /// They reached no queue, and did not go back to their publisher.
    DroppedUnroutable,
    /// They reached no queue, and went back with `basic.return`.
    ReturnedUnroutable,
    /// To consumers that acknowledge.
    Delivered,
    /// To consumers that do not acknowledge.
    DeliveredNoAck,
    /// By `basic.get`, to be acknowledged.
    Got,
    /// By `basic.get`, with `no-ack`.
    GotNoAck,
    /// Each `basic.get` that found no message.
    GotEmpty,
    /// Direct replies, which are among [`Self::DeliveredNoAck`] too.
    DeliveredReplies,
    /// Bytes read from sockets. This belongs to connections, and is zero for a channel.
    BytesReceived,
    /// Bytes written to sockets. It too is zero for a channel.
    BytesSent,
    /// Deliveries and gets with the flag `redelivered`.
    Redelivered,
    /// Deliveries that have been acknowledged. Rejects and nacks do not count.
    Acked,
}

impl Counter {
    /// The upper bounds, in bytes, by which published bodies are counted. One more count takes the rest.
    pub const SIZE_BOUNDS: [u32; 8] = [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];
    /// The counts by size follow the named counters.
    pub const FIRST_SIZE: usize = Self::Acked as usize + 1;
    /// How many totals there are, with the counts by size.
    pub const COUNT: usize = Self::FIRST_SIZE + Self::SIZE_BOUNDS.len() + 1;
}

/// The totals of one channel, or of several that have closed. Any thread can add to them and read them.
#[derive(Default)]
pub struct Counters([AtomicU64; Counter::COUNT]);

impl Counters {
    /// Adding zero costs no atomic operation.
    #[inline]
    pub fn add(&self, counter: Counter, amount: u64) {
        if amount > 0 {
            self.0[counter as usize].fetch_add(amount, Relaxed);
        }
    }

    /// Counts published messages by what became of them. `returned` of the unroutable ones went back.
    pub fn add_published(&self, batch: &[Publication], returned: u64) {
        let mut bytes = 0;
        let mut routed = 0;
        let mut copies = 0;
        let mut by_size = [0; Counter::SIZE_BOUNDS.len() + 1];
        for publication in batch {
            let size = publication.message.payload().body_bytes();
            bytes += u64::from(size);
            routed += u64::from(publication.is_routed);
            copies += u64::from(publication.copies);
            let size_class = Counter::SIZE_BOUNDS.iter().take_while(|bound| size > **bound).count();
            by_size[size_class] += 1;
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
        for (total, amount) in self.0.iter().zip(other.read()) {
            total.fetch_add(amount, Relaxed);
        }
    }
}

/// Totals since the broker started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueCounters {
    /// Messages that the queue has taken, so not those that were refused or were duplicates.
    pub published: u64,
    /// To consumers that acknowledge.
    pub delivered: u64,
    /// To consumers that do not acknowledge.
    pub delivered_no_ack: u64,
    /// By `basic.get`, to be acknowledged.
    pub got: u64,
    /// By `basic.get`, with `no-ack`.
    pub got_no_ack: u64,
    /// Each `basic.get` that found no message.
    pub got_empty: u64,
    /// Deliveries and gets with the flag `redelivered`.
    pub redelivered: u64,
    /// Rejects and nacks do not count.
    pub acked: u64,
    /// Publishes that the queue was too full for.
    pub refused: u64,
    /// By [`DeathReason`], whether they were dead-lettered or dropped.
    pub died: [u64; DeathReason::ALL.len()],
}

impl QueueCounters {
    /// To consumers and by `basic.get`.
    pub fn handed_out(&self) -> u64 {
        self.delivered + self.delivered_no_ack + self.got + self.got_no_ack
    }

    /// Adds each of `other`'s totals to its own.
    pub fn add(&mut self, other: &Self) {
        self.published += other.published;
        self.delivered += other.delivered;
        self.delivered_no_ack += other.delivered_no_ack;
        self.got += other.got;
        self.got_no_ack += other.got_no_ack;
        self.got_empty += other.got_empty;
        self.redelivered += other.redelivered;
        self.acked += other.acked;
        self.refused += other.refused;
        for (total, count) in self.died.iter_mut().zip(other.died) {
            *total += count;
        }
    }
}
