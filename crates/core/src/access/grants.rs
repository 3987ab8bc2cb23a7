//! What a user may do in a vhost.
//!
//! Each user has one shared cell of grants in each vhost. Sessions read it for every operation and changes write it in
//! place, so they apply at once to connections that are open.

use std::collections::BTreeMap;
use std::sync::Arc;

use dashmap::DashMap;
use leveret_codec::Exception;
use leveret_store::Change;
use parking_lot::RwLock;

use crate::model::names::Name;
use crate::model::pattern::Pattern;
use crate::model::permission::{Permission, Right, TopicPermission};
use crate::stored::keys::Key;

/// As a permission, the empty pattern stands for `^$`, and no queue or exchange has that name.
#[inline]
fn allows(pattern: &Pattern, name: &[u8]) -> bool {
    if pattern.as_str().is_empty() { name.is_empty() } else { pattern.matches(name) }
}

/// A topic permission with its variables filled in.
#[derive(Clone)]
pub struct TopicGrant {
    /// As it was set, with its variables.
    pub permission: TopicPermission,
    write: Pattern,
    read: Pattern,
}

impl TopicGrant {
    /// A pattern that is not valid allows nothing. See [`Self::check`].
    pub(crate) fn new(permission: TopicPermission, user: &str, vhost: &str) -> Self {
        let compile = |source: &str| {
            let expanded = source.replace("{vhost}", &Pattern::escape(vhost));
            Pattern::from_stored(&expanded.replace("{username}", &Pattern::escape(user)))
        };
        Self { write: compile(&permission.write), read: compile(&permission.read), permission }
    }

    pub(crate) fn check(&self) -> Result<(), Exception> {
        self.write.check().and_then(|()| self.read.check())
    }
}

/// All that one user may do in one vhost.
#[derive(Clone, Default)]
pub struct Grants {
    /// Without this, the user cannot enter the vhost.
    pub permission: Option<Permission>,
    /// By exchange. An exchange that is not here has no limit on its keys.
    pub topics: BTreeMap<Name, TopicGrant>,
}

impl Grants {
    #[inline]
    pub(crate) fn allows(&self, right: Right, name: &str) -> bool {
        self.permission.as_ref().is_some_and(|permission| allows(permission.pattern_for(right), name.as_bytes()))
    }

    pub(crate) fn allows_topic(&self, right: Right, exchange: &str, key: &[u8]) -> bool {
        let grant = self.topics.get(exchange);
        grant.is_none_or(|grant| allows(if right == Right::Read { &grant.read } else { &grant.write }, key))
    }
}

/// The grants of all users in one vhost.
#[derive(Default)]
pub struct GrantTable(DashMap<Name, Arc<RwLock<Grants>>>);

impl GrantTable {
    /// The user's cell, which is made if there is none.
    pub(crate) fn cell(&self, user: &Name) -> Arc<RwLock<Grants>> {
        self.0.entry(user.clone()).or_default().clone()
    }

    /// Whether the user may enter the vhost.
    pub fn admits(&self, user: &str) -> bool {
        self.0.get(user).is_some_and(|grants| grants.read().permission.is_some())
    }

    /// A copy, sorted by user.
    pub fn by_user(&self) -> BTreeMap<Name, Grants> {
        self.0.iter().map(|entry| (entry.key().clone(), entry.value().read().clone())).collect()
    }

    /// Empties the user's cell, and adds to `changes` what removes its grants from the store.
    pub(crate) fn revoke(&self, vhost: &Name, user: &Name, changes: &mut Vec<Change>) {
        let Some((user, cell)) = self.0.remove(user) else { return };
        let grants = std::mem::take(&mut *cell.write());
        for exchange in grants.topics.into_keys() {
            changes.push(Key::TopicPermission { vhost: vhost.clone(), user: user.clone(), exchange }.remove());
        }
        changes.push(Key::Permission { vhost: vhost.clone(), user }.remove());
    }
}
