//! Deduplication: the ids that a queue has taken within its window.
//!
//! Fingerprints of the ids are looked up in memory, because that is on the path of every publish. They are also kept in
//! a log, a batch to an entry and in the same atomic section as their messages. That log brings them back after a restart,
//! and says in which order to forget them.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use leveret_codec::Value;
use leveret_store::{
    Account, AtomicSection, Charge, Log, MemoryUse, Millis, Next, Payload, Position, StoreError, Timestamp,
};
use sha2::{Digest, Sha256};

use crate::model::effects::Effects;
use crate::model::publication::{Publication, Sender};
use crate::model::queue_settings::QueueSettings;
use crate::turn;

/// The start of a SHA-256. With ten million ids remembered, about one message in 10^22 is mistaken for one of them.
pub(super) type Fingerprint = [u8; 12];

/// Many small tables, so that growing one never holds the queue for long.
const SHARDS: usize = 256;
const FORGOTTEN_AT_ONCE: usize = 4096;
/// With the room that its table has to grow.
const BYTES_PER_ID: usize = 28;

/// Fingerprints are random already.
#[derive(Default)]
struct Unhashed(u64);

impl Hasher for Unhashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.last_chunk().map_or(0, |last| u64::from_le_bytes(*last));
    }
}

pub(super) struct Dedup {
    pub(super) log: Log,
    shards: Vec<HashSet<Fingerprint, BuildHasherDefault<Unhashed>>>,
    /// Taken since the log was last journalled, of messages that are stored.
    new_persistent: Vec<Fingerprint>,
    /// Likewise of the others. A restart forgets these with their messages.
    new_transient: Vec<Fingerprint>,
    /// When every remembered id, and so its message, is durable.
    durable_at: Position,
    /// When the oldest entry was made, once that has been looked at.
    oldest: Option<Timestamp>,
    len: usize,
    charge: Charge,
}

fn fingerprints(entry: &Payload) -> &[Fingerprint] {
    entry.contents().as_chunks().0
}

fn shard_of(id: &Fingerprint) -> usize {
    usize::from(id[0])
}

impl Dedup {
    pub(super) fn new(log: Log, account: &Arc<Account>) -> Self {
        Self {
            log,
            shards: vec![HashSet::default(); SHARDS],
            new_persistent: Vec::new(),
            new_transient: Vec::new(),
            durable_at: Position::default(),
            oldest: None,
            len: 0,
            charge: account.open(MemoryUse::Deduplication),
        }
    }

    pub(super) fn read_recovered(&mut self) -> Result<(), StoreError> {
        self.log.read_recovered(|entry| {
            for id in fingerprints(entry) {
                self.len += usize::from(self.shards[shard_of(id)].insert(*id));
            }
        })
    }

    /// How many ids are within the window.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// `None` if the message has no id, or does not come from a publisher.
    ///
    /// A persistent message is never a duplicate of a transient one, which could not stand in for it after a crash.
    pub(super) fn id_of(settings: &QueueSettings, publication: &Publication, persists: bool) -> Option<Fingerprint> {
        const TEXT: u8 = 0;
        const ENCODED: u8 = 2;
        if publication.sender != Sender::Publisher {
            return None;
        }
        let message = publication.message.parts();
        turn::spend(4 + message.properties.len() / 64);
        let mut encoded = Vec::new();
        let (form, id) = match settings.dedup_header.as_ref().map(|header| message.headers().get(header.as_bytes())) {
            None => (TEXT, message.decoded().message_id?),
            Some(None | Some(Value::Void)) => return None,
            Some(Some(Value::String(id) | Value::Bytes(id))) => (TEXT, id),
            Some(Some(other)) => {
                other.encode(&mut encoded);
                (ENCODED, &encoded[..])
            }
        };
        let digest = Sha256::new().chain_update([form | u8::from(persists)]).chain_update(id).finalize();
        digest.first_chunk().copied().filter(|_| !id.is_empty())
    }

    /// Whether the message is a duplicate. If so, its confirm is made to wait for the original.
    pub(super) fn turns_away(&self, id: &Fingerprint, publication: &mut Publication, persists: bool) -> bool {
        let is_duplicate = self.shards[shard_of(id)].contains(id);
        if is_duplicate && persists {
            publication.durable_at = publication.durable_at.max(self.durable_at);
        }
        is_duplicate
    }

    pub(super) fn remember(&mut self, id: Fingerprint, persists: bool) {
        self.len += usize::from(self.shards[shard_of(&id)].insert(id));
        let new_ids = if persists { &mut self.new_persistent } else { &mut self.new_transient };
        new_ids.push(id);
    }

    /// Logs the new ids, in the atomic section that holds their messages.
    pub(super) fn log_new(&mut self, section: Option<&AtomicSection<'_>>, now: Timestamp) {
        for (ids, section) in [(&mut self.new_transient, None), (&mut self.new_persistent, section)] {
            if ids.is_empty() {
                continue;
            }
            let entry = Payload::new(now, 0, &[std::mem::take(ids).as_flattened()]);
            let mut body = None;
            if let Some(section) = section {
                section.put_bodies([(&entry, &mut body)]);
            }
            self.log.push(entry, body);
        }
    }

    pub(super) fn journal_changes(&mut self, effects: &mut Effects) {
        effects.journal_changes(&mut self.log, false);
        self.charge.resize(size_of_val(&self.shards[..]) + self.len * BYTES_PER_ID);
        if effects.backpressure.journal {
            self.durable_at = effects.durable_at;
        }
    }

    /// Forgets ids that are older than the window, and returns when to look again.
    pub(super) fn forget_old(&mut self, settings: &QueueSettings, now: Timestamp) -> Timestamp {
        // A batch's time is rounded down to the millisecond, and no id may be forgotten early.
        let end_of_window = |made: Timestamp| made + settings.dedup_window.unwrap_or_default() + Millis::new(1);
        let mut forgotten = 0;
        loop {
            if let Some(deadline) = self.oldest.map(end_of_window).filter(|deadline| *deadline > now) {
                return deadline;
            }
            let Next::Ready((seq, entry)) = self.log.peek() else { return Timestamp::NEVER };
            self.oldest = Some(entry.arrived_at());
            if end_of_window(entry.arrived_at()) > now {
                continue;
            }
            if forgotten >= FORGOTTEN_AT_ONCE {
                return now;
            }
            self.oldest = None;
            for id in fingerprints(&self.log.take(seq, false).payload) {
                let shard = &mut self.shards[shard_of(id)];
                turn::spend(2);
                self.len -= usize::from(shard.remove(id));
                if shard.len() < shard.capacity() / 8 {
                    shard.shrink_to(2 * shard.len());
                }
                forgotten += 1;
            }
        }
    }
}
