//! One user's work in one vhost. Each operation is here once, with its validation and its permission check.

mod messages;
mod topology;

pub use self::topology::Declared;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use leveret_codec::{Exception, ReplyCode};
use parking_lot::RwLock;

use crate::{Broker, ChannelHandle, Client, ClientId, Grants, Kind, Right, User, Vhost};

/// Dropping the session of a connection ends that connection's presence in the broker.
pub struct Session {
    pub(crate) broker: Arc<Broker>,
    pub(crate) vhost: Arc<Vhost>,
    /// `None` for the broker's operator, who may do anything.
    pub(crate) user: Option<(Arc<User>, Arc<RwLock<Grants>>)>,
    pub(crate) client: Option<Arc<Client>>,
    pub(crate) uncommitted_bytes: Arc<AtomicU64>,
}

/// Counts one more, unless that would pass the limit, which is then the error.
pub(crate) fn count_within(count: &AtomicU64, limit: Option<u64>) -> Result<(), u64> {
    let limit = limit.unwrap_or(u64::MAX);
    count.fetch_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1)).map(drop).map_err(|_| limit)
}

impl Session {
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

    #[inline]
    pub fn require(&self, right: Right, kind: Kind, name: &str) -> Result<(), Exception> {
        let Some((user, grants)) = &self.user else { return Ok(()) };
        let name = if kind == Kind::Exchange && name.is_empty() { "amq.default" } else { name };
        if grants.read().allows(right, name) {
            return Ok(());
        }
        let (right, resource, user) = (right.as_str(), self.vhost.resource(kind, name), &user.name);
        Err(ReplyCode::AccessRefused.because(format!("{right} access to {resource} refused for user '{user}'")))
    }

    /// A passive declare needs no particular right, but the user must still be let into the vhost.
    fn require_admission(&self, kind: Kind, name: &str) -> Result<(), Exception> {
        let is_admitted = self.user.as_ref().is_none_or(|(_, grants)| grants.read().permission.is_some());
        if is_admitted { Ok(()) } else { self.require(Right::Configure, kind, name) }
    }

    fn require_topic(&self, right: Right, exchange: &str, key: &[u8]) -> Result<(), Exception> {
        let Some((user, _)) =
            self.user.as_ref().filter(|(_, grants)| !grants.read().allows_topic(right, exchange, key))
        else {
            return Ok(());
        };
        let (right, key, exchange) =
            (right.as_str(), String::from_utf8_lossy(key), self.vhost.resource(Kind::Exchange, exchange));
        Err(ReplyCode::AccessRefused
            .because(format!("{right} access to topic '{key}' in {exchange} refused for user '{}'", user.name)))
    }

    pub fn open_channel(&self, number: u16) -> Result<Arc<ChannelHandle>, Exception> {
        let (client, context) = (self.client(), &self.vhost.context);
        count_within(&client.user.channels, client.user.spec().limits.max_channels).map_err(|most| {
            let user = &client.user.name;
            ReplyCode::NotAllowed.because(format!(
                "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({most})"
            ))
        })?;
        let channel = Arc::new(ChannelHandle::new(client.clone(), number, context.config.max_unacked));
        client.channels.lock().insert(number, channel.clone());
        context.churn.channels_opened.fetch_add(1, Relaxed);
        Ok(channel)
    }

    pub fn close_channel(&self, number: u16) {
        let Some(channel) = self.client().channels.lock().remove(&number) else { return };
        self.vhost.retired.absorb(&channel.counters);
        channel.client.user.channels.fetch_sub(1, Relaxed);
        self.vhost.context.churn.channels_closed.fetch_add(1, Relaxed);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(client) = &self.client else { return };
        client.channels().iter().for_each(|channel| self.close_channel(channel.number));
        self.vhost.delete_exclusive_queues(client.id);
        self.broker.clients.remove(&client.id);
        self.vhost.connections.fetch_sub(1, Relaxed);
        client.user.connections.fetch_sub(1, Relaxed);
        self.vhost.context.churn.connections_closed.fetch_add(1, Relaxed);
    }
}
