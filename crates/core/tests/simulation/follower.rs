//! A second store, which is given the first one's batches and nothing else. It has a disk, checkpoints and crashes of its own.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use leveret_store::{Batch, Contents, Feed, Position, SimulatedDisk, Store, StoreError};

use crate::machine::{random_fault, store_step, tiny_config};

/// The store while it runs, and the batches that it has not synced.
#[derive(Default)]
struct Link {
    store: Option<Store>,
    unsynced: VecDeque<Batch>,
}

thread_local!(static LINK: RefCell<Link> = RefCell::default());

/// Gives the store its next batch, unless it has one that is not synced. Returns whether it is still behind.
fn pass_on_batch() -> bool {
    LINK.with_borrow_mut(|Link { store, unsynced }| {
        let Some(store) = store else { return true };
        while unsynced.pop_front_if(|batch| batch.number() <= store.synced()).is_some() {}
        if let Some(batch) = unsynced.front().filter(|_| store.written() == store.synced()) {
            store.follow(batch).unwrap_or_else(|error| panic!("data lost by the second store: {error}"));
        }
        !unsynced.is_empty()
    })
}

pub(crate) struct Follower {
    disk: SimulatedDisk,
    rng: fastrand::Rng,
    feed: Option<Feed>,
    last_read: Position,
    pub(crate) crashes: u64,
}

impl Follower {
    pub(crate) fn new(mut rng: fastrand::Rng) -> Self {
        LINK.take();
        // Batches also arrive in the middle of its checkpoints.
        let disk = SimulatedDisk::new(rng.u64(..), || _ = pass_on_batch());
        Self { disk, rng, feed: None, last_read: Position::default(), crashes: 0 }
    }

    /// Call this before the leader's first checkpoint, which could free batches that have not been read.
    pub(crate) fn connect(&mut self, leader: Option<&Store>) {
        let feed = leader.map(|leader| leader.feed(self.last_read.next())).transpose();
        self.feed = feed.unwrap_or_else(|error| panic!("data lost from the journal: {error}"));
    }

    fn read_feed(&mut self) {
        let Some(feed) = &mut self.feed else { return };
        while let Some(batch) = feed.read().unwrap_or_else(|error| panic!("data lost from the journal: {error}")) {
            self.last_read = batch.number();
            LINK.with_borrow_mut(|link| link.unsynced.push_back(batch));
        }
    }

    /// Takes one step of the store, which is started if need be. It crashes if that fails.
    fn run(&mut self, step: impl FnOnce(&Store, &mut fastrand::Rng) -> Result<(), StoreError>) {
        let running = LINK.with_borrow(|link| link.store.clone());
        let started = running.map(Ok).unwrap_or_else(|| {
            self.disk.arm(self.rng.u64(..800), random_fault(&mut self.rng));
            let (store, _) = Store::open(Arc::new(self.disk.clone()), tiny_config(&mut self.rng))?;
            LINK.with_borrow_mut(|link| link.store = Some(store.clone()));
            Ok(store)
        });
        match started.and_then(|store| step(&store, &mut self.rng)) {
            Ok(()) => {}
            Err(damage @ StoreError::Damaged(_)) => panic!("data lost by the second store: {damage}"),
            Err(_) => {
                drop(LINK.with_borrow_mut(|link| link.store.take()));
                if self.rng.bool() {
                    self.disk.kill_process()
                } else {
                    self.disk.cut_power()
                }
                self.crashes += 1;
            }
        }
    }

    pub(crate) fn step(&mut self) {
        self.read_feed();
        self.run(|store, rng| {
            pass_on_batch();
            store_step(store, rng)
        });
    }

    /// Has it sync all that the leader has, and returns what a power cut would then leave of its disk.
    pub(crate) fn caught_up(&mut self) -> SimulatedDisk {
        self.read_feed();
        while pass_on_batch() {
            // A batch that is neither synced nor still to be flushed has met a failure.
            self.run(|store, _| {
                if store.flush()? || store.written() == store.synced() { Ok(()) } else { Err(StoreError::Stopped) }
            });
        }
        after_power_cut(&self.disk)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        LINK.take();
    }
}

fn after_power_cut(disk: &SimulatedDisk) -> SimulatedDisk {
    let copy = disk.duplicate();
    copy.cut_power();
    copy
}

/// Panics unless a start on either disk would find exactly the same. The leader must be between two of its steps.
pub(crate) fn assert_same_contents(leader: &SimulatedDisk, follower: &SimulatedDisk) {
    let [leader, follower] = [after_power_cut(leader), follower.duplicate()]
        .map(|disk| Contents::read(Arc::new(disk)).unwrap_or_else(|error| panic!("data lost: {error}")));
    let outline = |contents: &Contents| {
        let logs = contents.logs.iter().map(|(id, log)| {
            let entries = Vec::from_iter(log.entries.iter().map(|(seq, count, _)| (seq.get(), count.returns)));
            format!("{id:?}: {:?}, taken {:?}, {:?}, {entries:?}\n", log.next_seq, log.taken_end, log.ready)
        });
        format!("{:?}\n{}", contents.next_log_id, String::from_iter(logs))
    };
    assert!(leader == follower, "data lost or invented by one store:\n{}\n{}", outline(&leader), outline(&follower));
}
