//! Turns a data directory of format 1 into one of format 2.
//!
//! Format 1's segments and definitions are valid as they are. What is left is its journal, which is copied to a file of
//! today's, and its snapshots of logs, which are copied to tables of their own in the same catalog. Nothing that format 1
//! reads is changed before the file `format` is replaced. So until then, a crash leaves a whole directory of format 1.

mod catalog;
mod journal;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use self::catalog::read as read_checkpoint;
pub(crate) use self::journal::{FILES as JOURNALS, First};
use crate::catalog::{Catalog, Checkpoint, Meta};
use crate::disk::Directory;
use crate::error::Result;
use crate::journal::batch::{Batch, BatchBuffer};
use crate::journal::file::Kind;
use crate::journal::reader::{Boundary, Reader};
use crate::journal::record::Record;
use crate::journal::writer::Writer;
use crate::layout::SEGMENTS;
use crate::segment::SegmentId;
use crate::space::Space;
use crate::{Config, Damage, LogId, Position, Sequence, layout};

/// What to do if the journal is damaged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnDamage {
    Refuse,
    /// Keep a copy of it, and go on without the damaged batches.
    GiveUp,
}

/// Returns the damage that it has given up.
pub(crate) fn migrate(
    directory: &Directory,
    catalog: &Catalog,
    config: Config,
    on_damage: OnDamage,
) -> Result<Vec<Damage>> {
    let Checkpoint { meta, logs, .. } = read_checkpoint(catalog)?;
    let findings = Reader::<First>::new(directory.clone(), meta.salt).replay(meta.start, |_, _| Ok(()))?;
    let damage = Vec::from_iter(findings.damage().cloned());
    if let Some(first) = damage.first() {
        if on_damage == OnDamage::Refuse {
            return Err(first.clone().into());
        }
        JOURNALS
            .iter()
            .try_for_each(|name| layout::keep_damaged(directory, name, &format!("{name}.{}", first.offset)))?;
    }

    // A broker of format 1 that has filled its disk has mostly done so with these.
    let needed = BTreeSet::from_iter(logs.values().flat_map(|log| &log.rows).map(|row| row.segment.id));
    let found = directory.list(SEGMENTS)?.into_iter().filter_map(|name| SegmentId::from_file_name(&name));
    found.filter(|id| !needed.contains(id)).try_for_each(|id| directory.remove(&id.path()))?;
    let ends = logs.iter().map(|(id, snapshot)| (*id, snapshot.head.end)).collect();
    copy_journal(directory, &meta, ends, &config)
        .inspect_err(|_| drop(directory.remove(&Boundary::FIRST.place.file.path())))?;

    let mut update = catalog.begin_update()?;
    update.start_afresh()?;
    update.put_logs(logs)?;
    update.commit(&Meta { start: Boundary::FIRST, ..meta })?;
    layout::write_format(directory)?;
    tracing::info!(from = 1, to = layout::FORMAT_VERSION, "the data directory has a new format");
    Ok(damage)
}

/// `ends` is where the entries of each log end in the checkpoint.
fn copy_journal(
    directory: &Directory,
    meta: &Meta,
    mut ends: BTreeMap<LogId, Sequence>,
    config: &Config,
) -> Result<()> {
    let mut writer = layout::create_journal(directory, Space::new(directory.clone(), config).into(), meta.salt)?;
    let mut number = Position::default();
    let findings = Reader::<First>::new(directory.clone(), meta.salt).replay(meta.start, |batch, _| {
        note_ends(&batch, &mut ends);
        copy(&batch, &mut writer, &mut number)
    })?;
    // Format 1 knows how far deliveries have got only after a clean stop.
    if !journal::has_stopped_cleanly(directory, &findings)? {
        let records = ends.into_iter().map(|(log, end)| Record::Taken { log, end }).collect();
        copy(&Batch { records, ..Batch::default() }, &mut writer, &mut number)?;
    }
    writer.sync()
}

fn copy(batch: &Batch, writer: &mut Writer, last_number: &mut Position) -> Result<()> {
    if batch.records.is_empty() {
        return Ok(());
    }
    let mut buffer = BatchBuffer::default();
    buffer.add_batch(batch);
    *last_number = last_number.next();
    writer.write(&mut buffer, *last_number, Kind::Ordinary)
}

/// Keeps track of where each log's entries end.
fn note_ends(batch: &Batch, ends: &mut BTreeMap<LogId, Sequence>) {
    for record in &batch.records {
        if let Record::Append { log, entries } = record
            && let Some(last) = entries.last()
        {
            let end = ends.entry(*log).or_default();
            *end = last.seq.next().max(*end);
        }
    }
}

/// Removes what only format 1 needed from a directory that has been migrated. The journal goes last, and so shows whether
/// there is anything.
pub(crate) fn remove_remains(directory: &Directory, catalog: &Catalog) -> Result<()> {
    if directory.open_if_present(JOURNALS[1])?.is_some() {
        catalog::remove_tables(catalog)?;
    }
    JOURNALS
        .iter()
        .try_for_each(|name| if directory.open_if_present(name)?.is_some() { directory.remove(name) } else { Ok(()) })
}

pub(crate) fn parse_for_fuzzing(bytes: &[u8]) {
    journal::parse(bytes);
    let _ = postcard::from_bytes::<catalog::StoredLog>(bytes);
}
