//! Setting and clearing permissions.

use leveret_codec::Exception;
use leveret_store::Change;

use crate::access::grants::{Grants, TopicGrant};
use crate::broker::Broker;
use crate::model::audit::{Actor, LogEntry};
use crate::model::effects::Done;
use crate::model::names::{Name, check_name};
use crate::model::permission::{Permission, TopicPermission};
use crate::runtime::mailbox::Event;
use crate::stored::keys::Key;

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
        let user = self.existing_user(user)?;
        let (existed, change) =
            change(&mut vhost.grants.cell(&user.name).write(), vhost.name().clone(), user.name.clone());
        self.mailboxes
            .notify(|own| own.is_user(&user.name) && own.vhost == *vhost.name(), || Event::PermissionsChanged);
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
        let grant = permission.clone().map(|permission| TopicGrant::new(permission, user, vhost));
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
