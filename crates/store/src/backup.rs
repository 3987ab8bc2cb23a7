//! A consistent copy of a running store: a checkpoint, the segments that it names, and the journal since.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crate::disk::{Directory, Handle};
use crate::error::Result;
use crate::layout::{self, CATALOG, JOURNALS, SEGMENTS};
use crate::log::Replay;
use crate::segment::SegmentId;
use crate::{Disk, Store, StoreError};

const COPY_BYTES: u64 = 1 << 20;

/// Copies the first `len` bytes, or as many as there are, and makes the copy `size` bytes long.
fn copy(from: &Handle, to: &Handle, len: u64, size: Option<u64>) -> Result<u64> {
    let (len, mut buffer) = (len.min(from.size()?), Vec::new());
    for offset in (0..len).step_by(COPY_BYTES as usize) {
        to.write(from.read(&mut buffer, offset, COPY_BYTES.min(len - offset) as usize)?, offset)?;
    }
    to.resize(size.unwrap_or(len))?;
    Ok(len)
}

impl Store {
    /// Writes a data directory to the empty `target` that holds all that was journalled before the call, as if the
    /// broker had crashed a moment later. Returns its size in bytes. Dead segments are not deleted meanwhile.
    pub fn back_up(&self, target: Arc<dyn Disk>) -> Result<u64> {
        let target = Directory(target);
        if !target.list("")?.is_empty() {
            return Err(StoreError::NotEmpty(target.path("")));
        }
        self.0.backups.fetch_add(1, SeqCst);
        let copied = self.copy_to(&target);
        self.0.backups.fetch_sub(1, SeqCst);
        copied
    }

    fn copy_to(&self, target: &Directory) -> Result<u64> {
        let (source, mut bytes) = (&self.0.directory, 0);
        target.create_directory(SEGMENTS)?;
        let mut copy_file = |name: &str, len: u64, keeps_size: bool| {
            let (from, to) = (source.open_required(name)?, target.open_or_create(name)?);
            bytes += copy(&from, &to, len, keeps_size.then(|| from.size()).transpose()?)?;
            Result::<()>::Ok(())
        };

        // While this is held, the catalog does not change and neither journal file is reused.
        let checkpointer = self.0.checkpointer.lock();
        self.flush()?;
        let (generation, end) = self.0.journal.synced_place()?;
        copy_file(CATALOG, u64::MAX, false)?;
        copy_file(JOURNALS[(generation % 2) as usize], end, true)?;
        let is_needed = checkpointer.meta.generation < generation;
        copy_file(JOURNALS[((generation + 1) % 2) as usize], if is_needed { u64::MAX } else { 0 }, true)?;
        let logs: Vec<_> = checkpointer.catalog.read()?.logs.into_values().map(Replay::new).collect();
        drop(checkpointer);

        let segments: Vec<_> = logs.iter().flat_map(Replay::segments).map(|segment| segment.read_plan(0, 0)).collect();
        segments.iter().try_for_each(|plan| copy_file(&plan.segment.path(), plan.segment_len.into(), false))?;
        let others = [CATALOG, JOURNALS[0], JOURNALS[1]].map(String::from);
        let names: Vec<_> = segments.iter().map(|plan| SegmentId::path(plan.segment)).chain(others).collect();
        target.sync_files(names.into_iter())?;
        target.sync_directory(SEGMENTS)?;
        // Last, so that a broker refuses to start from a backup that was cut short.
        layout::write_format(target)?;
        Ok(bytes)
    }
}
