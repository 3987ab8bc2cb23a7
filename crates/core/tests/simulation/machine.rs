//! The life of one machine: start, run the store's steps among clients' operations, crash, and again.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leveret_core::broker::Broker;
use leveret_core::runtime::time::Clock;
use leveret_store::{Config, Definitions, Disk, Fault, SimulatedDisk, Store, StoreError};

use crate::follower::{Follower, assert_same_contents};
use crate::model::Stop;

const MOST_STEPS_PER_LIFE: usize = 400;

/// The broker's users during one life of the machine, with their model of it. They panic if it breaks a promise.
pub(crate) trait Workload: Sized + 'static {
    /// What they know from one life to the next.
    type Memory: Clone;

    fn first_memory(rng: &mut fastrand::Rng) -> Self::Memory;

    /// Declares what they need.
    fn start(life: Life, memory: &Self::Memory) -> Result<Self, StoreError>;

    /// Checks what the broker has come back with, after a `stop` of that kind.
    fn recover(&mut self, memory: Self::Memory, stop: Stop) -> Result<(), StoreError>;

    /// Makes one random operation.
    fn act(&mut self);

    /// Now and then acts. The store is in the middle of a system call.
    fn maybe_act(&mut self);

    /// Compares the broker with the model, which may need the disk.
    fn check(&mut self) -> Result<(), StoreError>;

    /// The store is about to be closed.
    fn prepare_to_stop(&mut self);

    fn into_memory(self, has_stopped_cleanly: bool) -> Self::Memory;
}

/// What a workload starts with.
pub(crate) struct Life {
    pub(crate) broker: Arc<Broker>,
    /// The virtual clock, in milliseconds.
    pub(crate) time: Arc<AtomicU64>,
    pub(crate) rng: fastrand::Rng,
    /// No earlier message has had an id this high.
    pub(crate) first_id: u64,
}

/// How a run has ended.
pub(crate) struct Survived<W: Workload> {
    pub(crate) crashes: u64,
    pub(crate) coverage: Coverage,
    pub(crate) memory: W::Memory,
}

/// How often a run has done what its checks depend on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Coverage {
    /// Lives that began with a journal file that had been rewritten.
    pub(crate) rewrites: u64,
    pub(crate) follower_crashes: u64,
    pub(crate) brokers_on_follower: u64,
}

impl std::ops::AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        self.rewrites += other.rewrites;
        self.follower_crashes += other.follower_crashes;
        self.brokers_on_follower += other.brokers_on_follower;
    }
}

thread_local!(static MEANWHILE: RefCell<Option<Box<dyn Fn()>>> = const { RefCell::new(None) });

/// Clients carry on while the store's threads are in a system call.
fn meanwhile() {
    MEANWHILE.with_borrow(|act| {
        if let Some(act) = act {
            act();
        }
    });
}

/// While this exists, a workload acts during the store's system calls, other than those that it has caused itself.
struct Interleaving;

impl Interleaving {
    fn begin(workload: Rc<RefCell<impl Workload>>) -> Self {
        MEANWHILE.set(Some(Box::new(move || {
            if let Ok(mut workload) = workload.try_borrow_mut() {
                workload.maybe_act();
            }
        })));
        Self
    }
}

impl Drop for Interleaving {
    fn drop(&mut self) {
        MEANWHILE.take();
    }
}

/// Sizes so small that a few hundred operations go through every mechanism.
pub(crate) fn tiny_config(rng: &mut fastrand::Rng) -> Config {
    let mut pick = |sizes: [usize; 3]| sizes[rng.usize(..3)];
    Config {
        memory_bytes: 1 << 30,
        generation_bytes: 16 << 10,
        segment_bytes: pick([1 << 10, 12 << 10, 64 << 10]) as u32,
        waiting_bytes: pick([0, 4 << 10, 1 << 20]),
        flowing_bytes: pick([0, 4 << 10, 1 << 20]),
        chunk_bytes: pick([256, 2 << 10, 32 << 10]),
        run_bytes: pick([0, 1 << 10, 32 << 10]),
        shallow_entries: pick([0, 4, 32]) as u64,
    }
}

pub(crate) fn random_fault(rng: &mut fastrand::Rng) -> Fault {
    [Fault::Error(ErrorKind::Other), Fault::Error(ErrorKind::StorageFull)]
        .get(rng.usize(..8))
        .copied()
        .unwrap_or(Fault::Halt)
}

