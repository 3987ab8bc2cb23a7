//! Creating, changing and deleting users.

use std::sync::Arc;

use leveret_codec::{Exception, ReplyCode};

use crate::access::user::User;
use crate::broker::Broker;
use crate::broker::mailboxes::Eviction;
use crate::model::audit::{Actor, LogEntry};
use crate::model::effects::Done;
use crate::model::names::check_given_name;
use crate::model::user_spec::UserSpec;
use crate::stored::keys::Key;

impl Broker {
    /// Looks a user up, and checks no password.
    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.users.get(name).map(|user| user.clone())
    }

    pub(crate) fn existing_user(&self, name: &str) -> Result<Arc<User>, Exception> {
        self.user(name).ok_or_else(|| ReplyCode::NotFound.because(format!("no user '{name}'")))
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
        let mut spec = before.clone();
        change(&mut spec);
        let changes = spec.changes_from(&before);
        let durable_at = self.store().define(vec![Key::User { name: name.into() }.set(&spec)]);
        match &existing {
            Some(user) => user.update(spec),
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
        user.identity.revoke();
        let mut changes = vec![Key::User { name: name.clone() }.remove()];
        for vhost in self.vhosts() {
            vhost.grants.revoke(vhost.name(), &name, &mut changes);
        }
        self.mailboxes.evict(Eviction::UserDeleted(&name));
        let durable_at = self.store().define(changes);
        drop(one_at_a_time);
        LogEntry::named(&name).log(actor, "user deleted");
        Some(Done { value: (), durable_at })
    }
}
