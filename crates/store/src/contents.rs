//! All that a data directory durably holds, for simulations to compare.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::check::recover;
use crate::disk::Directory;
use crate::error::Result;
use crate::recovery::Recovered;
use crate::{Definitions, DeliveryCount, Disk, Log, LogId, Next, Payload, Scanner, Sequence, Store, Tally};

/// What a start would find. It leaves out how one disk happens to keep that.
#[derive(Debug, PartialEq, Eq)]
pub struct Contents {
    /// Every definition.
    pub definitions: Definitions,
    /// Every log that has ever had an entry.
    pub logs: BTreeMap<LogId, LogContents>,
    /// The id that the next log would get.
    pub next_log_id: LogId,
}

/// One log of [`Contents`].
#[derive(Debug, PartialEq, Eq)]
pub struct LogContents {
    /// The number that the next entry would get.
    pub next_seq: Sequence,
    /// The entries below this count as redelivered.
    pub taken_end: Sequence,
    /// What it says of its entries without reading them.
    pub ready: Tally,
    /// The entries themselves.
    pub entries: Vec<(Sequence, DeliveryCount, Payload)>,
}

impl Contents {
    /// Changes nothing.
    pub fn read(disk: Arc<dyn Disk>) -> Result<Self> {
        let Recovered { store, definitions, journal, .. } = recover(&Directory(disk))?;
        if let Some(damage) = journal.damage().next() {
            return Err(damage.clone().into());
        }
        let recovered = std::mem::take(&mut *store.unowned.logs.lock());
        let used = recovered.into_iter().filter(|(_, log)| log.next_seq() > Sequence::FIRST);
        let logs = used.map(|(id, log)| Ok((id, LogContents::read(&store, &log)?))).collect::<Result<_>>()?;
        Ok(Self { definitions, logs, next_log_id: store.allocate_log_ids(0) })
    }
}

impl LogContents {
    fn read(store: &Store, log: &Log) -> Result<Self> {
        let mut entries = Vec::new();
        let mut scanner = Scanner::at(Sequence::FIRST);
        loop {
            match log.scan(&mut scanner) {
                Next::Ready(found) => {
                    let seq = found.seq;
                    entries.push((seq, log.delivery_count(seq), found.payload.clone()));
                    scanner.move_to(seq.next());
                }
                Next::Loading => _ = store.load()?,
                Next::Nothing => break,
            }
        }
        Ok(Self { next_seq: log.next_seq(), taken_end: log.taken_end(), ready: log.ready(), entries })
    }
}
