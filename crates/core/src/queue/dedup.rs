//! Deduplication: the ids that a queue has taken within its window.
//!
//! Fingerprints of the ids are looked up in memory, because that is on the path of every publish. They are also kept in
//! a log, a batch to an entry and in the same atomic group as their messages. That log brings them back after a restart,
//! and says in which order to forget them.

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, Hasher};

use leveret_codec::Value;
use leveret_store::{Group, Log, Next, Payload, Position, StoreError};
use sha2::{Digest, Sha256};

use super::settings::Settings;
use super::{Effects, Queue};
use crate::{Millis, NEVER, Parts};

/// The start of a SHA-256. With ten million ids remembered, about one message in 10^22 is mistaken for one of them.
type Fingerprint = [u8; 12];

/// Many small tables, so that growing one never holds the queue for long.
const SHARDS: usize = 256;
const FORGOTTEN_AT_ONCE: usize = 32 * 1024;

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
    /// Taken since the last commit: the ids of transient messages, which a restart forgets with them, and the others.
    unlogged: [Vec<Fingerprint>; 2],
    /// When every remembered id, and so its message, is durable.
    pub(super) durable_at: Position,
    /// When the oldest entry was made, once that has been looked at.
    oldest: Option<Millis>,
}

fn fingerprints(entry: &Payload) -> &[Fingerprint] {
    entry.contents().as_chunks().0
}

impl Queue {
    /// How many ids are within the deduplication window.
    pub fn remembered_ids(&self) -> usize {
        let inner = self.inner.lock();
        inner
            .iter()
            .filter_map(|inner| inner.state.dedup.as_ref())
            .flat_map(|dedup| &dedup.shards)
            .map(HashSet::len)
            .sum()
    }
}

impl Dedup {
    pub(super) fn new(log: Log) -> Self {
        Self {
            log,
            shards: vec![HashSet::default(); SHARDS],
            unlogged: Default::default(),
            durable_at: Position::default(),
            oldest: None,
        }
    }

    pub(super) fn load(&mut self) -> Result<(), StoreError> {
        self.log.read_recovered(|entry| {
            fingerprints(entry).iter().for_each(|id| _ = self.shards[usize::from(id[0])].insert(*id))
        })
    }

    /// `None` if the message has no id.
    ///
    /// A persistent message is never a duplicate of a transient one, which could not stand in for it after a crash.
    pub(super) fn fingerprint(settings: &Settings, message: &Parts<'_>, persists: bool) -> Option<Fingerprint> {
        let mut encoded = Vec::new();
        let (kind, id) = match settings.dedup_header.as_ref().map(|header| message.headers().get(header.as_bytes())) {
            None => (0, message.decoded().message_id?),
            Some(None | Some(Value::Void)) => return None,
            Some(Some(Value::String(id) | Value::Bytes(id))) => (0, id),
            Some(Some(other)) => {
                other.encode(&mut encoded);
                (2, &encoded[..])
            }
        };
        let digest = Sha256::new().chain_update([kind | u8::from(persists)]).chain_update(id).finalize();
        digest.first_chunk().copied().filter(|_| !id.is_empty())
    }

    pub(super) fn contains(&self, id: &Fingerprint) -> bool {
        self.shards[usize::from(id[0])].contains(id)
    }

    pub(super) fn remember(&mut self, id: Fingerprint, persists: bool) {
        self.shards[usize::from(id[0])].insert(id);
        self.unlogged[usize::from(persists)].push(id);
    }

    /// Logs the new ids, in the group that holds their messages.
    pub(super) fn log_new(&mut self, group: Option<&Group<'_>>, now: Millis) {
        for (ids, group) in self.unlogged.iter_mut().zip([None, group]).filter(|(ids, _)| !ids.is_empty()) {
            let (entry, mut body) = (Payload::new(now, 0, &[std::mem::take(ids).as_flattened()]), None);
            group.into_iter().for_each(|group| group.put_bodies([(&entry, &mut body)]));
            self.log.push(entry, body);
        }
    }

    pub(super) fn commit(&mut self, effects: &mut Effects) {
        effects.commit(&mut self.log, false);
        if effects.load.journal {
            self.durable_at = effects.durable_at;
        }
    }

    /// Forgets ids that are older than `window`, and returns when to look again.
    pub(super) fn forget_old(&mut self, window: Millis, now: Millis) -> Millis {
        let mut forgotten = 0;
        loop {
            // A batch's time is rounded down to the millisecond, and no id may be forgotten early.
            if let Some(deadline) = self.oldest.map(|time| time + window + 1).filter(|deadline| *deadline > now) {
                return deadline;
            }
            let Next::Ready((seq, entry)) = self.log.peek() else { return NEVER };
            if *self.oldest.insert(entry.time()) + window >= now {
                continue;
            }
            if forgotten >= FORGOTTEN_AT_ONCE {
                return now;
            }
            self.oldest = None;
            for id in fingerprints(&self.log.take(seq, false).payload) {
                let shard = &mut self.shards[usize::from(id[0])];
                shard.remove(id);
                if shard.len() < shard.capacity() / 8 {
                    shard.shrink_to(2 * shard.len());
                }
                forgotten += 1;
            }
        }
    }
}
