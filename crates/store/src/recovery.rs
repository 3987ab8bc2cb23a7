//! Start-up: the checkpoint, and then the journal since. No segment is read, so its cost does not grow with the
//! backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Account;
use crate::agenda::CheckpointAgenda;
use crate::backpressure::HeldPublishers;
use crate::catalog::{Catalog, Checkpoint, Meta};
use crate::checkpoint::Checkpointer;
use crate::disk::Directory;
use crate::error::Result;
use crate::journal::file::{BLOCK_BYTES, Kind, Writer};
use crate::journal::reader::{self, Findings, IntactBatch};
use crate::journal::record::Record;
use crate::journal::{Journal, LatestChanges};
use crate::layout::{self, JOURNALS, SEGMENTS};
use crate::log::Replay;
use crate::memory::Memory;
use crate::reads::ReadQueue;
use crate::registry::LogRegistry;
use crate::segment::{SegmentId, Segments};
use crate::shared::{FailureLatch, Shared};
use crate::{Config, Damage, Definitions, Disk, LogId};

/// The durable state: a function of the checkpoint and the journal's records alone.
pub(crate) struct Recovered {
    pub(crate) meta: Meta,
    pub(crate) definitions: Definitions,
    pub(crate) logs: BTreeMap<LogId, Replay>,
    pub(crate) journal: Findings,
    /// The definitions that the catalog does not have yet.
    changes: LatestChanges,
}

impl Recovered {
    /// Changes no file.
    pub(crate) fn read(directory: &Directory, catalog: &Catalog) -> Result<Self> {
        let Checkpoint { meta, mut definitions, logs: snapshots } = catalog.read()?;
        let mut changes = LatestChanges::new();
        let mut logs: BTreeMap<_, _> =
            snapshots.into_iter().map(|(id, snapshot)| (id, Replay::new(snapshot))).collect();
        let journal = reader::read(directory, &meta, |generation, batch| {
            for record in batch.records {
                match record {
                    Record::Define { changes: defined } => changes.extend(defined.into_owned()),
                    Record::Append { log, .. }
                    | Record::Settle { log, .. }
                    | Record::Purge { log, .. }
                    | Record::Count { log, .. } => {
                        logs.entry(log).or_default().apply(generation, &record, &batch.bodies)
                    }
                    Record::Padding | Record::Body { .. } => {}
                }
            }
        })?;
        for (key, value) in changes.clone() {
            match value {
                Some(value) => definitions.insert(key, value),
                None => definitions.remove(&key),
            };
        }
        Ok(Self { meta, definitions, logs, journal, changes })
    }

    pub(crate) fn journal_damage(&self) -> impl Iterator<Item = &Damage> {
        let holes = self.journal.holes.iter().map(|hole| &hole.damage);
        holes.chain(self.journal.truncated.iter().map(|truncation| &truncation.damage))
    }
}

/// See [`Store::open`](crate::Store::open).
pub(crate) fn open(disk: Arc<dyn Disk>, config: Config) -> Result<(Shared, Definitions)> {
    let directory = Directory(disk);
    if !layout::is_initialised(&directory)? {
        layout::initialise(&directory)?;
    }
    // The last process may have died between a write and its sync. What we build on must be durable.
    directory.sync_directory("")?;
    let catalog = Catalog::open(&directory)?;
    directory.open(layout::CATALOG)?.sync()?;

    let recovered = Recovered::read(&directory, &catalog)?;
    if let Some(damage) = recovered.journal_damage().next() {
        return Err(damage.clone().into());
    }
    let Recovered { meta, definitions, mut logs, journal, changes } = recovered;
    let stopped_cleanly = journal.last_batch.is_some_and(|batch| batch.header.kind == Kind::Stopped);
    if !stopped_cleanly {
        logs.values_mut().for_each(Replay::assume_all_taken);
    }
    let writer = resume_journal(&directory, &meta, &journal, &config)?;

    let needed: BTreeSet<_> = logs.values().flat_map(Replay::segments).map(|segment| segment.id).collect();
    let found: Vec<_> = directory.list(SEGMENTS)?.iter().filter_map(|name| SegmentId::from_file_name(name)).collect();
    let next_segment_id = SegmentId(found.iter().chain(&needed).map(|id| id.0 + 1).max().unwrap_or(1));
    let agenda = CheckpointAgenda::default();
    agenda.discard(None, found.into_iter().filter(|id| !needed.contains(id)));

    let account = Account::new(config.memory_bytes);
    let shared = Shared {
        config,
        journal: Journal::new(writer, journal.end.offset, changes, account.clone()),
        segments: Segments::new(&directory, meta.salt, &config, next_segment_id),
        directory,
        checkpointer: Mutex::new(Checkpointer { catalog, meta }),
        agenda,
        logs: LogRegistry::new(logs, meta.next_log_id),
        memory: Memory::new(account, &config),
        reads: ReadQueue::default(),
        publishers: HeldPublishers::default(),
        failure: FailureLatch::default(),
        has_workers: false.into(),
    };
    Ok((shared, definitions))
}

fn resume_journal(directory: &Directory, meta: &Meta, journal: &Findings, config: &Config) -> Result<Writer> {
    if journal.torn {
        let file = directory.path(JOURNALS[journal.end.file_index()]);
        tracing::warn!(?file, offset = journal.end.offset, "dropped an unfinished batch at the end of the journal");
    }
    // After a failed sync, Linux serves the last batch from its cache but will never write it, unless it is dirtied.
    if let Some(IntactBatch { place, header }) = journal.last_batch {
        let file = directory.open(JOURNALS[place.file_index()])?;
        file.write(file.read(&mut Vec::new(), place.offset, header.batch_len() as usize)?, place.offset)?;
    }
    let kept_len = (config.generation_bytes * 3 / 2).next_multiple_of(BLOCK_BYTES);
    let mut writer = Writer::open(directory, meta.salt, journal.end, kept_len)?;
    // From here on, the last stop no longer counts as clean.
    writer.write_empty(0, Kind::Ordinary)?;
    Ok(writer)
}
