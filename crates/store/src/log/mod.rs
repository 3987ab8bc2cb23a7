//! A log: payloads in order, which are taken from the front and later settled or put back.
//!
//! ```text
//!   taken              head           gap             tail
//!   held, or put back  read ahead     on disk only    newest
//! ```
//!
//! Sequence numbers ascend from left to right and are never reused. Usually there is only a tail. Under memory pressure
//! the tail is written to segments and dropped, which opens the gap, and taken entries keep just their place on disk.
//!
//! A log does no I/O and has no lock. Its [`Host`] guards it, and the store's workers visit it there.

mod chain;
mod entry;
mod paging;
mod removal;
mod replay;
mod scan;
mod snapshot;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use self::chain::{Chain, Cursor};
pub use self::entry::Tally;
use self::entry::{Entry, State, TakenEntries};
pub(crate) use self::replay::Replay;
pub use self::scan::{Scanned, Scanner};
pub(crate) use self::snapshot::Snapshot;
use crate::journal::record::Record;
use crate::memory::Pool;
use crate::seq_set::SeqSet;
use crate::store::Shared;
use crate::{BodyId, Load, Payload, Position};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId(pub u64);

/// The owner of some logs.
pub trait Host: Send + Sync {
    /// Runs `visit` on the log, if it still exists. Then uses any entries that this has loaded, and commits.
    fn with_log(&self, id: LogId, visit: &mut dyn FnMut(&mut Log));
}

#[derive(Clone)]
pub(crate) struct LogRef {
    pub(crate) id: LogId,
    pub(crate) host: Weak<dyn Host>,
}

impl LogRef {
    pub(crate) fn visit<T>(&self, visit: impl FnOnce(&mut Log) -> T) -> Option<T> {
        let (mut visit, mut result) = (Some(visit), None);
        self.host.upgrade()?.with_log(self.id, &mut |log| result = visit.take().map(|visit| visit(log)));
        result
    }
}

/// Durable notes on an entry that has been put back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub returns: u32,
    pub not_before: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next<T> {
    Ready(T),
    /// It is being read from disk. The host is visited when it has arrived.
    Loading,
    Nothing,
}

#[derive(Debug)]
pub struct Taken {
    pub payload: Payload,
    /// False only if this entry has surely never been taken before.
    pub again: bool,
}

pub struct Log {
    shared: Arc<Shared>,
    this: LogRef,
    durable: bool,
    next_seq: u64,

    taken: TakenEntries,
    /// The entries in `taken` that are ready: put back, or set aside.
    returned: BTreeSet<u64>,
    head: VecDeque<Entry>,
    gap: Option<Cursor>,
    tail: VecDeque<Entry>,
    /// Everything but the entries that are held.
    ready: Tally,
    marks: BTreeMap<u64, Mark>,

    chain: Chain,
    /// Records in the gap that were settled out of turn.
    skipped: SeqSet,
    /// Transient records below this are from before a restart, and are dead.
    restart_seq: u64,
    /// Entries below this may have been taken before a restart.
    taken_before: u64,

    /// The journal generation of this log's latest record, and its first sequence number in that generation.
    generation: (u64, u64),
    unjournalled: Unjournalled,
    is_dirty: bool,

    /// What the entries in memory cost, and how much of that the head is.
    resident: usize,
    head_bytes: usize,
    /// What the budget has been told: `resident`, less a discount for payloads that other logs share.
    charged: (Pool, usize),
    /// Added to `resident` since the last commit.
    added: usize,
    is_listed_resident: bool,
    /// No taken entry below this has a payload to evict.
    evicted_below: u64,
    is_loading: bool,
    last_read_bytes: usize,
    /// A taken entry whose payload is needed again.
    wanted: Option<u64>,
}

/// Changes that wait for [`Log::commit`], so that each kind makes one record.
#[derive(Default)]
struct Unjournalled {
    appended: Vec<(u64, BodyId)>,
    marks: Vec<(u64, Mark)>,
    settled: Vec<(u64, u32)>,
}

