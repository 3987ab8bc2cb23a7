//! Locks that a long piece of work may hold. Whoever has to wait for one steps aside, so that the runtime goes on.

use std::time::Duration;

use parking_lot::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};

use crate::turn::aside;

/// Nearly every hold is over by then.
const BRIEF_WAIT: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(crate) struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.try_lock_for(BRIEF_WAIT).unwrap_or_else(|| aside(|| self.0.lock()))
    }
}

pub(crate) struct RwLock<T>(parking_lot::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value.into())
    }

    #[inline]
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.try_read_for(BRIEF_WAIT).unwrap_or_else(|| aside(|| self.0.read()))
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.try_write_for(BRIEF_WAIT).unwrap_or_else(|| aside(|| self.0.write()))
    }
}
