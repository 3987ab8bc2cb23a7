//! Who has logged in. This is all that remains of a login, so a session does not care how the user was recognised.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;

use crate::model::names::Name;
use crate::model::user_spec::UserLimits;
use crate::runtime::totals::LimitedCount;

/// A name, tags and limits. It is shared by all the sessions of one user, so a change applies to them at once.
pub struct Identity {
    name: Name,
    tags: RwLock<Vec<String>>,
    limits: RwLock<UserLimits>,
    pub(crate) connections: LimitedCount,
    pub(crate) channels: LimitedCount,
    is_revoked: AtomicBool,
}

impl Identity {
    /// One that has no connection yet.
    pub(crate) fn new(name: Name, tags: Vec<String>, limits: UserLimits) -> Self {
        Self {
            name,
            tags: RwLock::new(tags),
            limits: RwLock::new(limits),
            connections: LimitedCount::default(),
            channels: LimitedCount::default(),
            is_revoked: false.into(),
        }
    }

    /// The user's name.
    #[inline]
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Such as `administrator`.
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.read().iter().any(|own| own == tag)
    }

    /// Whether it has stopped being valid, as when its user is deleted.
    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(Relaxed)
    }

    pub(crate) fn tags(&self) -> Vec<String> {
        self.tags.read().clone()
    }

    pub(crate) fn limits(&self) -> UserLimits {
        *self.limits.read()
    }

    pub(crate) fn update(&self, tags: Vec<String>, limits: UserLimits) {
        *self.tags.write() = tags;
        *self.limits.write() = limits;
    }

    pub(crate) fn revoke(&self) {
        self.is_revoked.store(true, Relaxed);
    }
}
