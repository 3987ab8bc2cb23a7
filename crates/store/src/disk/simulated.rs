//! A seeded disk in memory that is as unkind as a real one is allowed to be.
//!
//! In a power cut each unsynced sector, file length and directory entry is kept or lost on its own, which covers
//! dropped, torn and reordered writes. As on Linux, a failed sync leaves its pages readable but never written.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Disk, File};

const SECTOR_BYTES: usize = 512;

/// What goes wrong when an [armed](SimulatedDisk::arm) disk strikes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The machine or the process stops: this step and all later ones fail, until a restart.
    Halt,
    /// This one step fails.
    Error(io::ErrorKind),
}

/// A disk in memory that loses, tears and fails writes, the same way for the same seed. Clones share it.
#[derive(Clone)]
pub struct SimulatedDisk {
    state: Arc<Mutex<State>>,
    meanwhile: fn(),
}

#[derive(Clone, Default)]
struct State {
    rng: fastrand::Rng,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
    inodes: BTreeMap<usize, Inode>,
    next_inode: usize,
    /// Handles from before a restart are dead.
    boot: u64,
    armed: Option<ArmedFault>,
    halted: bool,
    skip_file_syncs: Option<String>,
    skip_directory_syncs: bool,
    capacity: Option<u64>,
}

#[derive(Clone, Copy)]
struct ArmedFault {
    steps_left: u64,
    fault: Fault,
}

/// Creation, removal, or both at once for a rename.
#[derive(Clone)]
struct NameChange {
    remove: Option<String>,
    add: Option<(String, usize)>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        if let Some(name) = &self.remove {
            names.remove(name);
        }
        names.extend(self.add.clone());
    }

    fn is_in(&self, directory: &str) -> bool {
        self.remove.iter().chain(self.add.iter().map(|(name, _)| name)).any(|name| split(name).0 == directory)
    }
}

fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

#[derive(Clone, Default)]
struct Inode {
    /// What reads see.
    cached: Vec<u8>,
    durable_len: usize,
    /// The sectors that differ from the cache, by their number.
    stale: BTreeMap<usize, StaleSector>,
}

#[derive(Clone)]
struct StaleSector {
    /// What is on the platter.
    old: Vec<u8>,
    /// Whether a sync would write it.
    dirty: bool,
}

impl Inode {
    fn will_change(&mut self, start: usize, end: usize) {
        for sector in start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
            let old = self.cached.chunks(SECTOR_BYTES).nth(sector).unwrap_or_default();
            self.stale.entry(sector).or_insert_with(|| StaleSector { old: old.to_vec(), dirty: true }).dirty = true;
        }
    }

    fn cut_power(&mut self, rng: &mut fastrand::Rng, odds_of_loss: f32) {
        let len = if rng.f32() < odds_of_loss { self.durable_len } else { self.cached.len() };
        let current_len = self.cached.len();
        self.cached.resize(len, 0);
        for (sector, StaleSector { old, dirty }) in std::mem::take(&mut self.stale) {
            let cut_off = sector * SECTOR_BYTES + old.len() > current_len;
            if let Some(bytes) = self.cached.chunks_mut(SECTOR_BYTES).nth(sector)
                && (!dirty || cut_off || rng.f32() < odds_of_loss)
            {
                let old_len = old.len().min(bytes.len());
                bytes[..old_len].copy_from_slice(&old[..old_len]);
                bytes[old_len..].fill(0);
            }
        }
        self.durable_len = len;
    }
}

impl State {
    /// Counts one step that changes the disk.
    fn step(&mut self) -> io::Result<()> {
        match &mut self.armed {
            Some(ArmedFault { steps_left: 0, fault: Fault::Halt }) => self.halted = true,
            &mut Some(ArmedFault { steps_left: 0, fault: Fault::Error(kind) }) => {
                self.armed = None;
                return Err(kind.into());
            }
            Some(armed) => armed.steps_left -= 1,
            None => {}
        }
        if self.halted { Err(io::Error::other("halted")) } else { Ok(()) }
    }

    fn change_name(&mut self, change: NameChange) -> io::Result<()> {
        self.step()?;
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        self.names.values().map(|inode| self.inodes[inode].cached.len() as u64).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn inode_of(&self, name: &str) -> io::Result<usize> {
        Ok(*self.names.get(name).ok_or(io::ErrorKind::NotFound)?)
    }
}

impl SimulatedDisk {
    /// `meanwhile` runs before each read, write and sync of a file, in place of the other threads of a real broker.
    pub fn new(seed: u64, meanwhile: fn()) -> Self {
        let state = State { rng: fastrand::Rng::with_seed(seed), ..State::default() };
        Self { state: Arc::new(Mutex::new(state)), meanwhile }
    }

    /// Another disk in the same state, which no fault is armed on and nothing interrupts.
    pub fn duplicate(&self) -> Self {
        let state = State { armed: None, halted: false, ..self.state.lock().clone() };
        Self { state: Arc::new(Mutex::new(state)), meanwhile: || () }
    }

    /// The size of all its files.
    pub fn used_bytes(&self) -> u64 {
        self.state.lock().used_bytes()
    }

    /// From now on, its files cannot grow beyond this between them.
    pub fn limit_to(&self, bytes: u64) {
        self.state.lock().capacity = Some(bytes);
    }

    /// Lets `steps` more writes, syncs or name changes succeed, and then strikes.
    pub fn arm(&self, steps: u64, fault: Fault) {
        self.state.lock().armed = Some(ArmedFault { steps_left: steps, fault });
    }

