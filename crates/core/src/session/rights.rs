//! What a user may do to messages.
//!
//! Leveret can read, move and destroy messages in ways that AMQP cannot. Each needs the rights that it would take to
//! get the same result over AMQP, and each is checked here.

use leveret_codec::{Exception, ReplyCode};

use super::Session;
use crate::names::refusal;
use crate::queue::settings::{self, Settings};
use crate::{Arguments, Dropped, Kind, Parts, Queue, Resource, Right};

impl Session {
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
    pub(super) fn require_admission(&self, kind: Kind, name: &str) -> Result<(), Exception> {
        let is_admitted = self.user.as_ref().is_none_or(|(_, grants)| grants.read().permission.is_some());
        if is_admitted { Ok(()) } else { self.require(Right::Configure, kind, name) }
    }

    pub(super) fn has_topic_permission(&self, exchange: &str) -> bool {
        self.user.as_ref().is_some_and(|(_, grants)| grants.read().topics.contains_key(exchange))
    }

    /// For an exchange that is known to route by topic.
    pub(crate) fn require_topic(&self, right: Right, exchange: &str, key: &[u8]) -> Result<(), Exception> {
        let Some((user, grants)) = &self.user else { return Ok(()) };
        if grants.read().allows_topic(right, exchange, key) {
            return Ok(());
        }
        let (right, key) = (right.as_str(), String::from_utf8_lossy(key));
        let exchange = self.vhost.resource(Kind::Exchange, exchange);
        Err(ReplyCode::AccessRefused
            .because(format!("{right} access to topic '{key}' in {exchange} refused for user '{}'", user.name)))
    }

    /// Topic permissions count on a topic exchange, and on one that is gone and so may have been one.
    fn limits_keys(&self, exchange: &str) -> bool {
        self.has_topic_permission(exchange)
            && self.vhost.find_exchange(exchange).is_none_or(|exchange| exchange.value.routes_by_topic())
    }

    /// What it takes to bind or to publish with one key.
    pub(super) fn require_key(&self, right: Right, exchange: &str, key: &[u8]) -> Result<(), Exception> {
        self.require(right, Kind::Exchange, exchange)?;
        if self.limits_keys(exchange) { self.require_topic(right, exchange, key) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn require_user_id(&self, claimed: Option<&[u8]>) -> Result<(), Exception> {
        match (claimed, &self.user) {
            (Some(claimed), Some((user, _))) if claimed != user.name.as_bytes() && !user.has_tag("impersonator") => {
                let (claimed, user) = (String::from_utf8_lossy(claimed), &user.name);
                Err(refusal(format!("user_id property set to '{claimed}' but authenticated user was '{user}'")))
            }
            _ => Ok(()),
        }
    }

    /// To see a message that an exchange holds, as a queue that the user had bound to it would.
    pub(crate) fn may_see_in(&self, exchange: &str, message: &Parts<'_>) -> bool {
        message.keys().any(|key| self.require_key(Right::Read, exchange, key).is_ok())
    }

    /// To delete or move anything from a queue, or from an exchange that delays messages. The latter takes a message
    /// from all the exchange's queues, which over AMQP only deleting the exchange does.
    pub(crate) fn require_removing(&self, kind: Kind, name: &str, is_move: bool) -> Result<(), Exception> {
        self.require(Right::Read, kind, name)?;
        if kind == Kind::Exchange {
            self.require(Right::Configure, kind, name)?;
        }
        if is_move { self.require(Right::Write, Kind::Exchange, "") } else { Ok(()) }
    }

    /// To take one message from an exchange. A user whose keys are limited can take only what it could have published.
    pub(crate) fn require_cancelling(&self, exchange: &str, message: &Parts<'_>) -> Result<(), Exception> {
        if !self.limits_keys(exchange) {
            return Ok(());
        }
        message.keys().try_for_each(|key| self.require_topic(Right::Write, exchange, key))
    }

    /// To put a message in a queue. Its consumer will trust the exchange, the keys and the user that it names, so the
    /// mover must be able to publish exactly that.
    pub(crate) fn require_sending(&self, message: &Parts<'_>) -> Result<(), Exception> {
        if self.user.is_none() {
            return Ok(());
        }
        let exchange = String::from_utf8_lossy(message.exchange);
        message.visible_keys().try_for_each(|key| self.require_key(Right::Write, &exchange, key))?;
        // Only the broker's own account of a death can vouch for a way through an internal exchange.
        if !message.has_died() && self.vhost.find_exchange(&exchange).is_some_and(|found| found.value.internal) {
            return Err(self.vhost.resource(Kind::Exchange, &exchange).internal());
        }
        self.require_user_id(message.decoded().user_id)
    }

    /// Naming a dead-letter exchange is as good as consuming from the queue and publishing there.
    pub(super) fn require_dead_lettering(&self, arguments: &Arguments, queue: Resource<'_>) -> Result<(), Exception> {
        let Some(exchange) = settings::dead_letter_exchange(arguments, queue)? else { return Ok(()) };
        self.require(Right::Read, Kind::Queue, queue.name)?;
        self.require(Right::Write, Kind::Exchange, exchange)
    }

    /// To change a live queue's settings, which can send the messages in it to its dead-letter exchange.
    pub(super) fn require_resettling(&self, queue: &Queue, old: &Settings, new: &Settings) -> Result<(), Exception> {
        let Some(exchange) = &new.dead_letter_exchange else { return Ok(()) };
        // A reader could reject them all, with the same result.
        self.require(Right::Read, Kind::Queue, queue.name())?;
        if new.has_same_dead_letter_target(old) {
            return Ok(());
        }
        match &new.dead_letter_routing_key {
            Some(key) => self.require_key(Right::Write, exchange, key.as_bytes()),
            None if self.limits_keys(exchange) => Err(ReplyCode::AccessRefused.because(format!(
                "a user with a topic permission on {} must set x-dead-letter-routing-key too",
                self.vhost.resource(Kind::Exchange, exchange)
            ))),
            None => self.require(Right::Write, Kind::Exchange, exchange),
        }
    }

    /// To learn of a drop and its routing key, as one who could have received the message.
    pub(super) fn may_see_drop(&self, dropped: &Dropped) -> bool {
        let may_read = |queue: &str| self.require(Right::Read, Kind::Queue, queue).is_ok();
        let could_bind = dropped.address.as_ref().is_some_and(|(exchange, key)| match &exchange[..] {
            b"" => may_read(&String::from_utf8_lossy(key)),
            _ => self.require_key(Right::Read, &String::from_utf8_lossy(exchange), key).is_ok(),
        });
        let Some(queue) = &dropped.queue else { return could_bind };
        // No right lets a user take from another's exclusive queue, and one that is gone may have been that.
        let is_shared = self.vhost.queue(queue).is_some_and(|queue| queue.owner().is_none());
        may_read(queue) && (is_shared || could_bind || dropped.address.is_none())
    }
}
