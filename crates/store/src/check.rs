//! Verifies a stopped data directory, and gives up what is damaged in it.

use std::ops::Range;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::disk::Directory;
use crate::error::Result;
use crate::format_1::{self, First, OnDamage};
use crate::journal::bodies::describe_missing;
use crate::journal::file::{BLOCK_BYTES, HEADER_BYTES, Header, Kind};
use crate::journal::reader::{Current, Hole};
use crate::journal::record::EntrySize;
use crate::layout::{self, Format};
use crate::recovery::Recovered;
use crate::{Config, Damage, Definitions, Disk, Log, LogId, Sequence, Store, StoreError};

/// What [`check`] has found.
#[derive(Debug, Default)]
pub struct Report {
    /// The definitions that a start would find.
    pub definitions: Definitions,
    /// How many entries each log should have.
    pub entries: Vec<(LogId, u64)>,
    /// How many segments were verified, with the bodies that they refer to.
    pub segments: usize,
    /// Damage that stops the start, until it is [salvaged](salvage).
    pub journal_damage: Vec<Damage>,
    /// Damage that keeps some of a log's entries from being read.
    pub entry_damage: Vec<(LogId, Damage)>,
}

/// A segment in which entries cannot be read.
struct Harm {
    seqs: Range<Sequence>,
    intact: Vec<EntrySize>,
    /// Each with the name of its file.
    damage: Vec<(Damage, String)>,
}

fn format_of(directory: &Directory) -> Result<Format> {
    layout::format_of(directory)?.ok_or_else(|| StoreError::NotADataDirectory(directory.path("")))
}

/// Changes no file.
pub(crate) fn recover(directory: &Directory) -> Result<Recovered> {
    let format = format_of(directory)?;
    let catalog = Catalog::open_copy(directory)?;
    if format == Format::First {
        let checkpoint = format_1::read_checkpoint(&catalog)?;
        return Recovered::read::<First>(directory, catalog, checkpoint, Config::default());
    }
    let checkpoint = catalog.read()?;
    Recovered::read::<Current>(directory, catalog, checkpoint, Config::default())
}

/// Reads all the entries that a recovered log has on disk.
fn harm_in(store: &Store, log: &Log) -> Result<Vec<Harm>> {
    let mut found = Vec::new();
    for (segment, plan) in log.live_segments() {
        let mut harm = Harm { seqs: segment.seqs.clone(), intact: Vec::new(), damage: Vec::new() };
        store.shared.segments.reader.lock().read_to_end(plan, |chunk| {
            let persistent = chunk.records.iter().filter(|record| record.persistent);
            harm.intact.extend(
                persistent.map(|record| EntrySize { seq: record.seq, body_bytes: record.payload.body_bytes() }),
            );
            harm.damage.extend(chunk.damage.into_iter().map(|damage| (damage, segment.id.path())));
            for of_one_file in chunk.missing.chunk_by(|(_, before), (_, next)| before.file == next.file) {
                harm.damage.push(describe_missing(&store.shared.directory, of_one_file[0].1)?);
            }
            Ok(())
        })?;
        // Damage to what is no longer needed costs nothing.
        if (harm.intact.len() as u64) < segment.live.count && !harm.damage.is_empty() {
            harm.damage.dedup();
            found.push(harm);
        }
    }
    Ok(found)
}

/// Reads and verifies everything that is live, and changes nothing. Damage to the catalog is an error.
pub fn check(disk: Arc<dyn Disk>) -> Result<Report> {
    let Recovered { store, definitions, journal, .. } = recover(&Directory(disk))?;
    let mut report = Report { definitions, journal_damage: journal.damage().cloned().collect(), ..Report::default() };
    for (&id, log) in &*store.unowned.logs.lock() {
        report.entries.push((id, log.ready().count));
        report.segments += log.live_segments().count();
        let damage = harm_in(&store, log)?.into_iter().flat_map(|harm| harm.damage);
        report.entry_damage.extend(damage.map(|(damage, _)| (id, damage)));
    }
    Ok(report)
}

/// Gives up the journal's damaged batches, and the entries that cannot be read. Keeps a copy of each damaged file, and
/// returns what was given up.
pub fn salvage(disk: Arc<dyn Disk>) -> Result<Vec<Damage>> {
    let directory = Directory(disk.clone());
    let Report { journal_damage, entry_damage, .. } = check(disk.clone())?;
    if journal_damage.is_empty() && entry_damage.is_empty() {
        return Ok(Vec::new());
    }
    let mut given_up = match format_of(&directory)? {
        Format::First => {
            format_1::migrate(&directory, &Catalog::open(&directory)?, Config::default(), OnDamage::GiveUp)?
        }
        Format::Current => salvage_journal(&directory)?,
    };
    let (store, _) = Store::open(disk, Config::default())?;
    for log in store.unowned.logs.lock().values_mut() {
        for Harm { seqs, intact, damage } in harm_in(&store, log)? {
            for (damage, name) in damage {
                layout::keep_damaged(&directory, &name, &layout::damage_label(&name, log.id(), seqs.start))?;
                given_up.push(damage);
            }
            log.pager().give_up(seqs, &intact);
        }
    }
    store.close().map(|()| given_up)
}

/// Puts a header in front of each stretch of damaged batches, which makes replay pass over them.
fn salvage_journal(directory: &Directory) -> Result<Vec<Damage>> {
    let Recovered { store, journal, .. } = recover(directory)?;
    let harmed = journal.holes.iter().map(|hole| (hole.start.file, &hole.damage));
    for (file, damage) in harmed.chain(journal.truncated.iter().map(|cut| (cut.file, &cut.damage))) {
        layout::keep_damaged(directory, &file.path(), &format!("{:012}.log.at-{}", file.0, damage.offset))?;
    }
    for truncation in &journal.truncated {
        let file = directory.open_or_create(&truncation.file.path())?;
        file.resize(truncation.expected_len)?;
        file.sync()?;
    }
    for Hole { start, end, closes_file, number_before, .. } in &journal.holes {
        let file = directory.open(&start.file.path())?;
        let len = file.size()?.max(start.offset + 2 * BLOCK_BYTES).next_multiple_of(BLOCK_BYTES);
        file.resize(len)?;
        let header = Header {
            number: *number_before,
            bodies_len: 0,
            records_len: end.map_or(0, |end| end - start.offset - HEADER_BYTES as u64),
            file_blocks: (len / BLOCK_BYTES) as u32,
            kind: if *closes_file { Kind::Closing } else { Kind::GivenUp },
            // That of no bytes.
            crc: 0,
        };
        file.write(&header.encode(store.shared.salt, *start), start.offset)?;
        file.sync()?;
    }
    directory.sync_directory(layout::JOURNAL)?;
    Ok(journal.damage().cloned().collect())
}
