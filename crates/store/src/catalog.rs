//! The checkpoint, in `redb`: the definitions, a snapshot of each log, and the journal generation that follows them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use redb::backends::InMemoryBackend;
use redb::{BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};
use serde::{Deserialize, Serialize};

use crate::disk::Directory;
use crate::error::Result;
use crate::layout::CATALOG;
use crate::log::Snapshot;
use crate::{Change, Damage, Definitions, File, LogId, StoreError};

// Values are our own `postcard` bytes, so that the format does not depend on `redb`'s encodings.
const META: TableDefinition<'_, (), &[u8]> = TableDefinition::new("meta");
const DEFINITIONS: TableDefinition<'_, &[u8], &[u8]> = TableDefinition::new("definitions");
const LOGS: TableDefinition<'_, u64, &[u8]> = TableDefinition::new("logs");

const CACHE_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Meta {
    /// A secret that goes into every checksum, so that no message body can pass for a record.
    pub(crate) salt: u64,
    /// Replay starts at the beginning of this generation.
    pub(crate) generation: u64,
    pub(crate) next_log_id: u64,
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

    pub(crate) fn read(&self) -> Result<Checkpoint> {
        fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, redb::Error> {
            postcard::from_bytes(bytes).map_err(|error| redb::StorageError::Corrupted(error.to_string()).into())
        }
        let read = || {
            let transaction = self.database.begin_read()?;
            let meta = transaction.open_table(META)?.get(())?.map(|meta| meta.value().to_vec());
            let mut checkpoint = Checkpoint {
                meta: decode(&meta.unwrap_or_default())?,
                definitions: Definitions::new(),
                logs: BTreeMap::new(),
            };
            for row in transaction.open_table(DEFINITIONS)?.iter()? {
                let (key, value) = row?;
                checkpoint.definitions.insert(key.value().into(), value.value().into());
            }
            for row in transaction.open_table(LOGS)?.iter()? {
                let (id, snapshot) = row?;
                checkpoint.logs.insert(LogId(id.value()), decode(snapshot.value())?);
            }
            Ok(checkpoint)
        };
        read().map_err(|error| fault(error, "read", self.path.clone()))
    }

    /// Applies the changes, all or none, and syncs. A log without a snapshot is removed.
    pub(crate) fn commit(
        &self,
        meta: &Meta,
        definitions: impl IntoIterator<Item = Change>,
        logs: impl IntoIterator<Item = (LogId, Option<Snapshot>)>,
    ) -> Result<()> {
        fn encode(value: &impl Serialize) -> Vec<u8> {
            postcard::to_stdvec(value).expect("plain data")
        }
        let commit = || {
            let mut transaction = self.database.begin_write()?;
            // With one phase, damage to the newest commit would quietly bring back the one before.
            transaction.set_two_phase_commit(true);
            transaction.open_table(META)?.insert((), &encode(meta)[..])?;
            let mut table = transaction.open_table(DEFINITIONS)?;
            for (key, value) in definitions {
                match value {
                    Some(value) => table.insert(&key[..], &value[..])?,
                    None => table.remove(&key[..])?,
                };
            }
            drop(table);
            let mut table = transaction.open_table(LOGS)?;
            for (id, snapshot) in logs {
                match snapshot {
                    Some(snapshot) => table.insert(id.0, &encode(&snapshot)[..])?,
                    None => table.remove(id.0)?,
                };
            }
            drop(table);
            Ok(transaction.commit()?)
        };
        commit().map_err(|error| fault(error, "write", self.path.clone()))
    }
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
