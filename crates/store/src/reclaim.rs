//! Rewrites the journal files of which less than half is live, so that a few old messages pin little.
//!
//! What is live is judged by the catalog, and so by the last durable checkpoint. Nothing that has happened since can have
//! added a reference to a retired file. Because logs share bodies, their totals only give a lower bound. Where that is not
//! enough, the segments that refer to the file are read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::error::{Result, unless_cut_short};
use crate::journal::bodies::BodyFile;
use crate::journal::file::{BLOCK_BYTES, FileNumber};
use crate::journal::files::Suspect;
use crate::journal::rewritten;
use crate::layout::{BODIES, BODIES_DRAFT};
use crate::log::SegmentRow;
use crate::segment::SegmentReader;
use crate::shared::Shared;

/// Bounds the memory and the time of one round.
const MOST_FILES_PER_ROUND: usize = 32;

/// A stretch of a segment that refers to a file: the row, and the index of the stretch in it.
type Referrer = (Arc<SegmentRow>, usize);

/// See [`Store::reclaim`](crate::Store::reclaim).
pub(crate) fn reclaim(shared: &Shared) -> Result<bool> {
    if shared.agenda.is_backing_up() {
        return Ok(false);
    }
    let suspects = still_suspect(shared, shared.journal_files.suspects())?;
    let mut referrers: BTreeMap<_, Vec<Referrer>> =
        suspects.iter().take(MOST_FILES_PER_ROUND).map(|suspect| (suspect.file, Vec::new())).collect();
    if referrers.is_empty() {
        return Ok(false);
    }
    shared.catalog.visit_rows(|row| {
        let row = Arc::new(row);
        for (index, references) in row.segment.references.iter().enumerate() {
            referrers.entry(references.file).and_modify(|found| found.push((row.clone(), index)));
        }
    })?;
    let mut has_cleared_one = false;
    for (suspect, referrers) in suspects.iter().zip(referrers.values()) {
        match look_into(shared, suspect, referrers)?.inspect(|_| has_cleared_one = true) {
            Some((live_bytes, len)) => shared.journal_files.note_live(suspect, live_bytes, len),
            None => shared.journal_files.postpone(suspect),
        }
    }
    Ok(has_cleared_one && suspects.len() > MOST_FILES_PER_ROUND)
}

/// Clears the files that are mostly live in one segment alone, as with a plain backlog.
fn still_suspect(shared: &Shared, suspects: Vec<Suspect>) -> Result<Vec<Suspect>> {
    let mut least_live: BTreeMap<FileNumber, u64> = suspects.iter().map(|suspect| (suspect.file, 0)).collect();
    if !suspects.is_empty() {
        shared.catalog.visit_rows(|row| {
            for references in &row.segment.references {
                least_live
                    .entry(references.file)
                    .and_modify(|bytes| *bytes = references.least_live_bytes().max(*bytes));
            }
        })?;
    }
    let mut remaining = Vec::new();
    for suspect in suspects {
        let len = BodyFile::open(&shared.directory, suspect.file)?.map_or(0, |file| file.len);
        // Rewriting a file of one block would free nothing.
        let live = if len <= BLOCK_BYTES { len } else { least_live[&suspect.file] };
        if live * suspect.parts >= len {
            shared.journal_files.note_live(&suspect, live, len);
        } else {
            remaining.push(suspect);
        }
    }
    Ok(remaining)
}

/// Rewrites the file if that is worth it. Returns how much of it is live and its length, or `None` to try again later.
fn look_into(shared: &Shared, suspect: &Suspect, referrers: &[Referrer]) -> Result<Option<(u64, u64)>> {
    let Some(file) = BodyFile::open(&shared.directory, suspect.file)? else { return Ok(None) };
    let Some(live) = live_bytes(shared, suspect.file, referrers)? else { return Ok(None) };
    if live.len() * suspect.parts >= file.len {
        return Ok(Some((live.len(), file.len)));
    }
    // All of a rewritten file counts as live, even if that is only its index.
    Ok(rewrite(shared, suspect.file, &file, &live)?.map(|len| (len, len)))
}

/// The offsets of all bytes of the original file that live entries refer to. `None` if a segment cannot be read, for the
/// bodies must then stay until it has been mended.
fn live_bytes(shared: &Shared, file: FileNumber, referrers: &[Referrer]) -> Result<Option<RoaringBitmap>> {
    let mut reader = SegmentReader::new(shared.directory.clone(), shared.salt, &shared.config);
    let mut live = RoaringBitmap::new();
    for (row, index) in referrers {
        let SegmentRow { segment, holes } = &**row;
        let references = &segment.references[*index];
        let end = segment.references.get(index + 1).map_or(segment.seqs.end, |next| next.first_seq);
        let len = shared.config.chunk_bytes.min(references.bytes as usize);
        let mut plan = segment.read_plan(references.first_seq, references.offset, len);
        plan.skipped = holes.within(references.first_seq..end);
        loop {
            let chunk = reader.read_stored(&plan)?;
            if chunk.has_faults() {
                return Ok(None);
            }
            let within = chunk.records.iter().take_while(|record| record.seq < end);
            for place in within.filter_map(|record| record.payload.reference()).filter(|place| place.file == file) {
                let Ok(end) = u32::try_from(place.extent().end) else { return Ok(None) };
                live.insert_range(place.offset..end);
            }
            if !plan.go_past(&chunk) || plan.from >= end {
                break;
            }
        }
    }
    Ok(Some(live))
}

/// Returns the file's new length, unless it has to stay as it is for now.
fn rewrite(shared: &Shared, number: FileNumber, file: &BodyFile, live: &RoaringBitmap) -> Result<Option<u64>> {
    let Shared { directory, space, .. } = shared;
    if space.measure()? < 2 * live.len() + space.reserve_bytes() * 3 / 2 {
        return Ok(None);
    }
    let mut offsets = live.iter();
    let stretches = std::iter::from_fn(|| offsets.next_range());
    let kept: Vec<Range<u64>> = stretches.map(|bytes| (*bytes.start()).into()..u64::from(*bytes.end()) + 1).collect();

    directory.remove(BODIES_DRAFT)?;
    let replace = || {
        let draft = directory.open_or_create(BODIES_DRAFT)?;
        let piece_bytes = shared.config.piece_bytes();
        let is_whole = unless_cut_short(rewritten::write(file, &kept, &draft, piece_bytes))? == Some(true);
        draft.sync()?;
        // A damaged file stays as it is, for a read of those bodies to report.
        let draft = BodyFile::rewritten(draft)?;
        if !is_whole || !draft.has_intact(number, &kept, shared.salt, piece_bytes)? {
            return Ok(None);
        }
        // Meanwhile no checkpoint frees the file, and no backup or feed begins.
        let _checkpointer = shared.checkpointer.lock();
        let replaced = shared.agenda.unless_backing_up(|| {
            if !shared.journal_files.may_rewrite(number) {
                return Ok(None);
            }
            directory.rename(BODIES_DRAFT, &number.rewritten_path())?;
            directory.sync_directory(BODIES)?;
            directory.remove(&number.path())?;
            Ok(Some(draft.len))
        });
        replaced.unwrap_or(Ok(None))
    };
    let outcome = replace();
    directory.remove(BODIES_DRAFT).and(outcome)
}
