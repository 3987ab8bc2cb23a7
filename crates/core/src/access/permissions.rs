//! What a user may do in a vhost.
//!
//! Each user has one shared cell of grants in each vhost. Sessions read it for every operation and changes write it in
//! place, so they apply at once to connections that are open.

use std::collections::BTreeMap;
use std::sync::Arc;

use leveret_codec::{Exception, ReplyCode};
use leveret_store::Change;
use parking_lot::RwLock;

use crate::audit::LogEntry;
use crate::names::check_name;
use crate::stored::Key;
use crate::{Actor, Broker, Done, Event, Name, Pattern, Vhost};

/// As a permission, the empty pattern stands for `^$`, and no queue or exchange has that name.
#[inline]
fn allows(pattern: &Pattern, name: &[u8]) -> bool {
    if pattern.as_str().is_empty() { name.is_empty() } else { pattern.matches(name) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Right {
    pub fn as_str(self) -> &'static str {
        ["configure", "write", "read"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Permission {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

impl Permission {
    pub fn full() -> Self {
        let all = Pattern::new(".*").expect("valid");
        Self { configure: all.clone(), write: all.clone(), read: all }
    }

    pub(crate) fn check(&self) -> Result<(), Exception> {
        [&self.configure, &self.write, &self.read].into_iter().try_for_each(Pattern::check)
    }
}

/// Patterns for routing keys on one topic exchange. `{username}` and `{vhost}` stand for themselves, literally.
#[derive(Clone, Debug)]
pub struct TopicPermission {
    pub write: String,
    pub read: String,
}

impl TopicPermission {
    /// A pattern that is not valid allows nothing. See [`TopicGrant::check`].
    pub(crate) fn grant_to(self, user: &str, vhost: &str) -> TopicGrant {
        let compile = |source: &str| {
            let expanded = source.replace("{vhost}", &Pattern::escape(vhost));
            Pattern::from_stored(&expanded.replace("{username}", &Pattern::escape(user)))
        };
        TopicGrant { write: compile(&self.write), read: compile(&self.read), permission: self }
    }
}

/// A topic permission with its variables filled in.
#[derive(Clone)]
pub struct TopicGrant {
    pub permission: TopicPermission,
    write: Pattern,
    read: Pattern,
}

impl TopicGrant {
    pub(crate) fn check(&self) -> Result<(), Exception> {
        self.write.check().and_then(|()| self.read.check())
    }
}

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
        self.permission.as_ref().is_some_and(|permission| {
            allows([&permission.configure, &permission.write, &permission.read][right as usize], name.as_bytes())
        })
    }

    pub(crate) fn allows_topic(&self, right: Right, exchange: &str, key: &[u8]) -> bool {
        let grant = self.topics.get(exchange);
        grant.is_none_or(|grant| allows(if right == Right::Read { &grant.read } else { &grant.write }, key))
    }
}

impl Vhost {
    pub(crate) fn grants_cell(&self, user: &Name) -> Arc<RwLock<Grants>> {
        self.grants.entry(user.clone()).or_default().clone()
    }

    pub fn admits(&self, user: &str) -> bool {
        self.grants.get(user).is_some_and(|grants| grants.read().permission.is_some())
    }

    /// Sorted by user.
    pub fn grants(&self) -> BTreeMap<Name, Grants> {
        self.grants.iter().map(|entry| (entry.key().clone(), entry.value().read().clone())).collect()
    }

    pub(crate) fn revoke_all(&self, user: &Name, changes: &mut Vec<Change>) {
        let Some((user, cell)) = self.grants.remove(user) else { return };
        let (grants, vhost) = (std::mem::take(&mut *cell.write()), self.name());
        changes.extend(
            grants
                .topics
                .into_keys()
                .map(|exchange| Key::TopicPermission { vhost: vhost.clone(), user: user.clone(), exchange }.remove()),
        );
        changes.push(Key::Permission { vhost: vhost.clone(), user }.remove());
    }
}

impl Broker {
    /// Runs `change`, which returns whether there was a grant before and what to store.
    fn change_grants(
        &self,
        vhost: &str,
        user: &str,
        change: impl FnOnce(&mut Grants, Name, Name) -> (bool, Change),
    ) -> Result<Done<bool>, Exception> {
        let _one_at_a_time = self.administration.lock();
        let vhost = self.existing_vhost(vhost)?;
        let user = self.user(user).ok_or_else(|| ReplyCode::NotFound.because(format!("no user '{user}'")))?;
        let (existed, change) =
            change(&mut vhost.grants_cell(&user.name).write(), vhost.name().clone(), user.name.clone());
        let affected =
            self.clients.iter().filter(|client| client.user.name == user.name && client.vhost == *vhost.name());
        affected.for_each(|client| client.mailbox.notify(Event::PermissionsChanged));
        Ok(Done { value: existed, durable_at: self.store().define(vec![change]) })
    }

    /// Sets or clears a permission. Returns whether there was one.
    pub fn set_permission(
        &self,
        actor: &Actor,
        vhost: &str,
        user: &str,
        permission: Option<Permission>,
    ) -> Result<Done<bool>, Exception> {
        let patterns = permission.as_ref().map(|Permission { configure, write, read }| {
            format!("configure: {}, write: {}, read: {}", configure.as_str(), write.as_str(), read.as_str())
        });
        let existed = self.change_grants(vhost, user, |grants, vhost, user| {
            let change = Key::Permission { vhost, user }.set_or_remove(permission.as_ref());
            (std::mem::replace(&mut grants.permission, permission).is_some(), change)
        })?;
        match patterns {
            Some(patterns) => LogEntry::in_vhost(vhost, user).detail(patterns).log(actor, "permission set"),
            None if existed.value => LogEntry::in_vhost(vhost, user).log(actor, "permission cleared"),
            None => {}
        }
        Ok(existed)
    }

    /// Sets or clears a topic permission. Returns whether there was one.
    pub fn set_topic_permission(
        &self,
        actor: &Actor,
        vhost: &str,
        user: &str,
        exchange: &str,
        permission: Option<TopicPermission>,
    ) -> Result<Done<bool>, Exception> {
        check_name("exchange name", exchange)?;
        let grant = permission.clone().map(|permission| permission.grant_to(user, vhost));
        grant.as_ref().map_or(Ok(()), TopicGrant::check)?;
        let existed = self.change_grants(vhost, user, |grants, vhost, user| {
            let key = Key::TopicPermission { vhost, user, exchange: exchange.into() };
            let existed = grants.topics.remove(exchange).is_some();
            grants.topics.extend(grant.map(|grant| (exchange.into(), grant)));
            (existed, key.set_or_remove(permission.as_ref()))
        })?;
        let entry = LogEntry::in_vhost(vhost, user);
        match permission {
            Some(TopicPermission { write, read }) => entry
                .detail(format!("exchange: {exchange}, write: {write}, read: {read}"))
                .log(actor, "topic permission set"),
            None if existed.value => {
                entry.detail(format!("exchange: {exchange}")).log(actor, "topic permission cleared")
            }
            None => {}
        }
        Ok(existed)
    }
}
