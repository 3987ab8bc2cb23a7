//! The broker: its vhosts, users and connections.

mod restore;
mod seed;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::task::{Poll, Waker};

use dashmap::DashMap;
use leveret_codec::{Exception, MAX_NESTING, ReplyCode};
use leveret_store::{Definitions, Position, Store};
use parking_lot::Mutex;

use crate::access::Verifier;
use crate::names::check_given_name;
use crate::session::count_within;
use crate::stored::Key;
use crate::time::Timers;
use crate::{
    Alarms, Client, ClientDetails, ClientId, Clock, Done, Event, Hashing, Millis, Name, Password, QueueType, Resources,
    Session, User, Vhost, VhostSpec,
};

pub use self::seed::FirstUser;

#[derive(Clone, Debug)]
pub struct Config {
    /// As the tools that were made for RabbitMQ see this broker.
    pub node_name: String,
    pub cluster_name: Option<String>,
    pub max_message_bytes: u64,
    pub max_header_nesting: usize,
    pub max_transaction_bytes: u64,
    /// For each channel.
    pub max_unacked: u32,
    pub consumer_timeout: Option<Millis>,
    pub default_queue_type: QueueType,
    pub hashing: Hashing,
    /// The users that may log in only over loopback. `None` means just the built-in `guest`.
    pub loopback_users: Option<Vec<Name>>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node_name: "rabbit@localhost".into(),
            cluster_name: None,
            max_message_bytes: 16 << 20,
            max_header_nesting: MAX_NESTING,
            max_transaction_bytes: 128 << 20,
            max_unacked: 200_000,
            consumer_timeout: None,
            default_queue_type: QueueType::Classic,
            hashing: Hashing::Argon2,
            loopback_users: None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("a stored definition cannot be read: {0}")]
    Definition(String),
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
    is_stopping: AtomicBool,
}

impl Context {
    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }
}

/// Totals since the start.
#[derive(Default)]
pub struct Churn {
    pub connections_opened: AtomicU64,
    pub connections_closed: AtomicU64,
    pub channels_opened: AtomicU64,
    pub channels_closed: AtomicU64,
    pub queues_declared: AtomicU64,
    pub queues_created: AtomicU64,
    pub queues_deleted: AtomicU64,
}

pub struct Broker {
    context: Arc<Context>,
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

    pub fn vhost(&self, name: &str) -> Option<Arc<Vhost>> {
        self.vhosts.get(name).map(|vhost| vhost.clone())
    }

    pub(crate) fn existing_vhost(&self, name: &str) -> Result<Arc<Vhost>, Exception> {
        self.vhost(name).ok_or_else(|| ReplyCode::NotFound.because(format!("no vhost '{name}'")))
    }

    /// Sorted by name.
    pub fn vhosts(&self) -> Vec<Arc<Vhost>> {
        let mut vhosts: Vec<_> = self.vhosts.iter().map(|vhost| vhost.clone()).collect();
        vhosts.sort_by(|first, second| first.name().cmp(second.name()));
        vhosts
    }

    /// Changes a vhost, or a blank new one. Returns whether it is new.
    pub fn put_vhost(&self, name: &str, change: impl FnOnce(&mut VhostSpec)) -> Result<Done<bool>, Exception> {
        check_given_name("vhost name", name)?;
        let _one_at_a_time = self.administration.lock();
        let existing = self.vhost(name);
        let mut spec = existing.as_ref().map(|vhost| vhost.spec()).unwrap_or_default();
        change(&mut spec);
        let durable_at = self.store().define(vec![Key::Vhost { name: name.into() }.set(&spec)]);
        match &existing {
            Some(vhost) => *vhost.spec.write() = spec,
            None => drop(self.vhosts.insert(name.into(), Vhost::new(self.context.clone(), name.into(), spec))),
        }
        Ok(Done { value: existing.is_none(), durable_at })
    }

    pub fn delete_vhost(&self, name: &str) -> Result<Done<()>, Exception> {
        let _one_at_a_time = self.administration.lock();
        let vhost = self.existing_vhost(name)?;
        self.vhosts.remove(name);
        self.close_clients(&format!("vhost '{name}' is deleted"), |client| *client.vhost == *name);
        vhost.destroy(vec![Key::Vhost { name: name.into() }.remove()])
    }

    pub fn global_parameters(&self) -> BTreeMap<Name, String> {
        self.global_parameters.lock().clone()
    }

    /// Sets or removes a parameter. Returns whether there was one.
    pub fn set_global_parameter(&self, name: &str, json: Option<String>) -> Done<bool> {
        let (mut parameters, key) = (self.global_parameters.lock(), Key::GlobalParameter { name: name.into() });
        let durable_at = self.store().define(vec![key.set_or_remove(json.as_ref())]);
        let existed = parameters.remove(name).is_some();
        parameters.extend(json.map(|json| (name.into(), json)));
        Done { value: existed, durable_at }
    }

    /// A session for `user`, or with `None` for the operator, who may do anything.
    pub fn session(self: &Arc<Self>, user: Option<Arc<User>>, vhost: &str) -> Result<Session, Exception> {
        let vhost =
            self.vhost(vhost).ok_or_else(|| ReplyCode::NotAllowed.because(format!("vhost {vhost} not found")))?;
        if let Some(user) = user.as_ref().filter(|user| user.is_deleted() || !vhost.admits(&user.name)) {
            let detail = format!("access to vhost '{}' refused for user '{}'", vhost.name(), user.name);
            return Err(ReplyCode::NotAllowed.because(detail));
        }
        let user = user.map(|user| (user.clone(), vhost.grants_cell(&user.name)));
        Ok(Session { broker: self.clone(), vhost, user, client: None, uncommitted_bytes: Arc::default() })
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