/// Panics if the broker breaks a promise.
pub(crate) fn run<W: Workload>(seed: u64, lives: u64, sabotage: fn(&SimulatedDisk)) -> Survived<W> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let disk = SimulatedDisk::new(seed, meanwhile);
    let time = Arc::new(AtomicU64::new(1_800_000_000_000));
    let mut memory = W::first_memory(&mut rng);
    let mut stop = Stop::Clean;
    let mut crashes = 0;
    let mut follower = Follower::new(rng.fork());
    let mut coverage = Coverage::default();
    for life in 0..lives {
        if rng.u8(..5) == 0 {
            disk.arm(rng.u64(..if life == 0 { 40 } else { 16 }), random_fault(&mut rng));
        }
        coverage.rewrites += u64::from(!disk.list("bodies").unwrap().is_empty());
        let started = Store::open(Arc::new(disk.clone()), tiny_config(&mut rng)).and_then(|(store, definitions)| {
            follower.connect(Some(&store));
            if rng.u8(..4) == 0 {
                check_broker_on::<W>(follower.caught_up(), &memory, stop, &time, &mut rng);
                coverage.brokers_on_follower += 1;
            }
            let broker = start(store.clone(), definitions, &time);
            let life = Life { broker, time: time.clone(), rng: rng.fork(), first_id: life * 100_000 };
            let workload = W::start(life, &memory)?;
            sabotage(&disk);
            Ok((store, workload))
        });
        let stopped = match started {
            Ok((store, mut workload)) => {
                let recovered = workload.recover(memory, stop);
                if let Err(damage @ StoreError::Damaged(_)) = &recovered {
                    panic!("data lost: {damage}");
                }
                let workload = Rc::new(RefCell::new(workload));
                let lived = recovered.and_then(|()| {
                    let most_disk_steps = [10, 100, 600][rng.usize(..3)];
                    disk.arm(rng.u64(..most_disk_steps), random_fault(&mut rng));
                    live((&store, &disk), &workload, &mut follower, &mut rng)
                });
                let mut workload = Rc::into_inner(workload).unwrap().into_inner();
                stop = Stop::Clean;
                let stopped = lived.and_then(|()| {
                    workload.prepare_to_stop();
                    store.close()
                });
                memory = workload.into_memory(stopped.is_ok());
                stopped
            }
            Err(damage @ StoreError::Damaged(_)) => panic!("data lost: {damage}"),
            Err(error) => Err(error),
        };
        follower.connect(None);
        if stopped.is_err() {
            stop = Stop::Crash;
            crashes += 1;
        }
        if rng.u8(..4) == 0 { disk.kill_process() } else { disk.cut_power() }
    }
    coverage.follower_crashes = follower.crashes;
    Survived { crashes, coverage, memory }
}

pub(crate) fn start(store: Store, definitions: Definitions, time: &Arc<AtomicU64>) -> Arc<Broker> {
    let broker = Broker::open(store, definitions, Default::default(), Clock::Virtual(time.clone())).unwrap();
    broker.seed(None, &[], None).unwrap();
    broker
}

/// Holds a broker on the second store's disk to all that is expected of the first after its `stop`.
fn check_broker_on<W: Workload>(
    disk: SimulatedDisk,
    memory: &W::Memory,
    stop: Stop,
    time: &AtomicU64,
    rng: &mut fastrand::Rng,
) {
    let time = Arc::new(AtomicU64::new(time.load(Relaxed)));
    let checked = Store::open(Arc::new(disk), tiny_config(rng)).and_then(|(store, definitions)| {
        let life = Life { broker: start(store, definitions, &time), time, rng: rng.fork(), first_id: 0 };
        W::start(life, memory)?.recover(memory.clone(), stop)
    });
    checked.unwrap_or_else(|error| panic!("data lost by the second store: {error}"));
}

/// One of the steps that a store's workers take.
pub(crate) fn store_step(store: &Store, rng: &mut fastrand::Rng) -> Result<(), StoreError> {
    let outcome = match rng.u8(..34) {
        0..8 => store.flush().map(drop),
        8..14 => store.spill(),
        14..26 => store.load().map(drop),
        26..28 => store.begin_checkpoint(),
        28..31 => store.checkpoint(),
        _ => store.reclaim().map(drop),
    };
    match outcome {
        // As the workers do. If the store cannot carry on, its next step says so.
        Err(StoreError::Io { source, .. }) if source.kind() == ErrorKind::StorageFull => Ok(()),
        other => other,
    }
}

fn live(
    (store, disk): (&Store, &SimulatedDisk),
    workload: &Rc<RefCell<impl Workload>>,
    follower: &mut Follower,
    rng: &mut fastrand::Rng,
) -> Result<(), StoreError> {
    let _interleaving = Interleaving::begin(workload.clone());
    for _ in 0..rng.usize(..MOST_STEPS_PER_LIFE) {
        let step = match rng.u8(..140) {
            0..34 => store_step(store, rng),
            34..38 => workload.borrow_mut().check(),
            38..74 => {
                follower.step();
                Ok(())
            }
            // Only a flush that succeeds shows that the disk has no batch beyond those that are passed on.
            74 => store.flush().map(|has_flushed| {
                if has_flushed {
                    assert_same_contents(disk, &follower.caught_up());
                }
            }),
            _ => {
                workload.borrow_mut().act();
                Ok(())
            }
        };
        if let Err(damage @ StoreError::Damaged(_)) = step {
            panic!("data lost: {damage}");
        }
        step?;
    }
    Ok(())
}
