//! Rebuilds the broker from its stored definitions.
//!
//! A definition that an earlier version accepted is always restored, and can be listed, replaced and deleted. If
//! today's checks refuse it, each start says so, and it does what is safe: a pattern matches nothing, a setting is left
//! out, and a binding has its publishers nacked.

use std::sync::Arc;

use leveret_codec::Exception;
use leveret_store::Definitions;

use crate::access::grants::TopicGrant;
use crate::access::user::User;
use crate::broker::seed::Seeded;
use crate::broker::{Broker, OpenError};
use crate::model::permission::Permission;
use crate::model::policy::Policy;
use crate::stored::keys::Key;
use crate::stored::{decode, is_version_1};
use crate::vhost::bind::Flaw;
use crate::vhost::outbox::Outbox;
use crate::vhost::{Vhost, upgrade};

type Restored = Result<Result<(), Flaw>, OpenError>;

impl Broker {
    pub(super) fn restore_all(&self, definitions: Definitions) -> Result<(), OpenError> {
        let mut orphans = Vec::new();
        for (key, value) in definitions {
            let key = Key::decode(&key)?;
            match self.restore(&key, &value)? {
                Ok(()) => {}
                Err(Flaw::Outdated(why)) => tracing::error!(
                    definition = ?key,
                    reason = ?why.detail,
                    "a stored definition is kept, but this version cannot use all of it: replace it or delete it"
                ),
                Err(Flaw::Orphaned(why)) => orphans.push((key, why)),
            }
        }
        self.drop_orphans(&orphans);
        self.store().finish_recovery();
        let vhosts = self.vhosts();
        for vhost in &vhosts {
            upgrade::check(vhost)?;
        }
        for vhost in &vhosts {
            upgrade::carry_out(vhost);
        }
        Ok(())
    }

    /// If one stayed, it would attach itself to whatever is given the missing name next.
    fn drop_orphans(&self, orphans: &[(Key, Exception)]) {
        let Some((first, why)) = orphans.first() else { return };
        tracing::warn!(
            count = orphans.len(),
            ?first,
            reason = ?why.detail,
            "dropped stored definitions that belong to something which is gone"
        );
        // The exchanges go first, because only the orphans show that they have lost their bindings.
        for (key, _) in orphans {
            if let Key::Binding { vhost, binding } = key
                && let Some(vhost) = self.vhost(vhost)
            {
                vhost.delete_if_abandoned(&binding.source);
            }
        }
        self.store().define(orphans.iter().map(|(key, _)| key.remove()).collect());
    }

    fn restore(&self, key: &Key, value: &[u8]) -> Restored {
        match key {
            Key::Seeded => *self.seeded.lock() = Some(Seeded { first_user: decode(value)? }),
            Key::User { name } => drop(self.users.insert(name.clone(), User::new(name.clone(), decode(value)?))),
            Key::Vhost { name } => {
                drop(self.vhosts.insert(name.clone(), Vhost::new(self.context.clone(), name.clone(), decode(value)?)))
            }
            Key::GlobalParameter { name } => drop(self.global_parameters.lock().insert(name.clone(), decode(value)?)),
            Key::Permission { vhost, .. }
            | Key::TopicPermission { vhost, .. }
            | Key::Policy { vhost, .. }
            | Key::Exchange { vhost, .. }
            | Key::Queue { vhost, .. }
            | Key::Binding { vhost, .. }
            | Key::DelayBucket { vhost, .. }
            | Key::Outbox { vhost, .. } => {
                return match self.existing_vhost(vhost) {
                    Ok(vhost) => restore_in(&vhost, key, value),
                    Err(missing) => Ok(Err(Flaw::Orphaned(missing))),
                };
            }
        }
        Ok(Ok(()))
    }
}

fn restore_in(vhost: &Arc<Vhost>, key: &Key, value: &[u8]) -> Restored {
    let checked = match key {
        Key::Permission { user, .. } => {
            let permission: Permission = decode(value)?;
            vhost.grants.cell(user).write().permission.insert(permission).check()
        }
        Key::TopicPermission { user, exchange, .. } => {
            let grant = TopicGrant::new(decode(value)?, user, vhost.name());
            let checked = grant.check();
            vhost.grants.cell(user).write().topics.insert(exchange.clone(), grant);
            checked
        }
        Key::Policy { kind, .. } => {
            let policy: Policy = decode(value)?;
            let checked = policy.validate(*kind);
            if is_version_1::<Policy>(value) {
                upgrade::note_old_policy(vhost);
            }
            vhost.restore_policy(*kind, policy);
            checked
        }
        Key::Exchange { .. } => vhost.restore_exchange(decode(value)?),
        Key::Queue { .. } => vhost.restore_queue(decode(value)?)?,
        Key::Binding { binding, .. } => return Ok(vhost.restore_binding(binding)),
        Key::DelayBucket { exchange, span, .. } => {
            return Ok(vhost.restore_delay_bucket(exchange, *span, decode(value)?).map_err(Flaw::Orphaned));
        }
        Key::Outbox { log, .. } => {
            Outbox::restore(vhost, *log);
            Ok(())
        }
        Key::Seeded | Key::User { .. } | Key::Vhost { .. } | Key::GlobalParameter { .. } => Ok(()),
    };
    Ok(checked.map_err(Flaw::Outdated))
}
