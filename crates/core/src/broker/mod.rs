//! The broker: its vhosts, users and connections.

mod config;
mod restore;
mod seed;
mod totals;
mod vhosts;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::task::{Poll, Waker};

use dashmap::DashMap;
use leveret_codec::{Exception, ReplyCode};
use leveret_store::{Definitions, Position, Store};
use parking_lot::Mutex;

use crate::access::Verifier;
use crate::audit::LogEntry;
use crate::session::count_within;
use crate::stored::Key;
use crate::time::Timers;
use crate::{
    Actor, Alarms, Client, ClientDetails, ClientId, Clock, Done, Event, Millis, Name, Password, Resources, Session,
    User, Vhost,
};

pub use self::config::{Config, DefaultUser, NodeLimits, PasswordRule, VhostDefaults};
pub(crate) use self::restore::Flaw;
pub use self::seed::FirstUser;
pub use self::totals::{Churn, Deaths, DeletedQueues, Logins};
pub(crate) use self::totals::{Member, Population};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("a stored definition cannot be read. A later version of Leveret may have written it")]
    Definition,
    #[error(
        "this version chooses policies as RabbitMQ does, and under '{policies}' the {queue} could lose some of its \
         {messages} messages. Nothing has changed: start version 0.1.0, and change that policy or drain the queue"
    )]
    PolicyChange { queue: String, policies: String, messages: u64 },
    #[error(transparent)]
    Store(#[from] leveret_store::StoreError),
}

/// What every vhost and queue shares.
pub(crate) struct Context {
    pub(crate) store: Store,
    pub(crate) clock: Clock,
    pub(crate) timers: Arc<Timers>,
    pub(crate) config: Config,
    pub(crate) churn: Churn,
    pub(crate) deaths: Arc<Deaths>,
    pub(crate) queues: Population,
    pub(crate) exchanges: Population,
    pub(crate) channels: AtomicU64,
    is_stopping: AtomicBool,
}

impl Context {
    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }
}

pub struct Broker {
    pub(crate) context: Arc<Context>,
    vhosts: DashMap<Name, Arc<Vhost>>,
    pub(crate) users: DashMap<Name, Arc<User>>,
    pub(crate) clients: DashMap<ClientId, Arc<Client>>,
    /// Values are JSON.
    global_parameters: Mutex<BTreeMap<Name, String>>,
    /// Changes to users, vhosts and permissions are rare and refer to each other, so they take turns.
    pub(crate) administration: Mutex<()>,
    pub(crate) verifier: Verifier,
    /// `None` until the defaults have been created; then the first user as last configured, if any.
    seeded: Mutex<Option<Option<(Name, Password)>>>,
    pub alarms: Alarms,
    pub amqp_logins: Logins,
    pub http_logins: Logins,
}

impl Broker {
    /// Loads the definitions that `store` has recovered, and opens their queues.
    pub fn open(store: Store, definitions: Definitions, config: Config, clock: Clock) -> Result<Arc<Self>, OpenError> {
        let context = Context {
            store,
            clock,
            timers: Arc::default(),
            config,
            churn: Churn::default(),
            deaths: Arc::default(),
            queues: Population::default(),
            exchanges: Population::default(),
            channels: 0.into(),
            is_stopping: false.into(),
        };
        let broker = Self {
            context: Arc::new(context),
            vhosts: DashMap::new(),
            users: DashMap::new(),
            clients: DashMap::new(),
            global_parameters: Mutex::default(),
            administration: Mutex::new(()),
            verifier: Verifier::default(),
            seeded: Mutex::new(None),
            alarms: Alarms::default(),
            amqp_logins: Logins::default(),
            http_logins: Logins::default(),
        };
        broker.restore_all(definitions)?;
        Ok(Arc::new(broker))
    }

    pub fn store(&self) -> &Store {
        &self.context.store
    }

    pub fn config(&self) -> &Config {
        &self.context.config
    }

    pub fn churn(&self) -> &Churn {
        &self.context.churn
    }

    pub fn deaths(&self) -> &Deaths {
        &self.context.deaths
    }

