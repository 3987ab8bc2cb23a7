//! The life of one machine: start, run the store's steps among clients' operations, crash, and again.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use leveret_core::{Broker, Clock};
use leveret_store::{Config, Fault, SimulatedDisk, Store, StoreError};

use crate::clients::Clients;
use crate::model::{Model, Stop};

const MOST_STEPS_PER_LIFE: usize = 400;

thread_local!(static CLIENTS: RefCell<Option<Clients>> = const { RefCell::new(None) });

/// Clients carry on while the store's threads are in a system call.
fn meanwhile() {
    CLIENTS.with(|clients| {
        clients.try_borrow_mut().iter_mut().flat_map(|clients| clients.as_mut()).for_each(Clients::maybe_act)
    });
}

/// Leaves nothing behind on the thread after a failure.
struct Cleanup;

impl Drop for Cleanup {
    fn drop(&mut self) {
        CLIENTS.take();
    }
}

fn with_clients<T>(act: impl FnOnce(&mut Clients) -> T) -> T {
    CLIENTS.with_borrow_mut(|clients| act(clients.as_mut().unwrap()))
}

/// Sizes so small that a few hundred operations go through every mechanism.
fn tiny_config(rng: &mut fastrand::Rng) -> Config {
    let mut pick = |sizes: [usize; 3]| sizes[rng.usize(..3)];
    Config {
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

/// Returns how many crashes there were. Panics if the broker breaks a promise.
pub(crate) fn run(seed: u64, lives: u64, sabotage: fn(&SimulatedDisk)) -> u64 {
    let (mut rng, disk) = (fastrand::Rng::with_seed(seed), SimulatedDisk::new(seed, meanwhile));
    let time = Arc::new(AtomicU64::new(1_800_000_000_000));
    let (mut candidates, mut stop, mut crashes) = (vec![Model::default().with_fixed_queues()], Stop::Clean, 0);
    let _cleanup = Cleanup;
    for life in 0..lives {
        if rng.u8(..5) == 0 {
            disk.arm(rng.u64(..if life == 0 { 40 } else { 16 }), random_fault(&mut rng));
        }
        let started = start(&disk, tiny_config(&mut rng), &time).and_then(|broker| {
            let clients = Clients::new(broker, time.clone(), rng.fork(), life)?;
            sabotage(&disk);
            Ok(clients)
        });
        let stopped = match started {
            Ok(mut clients) => {
                clients.recognise(std::mem::take(&mut candidates), stop);
                let store = clients.store();
                CLIENTS.set(Some(clients));
                let most_disk_steps = [10, 100, 600][rng.usize(..3)];
                disk.arm(rng.u64(..most_disk_steps), random_fault(&mut rng));
                let lived = live(&store, &mut rng);
                let clients = CLIENTS.take().unwrap();
                stop = if lived.is_ok() { Stop::Clean } else { Stop::Crash };
                let stopped = lived.and_then(|()| store.close());
                candidates = clients.into_candidates();
                stopped
            }
            Err(damage @ StoreError::Damaged(_)) => panic!("data lost: {damage}"),
            Err(error) => Err(error),
        };
        if stopped.is_err() {
            (stop, crashes) = (stop.max(Stop::Doubtful), crashes + 1);
        } else {
            candidates.drain(..candidates.len() - 1);
        }
        if rng.u8(..4) == 0 { disk.kill_process() } else { disk.cut_power() }
    }
    crashes
}

fn start(disk: &SimulatedDisk, config: Config, time: &Arc<AtomicU64>) -> Result<Arc<Broker>, StoreError> {
    let (store, definitions) = Store::open(Arc::new(disk.clone()), config)?;
    let broker = Broker::open(store, definitions, Default::default(), Clock::Virtual(time.clone())).unwrap();
    broker.seed(None, &[], None).unwrap();
    Ok(broker)
}

fn live(store: &Store, rng: &mut fastrand::Rng) -> Result<(), StoreError> {
    for _ in 0..rng.usize(..MOST_STEPS_PER_LIFE) {
        let step = match rng.u8(..100) {
            0..8 => store.flush().map(drop),
            8..14 => store.spill(),
            14..26 => store.load().map(drop),
            26..28 => store.begin_checkpoint(),
            28..31 => store.checkpoint(),
            31..35 => with_clients(Clients::browse),
            _ => {
                with_clients(Clients::act);
                Ok(())
            }
        };
        match step {
            // As the workers do. If the store cannot carry on, its next step says so.
            Err(StoreError::Io { source, .. }) if source.kind() == ErrorKind::StorageFull => {}
            other => other?,
        }
    }
    Ok(())
}
