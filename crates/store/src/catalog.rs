//! The checkpoint, in `redb`: the definitions, each log's head and segments, and where the journal goes on from them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use redb::backends::InMemoryBackend;
use redb::{
    BackendError, Database, ReadTransaction, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
    WriteTransaction,
};
use serde::{Deserialize, Serialize};

use crate::disk::Directory;
use crate::error::Result;
use crate::journal::files::ReferenceChanges;
use crate::journal::reader::Boundary;
use crate::layout::CATALOG;
use crate::log::{Segment, SegmentRow, Snapshot};
use crate::{Change, Damage, Definitions, File, LogId, Sequence, StoreError};

// Values are our own `postcard` bytes, so that the format does not depend on `redb`'s encodings.
const META: TableDefinition<'_, (), &[u8]> = TableDefinition::new("checkpoint");
const DEFINITIONS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("definitions");
const HEADS: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("heads");
/// By the log's id and then the segment's first sequence number, in the two halves of the key.
const SEGMENTS: TableDefinition<'_, u128, &[u8]> = TableDefinition::new("segments");

const CACHE_BYTES: usize = 256 * 1024;

pub(crate) type RedbResult<T> = Result<T, redb::Error>;

/// The fields are stored in this order.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Meta {
    /// A secret that goes into every checksum, so that no message body can pass for a record.
    pub(crate) salt: u64,
    /// Where replay starts.
    pub(crate) start: Boundary,
    /// No log has had an id from here on.
    pub(crate) log_ids_end: LogId,
}

pub(crate) struct Checkpoint {
    pub(crate) meta: Meta,
    pub(crate) definitions: Definitions,
    pub(crate) logs: BTreeMap<LogId, Snapshot>,
}

pub(crate) struct Catalog {
    database: Database,
    path: PathBuf,
}

impl Catalog {
    pub(crate) fn open(directory: &Directory) -> Result<Self> {
        Self::on(Backend(directory.open_required(CATALOG)?.file), directory)
    }

    /// Opening repairs the file after a crash, so whoever must change nothing works on a copy.
    pub(crate) fn open_copy(directory: &Directory) -> Result<Self> {
        let contents = directory.open_required(CATALOG)?.read_all()?;
        let copy = InMemoryBackend::new();
        copy.set_len(contents.len() as u64).and_then(|()| copy.write(0, &contents)).expect("memory does not fail");
        Self::on(copy, directory)
    }

    fn on(backend: impl StorageBackend, directory: &Directory) -> Result<Self> {
        let path = directory.path(CATALOG);
        let mut builder = Database::builder();
        match builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).create_with_backend(backend) {
            Ok(database) => Ok(Self { database, path }),
            Err(error) => Err(fault(error.into(), "open", path)),
        }
    }

    /// Runs `read` on the catalog as it was last committed.
    pub(crate) fn reading<T>(&self, read: impl FnOnce(&ReadTransaction) -> RedbResult<T>) -> Result<T> {
        let outcome = self.database.begin_read().map_err(Into::into).and_then(|transaction| read(&transaction));
        outcome.map_err(|error| fault(error, "read", self.path.clone()))
    }

    pub(crate) fn read(&self) -> Result<Checkpoint> {
        self.reading(|transaction| {
            let meta = transaction.open_table(META)?.get(())?.map(|meta| meta.value().to_vec());
            let mut logs = BTreeMap::new();
            for row in transaction.open_table(HEADS)?.iter()? {
                let (id, head) = row?;
                logs.insert(LogId(id.value()), Snapshot { head: decode(head.value())?, ..Snapshot::default() });
            }
            for row in transaction.open_table(SEGMENTS)?.iter()? {
                let (key, row) = row?;
                let rows = &mut logs.entry(LogId((key.value() >> 64) as u64)).or_default().rows;
                rows.reserve_exact(rows.len() / 2 + 1);
                rows.push(decode(row.value())?);
            }
            Ok(Checkpoint { meta: decode(&meta.unwrap_or_default())?, definitions: definitions(transaction)?, logs })
        })
    }

    /// Shows `visit` the row of each segment.
    pub(crate) fn visit_rows(&self, mut visit: impl FnMut(SegmentRow)) -> Result<()> {
        self.reading(|transaction| {
            for row in transaction.open_table(SEGMENTS)?.iter()? {
                visit(decode(row?.1.value())?);
            }
            Ok(())
        })
    }

    pub(crate) fn begin_update(&self) -> Result<Update> {
        let mut transaction =
            self.database.begin_write().map_err(|error| fault(error.into(), "write", self.path.clone()))?;
        // With one phase, damage to the newest commit would quietly bring back the one before.
        transaction.set_two_phase_commit(true);
        Ok(Update { transaction, references: ReferenceChanges::default(), path: self.path.clone() })
    }
}

