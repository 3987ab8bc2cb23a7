//! Crashes at any step of the migration from format 1, again and again, until it is over.
//!
//! The archive has disks that the `clients` workload left under format 1, after kills, power cuts and clean stops. Beside
//! each is a list of the messages that a broker of that format came back with.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use leveret_core::model::names::Kind;
use leveret_core::session::Session;
use leveret_store::{Contents, Disk, SimulatedDisk, Store, StoreError};

use crate::fixtures::{LATER, NAMES, id_of, read_all};
use crate::machine::{random_fault, start, tiny_config};
use crate::model::{DEAD, DUE};

const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/format-1-crashes.tar.gz");

/// A disk of format 1, and what is on it.
pub(crate) struct Sample {
    files: Vec<(String, Vec<u8>)>,
    messages: String,
}

impl Sample {
    pub(crate) fn all() -> Vec<Self> {
        let folder = tempfile::tempdir().unwrap();
        assert!(Command::new("tar").arg("-C").arg(folder.path()).args(["-xzf", ARCHIVE]).status().unwrap().success());
        let mut roots = Vec::from_iter(fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()));
        roots.sort();
        roots.iter().filter(|root| root.is_dir()).map(|root| Self::read(root)).collect()
    }

    fn read(root: &Path) -> Self {
        let paths = [root.into(), root.join("segments")].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
        let files = paths.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        let named = |path: &Path| (path.strip_prefix(root).unwrap().to_str().unwrap().into(), fs::read(path).unwrap());
        let mut files = Vec::from_iter(files.map(|path| named(&path)));
        files.sort();
        Self { files, messages: fs::read_to_string(root.with_extension("txt")).unwrap() }
    }

    fn disk(&self, seed: u64) -> SimulatedDisk {
        let disk = SimulatedDisk::new(seed, || ());
        for (name, bytes) in &self.files {
            let file = disk.open(name, true).unwrap();
            file.write_all_at(bytes, 0).and_then(|()| file.sync()).unwrap();
        }
        disk.sync_directory("").and_then(|()| disk.sync_directory("segments")).unwrap();
        disk
    }

    /// Returns how many crashes it took.
    pub(crate) fn migrate(&self, seed: u64, sabotage: fn(&SimulatedDisk)) -> u64 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let disk = self.disk(seed);
        sabotage(&disk);
        let read = || Contents::read(Arc::new(disk.duplicate())).unwrap_or_else(|error| panic!("data lost: {error}"));
        let before = read();
        let mut crashes = 0;
        loop {
            let most_steps = [40, 150, 600][rng.usize(..3)];
            disk.arm(rng.u64(..most_steps), random_fault(&mut rng));
            let opened = Store::open(Arc::new(disk.clone()), tiny_config(&mut rng));
            let outcome = opened.and_then(|(store, _)| if rng.bool() { store.checkpoint() } else { Ok(()) });
            if rng.bool() {
                disk.kill_process()
            } else {
                disk.cut_power()
            }
            match outcome {
                Ok(()) => break,
                Err(damage @ StoreError::Damaged(_)) => panic!("data lost: {damage}"),
                Err(_) => crashes += 1,
            }
        }
        let mut after = read();
        // After a crash, format 1 counts everything as delivered.
        for (log, old) in after.logs.values_mut().zip(before.logs.values()) {
            assert!(log.taken_end >= old.taken_end, "data lost about earlier deliveries");
            log.taken_end = old.taken_end;
        }
        assert!(after == before, "data lost or invented in the migration");
        assert_eq!(messages_on(disk, &mut rng), self.messages, "data lost or invented");
        crashes
    }
}

fn messages_on(disk: SimulatedDisk, rng: &mut fastrand::Rng) -> String {
    let (store, definitions) = Store::open(Arc::new(disk.clone()), tiny_config(rng)).unwrap();
    assert!(disk.open("journal-0", false).is_err(), "format 1's journal is still there");
    let session = Session::open(&start(store, definitions, &Arc::new(AtomicU64::new(0))), None, "/").unwrap();
    let line = |kind, name: &str| {
        let (_, mut found) = read_all(&session, kind, name).unwrap();
        found.sort_by_key(|found| found.due);
        format!("{name}: {:?}\n", Vec::from_iter(found.iter().map(|found| id_of(&found.message))))
    };
    let queues = NAMES.into_iter().chain([DEAD, DUE]).filter(|name| session.vhost().queue(name).is_some());
    queues.map(|name| line(Kind::Queue, name)).chain([line(Kind::Exchange, LATER)]).collect()
}
