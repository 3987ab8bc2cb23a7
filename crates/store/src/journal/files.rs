//! Which of the journal's files are still needed, as the last durable checkpoint has it.
//!
//! A file is *retired* once a checkpoint starts beyond it. After that only its bodies matter, and only those that segments
//! refer to. A retired file that nothing refers to is free, to be reused or deleted.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::file::FileNumber;
use crate::log::Segment;

const POSTPONED_ROUNDS: u64 = 30;

/// How a checkpoint has changed the references to each file.
#[derive(Default)]
pub(crate) struct ReferenceChanges(BTreeMap<FileNumber, ReferenceChange>);

#[derive(Default)]
struct ReferenceChange {
    segments: i64,
    dropped_bytes: u64,
}

impl ReferenceChanges {
    /// Notes that the catalog has `new` in the place of `old`.
    pub(crate) fn note(&mut self, old: Option<&Segment>, new: Option<&Segment>) {
        let [old, new] = [old, new].map(|segment| segment.map_or(&[][..], |segment| &segment.references[..]));
        for references in new {
            self.0.entry(references.file).or_default().segments += 1;
        }
        for before in old {
            let change = self.0.entry(before.file).or_default();
            change.segments -= 1;
            change.dropped_bytes += u64::from(match new.binary_search_by_key(&before.first_seq, |now| now.first_seq) {
                Ok(index) => new[index].dropped_bytes.saturating_sub(before.dropped_bytes),
                Err(_) => before.bytes,
            });
        }
    }
}

#[derive(Default)]
struct FileUse {
    /// How many segments refer to it.
    segments: i64,
    /// At most this much of it has been given up since the store was opened.
    dropped_bytes: u64,
    /// What was last found to be live, plus `dropped_bytes` at that time.
    found_bytes: u64,
    /// Its length when that was found. `None` if nobody has looked yet.
    len: Option<u64>,
    /// The latest checkpoint that has dropped some of it, or has retired it.
    changed_at: u64,
    retired_at: u64,
    /// It is no suspect before this round.
    postponed_until: u64,
}

/// A file that may be mostly dead.
pub(crate) struct Suspect {
    pub(crate) file: FileNumber,
    dropped_bytes: u64,
    /// It is worth rewriting if no more than one part in this many is live.
    pub(crate) parts: u64,
}

#[derive(Default)]
struct State {
    uses: BTreeMap<FileNumber, FileUse>,
    /// The files before this are retired.
    first_replayed: FileNumber,
    checkpoints: u64,
    /// How often suspects have been looked for.
    rounds: u64,
    /// For each feed, the first file that it needs.
    kept_from: Vec<Weak<AtomicU64>>,
}

impl State {
    /// The retired files that no feed needs.
    fn retired(&mut self) -> impl DoubleEndedIterator<Item = (FileNumber, &mut FileUse)> {
        self.kept_from.retain(|kept| kept.strong_count() > 0);
        let kept = self.kept_from.iter().filter_map(Weak::upgrade).map(|file| FileNumber(file.load(SeqCst)));
        self.uses.range_mut(..kept.fold(self.first_replayed, Ord::min)).map(|(file, used)| (*file, used))
    }
}

#[derive(Default)]
pub(crate) struct JournalFiles(Mutex<State>);

impl JournalFiles {
    /// Notes files that exist, whether or not anything refers to them.
    pub(crate) fn add(&self, files: impl IntoIterator<Item = FileNumber>) {
        let uses = &mut self.0.lock().uses;
        for file in files {
            uses.entry(file).or_default();
        }
    }

    /// Call this once a checkpoint is durable, from which replay starts in `first_replayed`.
    pub(crate) fn note_checkpoint(&self, changes: ReferenceChanges, first_replayed: FileNumber) {
        let state = &mut *self.0.lock();
        state.checkpoints += 1;
        for (file, change) in changes.0 {
            let used = state.uses.entry(file).or_default();
            used.segments += change.segments;
            used.dropped_bytes += change.dropped_bytes;
            if change.dropped_bytes > 0 {
                used.changed_at = state.checkpoints;
            }
        }
        for (_, used) in state.uses.range_mut(state.first_replayed..first_replayed) {
            (used.changed_at, used.retired_at) = (state.checkpoints, state.checkpoints);
        }
        state.first_replayed = first_replayed;
    }

    /// Whether another checkpoint would show that a file is no longer being drained, or would free one.
    pub(crate) fn wants_checkpoint(&self) -> bool {
        let mut state = self.0.lock();
        let latest = state.checkpoints;
        state.retired().any(|(_, used)| used.segments > 0 && used.changed_at == latest)
            || state.retired().filter(|(_, used)| used.segments == 0).count() > 1
    }

    pub(crate) fn is_referred_to(&self, file: FileNumber) -> bool {
        self.0.lock().uses.get(&file).is_some_and(|used| used.segments > 0)
    }

    /// The free files, newest first.
    pub(crate) fn free(&self) -> Vec<FileNumber> {
        self.0.lock().retired().rev().filter(|(_, used)| used.segments == 0).map(|(file, _)| file).collect()
    }

    /// For a file that is about to be deleted or renamed.
    pub(crate) fn forget(&self, file: FileNumber) {
        self.0.lock().uses.remove(&file);
    }

    /// Keeps the files from the number in the result on, for as long as that exists.
    pub(super) fn keep_all(&self) -> Arc<AtomicU64> {
        let kept_from = Arc::default();
        self.0.lock().kept_from.push(Arc::downgrade(&kept_from));
        kept_from
    }

    /// The files that are not known to be mostly live. One that is being drained gets longer, since it may soon be free.
    pub(crate) fn suspects(&self) -> Vec<Suspect> {
        let mut state = self.0.lock();
        let latest = state.checkpoints;
        state.rounds += 1;
        let round = state.rounds;
        let is_due = |used: &FileUse| used.segments > 0 && used.retired_at < latest && used.postponed_until <= round;
        let in_use = state.retired().filter(|(_, used)| is_due(used));
        let suspects = in_use.filter_map(|(file, used)| {
            let parts = if used.changed_at < latest { 2 } else { 4 };
            let is_live =
                used.len.is_some_and(|len| used.found_bytes.saturating_sub(used.dropped_bytes) * parts >= len);
            (!is_live).then_some(Suspect { file, dropped_bytes: used.dropped_bytes, parts })
        });
        suspects.collect()
    }

    /// Notes that the file has `len` bytes, of which at least `live_bytes` were live when it became a suspect.
    pub(crate) fn note_live(&self, suspect: &Suspect, live_bytes: u64, len: u64) {
        if let Some(used) = self.0.lock().uses.get_mut(&suspect.file) {
            (used.found_bytes, used.len) = (suspect.dropped_bytes + live_bytes, Some(len));
        }
    }

    /// For a file that cannot be looked into or rewritten now.
    pub(crate) fn postpone(&self, suspect: &Suspect) {
        let state = &mut *self.0.lock();
        if let Some(used) = state.uses.get_mut(&suspect.file) {
            used.postponed_until = state.rounds + POSTPONED_ROUNDS;
        }
    }

    /// Whether it is still retired and in use, and no feed needs it.
    pub(crate) fn may_rewrite(&self, file: FileNumber) -> bool {
        self.0.lock().retired().any(|(retired, used)| retired == file && used.segments > 0)
    }
}
