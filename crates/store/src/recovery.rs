//! Start-up: the checkpoint, and then the journal's tail. No segment is read, so its cost does not grow with the
//! backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use crate::catalog::{Catalog, Meta};
use crate::checkpoint::Checkpointer;
use crate::disk::Directory;
use crate::error::Result;
use crate::journal::Journal;
use crate::journal::file::{BLOCK_BYTES, Kind, Writer};
use crate::journal::reader::{self, Tail};
use crate::journal::record::Record;
use crate::layout::{self, JOURNALS, SEGMENTS};
use crate::log::Replay;
use crate::memory::Budget;
use crate::segment::{SegmentFiles, SegmentId};
use crate::store::{Graveyard, Shared};
use crate::{Config, Damage, Definitions, Disk, LogId, Store};

/// The durable state: a function of the checkpoint and the journal's records alone.
pub(crate) struct Recovered {
    pub(crate) meta: Meta,
    pub(crate) definitions: Definitions,
    pub(crate) logs: BTreeMap<LogId, Replay>,
    pub(crate) tail: Tail,
    /// The definitions that the catalog does not have yet.
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Recovered {
    /// Changes no file.
    pub(crate) fn read(directory: &Directory, catalog: &Catalog) -> Result<Self> {
        let checkpoint = catalog.read()?;
        let (meta, mut definitions, mut changes) = (checkpoint.meta, checkpoint.definitions, BTreeMap::new());
        let mut logs: BTreeMap<_, _> = checkpoint.logs.into_iter().map(|(id, log)| (id, Replay::new(log))).collect();
        let tail = reader::read(directory, &meta, |generation, batch| {
            for record in batch.records {
                match record {
                    Record::Define { changes: defined } => changes.extend(defined.into_owned()),
                    Record::Append { log, .. }
                    | Record::Settle { log, .. }
                    | Record::Purge { log, .. }
                    | Record::Mark { log, .. } => {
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
        Ok(Self { meta, definitions, logs, tail, changes })
    }

    pub(crate) fn journal_damage(&self) -> impl Iterator<Item = &Damage> {
        self.tail.holes.iter().map(|hole| &hole.damage).chain(self.tail.truncated.iter().map(|(.., damage)| damage))
    }
}

impl Store {
    /// Recovers the store on `disk`, or sets up a new one.
    ///
    /// The caller then opens every log that the definitions name, and calls [`Store::finish_recovery`].
    pub fn open(disk: Arc<dyn Disk>, config: Config) -> Result<(Self, Definitions)> {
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
        let Recovered { meta, definitions, mut logs, tail, changes } = recovered;
        if !tail.last_batch.is_some_and(|(_, header)| header.kind == Kind::Stopped) {
            logs.values_mut().for_each(Replay::assume_all_taken);
        }
        let writer = resume_journal(&directory, &meta, &tail, &config)?;

        let needed: BTreeSet<_> = logs.values().flat_map(Replay::segments).map(|segment| segment.id).collect();
        let found: Vec<_> =
            directory.list(SEGMENTS)?.iter().filter_map(|name| SegmentId::from_file_name(name)).collect();
        let next_segment_id = found.iter().chain(&needed).map(|id| id.0 + 1).max().unwrap_or(1);
        let orphans = found.into_iter().filter(|id| !needed.contains(id)).collect();
        let next_log_id = logs.keys().map(|id| id.0 + 1).fold(meta.next_log_id, u64::max);

        let shared = Shared {
            config,
            journal: Journal::new(writer, tail.end.offset, changes),
            checkpointer: Mutex::new(Checkpointer { catalog, meta }),
            segment_writer: Mutex::new(SegmentFiles::new(directory.clone(), meta.salt, &config)),
            segment_reader: Mutex::new(SegmentFiles::new(directory.clone(), meta.salt, &config)),
            directory,
            budgets: [config.waiting_bytes, config.flowing_bytes].map(Budget::new),
            next_log_id: AtomicU64::new(next_log_id),
            next_segment_id: AtomicU64::new(next_segment_id),
            spilled_bytes: AtomicU64::new(0),
            failed: false.into(),
            backups: AtomicU64::new(0),
            unclaimed: Mutex::new(logs),
            dirty: Mutex::default(),
            resident: Mutex::default(),
            reads: Mutex::default(),
            graveyard: Mutex::new(Graveyard { logs: Vec::new(), segments: orphans }),
            held: Mutex::default(),
            spill_wanted: Default::default(),
            read_wanted: Default::default(),
            checkpoint_wanted: Default::default(),
        };
        Ok((Self(Arc::new(shared)), definitions))
    }
}

fn resume_journal(directory: &Directory, meta: &Meta, tail: &Tail, config: &Config) -> Result<Writer> {
    if tail.torn {
        let file = directory.path(JOURNALS[tail.end.file_index()]);
        tracing::warn!(?file, offset = tail.end.offset, "dropped an unfinished batch at the end of the journal");
    }
    // After a failed sync, Linux serves the last batch from its cache but will never write it, unless it is dirtied.
    if let Some((place, header)) = tail.last_batch {
        let file = directory.open(JOURNALS[place.file_index()])?;
        file.write(file.read(&mut Vec::new(), place.offset, header.batch_len() as usize)?, place.offset)?;
    }
    let kept_len = (config.generation_bytes * 3 / 2).next_multiple_of(BLOCK_BYTES);
    let mut writer = Writer::open(directory, meta.salt, tail.end.generation, tail.end.offset, kept_len)?;
    // From here on, the last stop no longer counts as clean.
    writer.write_empty(0, Kind::Ordinary)?;
    Ok(writer)
}