impl Log {
    pub(crate) fn new(shared: Arc<Shared>, this: LogRef, durable: bool) -> Self {
        Self {
            chain: Chain::new(shared.config.segment_bytes),
            shared,
            this,
            durable,
            next_seq: 0,
            taken: TakenEntries::default(),
            returned: BTreeSet::new(),
            head: VecDeque::new(),
            gap: None,
            tail: VecDeque::new(),
            ready: Tally::default(),
            marks: BTreeMap::new(),
            skipped: SeqSet::default(),
            restart_seq: 0,
            taken_before: 0,
            generation: (u64::MAX, 0),
            unjournalled: Unjournalled::default(),
            is_dirty: false,
            resident: 0,
            head_bytes: 0,
            charged: (Pool::Waiting, 0),
            added: 0,
            is_listed_resident: false,
            evicted_below: 0,
            is_loading: false,
            last_read_bytes: 0,
            wanted: None,
        }
    }

    pub fn id(&self) -> LogId {
        self.this.id
    }

    pub fn next_seq(&self) -> u64 {
        self.next_seq
    }

    /// The entries that can be taken.
    #[inline]
    pub fn ready(&self) -> Tally {
        self.ready
    }

    /// The entries that have been taken, and neither settled nor put back.
    pub fn held(&self) -> Tally {
        self.taken.held
    }

    /// What the entries in memory cost.
    pub fn resident_bytes(&self) -> usize {
        self.resident
    }

    pub fn segment_count(&self) -> usize {
        self.chain.segments.len()
    }

    /// The payload of the first taken entry, if it is held and in memory.
    pub fn oldest_held(&self) -> Option<&Payload> {
        self.taken.iter().next().filter(|entry| entry.state == State::Held)?.payload.as_ref()
    }

    /// Adds an entry. It is persistent if it comes with a `body`: that of `payload`, in a group that stays open until
    /// after the next [`Log::commit`].
    #[inline]
    pub fn push(&mut self, payload: Payload, body: Option<BodyId>) {
        let body = body.filter(|_| self.durable);
        let entry = Entry::new(self.next_seq, payload, body.is_some());
        self.unjournalled.appended.extend(body.map(|body| (entry.seq, body)));
        self.next_seq += 1;
        self.ready += entry.tally();
        self.grow(entry.cost());
        self.tail.push_back(entry);
    }

    /// The sequence number and payload of the first ready entry.
    #[inline]
    pub fn peek(&mut self) -> Next<(u64, &Payload)> {
        let Some(&seq) = self.returned.first() else { return self.peek_fresh() };
        match self.fetch(seq) {
            Next::Ready(payload) => Next::Ready((seq, payload)),
            Next::Loading | Next::Nothing => Next::Loading,
        }
    }

    /// The first entry that has been neither taken nor set aside.
    #[inline]
    pub fn peek_fresh(&mut self) -> Next<(u64, &Payload)> {
        if self.gap.is_some() && self.head_bytes * 2 <= self.last_read_bytes {
            self.request_refill();
        }
        match self.head.front().or(self.tail.front().filter(|_| self.gap.is_none())) {
            Some(entry) => Next::Ready((entry.seq, entry.payload.as_ref().expect("only taken entries are evicted"))),
            None if self.gap.is_some() => Next::Loading,
            None => Next::Nothing,
        }
    }

    #[inline(always)]
    fn pop_fresh(&mut self) -> Entry {
        self.head_bytes -= self.head.front().map_or(0, Entry::cost);
        let part = if self.head.is_empty() { &mut self.tail } else { &mut self.head };
        let entry = part.pop_front().expect("peek found an entry");
        Entry { was_taken: entry.seq < self.taken_before, ..entry }
    }

