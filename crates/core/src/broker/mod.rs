//! The broker: its vhosts, users and connections.

pub mod clients;
mod login;
pub(crate) mod mailboxes;
mod permissions;
mod restore;
pub mod seed;
mod users;
mod vhosts;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};

use dashmap::DashMap;
use leveret_store::{Definitions, Position, Store, Timestamp};
use parking_lot::Mutex;

use crate::access::user::User;
use crate::access::verifier::Verifier;
use crate::broker::clients::Clients;
use crate::broker::mailboxes::{Eviction, Mailboxes};
use crate::broker::seed::Seeded;
use crate::model::audit::{Actor, LogEntry};
use crate::model::config::Config;
use crate::model::effects::Done;
use crate::model::names::Name;
use crate::runtime::alarms::{Alarms, Resources};
use crate::runtime::context::Context;
use crate::runtime::mailbox::Event;
use crate::runtime::time::Clock;
use crate::runtime::totals::{Churn, Deaths, Logins};
use crate::stored::Unreadable;
use crate::stored::keys::Key;
use crate::turn::lane::Load;
use crate::vhost::Vhost;
use crate::vhost::upgrade::UnsafeUpgrade;

/// Why a broker cannot start on its data.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// A later version has written the data.
    #[error(transparent)]
    Definition(#[from] Unreadable),
    /// The data is from version 0.1.0, and is not safe to take over as it is.
    #[error(transparent)]
    Upgrade(#[from] UnsafeUpgrade),
    /// A file could not be read.
    #[error(transparent)]
    Store(#[from] leveret_store::StoreError),
}

/// One node. It starts no task: its owner runs the store's workers, and calls [`Broker::fire_timer`].
pub struct Broker {
    pub(crate) context: Arc<Context>,
    vhosts: DashMap<Name, Arc<Vhost>>,
    users: DashMap<Name, Arc<User>>,
    /// The open connections.
    pub clients: Clients,
    pub(crate) mailboxes: Arc<Mailboxes>,
    /// Values are JSON.
    global_parameters: Mutex<BTreeMap<Name, String>>,
    /// Changes to users, vhosts and permissions are rare and refer to each other, so they take turns.
    administration: Mutex<()>,
    verifier: Verifier,
    /// `None` until the defaults have been created.
    seeded: Mutex<Option<Seeded>>,
    /// Whether memory or disk space is short.
    pub alarms: Alarms,
    /// How many connections are busy.
    pub load: Load,
    /// Attempts to log in by AMQP clients.
    pub amqp_logins: Logins,
    /// Attempts to log in to the HTTP API.
    pub http_logins: Logins,
}

impl Broker {
    /// Loads the definitions that `store` has recovered, and opens their queues.
    pub fn open(store: Store, definitions: Definitions, config: Config, clock: Clock) -> Result<Arc<Self>, OpenError> {
        let broker = Self {
            verifier: Verifier::new(store.account().clone()),
            context: Arc::new(Context::new(store, config, clock)),
            vhosts: DashMap::new(),
            users: DashMap::new(),
            clients: Clients::default(),
            mailboxes: Arc::default(),
            global_parameters: Mutex::default(),
            administration: Mutex::new(()),
            seeded: Mutex::new(None),
            alarms: Alarms::default(),
            load: Load::default(),
            amqp_logins: Logins::default(),
            http_logins: Logins::default(),
        };
        broker.restore_all(definitions)?;
        Ok(Arc::new(broker))
    }

    /// Where its definitions and messages are kept.
    pub fn store(&self) -> &Store {
        &self.context.store
    }

    /// The settings that it was opened with.
    pub fn config(&self) -> &Config {
        &self.context.config
    }

    /// How many connections, channels and queues have come and gone.
    pub fn churn(&self) -> &Churn {
        &self.context.churn
    }

    /// How many messages have been dead-lettered or dropped by queues, and why.
    pub fn deaths(&self) -> &Deaths {
        &self.context.deaths
    }

    /// The time by the broker's clock, which in a test is virtual.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.context.clock.now()
    }

    /// Waits until `position` is durable.
    pub async fn synced(&self, position: Position) {
        std::future::poll_fn(|context| {
            if position <= self.store().synced() {
                return Poll::Ready(());
            }
            self.store().wake_when_synced(position, context.waker());
            Poll::Pending
        })
        .await;
    }

    /// Fires the earliest timer if it is due. Returns whether it was.
    pub fn fire_timer(&self) -> bool {
        self.context.timers.fire_next()
    }

    /// When the next timer is due. `driver` is woken if one is set earlier.
    pub fn next_timer(&self, driver: &Waker) -> Timestamp {
        self.context.timers.next_deadline(driver)
    }

    /// Takes new measurements or limits, and tells every session if that raises or clears an alarm.
    pub fn update_resources(&self, change: impl FnOnce(&mut Resources)) {
        let has_changed = self.alarms.update(change);
        let resources = self.alarms.resources();
        self.store().note_resident(resources.memory_used as usize, resources.is_low_on_memory());
        if has_changed {
            self.mailboxes.notify(|_| true, || Event::AlarmsChanged);
        }
    }

    /// A copy. The values are JSON.
    pub fn global_parameters(&self) -> BTreeMap<Name, String> {
        self.global_parameters.lock().clone()
    }

    /// Sets or removes a parameter. Returns whether there was one.
    pub fn set_global_parameter(&self, actor: &Actor, name: &str, json: Option<String>) -> Done<bool> {
        let mut parameters = self.global_parameters.lock();
        let durable_at =
            self.store().define(vec![Key::GlobalParameter { name: name.into() }.set_or_remove(json.as_ref())]);
        let before = parameters.remove(name);
        parameters.extend(json.clone().map(|json| (name.into(), json)));
        drop(parameters);
        // The value is left out, since parameters can hold secrets.
        if json != before {
            let what = if json.is_some() { "global parameter set" } else { "global parameter cleared" };
            LogEntry::named(name).log(actor, what);
        }
        Done { value: before.is_some(), durable_at }
    }

    /// Whether [`Self::begin_shutdown`] has been called.
    pub fn is_stopping(&self) -> bool {
        self.context.is_stopping()
    }

    /// The setting, unless the global parameter of that name overrides it.
    pub fn cluster_name(&self) -> String {
        let parameter =
            self.global_parameters.lock().get("cluster_name").and_then(|json| serde_json::from_str(json).ok());
        parameter.or_else(|| self.config().cluster_name.clone()).unwrap_or_else(|| self.config().node_name.clone())
    }

    /// Closes every connection. What that requeues counts against no message, and abandons no queue.
    pub fn begin_shutdown(&self) {
        self.context.begin_stopping();
        self.mailboxes.evict(Eviction::Shutdown);
    }
}
