//! Start-up: the checkpoint, and then the journal since. No segment is read, so its cost does not grow with the
//! backlog.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{Catalog, Checkpoint, Meta};
use crate::disk::Directory;
use crate::error::Result;
use crate::journal::file::FileNumber;
use crate::journal::files::ReferenceChanges;
use crate::journal::reader::{Current, Findings, IntactBatch, Layout, Reader};
use crate::journal::writer::Writer;
use crate::journal::{Ending, Generation};
use crate::layout::{self, BODIES, Format, JOURNAL, SEGMENTS};
use crate::segment::SegmentId;
use crate::shared::Shared;
use crate::space::Space;
use crate::unowned::UnownedLogs;
use crate::{Config, Definitions, Disk, Store, format_1};

/// The durable state: a function of the checkpoint and the journal's records alone. Its store cannot write yet.
pub(crate) struct Recovered {
    pub(crate) store: Store,
    pub(crate) definitions: Definitions,
    pub(crate) journal: Findings,
    meta: Meta,
    /// The segments that the checkpoint names.
    segments: BTreeSet<SegmentId>,
}

impl Recovered {
    /// Changes no file.
    pub(crate) fn read<L: Layout>(
        directory: &Directory,
        catalog: Catalog,
        checkpoint: Checkpoint,
        config: Config,
    ) -> Result<Self> {
        let Checkpoint { meta, mut definitions, logs } = checkpoint;
        let shared = Arc::new(Shared::new(directory.clone(), catalog, meta, config));
        let mut references = ReferenceChanges::default();
        let mut segments = BTreeSet::new();
        for row in logs.values().flat_map(|snapshot| &snapshot.rows) {
            references.note(None, Some(&row.segment));
            segments.insert(row.segment.id);
        }
        shared.journal_files.note_checkpoint(references, meta.start.place.file);

        let unowned = UnownedLogs::new(shared.clone(), logs);
        let mut applying = unowned.applying();
        let journal = Reader::<L>::new(directory.clone(), meta.salt).replay(meta.start, |batch, place| {
            applying.apply(&batch, generation_in(place.file, &meta), Some(place));
            Ok(())
        })?;
        drop(applying);
        for (key, value) in shared.journal.changes() {
            match value {
                Some(value) => definitions.insert(key, value),
                None => definitions.remove(&key),
            };
        }
        Ok(Self { store: Store { shared, unowned }, definitions, journal, meta, segments })
    }

    /// Makes the store ready to write.
    fn resume(self) -> Result<(Store, Definitions)> {
        let Self { store, definitions, journal, meta, segments } = self;
        let shared = &store.shared;
        let directory = &shared.directory;
        discard_stray_segments(shared, &segments)?;
        for folder in [JOURNAL, BODIES] {
            shared
                .journal_files
                .add(directory.list(folder)?.iter().filter_map(|name| FileNumber::from_file_name(name)));
        }

        let end = journal.end.place;
        if journal.torn {
            let file = directory.path(&end.file.path());
            tracing::warn!(?file, offset = end.offset, "dropped an unfinished batch at the end of the journal");
        }
        // After a failed sync, Linux serves the last batch from its cache but will never write it, unless it is dirtied.
        if let Some(IntactBatch { place, len, .. }) = journal.last_batch {
            let file = directory.open(&place.file.path())?;
            file.write(file.read(&mut Vec::new(), place.offset, len as usize)?, place.offset)?;
            file.sync()?;
        }
        let writer = Writer::open(directory.open(&end.file.path())?, shared.space.clone(), meta.salt, end)?;
        let generation_bytes = if journal.file_start.is_some() { end.offset } else { journal.bytes };
        shared.journal.resume(writer, generation_in(end.file, &meta), journal.end.number_before, generation_bytes);
        shared.checkpointer.lock().begun_at = journal.file_start;
        // It takes the place of a torn batch. And with a batch after it, the last real one cannot be mistaken for one.
        shared.flush(Ending::Batch)?;
        Ok((store, definitions))
    }
}

/// A checkpoint that had begun before a restart still counts as begun only if it has started a new file.
fn generation_in(file: FileNumber, meta: &Meta) -> Generation {
    Generation { number: file.0 - meta.start.place.file.0, file }
}

/// See [`Store::open`](crate::Store::open).
pub(crate) fn open(disk: Arc<dyn Disk>, config: Config) -> Result<(Store, Definitions)> {
    let directory = Directory(disk);
    let format = layout::format_of(&directory)?;
    if format.is_none() {
        layout::initialise(&directory, &config)?;
    }
    Space::new(directory.clone(), &config).tend_reserve()?;
    // The last process may have died between a write and its sync. What we build on must be durable.
    directory.sync_directory("")?;
    let catalog = Catalog::open(&directory)?;
    directory.open(layout::CATALOG)?.sync()?;
    if format == Some(Format::First) {
        format_1::migrate(&directory, &catalog, config, format_1::OnDamage::Refuse)?;
    }
    format_1::remove_remains(&directory, &catalog)?;
    directory.sync_directory(JOURNAL)?;

    let checkpoint = catalog.read()?;
    let recovered = Recovered::read::<Current>(&directory, catalog, checkpoint, config)?;
    if let Some(damage) = recovered.journal.damage().next() {
        return Err(damage.clone().into());
    }
    recovered.resume()
}

/// Files that no checkpoint names have transient entries, or were never finished.
fn discard_stray_segments(shared: &Shared, needed: &BTreeSet<SegmentId>) -> Result<()> {
    let found =
        Vec::from_iter(shared.directory.list(SEGMENTS)?.iter().filter_map(|name| SegmentId::from_file_name(name)));
    found.iter().chain(needed).for_each(|id| shared.segments.reserve_id(*id));
    let mut stray = found.into_iter().filter(|id| !needed.contains(id));
    shared.space.measure()?;
    if shared.space.is_low() {
        return stray.try_for_each(|id| shared.directory.remove(&id.path()));
    }
    shared.agenda.discard(None, stray);
    Ok(())
}