    /// Looks past the entry that [`Log::peek_fresh`] has just found. It stays ready, and can be taken out of turn.
    pub fn set_aside(&mut self) {
        let entry = self.pop_fresh();
        self.returned.insert(entry.seq);
        self.taken.push(entry, State::Returned);
    }

    /// The ready entries that have been set aside or put back.
    pub fn aside(&self) -> &BTreeSet<u64> {
        &self.returned
    }

    /// Takes a ready entry whose payload has just been seen: to `hold` until it is settled, or else for good.
    #[inline]
    pub fn take(&mut self, seq: u64, hold: bool) -> Taken {
        if !self.returned.is_empty() && self.returned.remove(&seq) {
            return self.take_returned(seq, hold);
        }
        let mut entry = self.pop_fresh();
        assert_eq!(entry.seq, seq);
        self.ready -= entry.tally();
        let again = std::mem::replace(&mut entry.was_taken, true);
        let payload = if hold {
            if entry.persistent {
                // A clean stop must store that it was taken.
                self.touch();
            }
            // Few entries come back, so a reader that holds many does not keep in memory what is on disk too.
            let is_kept = seq >= self.chain.end || self.taken.held.weight < 2 * self.shared.config.chunk_bytes as u64;
            if !is_kept {
                self.resident -= entry.cost();
            }
            let payload = if is_kept { entry.payload.clone() } else { entry.payload.take() };
            self.taken.push(entry, State::Held);
            payload
        } else {
            self.forget(&entry);
            entry.payload.take()
        };
        Taken { payload: payload.expect("peek found a payload"), again }
    }

    fn take_returned(&mut self, seq: u64, hold: bool) -> Taken {
        let entry = self.taken.change_state(seq, State::Returned, State::Held).expect("returned entries are taken");
        let payload = entry.payload.clone().expect("peek found a payload");
        let again = std::mem::replace(&mut entry.was_taken, true);
        self.ready -= entry.tally();
        if entry.persistent {
            self.touch();
        }
        if !hold {
            self.settle(seq);
        }
        Taken { payload, again }
    }

    /// The payload of a taken entry, if it is in memory.
    #[inline]
    pub fn resident(&self, seq: u64) -> Option<&Payload> {
        self.taken.get(seq)?.payload.as_ref()
    }

    /// The payload of a taken entry.
    pub fn fetch(&mut self, seq: u64) -> Next<&Payload> {
        if self.taken.get(seq).is_some_and(|entry| entry.payload.is_none()) {
            self.wanted.get_or_insert(seq);
            self.request_refill();
            return Next::Loading;
        }
        self.resident(seq).map_or(Next::Nothing, Next::Ready)
    }

    /// Removes a held entry for good.
    #[inline]
    pub fn settle(&mut self, seq: u64) {
        if let Some(entry) = self.taken.remove(seq, State::Held) {
            self.forget(&entry);
        }
    }

    /// Makes a held entry ready again, in its original place.
    pub fn put_back(&mut self, seq: u64) {
        if let Some(entry) = self.taken.change_state(seq, State::Held, State::Returned) {
            self.ready += entry.tally();
            self.returned.insert(seq);
        }
    }

    #[inline]
    pub fn mark(&self, seq: u64) -> Mark {
        self.marks.get(&seq).copied().unwrap_or_default()
    }

    /// Marks a taken entry.
    pub fn set_mark(&mut self, seq: u64, mark: Mark) {
        let Some(entry) = self.taken.get(seq) else { return };
        self.unjournalled.marks.extend(entry.persistent.then_some((seq, mark)));
        self.marks.insert(seq, mark);
    }

