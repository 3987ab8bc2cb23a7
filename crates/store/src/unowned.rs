//! The logs that no owner has opened, and the one way in which a batch changes a store.
//!
//! Recovery applies the batches since the checkpoint, and then hands the logs to their owners. A store that follows
//! another keeps its logs here for good, and goes on applying. The workers treat them like any others.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use crate::journal::Generation;
use crate::journal::batch::Batch;
use crate::journal::file::Place;
use crate::journal::record::Record;
use crate::log::{BatchContext, LogRef, Snapshot, StoreLink};
use crate::shared::Shared;
use crate::{Log, LogId, LogOwner, Sequence};

pub(crate) struct UnownedLogs {
    shared: Arc<Shared>,
    this: Weak<Self>,
    pub(crate) logs: Mutex<BTreeMap<LogId, Log>>,
}

impl UnownedLogs {
    /// With the logs of a checkpoint.
    pub(crate) fn new(shared: Arc<Shared>, snapshots: BTreeMap<LogId, Snapshot>) -> Arc<Self> {
        let unowned = Arc::new_cyclic(|this| Self { shared, this: this.clone(), logs: Mutex::default() });
        for (id, snapshot) in snapshots {
            let mut log = unowned.new_log(id);
            snapshot.restore(&mut log);
            unowned.logs.lock().insert(id, log);
        }
        unowned
    }

    fn new_log(&self, id: LogId) -> Log {
        self.shared.log_ids.note_recorded(LogId(id.0 + 1));
        Log::new(StoreLink::unowned(self.shared.clone(), LogRef { id, owner: self.this.clone() }))
    }

    /// The logs are locked until the result is dropped.
    pub(crate) fn applying(&self) -> Applying<'_> {
        Applying { unowned: self, logs: self.logs.lock(), touched: BTreeMap::new() }
    }
}

impl LogOwner for UnownedLogs {
    fn with_log(&self, id: LogId, visit: &mut dyn FnMut(&mut Log)) {
        if let Some(log) = self.logs.lock().get_mut(&id) {
            visit(log);
            // What has just arrived is likely to be settled soon, as if it had a consumer here.
            log.journal_changes(true);
        }
    }
}

/// Applies batches, in order.
pub(crate) struct Applying<'a> {
    unowned: &'a UnownedLogs,
    logs: MutexGuard<'a, BTreeMap<LogId, Log>>,
    /// The logs that have had records, each with the numbers among which some were settled.
    touched: BTreeMap<LogId, Option<Range<Sequence>>>,
}

impl Applying<'_> {
    /// `place` is where this store's journal has the batch, if segments may refer to it there.
    pub(crate) fn apply(&mut self, batch: &Batch, generation: Generation, place: Option<Place>) {
        let shared = &self.unowned.shared;
        let context = BatchContext { generation, bodies: &batch.bodies, body_ids: &batch.body_ids(place) };
        for record in &batch.records {
            match (record, record.log()) {
                (Record::Define { changes }, _) => shared.journal.note_changes(changes),
                (Record::ReserveLogs { end }, _) => shared.log_ids.note_recorded(*end),
                (Record::Drop { log }, _) => {
                    self.logs.remove(log).unwrap_or_else(|| self.unowned.new_log(*log)).destroy()
                }
                (_, Some(id)) => {
                    let settled =
                        self.logs.entry(id).or_insert_with(|| self.unowned.new_log(id)).apply(record, &context);
                    let all_settled = self.touched.entry(id).or_default();
                    let join = |first: Range<Sequence>, second: Range<Sequence>| {
                        first.start.min(second.start)..first.end.max(second.end)
                    };
                    *all_settled = all_settled.take().into_iter().chain(settled).reduce(join);
                }
                (_, None) => unreachable!("every other record is of a log"),
            }
        }
    }
}

impl Drop for Applying<'_> {
    fn drop(&mut self) {
        for (id, settled) in std::mem::take(&mut self.touched) {
            if let Some(log) = self.logs.get_mut(&id) {
                log.finish_applying(settled.unwrap_or_default());
            }
        }
    }
}
