//! How much room the disk has, and what the store does without when that is little.
//!
//! Space comes back only through consumers' acks and a checkpoint, which need a little themselves. So all else stops well
//! before the disk is full. In case another program fills it, some space is kept in a file, to be given up then.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Config;
use crate::disk::Directory;
use crate::error::Result;
use crate::layout::{CATALOG, RESERVE};

pub(crate) struct Space {
    directory: Directory,
    generation_bytes: u64,
    /// As last measured, less what has been written to segments since.
    free: AtomicU64,
    /// As last measured.
    catalog_bytes: AtomicU64,
    /// What transient payloads take on disk beyond their charge for memory, since each log writes its own copy.
    owed_copies: AtomicU64,
}

impl Space {
    pub(crate) fn new(directory: Directory, config: &Config) -> Self {
        Self {
            directory,
            generation_bytes: config.generation_bytes,
            free: u64::MAX.into(),
            catalog_bytes: 0.into(),
            owed_copies: 0.into(),
        }
    }

    /// Returns how many bytes are free.
    pub(crate) fn measure(&self) -> Result<u64> {
        self.directory.free_bytes().inspect(|free| self.free.store(*free, Relaxed))
    }

    pub(crate) fn note_written(&self, bytes: u64) {
        self.free.store(self.free.load(Relaxed).saturating_sub(bytes), Relaxed);
    }

    /// From here on, no body that is in the journal is copied.
    pub(crate) fn is_low(&self) -> bool {
        self.free.load(Relaxed) < 4 * self.generation_bytes
    }

    /// From here on, publishers are held whatever the disk alarm says.
    #[inline]
    pub(crate) fn is_nearly_gone(&self) -> bool {
        self.free.load(Relaxed) < self.generation_bytes
    }

    /// From here on, nothing is spilled, and references go in the catalog so that they need no new files.
    pub(crate) fn is_gone(&self) -> bool {
        self.free.load(Relaxed) < self.generation_bytes / 2
    }

    /// The unit in which room is set aside.
    pub(crate) fn reserve_bytes(&self) -> u64 {
        self.generation_bytes / 8
    }

    /// Whether a small batch of new bodies would leave the journal its floor.
    #[inline]
    pub(crate) fn has_room_for_moves(&self) -> bool {
        self.free.load(Relaxed) >= self.reserve_bytes() * 7 / 4 + self.catalog_bytes.load(Relaxed)
    }

    /// Whether copies of this size would leave enough for a checkpoint that makes none.
    pub(crate) fn has_room_for_copies(&self, bytes: u64) -> bool {
        self.free.load(Relaxed) >= bytes + 2 * self.reserve_bytes() + self.catalog_bytes.load(Relaxed)
    }

    /// Gives up the reserve if there is less than it holds. Returns how many bytes are free then.
    pub(crate) fn measure_with_reserve(&self) -> Result<u64> {
        let free = self.measure()?;
        if !self.is_low() || Some(free) >= self.size_of(RESERVE)? {
            return Ok(free);
        }
        self.directory.remove(RESERVE)?;
        self.measure()
    }

    /// Gives up the reserve if it is needed, and takes it back when there is plenty. It has a part for the journal, a
    /// part for the references of one generation, and room for the catalog to be written once more.
    pub(crate) fn tend_reserve(&self) -> Result<()> {
        self.catalog_bytes.store(self.size_of(CATALOG)?.unwrap_or(0), Relaxed);
        let bytes = 2 * self.reserve_bytes() + self.catalog_bytes.load(Relaxed);
        if self.measure_with_reserve()? > self.generation_bytes + 2 * bytes && self.size_of(RESERVE)? < Some(bytes) {
            self.directory.open_or_create(RESERVE)?.allocate(bytes)?;
        }
        Ok(())
    }

    fn size_of(&self, name: &str) -> Result<Option<u64>> {
        self.directory.open_if_present(name)?.map(|file| file.size()).transpose()
    }

    pub(crate) fn owed_copies(&self) -> u64 {
        self.owed_copies.load(Relaxed)
    }

    /// Replaces what one log owes.
    pub(crate) fn replace_owed(&self, old_bytes: usize, new_bytes: usize) {
        self.owed_copies.fetch_add((new_bytes as u64).wrapping_sub(old_bytes as u64), Relaxed);
    }
}
