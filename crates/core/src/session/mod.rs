//! One principal's work in one vhost. Each operation is here once, with its validation and its permission check.
//!
//! None of it needs a socket. A connection turns frames into these calls, and their results into frames.

pub mod confirms;
mod consumer_table;
pub mod consuming;
pub mod inbox;
pub mod messages;
pub mod reconfigure;
mod rights;
mod stamps;
pub mod topology;
mod trace;
pub mod transaction;
mod unacked;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::{Exception, ReplyCode};
use leveret_store::{Charge, MemoryUse};
use parking_lot::Mutex;

use crate::access::identity::Identity;
use crate::access::principal::Principal;
use crate::broker::Broker;
use crate::broker::mailboxes::Eviction;
use crate::model::audit::Actor;
use crate::runtime::channel::ChannelHandle;
use crate::runtime::client::{Client, ClientDetails, ClientId};
use crate::runtime::mailbox::Mailbox;
use crate::runtime::totals::Counted;
use crate::vhost::Vhost;

/// About what an idle one of each takes.
const CONNECTION_BYTES: usize = 6 << 10;
const TLS_CONNECTION_BYTES: usize = 18 << 10;
const CHANNEL_BYTES: usize = 1536;

/// Dropping the session of a connection ends that connection's presence in the broker.
pub struct Session {
    pub(crate) broker: Arc<Broker>,
    pub(crate) vhost: Arc<Vhost>,
    pub(crate) principal: Principal,
    pub(crate) actor: Actor,
    mailbox: Arc<Mailbox>,
    connection: Option<Connection>,
    /// What its open transactions hold.
    uncommitted_bytes: Arc<AtomicU64>,
}

/// A session's place in the list of connections, and in the limits on them.
struct Connection {
    client: Arc<Client>,
    _in_vhost: Counted,
    _of_user: Counted,
    _charge: Charge,
}

/// A channel's place in its session, and in the limits on channels. Dropping it closes the channel.
pub(crate) struct OpenChannel {
    pub(crate) handle: Arc<ChannelHandle>,
    vhost: Arc<Vhost>,
    _on_node: Counted,
    _of_user: Option<Counted>,
    _charge: Charge,
}

impl Session {
    /// For a user, or with `None` for the operator, who may do anything.
    pub fn open(broker: &Arc<Broker>, identity: Option<Arc<Identity>>, vhost: &str) -> Result<Self, Exception> {
        let not_found = || ReplyCode::NotAllowed.because(format!("vhost {vhost} not found"));
        let vhost = broker.vhost(vhost).ok_or_else(not_found)?;
        let principal = match identity {
            None => Principal::Operator,
            Some(identity) if identity.is_revoked() || !vhost.grants.admits(identity.name()) => {
                let detail = format!("access to vhost '{}' refused for user '{}'", vhost.name(), identity.name());
                return Err(ReplyCode::NotAllowed.because(detail));
            }
            Some(identity) => Principal::User { grants: vhost.grants.cell(identity.name()), identity },
        };
        Ok(Self {
            broker: broker.clone(),
            vhost,
            actor: principal.actor(),
            principal,
            mailbox: Arc::new(Mailbox::new(broker.store().account())),
            connection: None,
            uncommitted_bytes: Arc::default(),
        })
    }

    /// For a connection, which the broker lists until the session is dropped.
    pub fn connect(
        broker: &Arc<Broker>,
        identity: Arc<Identity>,
        vhost: &str,
        details: ClientDetails,
    ) -> Result<Self, Exception> {
        let mut session = Self::open(broker, Some(identity.clone()), vhost)?;
        let refuse = |limit: &str, most: u64| {
            let user = identity.name();
            let detail = format!("access to vhost '{vhost}' refused for user '{user}': {limit} ({most}) is reached");
            ReplyCode::NotAllowed.because(detail)
        };
        let vhost_limit = session.vhost.spec.read().limits.max_connections;
        let in_vhost =
            session.vhost.connections.add_within(vhost_limit).map_err(|most| refuse("connection limit", most))?;
        let user_limit = identity.limits().max_connections;
        let of_user =
            identity.connections.add_within(user_limit).map_err(|most| refuse("user connection limit", most))?;
        let charge = session.charge_connections(
            if details.is_tls { TLS_CONNECTION_BYTES } else { CONNECTION_BYTES } + details.properties.size(),
        )?;
        let client = Arc::new(Client {
            id: ClientId(broker.churn().connections_opened.fetch_add(1, Relaxed)),
            user: identity.name().clone(),
            vhost: session.vhost.name().clone(),
            connected_at: broker.now(),
            details,
            mailbox: session.mailbox.clone(),
            bytes_received: 0.into(),
            bytes_sent: 0.into(),
            is_blocked: false.into(),
            channels: Mutex::default(),
        });
        broker.clients.insert(client.clone());
        session.connection = Some(Connection { client, _in_vhost: in_vhost, _of_user: of_user, _charge: charge });
        match session.eviction() {
            Some(eviction) => Err(eviction.exception()),
            None => Ok(session),
        }
    }

