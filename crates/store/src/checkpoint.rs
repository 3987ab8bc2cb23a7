//! Checkpoints, which shorten the replay at the next start, and free the files that are no longer needed.
//!
//! A checkpoint begins by starting a new journal generation. It ends when everything that the older generation
//! recorded, and that is still live, is in synced segments and in the catalog. Logs carry on meanwhile, so a snapshot
//! may reflect some of the new generation too. That is safe because replay is idempotent, and because the journal is
//! synced before the commit: a snapshot is never ahead of it, and so never has half of an atomic section.

use std::io::ErrorKind;

use crate::catalog::Meta;
use crate::error::Result;
use crate::journal::reader::Boundary;
use crate::journal::{Ending, Generation};
use crate::layout::SEGMENTS;
use crate::log::{CheckpointFiles, LogRef, Preparation, Replacement, Snapshot};
use crate::paging::{report_damage, write_chunk};
use crate::recycling;
use crate::segment::{SegmentId, SegmentReader, WritePlan};
use crate::shared::Shared;

pub(crate) struct Checkpointer {
    /// As last committed.
    pub(crate) meta: Meta,
    /// Where the new generation starts, if a checkpoint has begun and is not finished.
    pub(crate) begun_at: Option<Boundary>,
    /// Whether the generation before it was a full one, so that more files will soon be needed.
    was_busy: bool,
}

impl Checkpointer {
    pub(crate) fn new(meta: Meta) -> Self {
        Self { meta, begun_at: None, was_busy: false }
    }

    pub(crate) fn begin(&mut self, shared: &Shared) -> Result<()> {
        shared.space.tend_reserve()?;
        if self.begun_at.is_some() {
            return Ok(());
        }
        let Shared { journal, config, .. } = shared;
        self.was_busy = journal.generation_bytes() >= config.generation_bytes / 2;
        let place = journal.synced_place();
        let mut ending = Ending::Generation;
        if place.offset >= config.generation_bytes / 2 || journal.is_cramped() {
            match recycling::prepare_file(shared, place) {
                Ok(next) => ending = Ending::File(next),
                Err(error) if error.is(ErrorKind::StorageFull) => {}
                Err(error) => return Err(error),
            }
        }
        self.begun_at = Some(shared.flush(ending)?);
        Ok(())
    }

    /// No delivery follows one that `is_final`.
    pub(crate) fn finish(&mut self, shared: &Shared, is_final: bool) -> Result<()> {
        let Some(start) = self.begun_at else { return Ok(()) };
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
        let retired = Some(self.meta.start.place.file).filter(|file| *file < start.place.file);
        let dead = shared.failure.guard(|| self.commit(shared, &logs, start, is_final))?;
        shared.publishers.release();

        let deleted = shared.agenda.unless_backing_up(|| {
            dead.iter().try_for_each(|segment| shared.directory.remove(&segment.path()))?;
            recycling::free_files(shared, retired, self.was_busy)
        });
        if !matches!(deleted, Some(Ok(()))) {
            shared.agenda.discard(None, dead);
        }
        deleted.unwrap_or(Ok(()))
    }

    /// Returns the segments that are no longer needed.
    fn commit(&mut self, shared: &Shared, logs: &[LogRef], start: Boundary, is_final: bool) -> Result<Vec<SegmentId>> {
        let generation = shared.journal.generation();
        let mut update = shared.catalog.begin_update()?;
        let mut files = CheckpointFiles::default();
        let mut open_files = Vec::new();
        update.put_logs(logs.iter().filter_map(|log| {
            // With the writer locked, no write is in progress.
            let mut writer = shared.segments.writer.lock();
            let unsynced_before = files.unsynced.len();
            let snapshot = log.visit(|log| Snapshot::take(log, generation, is_final, &mut files)).flatten();
            open_files.extend(writer.take_syncing(&files.unsynced[unsynced_before..]));
            Some((log.id, snapshot?))
        }))?;
        let mut writer = shared.segments.writer.lock();
        let garbage = shared.agenda.take_garbage();
        files.dead.extend(garbage.segments);
        drop(writer.take_syncing(&files.dead));
        drop(writer);
        update.remove_logs(garbage.logs)?;
        update.define(shared.journal.take_changes())?;
        let meta = Meta { start, log_ids_end: shared.log_ids.put_on_record(&shared.journal), ..self.meta };

        if !files.unsynced.is_empty() {
            shared.directory.sync_files(files.unsynced.into_iter().map(SegmentId::path))?;
            // A new file can vanish in a power cut until its directory entry is synced too.
            shared.directory.sync_directory(SEGMENTS)?;
        }
        drop(open_files);
        shared.flush(Ending::Batch)?;
        shared.journal_files.note_checkpoint(update.commit(&meta)?, start.place.file);
        self.meta = meta;
        self.begun_at = None;
        Ok(files.dead)
    }
}

/// Writes the entries that are only in the old generation, and rewrites the segments that are mostly dead.
fn prepare(shared: &Shared, log: &LogRef, generation: Generation) -> Result<()> {
    let Some(preparation) = log.visit(|log| Preparation::of(log, generation)) else { return Ok(()) };
    if let Some(end) = preparation.write_below {
        while write_chunk(shared, log, end)? {}
    }
    let affordable = preparation.rewrite.into_iter().take_while(|_| !shared.space.is_gone());
    affordable.into_iter().try_for_each(|segment| rewrite(shared, log, segment))
}

/// Copies the live records of a segment to a new one, which takes its place. References stay references.
fn rewrite(shared: &Shared, log: &LogRef, segment: SegmentId) -> Result<()> {
    let mut writer = shared.segments.writer.lock();
    let Some(mut plan) = log.visit(|log| log.pager().plan_rewrite(segment)).flatten() else { return Ok(()) };
    let mut reader = SegmentReader::new(shared.directory.clone(), shared.salt, &shared.config);
    let mut replacement = Replacement::new(shared.segments.allocate_id());
    let mut copy_and_replace = || {
        loop {
            let mut chunk = reader.read_stored(&plan.read)?;
            if chunk.has_faults() {
                return report_damage(shared, log, &plan.read, &mut chunk).map(|()| false);
            }
            let has_more = plan.read.go_past(&chunk);
            chunk.records.retain(|record| !plan.dead.contains(record));
            let mut write =
                WritePlan { segment: replacement.id, len: replacement.len, inline: None, records: chunk.records };
            shared.space.note_written(writer.write(&mut write)? as u64);
            replacement.extend(&write);
            if !has_more {
                return Ok(log.visit(|log| log.pager().record_rewrite(segment, &replacement)).unwrap_or(false));
            }
        }
    };
    let replaced = copy_and_replace();
    if !matches!(replaced, Ok(true)) {
        shared.agenda.discard(None, [replacement.id]);
    }
    replaced.map(drop)
}