/// Changes to the catalog, which take effect all together or not at all.
pub(crate) struct Update {
    transaction: WriteTransaction,
    references: ReferenceChanges,
    path: PathBuf,
}

impl Update {
    pub(crate) fn change(
        &mut self,
        change: impl FnOnce(&WriteTransaction, &mut ReferenceChanges) -> RedbResult<()>,
    ) -> Result<()> {
        change(&self.transaction, &mut self.references).map_err(|error| fault(error, "write", self.path.clone()))
    }

    pub(crate) fn define(&mut self, changes: impl IntoIterator<Item = Change>) -> Result<()> {
        self.change(|transaction, _| {
            let mut table = transaction.open_table(DEFINITIONS)?;
            for (key, value) in changes {
                match value {
                    Some(value) => table.insert(&key[..], &value[..])?,
                    None => table.remove(&key[..])?,
                };
            }
            Ok(())
        })
    }

    pub(crate) fn put_logs(&mut self, logs: impl IntoIterator<Item = (LogId, Snapshot)>) -> Result<()> {
        self.change(|transaction, references| {
            let (mut heads, mut segments) = (transaction.open_table(HEADS)?, transaction.open_table(SEGMENTS)?);
            for (id, Snapshot { head, rows, removed }) in logs {
                heads.insert(id.0, &encode(&head)[..])?;
                for start in removed {
                    let old =
                        segments.remove(segment_key(id, start))?.map(|old| segment_in(old.value())).transpose()?;
                    references.note(old.as_ref(), None);
                }
                for row in rows {
                    let old = segments.insert(segment_key(id, row.segment.seqs.start), &encode(&row)[..])?;
                    references.note(old.map(|old| segment_in(old.value())).transpose()?.as_ref(), Some(&row.segment));
                }
            }
            Ok(())
        })
    }

    pub(crate) fn remove_logs(&mut self, ids: impl IntoIterator<Item = LogId>) -> Result<()> {
        self.change(|transaction, references| {
            let (mut heads, mut segments) = (transaction.open_table(HEADS)?, transaction.open_table(SEGMENTS)?);
            for id in ids {
                if heads.remove(id.0)?.is_none() {
                    continue;
                }
                let mut keys = Vec::new();
                for row in segments.range(segment_key(id, Sequence::FIRST)..=segment_key(id, Sequence::MAX))? {
                    let (key, row) = row?;
                    references.note(Some(&segment_in(row.value())?), None);
                    keys.push(key.value());
                }
                keys.into_iter().try_for_each(|key| segments.remove(key).map(drop))?;
            }
            Ok(())
        })
    }

    /// Makes the changes durable. Returns how they have changed the references to the journal's files.
    pub(crate) fn commit(mut self, meta: &Meta) -> Result<ReferenceChanges> {
        self.change(|transaction, _| Ok(transaction.open_table(META)?.insert((), &encode(meta)[..]).map(drop)?))?;
        self.transaction.commit().map_err(|error| fault(error.into(), "write", self.path))?;
        Ok(self.references)
    }

    /// Removes every log, and makes the tables that are missing.
    pub(crate) fn start_afresh(&mut self) -> Result<()> {
        self.change(|transaction, _| {
            transaction.delete_table(HEADS)?;
            transaction.delete_table(SEGMENTS)?;
            Ok(())
        })?;
        self.put_logs([])?;
        self.define([])
    }
}

fn segment_key(log: LogId, start: Sequence) -> u128 {
    u128::from(log.0) << 64 | u128::from(start.get())
}

/// A row starts with its segment, so its holes need not be decoded.
fn segment_in(row: &[u8]) -> RedbResult<Segment> {
    decode(row)
}

pub(crate) fn definitions(transaction: &ReadTransaction) -> RedbResult<Definitions> {
    let table = transaction.open_table(DEFINITIONS)?;
    table.iter()?.map(|row| Ok(row.map(|(key, value)| (key.value().into(), value.value().into()))?)).collect()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data")
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> RedbResult<T> {
    postcard::from_bytes(bytes).map_err(|error| redb::StorageError::Corrupted(error.to_string()).into())
}

fn fault(error: redb::Error, operation: &'static str, path: PathBuf) -> StoreError {
    use std::io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    match error {
        redb::Error::Io(source) if !matches!(source.kind(), InvalidData | InvalidInput | UnexpectedEof) => {
            StoreError::Io { operation, path, source }
        }
        other => Damage { path, offset: 0, problem: other.to_string() }.into(),
    }
}

struct Backend(Box<dyn File>);

impl fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(CATALOG)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.size().map_err(BackendError::Io)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.read_exact_at(out, offset).map_err(BackendError::Io)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.resize(len).map_err(BackendError::Io)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.sync().map_err(BackendError::Io)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write_all_at(data, offset).map_err(BackendError::Io)
    }
}