    /// Removes every ready entry, without reading any.
    pub fn purge(&mut self) -> Position {
        self.journal_changes();
        self.taken.retain(|entry| entry.state == State::Held);
        (self.returned, self.head, self.gap, self.tail) = Default::default();
        (self.ready, self.skipped, self.head_bytes) = Default::default();
        self.resident = self.taken.iter().map(Entry::cost).sum();
        self.marks.retain(|&seq, _| self.taken.get(seq).is_some());
        self.chain.recount(0..u64::MAX, self.taken.iter());
        self.touch();
        if !self.durable {
            return Position::default();
        }
        let held = self.taken.iter().filter(|entry| entry.persistent).map(|entry| (entry.seq, entry.weight)).collect();
        self.journal(&Record::Purge { log: self.id(), end: self.next_seq, held }, self.next_seq)
    }

    /// Frees the log's files at the next checkpoint. Remove whatever definition names it first.
    pub fn destroy(mut self) {
        self.is_dirty = false;
        let mut graveyard = self.shared.graveyard.lock();
        graveyard.logs.extend(self.durable.then_some(self.id()));
        graveyard.segments.extend(self.chain.all_files());
    }

    /// Journals the changes since the last commit, and settles up with the memory budget. The host calls this before
    /// it unlocks the log. Returns the position that makes the changes durable, and what the additions weigh on.
    #[inline]
    pub fn commit(&mut self, has_consumers: bool) -> (Position, Load) {
        let mut load = Load { journal: !self.unjournalled.appended.is_empty(), ..Load::default() };
        let position = self.journal_changes();
        let pool = if has_consumers { Pool::Flowing } else { Pool::Waiting };
        let charge = self.resident.min(self.charged.1 + std::mem::take(&mut self.added));
        load.pools[pool as usize] = charge > self.charged.1;
        if (pool, charge) != self.charged {
            self.set_charge(pool, charge);
        }
        (position, load)
    }

    #[inline]
    fn journal_changes(&mut self) -> Position {
        let Unjournalled { appended, marks, settled } = &self.unjournalled;
        if appended.is_empty() && marks.is_empty() && settled.is_empty() {
            return Position::default();
        }
        let (log, mut changes) = (self.id(), std::mem::take(&mut self.unjournalled));
        let first_seq = changes.appended.first().map_or(self.next_seq, |(seq, _)| *seq);
        let records = [
            Record::Append { log, entries: changes.appended.as_slice().into() },
            Record::Mark { log, marks: changes.marks.as_slice().into() },
            Record::Settle { log, entries: changes.settled.as_slice().into() },
        ];
        let written = records.iter().filter(|record| record.entry_count() > 0);
        let position = written.fold(Position::default(), |_, record| self.journal(record, first_seq));
        drop(records);
        changes.appended.clear();
        changes.settled.clear();
        self.unjournalled = Unjournalled { marks: Vec::new(), ..changes };
        position
    }

    fn journal(&mut self, record: &Record<'_>, first_seq: u64) -> Position {
        // In this order, a checkpoint that follows the record's generation cannot miss this log.
        self.touch();
        let (position, generation) = self.shared.journal.append(record);
        if self.generation.0 != generation {
            self.generation = (generation, first_seq);
        }
        position
    }

    /// Accounts for an entry that has left the log.
    #[inline(always)]
    fn forget(&mut self, entry: &Entry) {
        self.resident -= entry.cost();
        if entry.persistent {
            self.unjournalled.settled.push((entry.seq, entry.weight));
        }
        if entry.seq < self.chain.end {
            self.chain.remove(entry.seq, entry.tally(), entry.persistent);
            self.touch();
        }
        if !self.marks.is_empty() {
            self.marks.remove(&entry.seq);
        }
    }

    #[inline]
    fn grow(&mut self, bytes: usize) {
        self.resident += bytes;
        self.added += bytes;
    }

    /// Asks the next checkpoint to visit.
    #[inline]
    fn touch(&mut self) {
        if !self.is_dirty {
            self.is_dirty = true;
            self.shared.dirty.lock().push(self.this.clone());
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.set_charge(self.charged.0, 0);
        // A checkpoint could no longer visit this log, and would free journal records that nothing else holds.
        if self.durable && self.is_dirty {
            self.shared.failed.store(true, Relaxed);
        }
    }
}
