//! Users.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use leveret_codec::Exception;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::Password;
use crate::names::check_given_name;
use crate::stored::Key;
use crate::{Broker, Done, Name};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserSpec {
    pub password: Password,
    pub tags: Vec<String>,
    pub limits: UserLimits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserLimits {
    pub max_connections: Option<u64>,
    pub max_channels: Option<u64>,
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
    pub fn put_user(&self, name: &str, change: impl FnOnce(&mut UserSpec)) -> Result<Done<bool>, Exception> {
        check_given_name("user name", name)?;
        let _one_at_a_time = self.administration.lock();
        let existing = self.user(name);
        let mut spec = existing.as_ref().map(|user| UserSpec::clone(&user.spec())).unwrap_or_default();
        change(&mut spec);
        let durable_at = self.store().define(vec![Key::User { name: name.into() }.set(&spec)]);
        match &existing {
            Some(user) => *user.spec.write() = Arc::new(spec),
            None => drop(self.users.insert(name.into(), User::new(name.into(), spec))),
        }
        Ok(Done { value: existing.is_none(), durable_at })
    }

    /// Removes the user's permissions too, and closes its connections. `None` if there is no such user.
    pub fn delete_user(&self, name: &str) -> Option<Done<()>> {
        let _one_at_a_time = self.administration.lock();
        let (name, user) = self.users.remove(name)?;
        user.is_deleted.store(true, Relaxed);
        let mut changes = vec![Key::User { name: name.clone() }.remove()];
        self.vhosts().iter().for_each(|vhost| vhost.revoke_all(&name, &mut changes));
        self.close_clients(&format!("user '{name}' is deleted"), |client| client.user.name == name);
        Some(Done { value: (), durable_at: self.store().define(changes) })
    }
}
