//! Moves entries between memory and segments. A log is locked to plan and to record a move, never during it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::error::Result;
use crate::layout::keep_damaged;
use crate::log::{Log, LogRef};
use crate::memory::Pool;
use crate::segment::{Chunk, ReadPlan};
use crate::store::Shared;
use crate::{Store, give_way};

/// Spilling this many generations' worth brings on a checkpoint, to delete the segments that have drained.
const GENERATIONS_SPILLED_PER_CHECKPOINT: u64 = 4;

pub(crate) enum ReadJob {
    /// Whatever the log needs most by the time its turn comes.
    Refill(LogRef),
    Scan(LogRef, ReadPlan, Arc<Mutex<Option<Chunk>>>),
}

impl Store {
    /// Brings memory back within its budget, starting with the logs that hold the most.
    pub fn spill(&self) -> Result<()> {
        let shared = &*self.0;
        let logs = std::mem::take(&mut *shared.resident.lock());
        let mut logs: Vec<_> = logs.into_iter().filter_map(|log| Some((log.visit(Log::reprice)??, log))).collect();
        logs.sort_by_key(|((_, bytes), _)| Reverse(*bytes));
        shared.resident.lock().extend(logs.iter().map(|(_, log)| log.clone()));
        shared.release_held();

        for pool in [Pool::Waiting, Pool::Flowing] {
            let budget = shared.budget(pool);
            if budget.room() >= 0 {
                continue;
            }
            let candidates = || logs.iter().filter(|((its_pool, _), _)| *its_pool == pool);
            for ((_, bytes), log) in candidates().take_while(|_| !budget.is_comfortable()) {
                // Bounded, or one busy log would keep the others waiting for ever.
                for _ in 0..=bytes / shared.config.chunk_bytes {
                    let wrote = shared.write_chunk(log, u64::MAX)?;
                    log.visit(Log::evict_written);
                    shared.release_held();
                    if !wrote || budget.is_comfortable() {
                        break;
                    }
                }
            }
            // What has been read ahead goes last, because it is about to be needed.
            for (_, log) in candidates().take_while(|_| budget.room() < 0) {
                log.visit(Log::evict_head);
            }
            if budget.room() < 0 {
                shared.spill_wanted.raise();
            }
        }
        shared.release_held();
        if shared.has_spilled_much() {
            shared.checkpoint_wanted.raise();
        }
        Ok(())
    }

    /// Serves one request to read from a segment. Returns whether there was one.
    pub fn load(&self) -> Result<bool> {
        let shared = &*self.0;
        let Some(job) = shared.reads.lock().pop_front() else { return Ok(false) };
        match job {
            ReadJob::Refill(log) => {
                if let Some((plan, purpose)) = log.visit(Log::plan_refill).flatten() {
                    let chunk = shared.read_chunk(&log, &plan)?;
                    log.visit(|log| log.refill(&plan, purpose, chunk));
                }
            }
            ReadJob::Scan(log, plan, slot) => {
                let chunk = shared.read_chunk(&log, &plan)?;
                *slot.lock() = Some(chunk);
                log.visit(|_| ());
            }
        }
        Ok(true)
    }
}

impl Shared {
    pub(crate) fn has_spilled_much(&self) -> bool {
        self.spilled_bytes.load(Relaxed) >= GENERATIONS_SPILLED_PER_CHECKPOINT * self.config.generation_bytes
    }

    /// Writes some of the unwritten entries below `end` to a segment. Returns whether there were any.
    ///
    /// Nothing depends on these bytes until a checkpoint has synced them, so a failure can be retried.
    pub(crate) fn write_chunk(&self, log: &LogRef, end: u64) -> Result<bool> {
        let mut writer = self.segment_writer.lock();
        let Some((segment, records)) = log.visit(|log| log.plan_write(end)).flatten() else { return Ok(false) };
        writer.write(segment, &records)?;
        let bytes = records.last().expect("a plan has records").end() - records[0].offset;
        self.spilled_bytes.fetch_add(bytes.into(), Relaxed);
        log.visit(|log| log.record_write(&records));
        drop(writer);
        if bytes as usize >= self.config.chunk_bytes / 2 {
            give_way();
        }
        Ok(true)
    }

    fn read_chunk(&self, log: &LogRef, plan: &ReadPlan) -> Result<Chunk> {
        let chunk = self.segment_reader.lock().read(plan)?;
        self.report_damage(log, plan, &chunk)?;
        Ok(chunk)
    }

    /// Logs any damage in the chunk, and keeps a copy of its file.
    pub(crate) fn report_damage(&self, log: &LogRef, plan: &ReadPlan, chunk: &Chunk) -> Result<()> {
        // A segment that was deleted during the read is missing for a good reason.
        if !chunk.damage.is_empty() && log.visit(|log| log.note_damage(plan.segment)) == Some(true) {
            for damage in &chunk.damage {
                tracing::error!(%damage, "messages are lost; a copy of the file is kept in the folder `damaged`");
            }
            // Segment ids can recur after a restart; a log's sequence numbers on disk cannot.
            let label = format!("{}.log-{}.from-{}", plan.segment.file_name(), log.id.0, plan.seqs.start);
            self.unless_failed(|| keep_damaged(&self.directory, &plan.segment.path(), &label))?;
        }
        Ok(())
    }
}