    /// Why the session must end, if a deletion or a shutdown has begun since it was opened.
    fn eviction(&self) -> Option<Eviction<'_>> {
        let vhost = self.vhost.name();
        if self.broker.is_stopping() {
            Some(Eviction::Shutdown)
        } else if self.principal.identity().is_some_and(|identity| identity.is_revoked()) {
            Some(Eviction::UserDeleted(self.principal.name()))
        } else if !self.broker.vhost(vhost).is_some_and(|current| Arc::ptr_eq(&current, &self.vhost)) {
            Some(Eviction::VhostDeleted(vhost))
        } else {
            None
        }
    }

    /// Puts what this session does down to `actor` in the log. Its rights stay as they are.
    pub fn on_behalf_of(mut self, actor: Actor) -> Self {
        self.actor = actor;
        self
    }

    /// The broker that it works in.
    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// The vhost that it works in.
    pub fn vhost(&self) -> &Arc<Vhost> {
        &self.vhost
    }

    /// `None` unless this is a connection's session.
    pub fn client(&self) -> Option<&Arc<Client>> {
        self.connection.as_ref().map(|connection| &connection.client)
    }

    fn client_id(&self) -> Option<ClientId> {
        self.client().map(|client| client.id)
    }

    fn open_channel(&self, number: u16) -> Result<OpenChannel, Exception> {
        let context = &self.vhost.context;
        let on_node = context.channels.add_within(context.config.node_limits.max_channels).map_err(|most| {
            let node = &context.config.node_name;
            ReplyCode::NotAllowed.because(format!(
                "number of channels opened on node '{node}' has reached the maximum allowed limit of ({most})"
            ))
        })?;
        let of_user = self.principal.identity().map(|user| user.channels.add_within(user.limits().max_channels));
        let of_user = of_user.transpose().map_err(|most| {
            let user = self.principal.name();
            ReplyCode::NotAllowed.because(format!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({most})"
            ))
        })?;
        let charge = self.charge_connections(CHANNEL_BYTES)?;
        let handle =
            Arc::new(ChannelHandle::new(self.client().cloned(), self.mailbox.clone(), number, &context.config));
        if let Some(client) = self.client() {
            client.channels.lock().insert(number, handle.clone());
        }
        context.churn.channels_opened.fetch_add(1, Relaxed);
        Ok(OpenChannel { handle, vhost: self.vhost.clone(), _on_node: on_node, _of_user: of_user, _charge: charge })
    }

    fn charge_connections(&self, bytes: usize) -> Result<Charge, Exception> {
        let charged = self.broker.store().account().try_charge(MemoryUse::Connections, bytes);
        charged.map_err(|error| ReplyCode::NotAllowed.because(error.to_string()))
    }
}

impl Drop for OpenChannel {
    fn drop(&mut self) {
        if let Some(client) = &self.handle.client {
            client.channels.lock().remove(&self.handle.number);
        }
        self.vhost.retired.absorb(&self.handle.counters);
        self.vhost.context.churn.channels_closed.fetch_add(1, Relaxed);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(Connection { client, .. }) = &self.connection else { return };
        self.vhost.delete_exclusive_queues(client.id);
        self.broker.clients.remove(client.id);
        self.vhost.retired.add_bytes_of(client);
        self.vhost.context.churn.connections_closed.fetch_add(1, Relaxed);
    }
}