    /// The process dies. The operating system keeps what was written, synced or not.
    pub fn kill_process(&self) {
        let mut state = self.state.lock();
        state.armed = None;
        state.halted = false;
        state.boot += 1;
    }

    /// The machine dies. Whatever was not synced may be lost.
    pub fn cut_power(&self) {
        self.kill_process();
        let state = &mut *self.state.lock();
        let odds_of_loss = [0.02, 0.5, 1.0][state.rng.usize(..3)];
        for change in state.unsynced_names.drain(..) {
            if state.rng.f32() >= odds_of_loss {
                change.apply(&mut state.durable_names);
            }
        }
        state.names = state.durable_names.clone();
        state.inodes.retain(|number, _| state.names.values().any(|named| named == number));
        state.inodes.values_mut().for_each(|inode| inode.cut_power(&mut state.rng, odds_of_loss));
    }

    /// Makes syncs of the files whose names start with `prefix` do nothing, to show that a test can fail.
    pub fn skip_file_syncs(&self, prefix: &str) {
        self.state.lock().skip_file_syncs = Some(prefix.into());
    }

    /// Makes directory syncs do nothing, to show that a test can fail.
    pub fn skip_directory_syncs(&self) {
        self.state.lock().skip_directory_syncs = true;
    }
}

impl Disk for SimulatedDisk {
    fn root(&self) -> &Path {
        Path::new("simulated")
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn File>> {
        let mut state = self.state.lock();
        if create && !state.names.contains_key(name) {
            let inode = state.next_inode;
            state.change_name(NameChange { remove: None, add: Some((name.into(), inode)) })?;
            state.inodes.insert(inode, Inode::default());
            state.next_inode += 1;
        }
        let skip_syncs = state.skip_file_syncs.as_ref().is_some_and(|prefix| name.starts_with(prefix));
        Ok(Box::new(SimulatedFile { disk: self.clone(), inode: state.inode_of(name)?, boot: state.boot, skip_syncs }))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state.lock();
        state.inode_of(name)?;
        state.change_name(NameChange { remove: Some(name.into()), add: None })
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state.lock();
        let add = Some((to.into(), state.inode_of(from)?));
        state.change_name(NameChange { remove: Some(from.into()), add })
    }

    fn create_directory(&self, _name: &str) -> io::Result<()> {
        self.state.lock().step()
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let state = self.state.lock();
        let entries = state.names.keys().map(|name| split(name));
        Ok(entries.filter(|(parent, _)| *parent == directory).map(|(_, file)| file.into()).collect())
    }

    fn sync_directory(&self, name: &str) -> io::Result<()> {
        let state = &mut *self.state.lock();
        state.step()?;
        if !state.skip_directory_syncs {
            for change in state.unsynced_names.extract_if(.., |change| change.is_in(name)) {
                change.apply(&mut state.durable_names);
            }
        }
        Ok(())
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.state.lock().free_bytes())
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: usize,
    boot: u64,
    skip_syncs: bool,
}

impl SimulatedFile {
    fn state(&self) -> io::Result<MutexGuard<'_, State>> {
        (self.disk.meanwhile)();
        let state = self.disk.state.lock();
        if state.boot == self.boot { Ok(state) } else { Err(io::Error::other("the process is dead")) }
    }

    fn require_room_for(&self, len: u64) -> io::Result<()> {
        let state = self.disk.state.lock();
        let growth = state.inodes.get(&self.inode).map_or(0, |inode| len.saturating_sub(inode.cached.len() as u64));
        if growth > state.free_bytes() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    /// Runs `change`, which is told whether this step is the one that fails.
    fn step(&self, change: impl FnOnce(&mut Inode, Option<&mut fastrand::Rng>)) -> io::Result<()> {
        let state = &mut *self.state()?;
        let was_halted = state.halted;
        let result = state.step();
        if !was_halted {
            change(state.inodes.get_mut(&self.inode).expect("open"), result.is_err().then_some(&mut state.rng));
        }
        result
    }
}

impl File for SimulatedFile {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let state = self.state()?;
        let bytes = state.inodes[&self.inode].cached.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.require_room_for(offset + bytes.len() as u64)?;
        self.step(|inode, failing| {
            let written = failing.map_or(bytes.len(), |rng| rng.usize(..=bytes.len()));
            let start = offset as usize;
            let end = start + written;
            inode.will_change(start, end);
            if inode.cached.len() < end {
                inode.cached.extend_from_slice(&vec![0; end - inode.cached.len()]);
            }
            inode.cached[start..end].copy_from_slice(&bytes[..written]);
        })
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.state()?.inodes[&self.inode].cached.len() as u64)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.require_room_for(size)?;
        self.step(|inode, failing| match (size as usize).checked_sub(inode.cached.len()) {
            _ if failing.is_some() => {}
            Some(growth) => inode.cached.extend_from_slice(&vec![0; growth]),
            None => {
                inode.will_change(size as usize, inode.cached.len());
                inode.cached.truncate(size as usize);
            }
        })
    }

    fn start_sync(&self) -> io::Result<()> {
        self.step(|_, _| {})
    }

    fn sync(&self) -> io::Result<()> {
        let halting = matches!(self.state()?.armed, Some(ArmedFault { steps_left: 0, fault: Fault::Halt }));
        self.step(|inode, failing| match failing {
            _ if self.skip_syncs || halting => {}
            Some(_) => inode.stale.values_mut().for_each(|sector| sector.dirty = false),
            None => {
                inode.stale.retain(|_, sector| !sector.dirty);
                inode.durable_len = inode.cached.len();
            }
        })
    }
}
