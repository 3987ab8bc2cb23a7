//! Verifies a stopped data directory, and gives up what is damaged in its journal.

use std::sync::Arc;

use crate::catalog::Catalog;
use crate::disk::Directory;
use crate::error::Result;
use crate::journal::file::{BLOCK_BYTES, Kind, Writer};
use crate::layout::{self, JOURNALS};
use crate::recovery::Recovered;
use crate::segment::SegmentFiles;
use crate::{Config, Damage, Definitions, Disk, LogId, StoreError};

/// What [`check`] has found.
#[derive(Debug, Default)]
pub struct Report {
    /// The definitions that a start would find.
    pub definitions: Definitions,
    /// How many entries each log should have.
    pub entries: Vec<(LogId, u64)>,
    /// How many segment files were verified.
    pub segments: usize,
    /// Damage that stops the start, until it is [salvaged](salvage).
    pub journal_damage: Vec<Damage>,
    /// Damage that costs a log the entries in the damaged records.
    pub segment_damage: Vec<(LogId, Damage)>,
}

fn recover(directory: &Directory) -> Result<Recovered> {
    if !layout::is_initialised(directory)? {
        return Err(StoreError::NotADataDirectory(directory.path("")));
    }
    Recovered::read(directory, &Catalog::open_copy(directory)?)
}

/// Reads and verifies everything that is live, and changes nothing. Damage to the catalog is an error.
pub fn check(disk: Arc<dyn Disk>) -> Result<Report> {
    let directory = Directory(disk);
    let recovered = recover(&directory)?;
    let mut report = Report { journal_damage: recovered.journal_damage().cloned().collect(), ..Report::default() };
    let mut files = SegmentFiles::new(directory, recovered.meta.salt, &Config::default());
    for (&id, log) in &recovered.logs {
        report.entries.push((id, log.live().count));
        for segment in log.segments().filter(|segment| segment.persistent.count > 0) {
            report.segments += 1;
            let mut plan = segment.read_plan(0, Config::default().chunk_bytes);
            while let Some(chunk) = files.read_on(&mut plan)? {
                report.segment_damage.extend(chunk.damage.into_iter().map(|damage| (id, damage)));
            }
        }
    }
    report.definitions = recovered.definitions;
    Ok(report)
}

/// Keeps a copy of the journal, and replaces its damaged batches with empty ones. Returns what was given up.
pub fn salvage(disk: Arc<dyn Disk>) -> Result<Vec<Damage>> {
    let directory = Directory(disk);
    let recovered = recover(&directory)?;
    let given_up: Vec<_> = recovered.journal_damage().cloned().collect();
    let Some(first) = given_up.first() else { return Ok(given_up) };
    for name in JOURNALS {
        let label = format!("{name}.{}.{}", recovered.meta.generation, first.offset);
        layout::keep_damaged(&directory, name, &label)?;
    }
    for truncation in &recovered.journal.truncated {
        let file = directory.open(JOURNALS[truncation.file_index])?;
        file.resize(truncation.expected_len)?;
        file.sync()?;
    }
    for hole in &recovered.journal.holes {
        let kind = if hole.closes_generation { Kind::Closing } else { Kind::Ordinary };
        Writer::open(&directory, recovered.meta.salt, hole.start, BLOCK_BYTES)?
            .write_empty(hole.end.map_or(0, |end| end - hole.start.offset), kind)?;
    }
    Ok(given_up)
}
