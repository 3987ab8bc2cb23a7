//! Rebuilds the broker from its stored definitions.
//!
//! A definition that an earlier version accepted is always restored, and can be listed, replaced and deleted. If
//! today's checks refuse it, each start says so, and it does what is safe: a pattern matches nothing, a setting is left
//! out, and a binding has its publishers nacked.

use std::sync::Arc;

use leveret_codec::Exception;
use leveret_store::Definitions;

use super::Broker;
use crate::stored::{Key, decode, is_version_1};
use crate::{OpenError, Permission, Policy, TopicPermission, User, Vhost};

/// What is wrong with a definition that could be read.
pub(crate) enum Flaw {
    /// It has been restored all the same.
    Outdated(Exception),
    /// What it belongs to is missing, which only a salvaged journal can cause.
    Orphaned(Exception),
}

type Restored = Result<Result<(), Flaw>, OpenError>;

impl Broker {
    pub(super) fn restore_all(&self, definitions: Definitions) -> Result<(), OpenError> {
        for (key, value) in definitions {
            let key = Key::decode(&key)?;
            match self.restore(&key, &value)? {
                Ok(()) => {}
                Err(Flaw::Outdated(why)) => tracing::error!(
                    definition = ?key,
                    reason = ?why.detail,
                    "a stored definition is kept, but this version cannot use all of it: replace it or delete it"
                ),
                // If it stayed, it would attach itself to whatever is given that name next.
                Err(Flaw::Orphaned(why)) => {
                    tracing::error!(definition = ?key, reason = ?why.detail, "dropped a stored definition");
                    self.store().define(vec![key.remove()]);
                }
            }
        }
        self.store().finish_recovery();
        let vhosts = self.vhosts();
        vhosts.iter().try_for_each(|vhost| vhost.check_upgrade())?;
        vhosts.iter().for_each(|vhost| vhost.upgrade());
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
            vhost.grants_cell(user).write().permission.insert(permission).check()
        }
        Key::TopicPermission { user, exchange, .. } => {
            let grant = decode::<TopicPermission>(value)?.grant_to(user, vhost.name());
            let checked = grant.check();
            vhost.grants_cell(user).write().topics.insert(exchange.clone(), grant);
            checked
        }
        Key::Policy { kind, .. } => {
            let policy: Policy = decode(value)?;
            let checked = policy.validate(*kind);
            if is_version_1::<Policy>(value) {
                vhost.note_policy_from_0_1_0();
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
        Key::Seeded | Key::User { .. } | Key::Vhost { .. } | Key::GlobalParameter { .. } => Ok(()),
    };
    Ok(checked.map_err(Flaw::Outdated))
}

#[cfg(test)]
mod tests {
    use leveret_codec::{FieldTable, FieldValue, Properties};
    use leveret_store::{SimulatedDisk, Store};

    use super::*;
    use crate::queue::QueueRecord;
    use crate::{Arguments, Binding, Clock, ExchangeSpec, Kind, Publication, QueueSpec, QueueType, Right};

    fn open(disk: &Arc<SimulatedDisk>) -> Arc<Broker> {
        let (store, definitions) = Store::open(disk.clone(), Default::default()).unwrap();
        Broker::open(store, definitions, Default::default(), Clock::Virtual(Arc::default())).unwrap()
    }

    fn arguments(key: &str, text: &str) -> Arguments {
        let mut table = FieldTable::default();
        table.insert(key.into(), FieldValue::LongString(text.into()));
        Arguments::new(&table).unwrap()
    }

    fn binding(source: &str, arguments: Arguments) -> Binding {
        let (destination, routing_key) = ("q".into(), "".into());
        Binding { source: source.into(), destination_kind: Kind::Queue, destination, routing_key, arguments }
    }

    #[test]
    fn what_todays_checks_refuse_is_kept_and_loses_no_message() {
        let disk = Arc::new(SimulatedDisk::new(1, || ()));
        let broker = open(&disk);
        broker.seed(None, &[], None).unwrap();
        let vhost = || "/".into();
        let queue = QueueSpec {
            name: "q".into(),
            durable: true,
            arguments: arguments("x-max-length", "ten"),
            ..Default::default()
        };
        let exchange =
            ExchangeSpec { name: "old".into(), kind: "x-withdrawn".into(), durable: true, ..Default::default() };
        let topics = TopicPermission { write: "(".into(), read: ".*".into() };
        let bindings = [
            binding("old", Arguments::default()),
            binding("amq.fanout", arguments("x-filter", "body ===")),
            binding("amq.headers", arguments("x-match", "most")),
        ];
        let mut changes = vec![
            Key::Queue { vhost: vhost(), name: "q".into() }.set(&QueueRecord::new(
                queue,
                QueueType::Classic,
                &broker.context,
            )),
            Key::Exchange { vhost: vhost(), name: "old".into() }.set(&exchange),
            Key::TopicPermission { vhost: vhost(), user: "guest".into(), exchange: "amq.topic".into() }.set(&topics),
        ];
        changes
            .extend(bindings.iter().map(|binding| Key::Binding { vhost: vhost(), binding: binding.clone() }.set(&())));
        broker.store().define(changes);
        broker.store().close().unwrap();
        open(&disk).store().close().unwrap();

        let broker = open(&disk);
        let session = broker.session(broker.user("guest"), "/").unwrap();
        assert!(session.require_topic(Right::Write, "amq.topic", b"any").is_err());
        assert_eq!(session.vhost().bindings_to(Kind::Queue, "q").len(), bindings.len());
        let is_nacked = |exchange: &str| {
            let mut properties = Vec::new();
            Properties::default().encode(&mut properties);
            let draft = session.begin_message((exchange.as_bytes(), b"q"), &properties, 0, None).unwrap();
            let mut batch = vec![Publication::new(draft.finish(0))];
            session.publish(1, &mut batch, true, 0).1.unwrap();
            batch[0].is_refused
        };
        assert!(!is_nacked(""));
        for binding in bindings {
            let source = binding.source.clone();
            assert!(is_nacked(&source), "{source}");
            let _ = session.unbind(binding).unwrap();
            assert!(!is_nacked(&source), "{source}");
        }
    }
}
