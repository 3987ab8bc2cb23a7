//! Rebuilds the broker from its stored definitions.

use std::sync::Arc;

use leveret_codec::Exception;
use leveret_store::Definitions;

use super::Broker;
use crate::stored::{Key, decode};
use crate::{OpenError, TopicPermission, User, Vhost};

/// The outer error is a value that cannot be read; the inner one is a definition that cannot be applied.
type Restored = Result<Result<(), Exception>, OpenError>;

impl Broker {
    pub(super) fn restore_all(&self, definitions: Definitions) -> Result<(), OpenError> {
        for (key, value) in definitions {
            let key = decode(&key)?;
            // Only a salvaged journal can leave a definition without what it refers to.
            if let Err(error) = self.restore(&key, &value)? {
                tracing::error!(definition = ?key, reason = ?error.detail, "dropped a stored definition");
                self.store().define(vec![key.remove()]);
            }
        }
        self.store().finish_recovery();
        Ok(())
    }

    fn restore(&self, key: &Key, value: &[u8]) -> Restored {
        match key {
            Key::Seeded => *self.seeded.lock() = Some(decode(value)?),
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
            | Key::DelayBucket { vhost, .. } => {
                return self
                    .existing_vhost(vhost)
                    .map_or_else(|missing| Ok(Err(missing)), |vhost| restore_in(&vhost, key, value));
            }
        }
        Ok(Ok(()))
    }
}

fn restore_in(vhost: &Arc<Vhost>, key: &Key, value: &[u8]) -> Restored {
    match key {
        Key::Permission { user, .. } => vhost.grants_cell(user).write().permission = Some(decode(value)?),
        Key::TopicPermission { user, exchange, .. } => {
            let permission: TopicPermission = decode(value)?;
            let grant = |patterns| {
                drop(vhost.grants_cell(user).write().topics.insert(exchange.clone(), (permission.clone(), patterns)))
            };
            return Ok(permission.compile(user, vhost.name()).map(grant));
        }
        Key::Policy { kind, .. } => vhost.restore_policy(*kind, decode(value)?),
        Key::Exchange { .. } => return Ok(vhost.restore_exchange(decode(value)?)),
        Key::Queue { .. } => vhost.restore_queue(decode(value)?)?,
        Key::Binding { binding, .. } => return Ok(vhost.restore_binding(binding)),
        Key::DelayBucket { exchange, span, .. } => {
            return Ok(vhost.restore_delay_bucket(exchange, *span, decode(value)?));
        }
        Key::Seeded | Key::User { .. } | Key::Vhost { .. } | Key::GlobalParameter { .. } => {}
    }
    Ok(Ok(()))
}
