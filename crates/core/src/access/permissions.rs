//! What a user may do in a vhost.
//!
//! Each user has one shared cell of grants in each vhost. Sessions read it for every operation and changes write it in
//! place, so they apply at once to connections that are open.

use std::collections::BTreeMap;
use std::sync::Arc;

use fancy_regex::{Regex, RegexBuilder};
use leveret_codec::{Exception, ReplyCode};
use leveret_store::Change;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::names::{check_name, refusal};
use crate::stored::Key;
use crate::{Broker, Done, Event, Name, Vhost};

/// An unanchored regular expression. Look-around works, as in RabbitMQ, with a bound on backtracking.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    source: String,
    /// `None` for `.*`, which is most patterns.
    regex: Option<Arc<Regex>>,
}

impl Pattern {
    const MOST_BACKTRACKS: usize = 20_000;

    pub fn new(source: &str) -> Result<Self, Exception> {
        let compile = || RegexBuilder::new(source).backtrack_limit(Self::MOST_BACKTRACKS).build().map(Arc::new);
        let regex = (!matches!(source, ".*" | "")).then(compile).transpose();
        let regex = regex.map_err(|error| refusal(format!("invalid regular expression '{source}': {error}")))?;
        Ok(Self { source: source.into(), regex })
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    #[inline]
    pub fn matches(&self, text: &str) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(text).unwrap_or(false))
    }

    /// As a permission, the empty pattern allows nothing.
    #[inline]
    fn allows(&self, name: &str) -> bool {
        !self.source.is_empty() && self.matches(name)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl TryFrom<String> for Pattern {
    type Error = Box<str>;

    fn try_from(source: String) -> Result<Self, Box<str>> {
        Self::new(&source).map_err(|exception| exception.detail)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.source
    }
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

#[derive(Clone, Debug, Serialize, Deserialize)]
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
}

/// Patterns for routing keys on one topic exchange. `{username}` and `{vhost}` stand for themselves, literally.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicPermission {
    pub write: String,
    pub read: String,
}

impl TopicPermission {
    pub fn compile(&self, user: &str, vhost: &str) -> Result<[Pattern; 2], Exception> {
        let expand = |source: &str| {
            source.replace("{vhost}", &fancy_regex::escape(vhost)).replace("{username}", &fancy_regex::escape(user))
        };
        Ok([Pattern::new(&expand(&self.write))?, Pattern::new(&expand(&self.read))?])
    }
}

#[derive(Clone, Default)]
pub struct Grants {
    /// Without this, the user cannot enter the vhost.
    pub permission: Option<Permission>,
    /// By exchange. An exchange that is not here has no limit on its keys.
    pub topics: BTreeMap<Name, (TopicPermission, [Pattern; 2])>,
}

impl Grants {
    #[inline]
    pub(crate) fn allows(&self, right: Right, name: &str) -> bool {
        self.permission.as_ref().is_some_and(|permission| {
            [&permission.configure, &permission.write, &permission.read][right as usize].allows(name)
        })
    }

    pub(crate) fn allows_topic(&self, right: Right, exchange: &str, key: &[u8]) -> bool {
        let allows =
            |patterns: &[Pattern; 2]| patterns[usize::from(right == Right::Read)].allows(&String::from_utf8_lossy(key));
        self.topics.get(exchange).is_none_or(|(_, patterns)| allows(patterns))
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
        vhost: &str,
        user: &str,
        permission: Option<Permission>,
    ) -> Result<Done<bool>, Exception> {
        self.change_grants(vhost, user, |grants, vhost, user| {
            let key = Key::Permission { vhost, user };
            let change = key.set_or_remove(permission.as_ref());
            (std::mem::replace(&mut grants.permission, permission).is_some(), change)
        })
    }

    /// Sets or clears a topic permission. Returns whether there was one.
    pub fn set_topic_permission(
        &self,
        vhost: &str,
        user: &str,
        exchange: &str,
        permission: Option<TopicPermission>,
    ) -> Result<Done<bool>, Exception> {
        check_name("exchange name", exchange)?;
        let patterns = permission.as_ref().map(|permission| permission.compile(user, vhost)).transpose()?;
        self.change_grants(vhost, user, |grants, vhost, user| {
            let key = Key::TopicPermission { vhost, user, exchange: exchange.into() };
            let change = key.set_or_remove(permission.as_ref());
            let existed = grants.topics.remove(exchange).is_some();
            grants.topics.extend(permission.zip(patterns).map(|granted| (exchange.into(), granted)));
            (existed, change)
        })
    }
}
