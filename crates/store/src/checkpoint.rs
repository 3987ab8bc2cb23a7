//! Checkpoints, which free the journal and the segments that are no longer needed.
//!
//! A checkpoint begins by starting a new journal generation. It ends when everything that the older generation
//! recorded, and that is still live, is in synced segments and in the catalog. Logs carry on meanwhile, so a snapshot
//! may reflect some of the new generation too. That is safe because replay is idempotent, and because the journal is
//! synced before the commit: a snapshot is never ahead of it, and so never holds half of an atomic group.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::Store;
use crate::catalog::{Catalog, Meta};
use crate::error::Result;
use crate::journal::file::Kind;
use crate::layout::{SEGMENTS, tend_reserve};
use crate::log::{Log, LogRef};
use crate::segment::{RECORD_HEADER_BYTES, SegmentId};
use crate::store::Shared;

pub(crate) struct Checkpointer {
    pub(crate) catalog: Catalog,
    /// As last committed.
    pub(crate) meta: Meta,
}

impl Store {
    /// Starts a new generation, unless a checkpoint has begun already. The longer the wait before
    /// [`Store::checkpoint`], the more of the old one is settled and need never be written again.
    pub fn begin_checkpoint(&self) -> Result<()> {
        let checkpointer = self.0.checkpointer.lock();
        tend_reserve(&self.0.directory, self.0.config.generation_bytes / 8)?;
        if self.0.journal.generation() == checkpointer.meta.generation {
            self.0.flush(Kind::Closing)?;
        }
        Ok(())
    }

    /// Begins a checkpoint if need be, and finishes it.
    pub fn checkpoint(&self) -> Result<()> {
        self.begin_checkpoint()?;
        let shared = &*self.0;
        let mut checkpointer = shared.checkpointer.lock();
        let generation = shared.journal.generation();
        shared.spilled_bytes.store(0, Relaxed);

        let logs = std::mem::take(&mut *shared.dirty.lock());
        if let Err(error) = logs.iter().try_for_each(|log| shared.write_out(log, generation)) {
            shared.dirty.lock().extend(logs);
            return Err(error);
        }
        shared.unless_failed(|| shared.commit(&mut checkpointer, &logs, generation))?;
        shared.release_held();
        Ok(())
    }
}

impl Shared {
    pub(crate) fn checkpoint_is_begun(&self) -> bool {
        self.checkpointer.lock().meta.generation < self.journal.generation()
    }

    pub(crate) fn checkpoint_has_work(&self) -> bool {
        let has_dead = {
            let graveyard = self.graveyard.lock();
            !graveyard.logs.is_empty() || !graveyard.segments.is_empty()
        };
        has_dead || !self.dirty.lock().is_empty() || self.journal.has_changes()
    }

    /// Writes the entries that only the old generation holds, and rewrites segments that a few stragglers pin.
    fn write_out(&self, log: &LogRef, generation: u64) -> Result<()> {
        let Some((end, sparse)) = log.visit(|log| (log.checkpoint_end(generation), log.sparse_segments())) else {
            return Ok(());
        };
        while end > 0 && self.write_chunk(log, end)? {}
        sparse.into_iter().try_for_each(|segment| self.rewrite(log, segment))
    }

    fn rewrite(&self, log: &LogRef, segment: SegmentId) -> Result<()> {
        let mut files = self.segment_writer.lock();
        let Some((mut plan, is_live)) = log.visit(|log| log.plan_rewrite(segment)).flatten() else { return Ok(()) };
        let replacement = self.allocate_segment_id();
        let (mut moved, mut len) = (Vec::new(), 0);
        let mut copy = || {
            while let Some(mut chunk) = files.read_on(&mut plan)? {
                if !chunk.damage.is_empty() {
                    return self.report_damage(log, &plan, &chunk).map(|()| false);
                }
                chunk.records.retain(&is_live);
                for record in &mut chunk.records {
                    record.offset = len;
                    len += (RECORD_HEADER_BYTES + record.payload.stored().len()) as u32;
                    moved.push((record.seq, record.offset));
                }
                files.write(replacement, &chunk.records)?;
            }
            Ok(true)
        };
        let copied = copy();
        let replaced = matches!(copied, Ok(true))
            && log.visit(|log| log.record_rewrite(segment, replacement, len, &moved)).unwrap_or(false);
        if !replaced {
            self.graveyard.lock().segments.push(replacement);
        }
        copied.map(drop)
    }

    fn commit(&self, checkpointer: &mut Checkpointer, logs: &[LogRef], generation: u64) -> Result<()> {
        let (mut snapshots, mut unsynced, mut dead, mut open_files) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for log in logs {
            // With the writer locked, no write is in progress.
            let (mut writer, unsynced_before) = (self.segment_writer.lock(), unsynced.len());
            let snapshot = log.visit(|log: &mut Log| log.snapshot(generation, &mut unsynced, &mut dead));
            snapshots.extend(snapshot.flatten().map(|snapshot| (log.id, Some(snapshot))));
            open_files.extend(writer.take_syncing(&unsynced[unsynced_before..]));
        }
        let graveyard = {
            let mut writer = self.segment_writer.lock();
            let mut graveyard = std::mem::take(&mut *self.graveyard.lock());
            dead.append(&mut graveyard.segments);
            drop(writer.take_syncing(&dead));
            graveyard
        };
        snapshots.extend(graveyard.logs.into_iter().map(|id| (id, None)));
        let changes = self.journal.take_changes();

        if !unsynced.is_empty() {
            self.directory.sync_files(unsynced.into_iter().map(SegmentId::path))?;
            // A new file can vanish in a power cut until its directory entry is synced too.
            self.directory.sync_directory(SEGMENTS)?;
        }
        drop(open_files);
        self.flush(Kind::Ordinary)?;
        let meta = Meta { generation, next_log_id: self.next_log_id.load(Relaxed), ..checkpointer.meta };
        checkpointer.catalog.commit(&meta, changes, snapshots)?;
        checkpointer.meta = meta;

        self.journal.trim_free_file()?;
        if self.backups.load(SeqCst) > 0 {
            self.graveyard.lock().segments.append(&mut dead);
        }
        dead.into_iter().try_for_each(|segment| self.directory.remove(&segment.path()))
    }

    pub(crate) fn allocate_segment_id(&self) -> SegmentId {
        SegmentId(self.next_segment_id.fetch_add(1, Relaxed))
    }
}
