//! A consistent copy of a running store: a checkpoint, the files that it needs, and the journal since.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::disk::{Directory, Handle};
use crate::error::Result;
use crate::journal::Ending;
use crate::journal::file::FileNumber;
use crate::layout::{self, CATALOG, FOLDERS};
use crate::shared::Shared;
use crate::{Disk, StoreError};

const WHOLE_FILE: u64 = u64::MAX;

/// See [`Store::back_up`](crate::Store::back_up).
pub(crate) fn back_up(shared: &Shared, target: Arc<dyn Disk>) -> Result<u64> {
    let target = Directory(target);
    if !target.list("")?.is_empty() {
        return Err(StoreError::NotEmpty(target.path("")));
    }
    shared.agenda.keeping_files(|| copy_store(shared, &target))
}

fn copy_store(shared: &Shared, target: &Directory) -> Result<u64> {
    FOLDERS.iter().try_for_each(|folder| target.create_directory(folder))?;
    let mut copier = Copier { source: &shared.directory, target, names: Vec::new(), copied_bytes: 0 };

    // While this is locked, the catalog does not change. No other file is deleted or rewritten until the end.
    let checkpointer = shared.checkpointer.lock();
    shared.flush(Ending::Batch)?;
    let (start, end) = (checkpointer.meta.start.place, shared.journal.synced_place());
    copier.copy(CATALOG.into(), WHOLE_FILE)?;
    let mut segments = BTreeMap::new();
    let mut referred_to = BTreeSet::new();
    shared.catalog.visit_rows(|row| {
        segments.extend(row.segment.file().map(|id| (id, row.segment.len)));
        referred_to.extend(row.segment.references.iter().map(|references| references.file));
    })?;
    drop(checkpointer);

    for file in (start.file.0..=end.file.0).map(FileNumber) {
        let copy = copier.copy(file.path(), if file == end.file { end.offset } else { WHOLE_FILE })?;
        // A journal file counts as damaged if it is shorter than it was.
        copy.resize(shared.directory.open(&file.path())?.size()?)?;
    }
    for file in referred_to.range(..start.file) {
        let is_rewritten = shared.directory.open_if_present(&file.path())?.is_none();
        // One that is missing had nothing live in it, or else is just as damaged in the copy.
        copier.copy_if_present(if is_rewritten { file.rewritten_path() } else { file.path() }, WHOLE_FILE)?;
    }
    segments.into_iter().try_for_each(|(id, len)| copier.copy_if_present(id.path(), len.into()))?;
    target.sync_files(copier.names.into_iter())?;
    FOLDERS.iter().try_for_each(|folder| target.sync_directory(folder))?;
    // Last, so that a broker refuses to start from a backup that was cut short.
    layout::write_format_of_copy(target)?;
    Ok(copier.copied_bytes)
}

struct Copier<'a> {
    source: &'a Directory,
    target: &'a Directory,
    /// Of the copies.
    names: Vec<String>,
    copied_bytes: u64,
}

impl Copier<'_> {
    fn copy_if_present(&mut self, name: String, len: u64) -> Result<()> {
        if self.source.open_if_present(&name)?.is_some() { self.copy(name, len).map(drop) } else { Ok(()) }
    }

    /// Copies the first `len` bytes of a file, or as many as there are.
    fn copy(&mut self, name: String, len: u64) -> Result<Handle> {
        let from = self.source.open_required(&name)?;
        let to = self.target.open_or_create(&name)?;
        self.copied_bytes += from.copy_to(&to, len)?;
        self.names.push(name);
        Ok(to)
    }
}
