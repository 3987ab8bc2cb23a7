//! Moves entries between memory and segments. A log is locked to plan and to record a move, never during it.

use std::cmp::Reverse;
use std::io::ErrorKind;

use crate::error::Result;
use crate::journal::bodies::describe_missing;
use crate::layout::{SEGMENTS, damage_label, keep_damaged};
use crate::log::LogRef;
use crate::memory::{Pool, PoolCharge};
use crate::reads::{Read, ReadJob, ReadPurpose};
use crate::segment::{Chunk, ReadPlan, TooLarge};
use crate::shared::Shared;
use crate::{Charge, LARGE_MESSAGE_BYTES, MemoryUse, Next, Sequence, give_way};

/// A log that has payloads in memory.
struct Candidate {
    log: LogRef,
    charge: PoolCharge,
}

/// See [`Store::spill`](crate::Store::spill).
pub(crate) fn spill(shared: &Shared) -> Result<()> {
    shared.space.measure()?;
    let mut candidates = Vec::new();
    for log in shared.memory.take_listed() {
        if let Some(charge) = log.visit(|log| log.pager().reprice()).flatten() {
            candidates.push(Candidate { log, charge });
        }
    }
    shared
        .memory
        .note_waiting_logs(candidates.iter().filter(|candidate| candidate.charge.pool == Pool::Waiting).count());
    candidates.sort_by_key(|candidate| Reverse(candidate.charge.bytes));
    shared.memory.list(candidates.iter().map(|candidate| candidate.log.clone()));
    shared.publishers.release();

    let exceeded = Pool::ALL.into_iter().filter(|pool| shared.memory.budget(*pool).is_exceeded());
    let outcome = exceeded.map(|pool| spill_pool(shared, pool, &candidates)).fold(Ok(()), Result::and);
    shared.publishers.release();
    if shared.has_spilled_much() {
        shared.agenda.checkpoint_wanted.raise();
    }
    outcome
}

fn spill_pool(shared: &Shared, pool: Pool, candidates: &[Candidate]) -> Result<()> {
    let budget = || shared.memory.budget(pool);
    let in_pool = || candidates.iter().filter(|candidate| candidate.charge.pool == pool);
    let used_before = budget().used;
    let mut has_written = false;
    let mut outcome = Ok(());
    for Candidate { log, charge } in in_pool().take_while(|_| !budget().is_comfortable()) {
        // Bounded, or one busy log would keep the others waiting for ever.
        for _ in 0..=charge.bytes / shared.config.chunk_bytes {
            let written = match shared.space.is_gone() {
                true => Err(shared.directory.out_of_space(SEGMENTS)),
                false => write_chunk(shared, log, Sequence::MAX),
            };
            let wrote = matches!(written, Ok(true));
            // What is on disk already can leave memory even if the disk is full.
            match written {
                Err(error) if error.is(ErrorKind::StorageFull) => outcome = Err(error),
                other => _ = other?,
            }
            has_written |= wrote;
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
    // Otherwise it waits for the journal, whose next flush asks again.
    if has_written || budget().used < used_before {
        shared.memory.request_spill_if_exceeded(pool);
    }
    if budget().is_exceeded() { outcome } else { Ok(()) }
}

/// Writes some of the unwritten entries below `end` to a segment. Returns whether there were any that could be written.
///
/// Nothing depends on these bytes until a checkpoint has synced them, so a failure can be retried.
pub(crate) fn write_chunk(shared: &Shared, log: &LogRef, end: Sequence) -> Result<bool> {
    let mut writer = shared.segments.writer.lock();
    let Some(Next::Ready(mut write)) = log.visit(|log| log.pager().plan_write(end)) else { return Ok(false) };
    if write.plan.inline.is_none() && !shared.space.has_room_for_copies(write.plan.copied_bytes()) {
        return Err(shared.directory.out_of_space(SEGMENTS));
    }
    let bytes = writer.write(&mut write.plan)?;
    shared.segments.note_spilled(bytes as u64);
    shared.space.note_written(bytes as u64);
    log.visit(|log| log.pager().record_write(&mut write));
    drop(writer);
    if bytes >= shared.config.chunk_bytes / 2 {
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
    let mut chunk = match shared.segments.reader.lock().read(&plan, largest_bytes)? {
        Ok(chunk) => chunk,
        Err(TooLarge { record_bytes }) => {
            shared.reads.postpone(read, record_bytes);
            return Ok(());
        }
    };
    let mut charge = charge.unwrap_or_else(|| account.open(MemoryUse::LargeMessages));
    charge.resize(chunk.memory_bytes());
    report_damage(shared, &read.log, &plan, &mut chunk)?;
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

/// Logs any damage that the chunk has met, and keeps a copy of its file.
pub(crate) fn report_damage<P>(shared: &Shared, log: &LogRef, plan: &ReadPlan, chunk: &mut Chunk<P>) -> Result<()> {
    // A segment or a body that was deleted during the read is missing for a good reason.
    if !chunk.has_faults() || log.visit(|log| log.pager().note_damage(plan.segment, chunk)) != Some(true) {
        return Ok(());
    }
    let mut found = Vec::from_iter(chunk.damage.iter().map(|damage| (damage.clone(), plan.segment.path())));
    for of_one_file in chunk.missing.chunk_by(|(_, before), (_, next)| before.file == next.file) {
        found.push(describe_missing(&shared.directory, of_one_file[0].1)?);
    }
    for (damage, name) in found {
        tracing::error!(%damage, "messages cannot be read, and are passed over until the file is mended; see `leveret check`");
        if !shared.space.is_low()
            && let Err(error) = keep_damaged(&shared.directory, &name, &damage_label(&name, log.id, plan.seqs.start))
        {
            tracing::error!(%error, "no copy of the damaged file could be kept");
        }
    }
    Ok(())
}
