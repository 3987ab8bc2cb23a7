//! Checkpoints, which free the journal and the segments that are no longer needed.
//!
//! A checkpoint begins by starting a new journal generation. It ends when everything that the older generation
//! recorded, and that is still live, is in synced segments and in the catalog. Logs carry on meanwhile, so a snapshot
//! may reflect some of the new generation too. That is safe because replay is idempotent, and because the journal is
//! synced before the commit: a snapshot is never ahead of it, and so never has half of an atomic section.

use crate::catalog::{Catalog, Meta};
use crate::error::Result;
use crate::journal::Journal;
use crate::journal::file::Kind;
use crate::layout::{SEGMENTS, tend_reserve};
use crate::log::{CheckpointFiles, LogRef, Preparation, Replacement, Snapshot};
use crate::paging::{report_damage, write_chunk};
use crate::segment::SegmentId;
use crate::shared::Shared;

pub(crate) struct Checkpointer {
    pub(crate) catalog: Catalog,
    /// As last committed.
    pub(crate) meta: Meta,
}

impl Checkpointer {
    /// Whether a checkpoint has begun and is not finished.
    pub(crate) fn has_begun(&self, journal: &Journal) -> bool {
        self.meta.generation < journal.generation()
    }

    pub(crate) fn begin(&self, shared: &Shared) -> Result<()> {
        tend_reserve(&shared.directory, shared.config.generation_bytes / 8)?;
        if !self.has_begun(&shared.journal) {
            shared.flush(Kind::Closing)?;
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self, shared: &Shared) -> Result<()> {
        let generation = shared.journal.generation();
        shared.segments.reset_spilled_bytes();

        let logs = shared.agenda.take_dirty();
        if let Err(error) = logs.iter().try_for_each(|log| prepare(shared, log, generation)) {
            // Nothing depends on what was written so far, so a later checkpoint can try again.
            for log in logs {
                shared.agenda.add_dirty(log);
            }
            return Err(error);
        }
        shared.failure.guard(|| self.commit(shared, &logs, generation))?;
        shared.publishers.release();
        Ok(())
    }

    fn commit(&mut self, shared: &Shared, logs: &[LogRef], generation: u64) -> Result<()> {
        let mut snapshots = Vec::new();
        let mut files = CheckpointFiles::default();
        let mut open_files = Vec::new();
        for log in logs {
            // With the writer locked, no write is in progress.
            let mut writer = shared.segments.writer.lock();
            let unsynced_before = files.unsynced.len();
            if let Some(snapshot) = log.visit(|log| Snapshot::take(log, generation, &mut files)).flatten() {
                snapshots.push((log.id, Some(snapshot)));
            }
            open_files.extend(writer.take_syncing(&files.unsynced[unsynced_before..]));
        }
        {
            let mut writer = shared.segments.writer.lock();
            let garbage = shared.agenda.take_garbage();
            snapshots.extend(garbage.logs.into_iter().map(|id| (id, None)));
            files.dead.extend(garbage.segments);
            drop(writer.take_syncing(&files.dead));
        }
        let changes = shared.journal.take_changes();

        if !files.unsynced.is_empty() {
            shared.directory.sync_files(files.unsynced.into_iter().map(SegmentId::path))?;
            // A new file can vanish in a power cut until its directory entry is synced too.
            shared.directory.sync_directory(SEGMENTS)?;
        }
        drop(open_files);
        shared.flush(Kind::Ordinary)?;
        let meta = Meta { generation, next_log_id: shared.logs.next_id(), ..self.meta };
        self.catalog.commit(&meta, changes, snapshots)?;
        self.meta = meta;

        shared.journal.trim_free_file()?;
        if !shared.agenda.may_delete_segments() {
            shared.agenda.discard(None, files.dead);
            return Ok(());
        }
        files.dead.into_iter().try_for_each(|segment| shared.directory.remove(&segment.path()))
    }
}

/// Writes the entries that are only in the old generation, and rewrites the segments that are mostly dead.
fn prepare(shared: &Shared, log: &LogRef, generation: u64) -> Result<()> {
    let Some(preparation) = log.visit(|log| Preparation::of(log, generation)) else { return Ok(()) };
    if let Some(end) = preparation.write_below {
        while write_chunk(shared, log, end)? {}
    }
    preparation.rewrite.into_iter().try_for_each(|segment| rewrite(shared, log, segment))
}

/// Copies the live records of a segment to a new one, which takes its place.
fn rewrite(shared: &Shared, log: &LogRef, segment: SegmentId) -> Result<()> {
    let mut files = shared.segments.writer.lock();
    let Some(mut plan) = log.visit(|log| log.pager().plan_rewrite(segment)).flatten() else { return Ok(()) };
    let mut replacement = Replacement::new(shared.segments.allocate_id());
    let mut copy_and_replace = || {
        while let Some(mut chunk) = files.read_on(&mut plan.read)? {
            if !chunk.damage.is_empty() {
                report_damage(shared, log, &plan.read, &chunk)?;
                return Ok(false);
            }
            chunk.records.retain(|record| !plan.dead.contains(record));
            for record in &mut chunk.records {
                replacement.place(record);
            }
            files.write(replacement.id, &chunk.records)?;
        }
        Ok(log.visit(|log| log.pager().record_rewrite(segment, &replacement)).unwrap_or(false))
    };
    let replaced = copy_and_replace();
    if !matches!(replaced, Ok(true)) {
        shared.agenda.discard(None, [replacement.id]);
    }
    replaced.map(drop)
}
