//! The little that the store needs of a file system, so that tests can put a faulty disk underneath.

pub(crate) mod real;
#[cfg(any(test, feature = "simulation"))]
pub(crate) mod simulated;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::Result;
use crate::{Damage, Gather, StoreError};

/// A directory tree. Names are relative to its root, which is `""`.
///
/// Nothing is durable until it is synced: a file's bytes and length by [`File::sync`], its name by
/// [`Disk::sync_directory`].
pub trait Disk: Send + Sync {
    /// Where the tree is, for messages.
    fn root(&self) -> &Path;
    /// Opens a file to read and write. With `create`, a missing one is made.
    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn File>>;
    /// Deletes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Renames a file, replacing any that has the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Succeeds if the directory exists already.
    fn create_directory(&self, name: &str) -> io::Result<()>;
    /// The names of the files in a directory, without the directory's own.
    fn list(&self, directory: &str) -> io::Result<Vec<String>>;
    /// Makes the names in a directory durable.
    fn sync_directory(&self, name: &str) -> io::Result<()>;
    /// The space that is left.
    fn free_bytes(&self) -> io::Result<u64>;

    /// Syncs every file in the tree at once, or returns `None` where that cannot be done.
    fn sync_everything(&self) -> Option<io::Result<()>> {
        None
    }
}

/// An open file of a [`Disk`].
pub trait File: Send + Sync {
    /// Fills `buffer` from `offset`, or fails.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Writes all of `bytes` at `offset`. After a failure, some may have been written.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// The length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Cuts the file short, or extends it with zeros.
    fn resize(&self, size: u64) -> io::Result<()>;
    /// Extends the file with zeros, and sets space aside for them without writing any, where that can be done.
    fn allocate(&self, size: u64) -> io::Result<()> {
        self.resize(size)
    }
    /// Makes the file's bytes and length durable.
    fn sync(&self) -> io::Result<()>;

    /// Starts sending what has been written to the disk, without waiting. It promises nothing, but shortens a later
    /// sync.
    fn start_sync(&self) -> io::Result<()> {
        Ok(())
    }

    /// Starts fetching a stretch from the disk, without waiting.
    fn will_read(&self, _stretch: Range<u64>) {}
}

/// A [`Disk`] whose errors carry the operation and the path.
#[derive(Clone)]
pub(crate) struct Directory(pub(crate) Arc<dyn Disk>);

pub(crate) struct Handle {
    pub(crate) file: Box<dyn File>,
    path: PathBuf,
}

pub(crate) fn context<T>(result: io::Result<T>, operation: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T> {
    result.map_err(|source| StoreError::Io { operation, path: path(), source })
}

/// The error for a write that is not tried, because it would take the last of the disk.
fn out_of_space(path: PathBuf) -> StoreError {
    StoreError::Io { operation: "add to", path, source: io::ErrorKind::StorageFull.into() }
}

impl Directory {
    /// Past this many files, one sync of the file system is quicker than one for each.
    const MANY_FILES: usize = 64;

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.root().join(name)
    }

    pub(crate) fn damage(&self, name: &str, offset: u64, problem: impl ToString) -> Damage {
        Damage { path: self.path(name), offset, problem: problem.to_string() }
    }

    pub(crate) fn out_of_space(&self, name: &str) -> StoreError {
        out_of_space(self.path(name))
    }

    fn handle(&self, name: &str, create: bool) -> Result<Handle> {
        let file = context(self.0.open(name, create), "open", || self.path(name))?;
        Ok(Handle { file, path: self.path(name) })
    }

    pub(crate) fn open(&self, name: &str) -> Result<Handle> {
        self.handle(name, false)
    }

    pub(crate) fn open_if_present(&self, name: &str) -> Result<Option<Handle>> {
        match self.open(name) {
            Err(error) if error.is(io::ErrorKind::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }

    /// For a file whose absence is damage.
    pub(crate) fn open_required(&self, name: &str) -> Result<Handle> {
        Ok(self.open_if_present(name)?.ok_or_else(|| self.damage(name, 0, "the file is missing"))?)
    }

    pub(crate) fn open_or_create(&self, name: &str) -> Result<Handle> {
        self.handle(name, true)
    }

    /// Creates or overwrites a file, and syncs its contents.
    pub(crate) fn write_file(&self, name: &str, contents: &[u8]) -> Result<()> {
        let file = self.open_or_create(name)?;
        file.resize(0)?;
        file.write(contents, 0)?;
        file.sync()
    }

    /// Succeeds if the file is gone already.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        match self.0.remove(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => context(other, "remove", || self.path(name)),
        }
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        context(self.0.rename(from, to), "rename", || self.path(from))
    }

    pub(crate) fn create_directory(&self, name: &str) -> Result<()> {
        context(self.0.create_directory(name), "create", || self.path(name))
    }

    pub(crate) fn list(&self, name: &str) -> Result<Vec<String>> {
        context(self.0.list(name), "list", || self.path(name))
    }

    pub(crate) fn sync_directory(&self, name: &str) -> Result<()> {
        context(self.0.sync_directory(name), "sync", || self.path(name))
    }

    pub(crate) fn free_bytes(&self) -> Result<u64> {
        context(self.0.free_bytes(), "measure the free space of", || self.path(""))
    }

    pub(crate) fn sync_files(&self, mut names: impl ExactSizeIterator<Item = String>) -> Result<()> {
        if names.len() > Self::MANY_FILES
            && let Some(result) = self.0.sync_everything()
        {
            return context(result, "sync", || self.path(""));
        }
        // A file that has gone missing is reported as damage when it is read.
        names.try_for_each(|name| self.open_if_present(&name)?.map_or(Ok(()), |file| file.sync()))
    }
}

