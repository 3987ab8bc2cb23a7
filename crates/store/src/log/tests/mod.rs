//! One log on a simulated disk, with the workers' steps called by hand.

mod damage;
mod following;
mod in_memory;
mod model;
mod paging;
mod recovery;
mod references;

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::entry::Entry;
use crate::layout::{BODIES, JOURNAL, SEGMENTS};
use crate::*;

const ID: LogId = LogId(1);
const BODY_BYTES: u32 = 200;

/// About fourteen entries fit in memory, and thirty-six in a segment.
const COPYING: Config = Config {
    memory_bytes: 1 << 30,
    generation_bytes: 64 << 10,
    segment_bytes: 8 << 10,
    waiting_bytes: 4 << 10,
    flowing_bytes: 4 << 10,
    chunk_bytes: 2 << 10,
    run_bytes: usize::MAX,
    shallow_entries: 0,
};
/// A checkpoint after 200 entries begins a new file.
const REFERRING: Config = Config { run_bytes: 1 << 10, shallow_entries: 8, ..COPYING };

fn seq(number: u64) -> Sequence {
    Sequence::new(number)
}

/// The payload of the entry with this number, which is also its time of arrival.
fn payload(number: u64) -> Payload {
    Payload::new(Timestamp::from_millis(number), BODY_BYTES, &[&[number as u8; BODY_BYTES as usize]])
}

fn tally(count: u64) -> Tally {
    Tally { count, body_bytes: count * u64::from(BODY_BYTES) }
}

fn numbers(range: Range<u64>) -> Vec<u64> {
    range.collect()
}

#[derive(Default)]
struct Owner(Mutex<Option<Log>>);

impl LogOwner for Owner {
    fn with_log(&self, _: LogId, visit: &mut dyn FnMut(&mut Log)) {
        if let Some(log) = &mut *self.0.lock() {
            visit(log);
            log.journal_changes(false);
        }
    }
}

struct Fixture {
    disk: SimulatedDisk,
    store: Store,
    owner: Arc<Owner>,
}

impl Fixture {
    fn new() -> Self {
        Self::with_config(COPYING)
    }

    fn with_config(config: Config) -> Self {
        Self::open(SimulatedDisk::new(1, || ()), true, config)
    }

    fn with_entries(count: u64) -> Self {
        let fixture = Self::new();
        fixture.push(count, true);
        fixture
    }

    fn open(disk: SimulatedDisk, durable: bool, config: Config) -> Self {
        let (store, _) = Store::open(Arc::new(disk.clone()), config).unwrap();
        let owner = Arc::new(Owner::default());
        let weak: Weak<Owner> = Arc::downgrade(&owner);
        *owner.0.lock() = Some(store.open_log(ID, durable, weak));
        store.finish_recovery();
        let fixture = Self { disk, store, owner };
        fixture.journal_changes();
        fixture
    }

