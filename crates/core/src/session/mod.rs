//! One user's work in one vhost. Each operation is here once, with its validation and its permission check.

mod losses;
mod messages;
mod reconfigure;
mod rights;
mod stamps;
mod topology;

pub use self::losses::{ExpiringBacklog, Loss};
pub use self::reconfigure::Reconfiguration;
pub use self::topology::Declared;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leveret_codec::{Exception, ReplyCode};
use parking_lot::RwLock;

use crate::{Actor, Broker, ChannelHandle, Client, ClientId, Grants, User, Vhost};

/// Dropping the session of a connection ends that connection's presence in the broker.
pub struct Session {
    pub(crate) broker: Arc<Broker>,
    pub(crate) vhost: Arc<Vhost>,
    /// `None` for the broker's operator, who may do anything.
    pub(crate) user: Option<(Arc<User>, Arc<RwLock<Grants>>)>,
    pub(crate) actor: Actor,
    pub(crate) client: Option<Arc<Client>>,
    pub(crate) uncommitted_bytes: Arc<AtomicU64>,
}

/// Counts one more, unless that would pass the limit, which is then the error.
pub(crate) fn count_within(count: &AtomicU64, limit: Option<u64>) -> Result<(), u64> {
    let limit = limit.unwrap_or(u64::MAX);
    count.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).map(drop).map_err(|_| limit)
}

impl Session {
    pub(crate) fn new(broker: Arc<Broker>, vhost: Arc<Vhost>, user: Option<Arc<User>>) -> Self {
        let actor = user.as_ref().map_or(Actor::Operator, |user| Actor::User(user.name.clone()));
        let user = user.map(|user| (user.clone(), vhost.grants_cell(&user.name)));
        Self { broker, vhost, user, actor, client: None, uncommitted_bytes: Arc::default() }
    }

    /// Puts what this session does down to `actor` in the log. Its rights stay as they are.
    pub fn on_behalf_of(mut self, actor: Actor) -> Self {
        self.actor = actor;
        self
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    pub fn vhost(&self) -> &Arc<Vhost> {
        &self.vhost
    }

    /// Panics unless this is a connection's session.
    pub fn client(&self) -> &Arc<Client> {
        self.client.as_ref().expect("a connection's session")
    }

    fn client_id(&self) -> Option<ClientId> {
        self.client.as_ref().map(|client| client.id)
    }

    pub fn open_channel(&self, number: u16) -> Result<Arc<ChannelHandle>, Exception> {
        let (client, context) = (self.client(), &self.vhost.context);
        count_within(&context.channels, context.config.node_limits.max_channels).map_err(|most| {
            let node = &context.config.node_name;
            ReplyCode::NotAllowed.because(format!(
                "number of channels opened on node '{node}' has reached the maximum allowed limit of ({most})"
            ))
        })?;
        count_within(&client.user.channels, client.user.spec().limits.max_channels).map_err(|most| {
            context.channels.fetch_sub(1, Relaxed);
            let user = &client.user.name;
            ReplyCode::NotAllowed.because(format!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({most})"
            ))
        })?;
        let channel = Arc::new(ChannelHandle::new(client.clone(), number, context.config.max_unacked));
        channel.prefetch_count.store(context.config.default_prefetch.into(), Relaxed);
        client.channels.lock().insert(number, channel.clone());
        context.churn.channels_opened.fetch_add(1, Relaxed);
        Ok(channel)
    }

    pub fn close_channel(&self, number: u16) {
        let Some(channel) = self.client().channels.lock().remove(&number) else { return };
        self.vhost.retired.absorb(&channel.counters);
        channel.client.user.channels.fetch_sub(1, Relaxed);
        self.vhost.context.channels.fetch_sub(1, Relaxed);
        self.vhost.context.churn.channels_closed.fetch_add(1, Relaxed);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(client) = &self.client else { return };
        client.channels().iter().for_each(|channel| self.close_channel(channel.number));
        self.vhost.delete_exclusive_queues(client.id);
        self.broker.clients.remove(&client.id);
        self.vhost.retired.add_bytes_of(client);
        self.vhost.connections.fetch_sub(1, Relaxed);
        client.user.connections.fetch_sub(1, Relaxed);
        self.vhost.context.churn.connections_closed.fetch_add(1, Relaxed);
    }
}
