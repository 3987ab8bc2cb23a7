//! A directory of the operating system, locked for as long as it is open.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Disk, File, context};
use crate::StoreError;

/// A directory of the operating system. No other process can open it as a store meanwhile.
pub struct RealDisk {
    root: PathBuf,
    /// Carries the lock. Locking the directory itself leaves no file behind, and the kernel lets go on any exit.
    directory: fs::File,
}

impl RealDisk {
    /// Opens `root`, first creating it, private to its owner, if need be.
    pub fn create(root: &Path) -> Result<Self, StoreError> {
        let create = || {
            let root = std::path::absolute(root)?;
            let missing = root.ancestors().take_while(|ancestor| !ancestor.exists()).count();
            DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
            root.ancestors().skip(1).take(missing).try_for_each(|parent| fs::File::open(parent)?.sync_all())
        };
        context(create(), "create the data directory", || root.into())?;
        Self::open(root)
    }

    /// Opens and locks `root`, which must exist.
    pub fn open(root: &Path) -> Result<Self, StoreError> {
        let directory = context(fs::File::open(root), "open the data directory", || root.into())?;
        match directory.try_lock() {
            Ok(()) => Ok(Self { root: root.into(), directory }),
            Err(TryLockError::WouldBlock) => Err(StoreError::InUse(root.into())),
            Err(TryLockError::Error(error)) => context(Err(error), "lock", || root.into()),
        }
    }
}

impl Disk for RealDisk {
    fn root(&self) -> &Path {
        &self.root
    }

    fn open(&self, name: &str, create: bool) -> io::Result<Box<dyn File>> {
        let file = OpenOptions::new().read(true).write(true).create(create).mode(0o600).open(self.root.join(name))?;
        Ok(Box::new(file))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(name))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn create_directory(&self, name: &str) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.root.join(name))
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        fs::read_dir(self.root.join(directory))?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn sync_directory(&self, name: &str) -> io::Result<()> {
        fs::File::open(self.root.join(name))?.sync_all()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let statistics = rustix::fs::fstatvfs(&self.directory)?;
        Ok(statistics.f_bavail * statistics.f_frsize)
    }

    /// `syncfs` waits as `fsync` on each file would, and reports failed write-back since Linux 5.8.
    #[cfg(target_os = "linux")]
    fn sync_everything(&self) -> Option<io::Result<()>> {
        Some(rustix::fs::syncfs(&self.directory).map_err(io::Error::from))
    }
}

impl File for fs::File {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    #[cfg(target_os = "linux")]
    fn allocate(&self, size: u64) -> io::Result<()> {
        match rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, size) {
            Err(rustix::io::Errno::OPNOTSUPP) => self.set_len(size),
            other => Ok(other?),
        }
    }

    #[cfg(target_os = "linux")]
    fn will_read(&self, stretch: std::ops::Range<u64>) {
        let len = std::num::NonZero::new(stretch.end - stretch.start);
        let _ = rustix::fs::fadvise(self, stretch.start, len, rustix::fs::Advice::WillNeed);
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    /// As it does not wait, it leaves any failure of the write-back for the sync to report.
    #[cfg(target_os = "linux")]
    #[expect(unsafe_code, reason = "neither std nor rustix has this call")]
    fn start_sync(&self) -> io::Result<()> {
        use std::os::fd::AsRawFd;
        // SAFETY: it takes no pointer, and the descriptor is open for as long as `self` is.
        let status = unsafe { libc::sync_file_range(self.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        match (status != 0).then(io::Error::last_os_error) {
            Some(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
            _ => Ok(()),
        }
    }
}
