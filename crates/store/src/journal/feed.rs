//! Reads the journal's batches by their numbers, for another store to follow.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::batch::Batch;
use super::file::{FileNumber, Place};
use super::progress::Position;
use super::reader::{Current, Reader};
use crate::StoreError;
use crate::error::Result;
use crate::shared::Shared;

/// The synced batches in order. While it exists, the store keeps those that it has yet to read.
pub struct Feed {
    shared: Arc<Shared>,
    reader: Reader<Current>,
    place: Place,
    next_number: Position,
    /// The number of the first file that it needs.
    kept_from: Arc<AtomicU64>,
}

impl Feed {
    pub(crate) fn open(shared: Arc<Shared>, from: Position) -> Result<Self> {
        // A checkpoint is what frees files, so none is half way through that.
        let kept_from = {
            let _checkpointer = shared.checkpointer.lock();
            shared.journal_files.keep_all()
        };
        let mut reader = Reader::new(shared.directory.clone(), shared.salt);
        let end = shared.journal.synced_place();
        let mut file = if end.offset == 0 { end.file.0 - 1 } else { end.file.0 };
        loop {
            let place = Place::start_of(FileNumber(file));
            let first = reader.header(place)?.ok_or(StoreError::NotKept(from.get()))?.header;
            if first.number < from || first.number == from && !first.is_empty() {
                kept_from.store(file, SeqCst);
                return Ok(Self { shared, reader, place, next_number: from, kept_from });
            }
            file -= 1;
        }
    }

    /// The next batch, or `None` if that has not been synced yet.
    pub fn read(&mut self) -> Result<Option<Batch>> {
        while self.place < self.shared.journal.synced_place() {
            let place = self.place;
            let damage =
                || self.shared.directory.damage(&place.file.path(), place.offset, "a synced batch cannot be read");
            let found = self.reader.header(place)?.ok_or_else(damage)?;
            let mut batch = None;
            if !found.header.is_empty() && found.header.number >= self.next_number {
                if found.header.number > self.next_number {
                    return Err(StoreError::NotKept(self.next_number.get()));
                }
                batch = Some(self.reader.contents(&found)?.ok_or_else(damage)?);
                self.next_number = self.next_number.next();
            }
            self.place = found.end();
            self.kept_from.store(self.place.file.0, SeqCst);
            if batch.is_some() {
                return Ok(batch);
            }
        }
        Ok(None)
    }
}
