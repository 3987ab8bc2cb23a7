//! Moves entries between memory and segments. A log is locked to plan and to record a move, never during it.

use std::cmp::Reverse;

use crate::error::Result;
use crate::layout::keep_damaged;
use crate::log::LogRef;
use crate::memory::{Pool, PoolCharge};
use crate::reads::{Read, ReadJob, ReadPurpose};
use crate::segment::{Chunk, ReadPlan, TooLarge};
use crate::shared::Shared;
use crate::{Charge, LARGE_MESSAGE_BYTES, MemoryUse, Sequence, give_way};

/// A log that has payloads in memory.
struct Candidate {
    log: LogRef,
    charge: PoolCharge,
}

/// See [`Store::spill`](crate::Store::spill).
pub(crate) fn spill(shared: &Shared) -> Result<()> {
    let mut candidates = Vec::new();
    for log in shared.memory.take_listed() {
        if let Some(charge) = log.visit(|log| log.pager().reprice()).flatten() {
            candidates.push(Candidate { log, charge });
        }
    }
    candidates.sort_by_key(|candidate| Reverse(candidate.charge.bytes));
    shared.memory.list(candidates.iter().map(|candidate| candidate.log.clone()));
    shared.publishers.release();

    for pool in Pool::ALL {
        if shared.memory.budget(pool).is_exceeded() {
            spill_pool(shared, pool, &candidates)?;
        }
    }
    shared.publishers.release();
    if shared.has_spilled_much() {
        shared.agenda.checkpoint_wanted.raise();
    }
    Ok(())
}

fn spill_pool(shared: &Shared, pool: Pool, candidates: &[Candidate]) -> Result<()> {
    let budget = || shared.memory.budget(pool);
    let in_pool = || candidates.iter().filter(|candidate| candidate.charge.pool == pool);
    for Candidate { log, charge } in in_pool().take_while(|_| !budget().is_comfortable()) {
        // Bounded, or one busy log would keep the others waiting for ever.
        for _ in 0..=charge.bytes / shared.config.chunk_bytes {
            let wrote = write_chunk(shared, log, Sequence::MAX)?;
            log.visit(|log| log.pager().evict_written());
            shared.publishers.release();
            if !wrote || budget().is_comfortable() {
                break;
            }
        }
    }
    // What has been read ahead goes last, because it is about to be needed.
    for candidate in in_pool().take_while(|_| budget().is_exceeded()) {
        candidate.log.visit(|log| log.pager().evict_head());
    }
    shared.memory.request_spill_if_exceeded(pool);
    Ok(())
}

/// Writes some of the unwritten entries below `end` to a segment. Returns whether there were any.
///
/// Nothing depends on these bytes until a checkpoint has synced them, so a failure can be retried.
pub(crate) fn write_chunk(shared: &Shared, log: &LogRef, end: Sequence) -> Result<bool> {
    let mut writer = shared.segments.writer.lock();
    let Some(plan) = log.visit(|log| log.pager().plan_write(end)).flatten() else { return Ok(false) };
    writer.write(plan.segment, &plan.records)?;
    let bytes = plan.records.last().expect("a plan has records").end() - plan.records[0].offset;
    shared.segments.note_spilled(bytes.into());
    log.visit(|log| log.pager().record_write(&plan));
    drop(writer);
    if bytes as usize >= shared.config.chunk_bytes / 2 {
        give_way();
    }
    Ok(true)
}

/// See [`Store::load`](crate::Store::load).
pub(crate) fn load(shared: &Shared) -> Result<bool> {
    let account = &shared.memory.account;
    if let Some((read, charge)) = shared.reads.pop_postponed(account) {
        return carry_out(shared, read, Some(charge)).map(|()| true);
    }
    let read = match shared.reads.pop() {
        None => return Ok(false),
        Some(ReadJob::Planned(read)) => read,
        Some(ReadJob::Refill(log)) => match log.visit(|log| log.pager().plan_refill()).flatten() {
            Some(refill) => Read { log, purpose: ReadPurpose::Refill(refill) },
            None => return Ok(true),
        },
    };
    carry_out(shared, read, account.try_charge(MemoryUse::LargeMessages, 0).ok()).map(|()| true)
}

/// Without a `charge` there is no memory for a large record, and a read that begins with one is postponed.
fn carry_out(shared: &Shared, read: Read, charge: Option<Charge>) -> Result<()> {
    let account = &shared.memory.account;
    let plan = match &read.purpose {
        ReadPurpose::Refill(refill) => refill.plan.clone(),
        ReadPurpose::Scan(plan, _) => {
            let affordable = (account.room(MemoryUse::ReadAhead) / 16).max(4 * shared.config.smallest_read_bytes());
            ReadPlan { len: plan.len.min(affordable), ..plan.clone() }
        }
    };
    let largest_bytes = if charge.is_some() { usize::MAX } else { LARGE_MESSAGE_BYTES };
    let chunk = match shared.segments.reader.lock().read_within(&plan, largest_bytes)? {
        Ok(chunk) => chunk,
        Err(TooLarge { record_bytes }) => {
            shared.reads.postpone(read, record_bytes);
            return Ok(());
        }
    };
    let mut charge = charge.unwrap_or_else(|| account.open(MemoryUse::LargeMessages));
    charge.resize(chunk.memory_bytes());
    report_damage(shared, &read.log, &plan, &chunk)?;
    match read.purpose {
        ReadPurpose::Refill(refill) => _ = read.log.visit(|log| log.pager().record_refill(&refill, chunk)),
        ReadPurpose::Scan(_, slot) => {
            *slot.lock() = Some((chunk, charge));
            // The visit alone tells the owner that its scanner can go on.
            read.log.visit(|_| ());
        }
    }
    Ok(())
}

/// Logs any damage in the chunk, and keeps a copy of its file.
pub(crate) fn report_damage(shared: &Shared, log: &LogRef, plan: &ReadPlan, chunk: &Chunk) -> Result<()> {
    if chunk.damage.is_empty() {
        return Ok(());
    }
    // A segment that was deleted during the read is missing for a good reason.
    let is_still_needed = log.visit(|log| log.pager().note_damage(plan.segment)).unwrap_or(false);
    if !is_still_needed {
        return Ok(());
    }
    for damage in &chunk.damage {
        tracing::error!(%damage, "messages are lost; a copy of the file is kept in the folder `damaged`");
    }
    // Segment ids can recur after a restart; a log's sequence numbers on disk cannot.
    let label = format!("{}.log-{}.from-{}", plan.segment.file_name(), log.id.0, plan.seqs.start.get());
    shared.failure.guard(|| keep_damaged(&shared.directory, &plan.segment.path(), &label))
}