    #[inline]
    pub fn now(&self) -> Millis {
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

    /// Fires the earliest timer if it is due, and returns the next deadline. `driver` is woken if one is set earlier.
    pub fn fire_timer(&self, driver: &Waker) -> Millis {
        self.context.timers.fire_next(self.now(), driver)
    }

    pub fn update_resources(&self, change: impl FnOnce(&mut Resources)) {
        if self.alarms.update(change) {
            self.clients.iter().for_each(|client| client.mailbox.notify(Event::AlarmsChanged));
        }
    }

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

    /// A session for `user`, or with `None` for the operator, who may do anything.
    pub fn session(self: &Arc<Self>, user: Option<Arc<User>>, vhost: &str) -> Result<Session, Exception> {
        let vhost =
            self.vhost(vhost).ok_or_else(|| ReplyCode::NotAllowed.because(format!("vhost {vhost} not found")))?;
        if let Some(user) = user.as_ref().filter(|user| user.is_deleted() || !vhost.admits(&user.name)) {
            let detail = format!("access to vhost '{}' refused for user '{}'", vhost.name(), user.name);
            return Err(ReplyCode::NotAllowed.because(detail));
        }
        Ok(Session::new(self.clone(), vhost, user))
    }

    /// A session for a connection, which the broker lists until the session is dropped.
    pub fn connect(
        self: &Arc<Self>,
        user: Arc<User>,
        vhost: &str,
        details: ClientDetails,
    ) -> Result<Session, Exception> {
        let mut session = self.session(Some(user.clone()), vhost)?;
        let refuse = |why: String| {
            ReplyCode::NotAllowed.because(format!("access to vhost '{vhost}' refused for user '{}': {why}", user.name))
        };
        let vhost = &session.vhost;
        count_within(&vhost.connections, vhost.spec.read().limits.max_connections)
            .map_err(|most| refuse(format!("connection limit ({most}) is reached")))?;
        count_within(&user.connections, user.spec().limits.max_connections).map_err(|most| {
            vhost.connections.fetch_sub(1, Relaxed);
            refuse(format!("user connection limit ({most}) is reached"))
        })?;
        let client = Arc::new(Client {
            id: ClientId(self.churn().connections_opened.fetch_add(1, Relaxed)),
            user: user.clone(),
            vhost: vhost.name().clone(),
            connected_at: self.now(),
            details,
            mailbox: Default::default(),
            bytes_received: 0.into(),
            bytes_sent: 0.into(),
            is_blocked: false.into(),
            channels: Mutex::default(),
        });
        self.clients.insert(client.id, client.clone());
        session.client = Some(client);
        // A deletion or shutdown that began meanwhile may have missed this connection.
        if self.is_stopping() || user.is_deleted() || self.vhost(session.vhost.name()).is_none() {
            return Err(ReplyCode::ConnectionForced.because("the broker is stopping, or the user or vhost is deleted"));
        }
        Ok(session)
    }

    /// Oldest first.
    pub fn clients(&self) -> Vec<Arc<Client>> {
        let mut clients: Vec<_> = self.clients.iter().map(|client| client.clone()).collect();
        clients.sort_unstable_by_key(|client| client.id);
        clients
    }

    pub fn client_count(&self) -> usize {
        self.clients.len()
    }

    pub fn find_client(&self, is_it: impl Fn(&Client) -> bool) -> Option<Arc<Client>> {
        self.clients.iter().find(|client| is_it(client)).map(|client| client.clone())
    }

    /// Closes the chosen connections with 320. Returns how many.
    pub fn close_clients(&self, reason: &str, is_chosen: impl Fn(&Client) -> bool) -> usize {
        let chosen: Vec<_> =
            self.clients.iter().filter(|client| is_chosen(client)).map(|client| client.clone()).collect();
        for client in &chosen {
            client.mailbox.notify(Event::Close(ReplyCode::ConnectionForced.because(reason)));
        }
        chosen.len()
    }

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
        self.context.is_stopping.store(true, SeqCst);
        self.close_clients("broker forced connection closure with reason 'shutdown'", |_| true);
    }
}
