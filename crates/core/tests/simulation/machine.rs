//! The life of one machine: start, run the store's steps among clients' operations, crash, and again.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use leveret_core::broker::Broker;
use leveret_core::runtime::time::Clock;
use leveret_store::{Config, Fault, SimulatedDisk, Store, StoreError};

use crate::model::Stop;

const MOST_STEPS_PER_LIFE: usize = 400;

/// The broker's users during one life of the machine, with their model of it. They panic if it breaks a promise.
pub(crate) trait Workload: Sized + 'static {
    /// What they know from one life to the next.
    type Memory;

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
    pub(crate) memory: W::Memory,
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
fn tiny_config(rng: &mut fastrand::Rng) -> Config {
    let mut pick = |sizes: [usize; 3]| sizes[rng.usize(..3)];
    Config {
        memory_bytes: 1 << 30,
        generation_bytes: 16 << 10,
        segment_bytes: pick([1 << 10, 12 << 10, 64 << 10]) as u32,
        waiting_bytes: pick([0, 4 << 10, 1 << 20]),
        flowing_bytes: pick([0, 4 << 10, 1 << 20]),
        chunk_bytes: pick([256, 2 << 10, 32 << 10]),
    }
}

fn random_fault(rng: &mut fastrand::Rng) -> Fault {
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
    for life in 0..lives {
        if rng.u8(..5) == 0 {
            disk.arm(rng.u64(..if life == 0 { 40 } else { 16 }), random_fault(&mut rng));
        }
        let started = start(&disk, tiny_config(&mut rng), &time).and_then(|broker| {
            let store = broker.store().clone();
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
                    live(&store, &workload, &mut rng)
                });
                let mut workload = Rc::into_inner(workload).unwrap().into_inner();
                stop = if lived.is_ok() { Stop::Clean } else { Stop::Crash };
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
        if stopped.is_err() {
            stop = stop.max(Stop::Doubtful);
            crashes += 1;
        }
        if rng.u8(..4) == 0 { disk.kill_process() } else { disk.cut_power() }
    }
    Survived { crashes, memory }
}

fn start(disk: &SimulatedDisk, config: Config, time: &Arc<AtomicU64>) -> Result<Arc<Broker>, StoreError> {
    let (store, definitions) = Store::open(Arc::new(disk.clone()), config)?;
    let broker = Broker::open(store, definitions, Default::default(), Clock::Virtual(time.clone())).unwrap();
    broker.seed(None, &[], None).unwrap();
    Ok(broker)
}

fn live(store: &Store, workload: &Rc<RefCell<impl Workload>>, rng: &mut fastrand::Rng) -> Result<(), StoreError> {
    let _interleaving = Interleaving::begin(workload.clone());
    for _ in 0..rng.usize(..MOST_STEPS_PER_LIFE) {
        let step = match rng.u8(..100) {
            0..8 => store.flush().map(drop),
            8..14 => store.spill(),
            14..26 => store.load().map(drop),
            26..28 => store.begin_checkpoint(),
            28..31 => store.checkpoint(),
            31..35 => workload.borrow_mut().check(),
            _ => {
                workload.borrow_mut().act();
                Ok(())
            }
        };
        match step {
            // As the workers do. If the store cannot carry on, its next step says so.
            Err(StoreError::Io { source, .. }) if source.kind() == ErrorKind::StorageFull => {}
            Err(damage @ StoreError::Damaged(_)) => panic!("data lost: {damage}"),
            other => other?,
        }
    }
    Ok(())
}
