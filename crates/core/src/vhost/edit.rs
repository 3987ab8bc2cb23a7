//! Changing a vhost's topology, and journalling the change.
//!
//! A deletion can take a million bindings with it. Its first record is what makes it happen, and the bindings follow in
//! slices, with the lock given up between them. A start drops those that a crash has left behind. Until they are gone,
//! the name cannot be used again.

use std::time::Duration;

use leveret_codec::{Exception, ReplyCode};
use leveret_store::{AtomicSection, Change, Position, Store};
use parking_lot::RwLockWriteGuard;

use crate::model::audit::{Actor, LogEntry};
use crate::model::effects::Done;
use crate::model::names::Name;
use crate::queue::deletion::Remains;
use crate::routing::router::Target;
use crate::turn;
use crate::vhost::Vhost;
use crate::vhost::topology::Topology;

/// How often one who waits for a deletion to finish looks again.
const SWEEP_POLL: Duration = Duration::from_millis(2);

/// What one hold of the topology's lock does. Its changes are journalled in one record.
pub(super) struct Edit<'a> {
    pub(super) changes: Vec<Change>,
    pub(super) remains: Vec<Remains>,
    /// What has been deleted, and still has bindings.
    pub(super) retired: Vec<Target>,
    /// Auto-delete exchanges that went with their last binding, and how many delayed messages each held.
    pub(super) abandoned_exchanges: Vec<(Name, u64)>,
    store: &'a Store,
    section: Option<AtomicSection<'a>>,
}

impl Edit<'_> {
    /// Call this before changing anything that holds messages. That takes effect at once, and no sync or checkpoint may
    /// come between it and its record.
    pub(super) fn make_atomic(&mut self) {
        self.section.get_or_insert_with(|| self.store.atomic_section());
    }
}

impl Vhost {
    /// Changes the topology and journals the change.
    ///
    /// An answer about something stored waits for the vhost's latest change even if it makes none itself: the object
    /// that it found, or did not find, may be that change.
    pub(super) fn edit<T>(
        &self,
        concerns_stored: bool,
        change: impl FnOnce(&mut Topology, &mut Edit<'_>) -> Result<T, Exception>,
    ) -> Result<Done<T>, Exception> {
        self.edit_even_if_deleted(concerns_stored, |topology, edit| match topology.is_deleted {
            true => Err(ReplyCode::ConnectionForced.because(format!("vhost '{}' is deleted", self.name))),
            false => change(topology, edit),
        })
    }

    pub(super) fn edit_even_if_deleted<T, E>(
        &self,
        concerns_stored: bool,
        change: impl FnOnce(&mut Topology, &mut Edit<'_>) -> Result<T, E>,
    ) -> Result<Done<T>, E> {
        let mut retired = Vec::new();
        let mut done = self.edit_slice(concerns_stored, &mut retired, change)?;
        while !retired.is_empty() {
            self.pause_between_slices();
            done.durable_at = done.durable_at.max(self.edit_slice(false, &mut retired, |_, _| Ok(()))?.durable_at);
        }
        Ok(done)
    }

    fn edit_slice<T, E>(
        &self,
        concerns_stored: bool,
        retired: &mut Vec<Target>,
        change: impl FnOnce(&mut Topology, &mut Edit<'_>) -> Result<T, E>,
    ) -> Result<Done<T>, E> {
        let store = &self.context.store;
        let mut topology = self.topology.write();
        let mut edit = Edit {
            changes: Vec::new(),
            remains: Vec::new(),
            retired: std::mem::take(retired),
            abandoned_exchanges: Vec::new(),
            store,
            section: None,
        };
        let value = change(&mut topology, &mut edit)?;
        topology.sweep(&mut edit);
        let concerns_stored = concerns_stored || !edit.changes.is_empty();
        if !edit.changes.is_empty() {
            topology.durable_at = store.define(edit.changes);
        }
        let durable_at = if concerns_stored { topology.durable_at } else { Position::default() };
        drop(edit.section);
        // Fairly, or the next slice could take the lock before those who have waited through this one.
        RwLockWriteGuard::unlock_fair(topology);
        edit.remains.into_iter().for_each(Remains::dispose);
        for (name, delayed) in edit.abandoned_exchanges {
            LogEntry::in_vhost(&self.name, &name).messages(delayed).log(&Actor::Broker, "exchange deleted");
        }
        *retired = edit.retired;
        Ok(Done { value, durable_at })
    }

    /// Keeps a large change from running so far ahead of the disk that publishers would be held.
    pub(super) fn pause_between_slices(&self) {
        turn::aside(|| self.context.store.wait_for_room());
    }

    /// Waits for the bindings of deleted queues and exchanges to go, for as long as `is_in_the_way`.
    pub(super) fn wait_for_sweep(&self, is_in_the_way: impl Fn(&Topology) -> bool) {
        while is_in_the_way(&self.topology.read()) {
            turn::aside(|| std::thread::sleep(SWEEP_POLL));
        }
    }
}
