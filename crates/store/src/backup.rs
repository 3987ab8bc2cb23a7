//! A consistent copy of a running store: a checkpoint, the segments that it names, and the journal since.

use std::sync::Arc;

use crate::disk::Directory;
use crate::error::Result;
use crate::layout::{self, CATALOG, JOURNALS, SEGMENTS};
use crate::log::Replay;
use crate::shared::Shared;
use crate::{Disk, StoreError};

const COPY_BYTES: u64 = 1 << 20;
const WHOLE_FILE: u64 = u64::MAX;

/// See [`Store::back_up`](crate::Store::back_up).
pub(crate) fn back_up(shared: &Shared, target: Arc<dyn Disk>) -> Result<u64> {
    let target = Directory(target);
    if !target.list("")?.is_empty() {
        return Err(StoreError::NotEmpty(target.path("")));
    }
    shared.agenda.keeping_segments(|| copy_store(shared, &target))
}

fn copy_store(shared: &Shared, target: &Directory) -> Result<u64> {
    target.create_directory(SEGMENTS)?;
    let mut copier = Copier { source: &shared.directory, target, copied_bytes: 0 };

    // While this is locked, the catalog does not change and neither journal file is reused.
    let checkpointer = shared.checkpointer.lock();
    shared.flush_open_records()?;
    let end = shared.journal.synced_place()?;
    copier.copy(CATALOG, WHOLE_FILE, Rest::CutOff)?;
    copier.copy(JOURNALS[end.file_index()], end.offset, Rest::Zeros)?;
    let needs_previous_generation = checkpointer.meta.generation < end.generation;
    let other_len = if needs_previous_generation { WHOLE_FILE } else { 0 };
    copier.copy(JOURNALS[end.other_file_index()], other_len, Rest::Zeros)?;
    let logs: Vec<_> = checkpointer.catalog.read()?.logs.into_values().map(Replay::new).collect();
    drop(checkpointer);

    let mut names = Vec::new();
    for segment in logs.iter().flat_map(Replay::segments) {
        let name = segment.id.path();
        copier.copy(&name, segment.len.into(), Rest::CutOff)?;
        names.push(name);
    }
    names.extend([CATALOG, JOURNALS[0], JOURNALS[1]].map(String::from));
    target.sync_files(names.into_iter())?;
    target.sync_directory(SEGMENTS)?;
    // Last, so that a broker refuses to start from a backup that was cut short.
    layout::write_format(target)?;
    Ok(copier.copied_bytes)
}

/// What becomes of the part of a file that is not copied.
enum Rest {
    CutOff,
    /// For a journal, which counts as damaged if it is shorter than it was.
    Zeros,
}

struct Copier<'a> {
    source: &'a Directory,
    target: &'a Directory,
    copied_bytes: u64,
}

impl Copier<'_> {
    /// Copies the first `len` bytes of a file, or as many as there are.
    fn copy(&mut self, name: &str, len: u64, rest: Rest) -> Result<()> {
        let from = self.source.open_required(name)?;
        let to = self.target.open_or_create(name)?;
        let size = from.size()?;
        let len = len.min(size);
        let mut buffer = Vec::new();
        for offset in (0..len).step_by(COPY_BYTES as usize) {
            to.write(from.read(&mut buffer, offset, COPY_BYTES.min(len - offset) as usize)?, offset)?;
        }
        self.copied_bytes += len;
        to.resize(match rest {
            Rest::CutOff => len,
            Rest::Zeros => size,
        })
    }
}