    fn log(&self) -> MappedMutexGuard<'_, Log> {
        MutexGuard::map(self.owner.0.lock(), |log| log.as_mut().unwrap())
    }

    /// Also checks that the segments' totals add up, which is so as long as no journal has been salvaged.
    fn journal_changes(&self) {
        let mut log = self.log();
        log.journal_changes(false);
        log.assert_totals();
        let written = log.chain.segments().iter().map(|segment| segment.live);
        let unwritten = log.entries.iter_from(log.chain.end()).map(Entry::tally);
        assert_eq!(written.chain(unwritten).sum::<Tally>(), [log.ready(), log.unacked()].into_iter().sum());
    }

    fn push(&self, count: u64, persistent: bool) {
        let section = self.store.atomic_section();
        for _ in 0..count {
            let payload = payload(self.log().next_seq().get());
            let mut body = None;
            if persistent {
                section.put_bodies([(&payload, &mut body)]);
            }
            self.log().push(payload, body);
        }
        self.journal_changes();
    }

    /// Serves reads until `ask` has an answer.
    fn wait_for<T>(&self, mut ask: impl FnMut(&mut Log) -> Next<T>) -> Option<T> {
        loop {
            let answer = ask(&mut self.log());
            match answer {
                Next::Ready(found) => return Some(found),
                Next::Nothing => return None,
                Next::Loading => {
                    assert!(self.store.load().unwrap(), "the log waits for a read that it never asked for")
                }
            }
        }
    }

    fn peek(&self) -> Option<u64> {
        self.wait_for(|log| checked(log.peek()))
    }

    fn peek_fresh(&self) -> Option<u64> {
        self.wait_for(|log| checked(log.peek_fresh()))
    }

    fn take(&self, needs_ack: bool) -> Option<Delivery> {
        let number = self.peek()?;
        let taken = self.log().deliver(seq(number), needs_ack);
        assert_eq!(taken.payload, payload(number));
        self.journal_changes();
        Some(Delivery { number, redelivered: taken.redelivered })
    }

    fn take_many(&self, count: usize, needs_ack: bool) -> Vec<u64> {
        std::iter::from_fn(|| self.take(needs_ack)).take(count).map(|delivery| delivery.number).collect()
    }

    fn drain(&self) -> Vec<u64> {
        self.take_many(usize::MAX, false)
    }

    fn scan_from(&self, start: u64) -> Vec<u64> {
        let mut scanner = Scanner::at(seq(start));
        let mut found = Vec::new();
        while let Some(number) = self.wait_for(|log| match log.scan(&mut scanner) {
            Next::Ready(scanned) => checked(Next::Ready((scanned.seq, scanned.payload))),
            Next::Loading => Next::Loading,
            Next::Nothing => Next::Nothing,
        }) {
            found.push(number);
            scanner.move_to(seq(number).next());
        }
        found
    }

    fn remove(&self, numbers: &[u64], persistent: bool) -> Vec<bool> {
        let payloads: Vec<_> = numbers.iter().copied().map(payload).collect();
        let entries = numbers.iter().zip(&payloads);
        let scanned: Vec<_> =
            entries.map(|(&number, payload)| Scanned { seq: seq(number), payload, persistent }).collect();
        let were_ready = self.log().remove(&scanned);
        self.journal_changes();
        were_ready
    }

    fn spill(&self) {
        self.store.flush().unwrap();
        self.store.spill().unwrap();
    }

    /// Lets the store free all that it will.
    fn come_to_rest(&self) {
        for _ in 0..3 {
            self.store.checkpoint().unwrap();
            self.store.reclaim().unwrap();
        }
    }

    fn charged_bytes(&self) -> usize {
        [MemoryUse::Backlogs, MemoryUse::Queues].map(|pool| self.store.account().used(pool)).iter().sum()
    }

    fn segment_files(&self) -> Vec<String> {
        self.disk.list(SEGMENTS).unwrap()
    }

    fn bytes_in(&self, folder: &str) -> u64 {
        let size = |name: &String| self.disk.open(&format!("{folder}/{name}"), false).unwrap().size().unwrap();
        self.disk.list(folder).unwrap().iter().map(size).sum()
    }

    fn restart_cleanly(self) -> Self {
        self.journal_changes();
        self.store.close().unwrap();
        self.cut_power()
    }

    /// Syncs the journal, and then stops without warning.
    fn crash(self) -> Self {
        self.journal_changes();
        self.store.flush().unwrap();
        self.cut_power()
    }

    fn kill(self) -> Self {
        self.disk.kill_process();
        Self::open(self.disk, true, self.store.shared.config)
    }

    fn cut_power(self) -> Self {
        self.disk.cut_power();
        Self::open(self.disk, true, self.store.shared.config)
    }
}

/// A store that is given a fixture's batches. Its segments have another size.
struct Follower {
    disk: SimulatedDisk,
    store: Store,
    feed: Feed,
}

impl Follower {
    fn of(leader: &Fixture) -> Self {
        let disk = SimulatedDisk::new(2, || ());
        let config = Config { segment_bytes: 5 << 10, ..leader.store.shared.config };
        let (store, _) = Store::open(Arc::new(disk.clone()), config).unwrap();
        Self { disk, feed: leader.store.feed(store.synced().next()).unwrap(), store }
    }

    /// Returns what it would be as a leader.
    fn catch_up(&mut self, leader: &Fixture) -> Fixture {
        leader.store.flush().unwrap();
        while let Some(batch) = self.feed.read().unwrap() {
            self.store.follow(&batch).and_then(|()| self.store.flush()).unwrap();
            self.store.spill().unwrap();
        }
        let copy = self.disk.duplicate();
        copy.cut_power();
        Fixture::open(copy, true, self.store.shared.config)
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Delivery {
    number: u64,
    redelivered: bool,
}

/// The number of an entry, once its payload has been found to be the right one.
fn checked(next: Next<(Sequence, &Payload)>) -> Next<u64> {
    match next {
        Next::Ready((seq, found)) => {
            assert_eq!(*found, payload(seq.get()));
            Next::Ready(seq.get())
        }
        Next::Loading => Next::Loading,
        Next::Nothing => Next::Nothing,
    }
}