impl Handle {
    pub(crate) fn damage(&self, offset: u64, problem: impl ToString) -> Damage {
        Damage { path: self.path.clone(), offset, problem: problem.to_string() }
    }

    /// Reads into the front of `buffer`, which only ever grows, so that it is not cleared for each read.
    pub(crate) fn read<'a>(&self, buffer: &'a mut Vec<u8>, offset: u64, len: usize) -> Result<&'a [u8]> {
        if buffer.len() < len {
            *buffer = vec![0; len];
        }
        context(self.file.read_exact_at(&mut buffer[..len], offset), "read", || self.path.clone())?;
        Ok(&buffer[..len])
    }

    pub(crate) fn read_all(&self) -> Result<Vec<u8>> {
        let mut contents = Vec::new();
        self.read(&mut contents, 0, self.size()? as usize)?;
        Ok(contents)
    }

    pub(crate) fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        context(self.file.write_all_at(bytes, offset), "write", || self.path.clone())
    }

    /// In pieces, since the allocator would keep a large buffer's memory for a while.
    pub(crate) fn write_zeros(&self, range: Range<u64>) -> Result<()> {
        const PIECE_BYTES: u64 = 256 << 10;
        let zeros = vec![0; PIECE_BYTES.min(range.end - range.start) as usize];
        let mut offsets = range.clone().step_by(PIECE_BYTES as usize);
        offsets.try_for_each(|offset| self.write(&zeros[..PIECE_BYTES.min(range.end - offset) as usize], offset))
    }

    /// Copies its first `len` bytes, or as many as there are. Returns how many that were.
    pub(crate) fn copy_to(&self, target: &Self, len: u64) -> Result<u64> {
        const PIECE_BYTES: u64 = 1 << 20;
        let len = len.min(self.size()?);
        let mut buffer = Vec::new();
        for offset in (0..len).step_by(PIECE_BYTES as usize) {
            target.write(self.read(&mut buffer, offset, PIECE_BYTES.min(len - offset) as usize)?, offset)?;
        }
        Ok(len)
    }

    pub(crate) fn write_gathered(&self, gather: &Gather, mut offset: u64) -> Result<()> {
        for piece in gather.pieces() {
            self.write(piece, offset)?;
            offset += piece.len() as u64;
        }
        Ok(())
    }

    pub(crate) fn size(&self) -> Result<u64> {
        context(self.file.size(), "measure", || self.path.clone())
    }

    pub(crate) fn resize(&self, size: u64) -> Result<()> {
        context(self.file.resize(size), "resize", || self.path.clone())
    }

    pub(crate) fn allocate(&self, size: u64) -> Result<()> {
        context(self.file.allocate(size), "extend", || self.path.clone())
    }

    pub(crate) fn out_of_space(&self) -> StoreError {
        out_of_space(self.path.clone())
    }

    pub(crate) fn will_read(&self, stretch: Range<u64>) {
        self.file.will_read(stretch);
    }

    pub(crate) fn start_sync(&self) -> Result<()> {
        context(self.file.start_sync(), "write", || self.path.clone())
    }

    pub(crate) fn sync(&self) -> Result<()> {
        context(self.file.sync(), "sync", || self.path.clone())
    }
}
