//! Users.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use leveret_codec::Exception;
use parking_lot::{Mutex, RwLock};

use super::Password;
use crate::audit::{LogEntry, limit};
use crate::names::check_given_name;
use crate::stored::Key;
use crate::{Actor, Broker, Done, Name};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UserSpec {
    pub password: Password,
    pub tags: Vec<String>,
    pub limits: UserLimits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UserLimits {
    pub max_connections: Option<u64>,
    pub max_channels: Option<u64>,
}

impl UserSpec {
    /// For the log, so without the password itself.
    fn changes_from(&self, before: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        if self.password != before.password {
            changes.push(if self.password == Password::None { "password cleared" } else { "password set" }.into());
        }
        if self.tags != before.tags {
            changes.push(format!("tags: {}", self.tags.join(", ")));
        }
        if self.limits != before.limits {
            let UserLimits { max_connections, max_channels } = self.limits;
            changes.push(format!("max-connections: {}, max-channels: {}", limit(max_connections), limit(max_channels)));
        }
        changes
    }
}

pub struct User {
    pub name: Name,
    spec: RwLock<Arc<UserSpec>>,
    pub(super) verified: Mutex<[u8; 32]>,
    pub(crate) connections: AtomicU64,
    pub(crate) channels: AtomicU64,
    is_deleted: AtomicBool,
}

impl User {
    pub(crate) fn new(name: Name, spec: UserSpec) -> Arc<Self> {
        let (spec, verified) = (RwLock::new(Arc::new(spec)), Mutex::default());
        Arc::new(Self { name, spec, verified, connections: 0.into(), channels: 0.into(), is_deleted: false.into() })
    }

    pub fn spec(&self) -> Arc<UserSpec> {
        self.spec.read().clone()
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.spec.read().tags.iter().any(|own| own == tag)
    }

    pub fn is_deleted(&self) -> bool {
        self.is_deleted.load(Relaxed)
    }
}

impl Broker {
    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.users.get(name).map(|user| user.clone())
    }

    /// Sorted by name.
    pub fn users(&self) -> Vec<Arc<User>> {
        let mut users: Vec<_> = self.users.iter().map(|user| user.clone()).collect();
        users.sort_by(|first, second| first.name.cmp(&second.name));
        users
    }

    /// Changes a user, or a blank new one. Returns whether it is new.
    pub fn put_user(
        &self,
        actor: &Actor,
        name: &str,
        change: impl FnOnce(&mut UserSpec),
    ) -> Result<Done<bool>, Exception> {
        check_given_name("user name", name)?;
        let one_at_a_time = self.administration.lock();
        let existing = self.user(name);
        let before = existing.as_ref().map(|user| user.spec()).unwrap_or_default();
        let mut spec = UserSpec::clone(&before);
        change(&mut spec);
        let changes = spec.changes_from(&before);
        let durable_at = self.store().define(vec![Key::User { name: name.into() }.set(&spec)]);
        match &existing {
            Some(user) => *user.spec.write() = Arc::new(spec),
            None => drop(self.users.insert(name.into(), User::new(name.into(), spec))),
        }
        drop(one_at_a_time);
        if existing.is_none() || !changes.is_empty() {
            let what = if existing.is_none() { "user created" } else { "user changed" };
            LogEntry::named(name).detail(changes.join("; ")).log(actor, what);
        }
        Ok(Done { value: existing.is_none(), durable_at })
    }

    /// Removes the user's permissions too, and closes its connections. `None` if there is no such user.
    pub fn delete_user(&self, actor: &Actor, name: &str) -> Option<Done<()>> {
        let one_at_a_time = self.administration.lock();
        let (name, user) = self.users.remove(name)?;
        user.is_deleted.store(true, Relaxed);
        let mut changes = vec![Key::User { name: name.clone() }.remove()];
        self.vhosts().iter().for_each(|vhost| vhost.revoke_all(&name, &mut changes));
        self.close_clients(&format!("user '{name}' is deleted"), |client| client.user.name == name);
        let durable_at = self.store().define(changes);
        drop(one_at_a_time);
        LogEntry::named(&name).log(actor, "user deleted");
        Some(Done { value: (), durable_at })
    }
}
