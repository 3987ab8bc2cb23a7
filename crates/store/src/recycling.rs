//! Where the journal's next file comes from, and what becomes of those that a checkpoint has freed.
//!
//! Overwriting blocks that a file has already spares each sync a write of metadata. So a free file is renamed and used
//! again. That also lets the journal go on when the disk is full.

use crate::error::Result;
use crate::journal::file::{BLOCK_BYTES, FileNumber, Place, padded};
use crate::journal::writer::ReadyFile;
use crate::layout::JOURNAL;
use crate::shared::Shared;

/// Makes the file that follows the one which is written up to `end`.
pub(crate) fn prepare_file(shared: &Shared, end: Place) -> Result<ReadyFile> {
    let Shared { directory, journal_files, space, .. } = shared;
    let number = end.file.next();
    let reuse = || {
        for free in journal_files.free() {
            if directory.open_if_present(&free.path())?.is_some() {
                directory.remove(&free.rewritten_path())?;
                directory.rename(&free.path(), &number.path())?;
                journal_files.forget(free);
                break;
            }
        }
        Result::<()>::Ok(())
    };
    // It may be there already, from a try that failed.
    if directory.open_if_present(&number.path())?.is_none() {
        shared.agenda.unless_backing_up(reuse).transpose()?;
    }
    let handle = directory.open_or_create(&number.path())?;
    journal_files.add([number]);
    let used_len = handle.size()? / BLOCK_BYTES * BLOCK_BYTES;
    // The next generation is likely to be like the last. Growing here keeps that out of the way of confirms.
    let wanted = end.offset.min(shared.config.generation_bytes) + space.reserve_bytes();
    let len = padded(wanted.min(space.measure()? / 4)).max(used_len).max(2 * BLOCK_BYTES);
    if len > used_len {
        handle.allocate(len)?;
    }
    shared.failure.guard(|| handle.sync().and_then(|()| directory.sync_directory(JOURNAL)))?;
    Ok(ReadyFile { handle, len, used_len })
}

/// Call this after a checkpoint, with the file that it has `retired`. Keeps a free file or two for reuse, and deletes the rest.
pub(crate) fn free_files(shared: &Shared, retired: Option<FileNumber>, is_busy: bool) -> Result<()> {
    let Shared { directory, journal_files, space, config, .. } = shared;
    space.measure()?;
    let (mut to_keep, most_len) = match space.is_low() {
        true => (1, padded(space.reserve_bytes()).max(2 * BLOCK_BYTES)),
        false => (1 + usize::from(is_busy), 2 * config.generation_bytes),
    };
    for free in journal_files.free() {
        if let Some(file) = directory.open_if_present(&free.path())?.filter(|_| to_keep > 0) {
            to_keep -= 1;
            if file.size()? > most_len {
                file.resize(most_len)?;
            }
        } else {
            directory.remove(&free.path())?;
            directory.remove(&free.rewritten_path())?;
            journal_files.forget(free);
        }
    }
    retired.filter(|file| journal_files.is_referred_to(*file)).map_or(Ok(()), |file| cut_to_size(shared, file))
}

/// Gives back the room behind a file's last batch.
fn cut_to_size(shared: &Shared, file: FileNumber) -> Result<()> {
    let Some(end) = shared.journal.end_of(file) else { return Ok(()) };
    shared.directory.open_if_present(&file.path())?.map_or(Ok(()), |handle| handle.resize(end))
}
