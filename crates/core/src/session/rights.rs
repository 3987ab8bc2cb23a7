//! What a user may do to messages.
//!
//! Leveret can read, move and destroy messages in ways that AMQP cannot. Each needs the rights that it would take to
//! get the same result over AMQP, and each is checked here.

use std::fmt::Display;

use leveret_codec::{Exception, ReplyCode};

use crate::model::message::MessageParts;
use crate::model::names::{Kind, refusal};
use crate::model::permission::Right;
use crate::model::queue_settings::QueueSettings;
use crate::queue::Queue;
use crate::runtime::drops::Dropped;
use crate::session::Session;

impl Session {
    /// Refuses unless the session has this right to the queue or exchange of this name, whether or not it exists.
    #[inline]
    pub fn require(&self, right: Right, kind: Kind, name: &str) -> Result<(), Exception> {
        let name = if kind == Kind::Exchange && name.is_empty() { "amq.default" } else { name };
        if self.principal.may(right, name) {
            return Ok(());
        }
        Err(self.access_refused(right, self.vhost.resource(kind, name)))
    }

    fn access_refused(&self, right: Right, subject: impl Display) -> Exception {
        let detail = format!("{} access to {subject} refused for user '{}'", right.as_str(), self.principal.name());
        ReplyCode::AccessRefused.because(detail)
    }

    /// A passive declare needs no particular right, but the user must still be let into the vhost.
    pub(super) fn require_admission(&self, kind: Kind, name: &str) -> Result<(), Exception> {
        if self.principal.is_admitted() { Ok(()) } else { self.require(Right::Configure, kind, name) }
    }

    /// For an exchange that is known to route by topic.
    pub(crate) fn require_topic(&self, right: Right, exchange: &str, key: &[u8]) -> Result<(), Exception> {
        if self.principal.may_use_key(right, exchange, key) {
            return Ok(());
        }
        let exchange = self.vhost.resource(Kind::Exchange, exchange);
        Err(self.access_refused(right, format_args!("topic '{}' in {exchange}", String::from_utf8_lossy(key))))
    }

    /// Topic permissions count on a topic exchange, and on one that is gone and so may have been one.
    fn limits_keys(&self, exchange: &str) -> bool {
        self.principal.has_topic_permission(exchange)
            && self.vhost.find_exchange(exchange).is_none_or(|exchange| exchange.value.routes_by_topic())
    }

    /// What it takes to bind or to publish with one key.
    pub(super) fn require_key(&self, right: Right, exchange: &str, key: &[u8]) -> Result<(), Exception> {
        self.require(right, Kind::Exchange, exchange)?;
        if self.limits_keys(exchange) { self.require_topic(right, exchange, key) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn require_user_id(&self, claimed: Option<&[u8]>) -> Result<(), Exception> {
        let Some(claimed) = claimed.filter(|claimed| !self.principal.may_claim(claimed)) else { return Ok(()) };
        let claimed = String::from_utf8_lossy(claimed);
        let user = self.principal.name();
        Err(refusal(format!("user_id property set to '{claimed}' but authenticated user was '{user}'")))
    }

    /// To see a message that an exchange holds, as a queue that the user had bound to it would.
    pub(crate) fn may_see_in(&self, exchange: &str, message: &MessageParts<'_>) -> bool {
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
    pub(crate) fn require_cancelling(&self, exchange: &str, message: &MessageParts<'_>) -> Result<(), Exception> {
        if !self.limits_keys(exchange) {
            return Ok(());
        }
        message.keys().try_for_each(|key| self.require_topic(Right::Write, exchange, key))
    }

    /// To put a message in a queue. Its consumer will trust the exchange, the keys and the user that it names, so the
    /// mover must be able to publish exactly that.
    pub(crate) fn require_sending(&self, message: &MessageParts<'_>) -> Result<(), Exception> {
        if self.principal.is_operator() {
            return Ok(());
        }
        let exchange = String::from_utf8_lossy(message.exchange);
        message.visible_keys().try_for_each(|key| self.require_key(Right::Write, &exchange, key))?;
        // Only a message that this broker has dead-lettered may name an internal exchange.
        if !message.has_died() && self.vhost.find_exchange(&exchange).is_some_and(|found| found.value.internal) {
            return Err(self.vhost.resource(Kind::Exchange, &exchange).internal());
        }
        self.require_user_id(message.decoded().user_id)
    }

    /// Naming a dead-letter exchange is as good as consuming from the queue and publishing there.
    pub(super) fn require_dead_lettering(&self, queue: &str, exchange: &str) -> Result<(), Exception> {
        self.require(Right::Read, Kind::Queue, queue)?;
        self.require(Right::Write, Kind::Exchange, exchange)
    }

    /// To change a live queue's settings, which can send the messages in it to its dead-letter exchange.
    pub(super) fn require_reconfiguring(
        &self,
        queue: &Queue,
        old: &QueueSettings,
        new: &QueueSettings,
    ) -> Result<(), Exception> {
        let Some(exchange) = &new.dead_letter_exchange else { return Ok(()) };
        // Whoever may read the queue could dead-letter its messages anyway, by rejecting them.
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
    pub(crate) fn may_see_drop(&self, dropped: &Dropped) -> bool {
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
