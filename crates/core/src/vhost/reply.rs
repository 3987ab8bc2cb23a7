//! Direct reply-to: replies go straight to the requester's mailbox, with no queue.

use std::sync::Arc;

use super::Vhost;
use crate::{Annotation, Client, ConsumerId, Delivery, Message, Run, Ticket, generate_name};

/// What a requester consumes from, and names as its `reply_to`.
pub const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";
const ADDRESS_PREFIX: &str = "amq.rabbitmq.reply-to.";
/// Replies to a requester that is this far behind with reading are refused, as there is no queue for them to wait in.
const MOST_UNREAD_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(super) struct ReplyTarget {
    client: Arc<Client>,
    consumer: ConsumerId,
}

impl ReplyTarget {
    /// Returns whether there was room for it.
    pub(super) fn deliver(&self, message: &Message) -> bool {
        let has_room = self.client.mailbox.bytes() < MOST_UNREAD_BYTES;
        if has_room {
            let (message, consumer) = (message.clone(), self.consumer);
            let delivery =
                Delivery { message, ticket: Ticket(0), consumer, redelivered: false, annotation: Annotation::None };
            self.client
                .mailbox
                .post(Run { bytes: delivery.cost(), deliveries: vec![delivery], ..Run::default() }, None);
        }
        has_room
    }
}

/// A requester's address, which exists for as long as this does.
pub struct ReplyAddress {
    vhost: Arc<Vhost>,
    name: String,
}

impl ReplyAddress {
    pub(crate) fn new(vhost: &Arc<Vhost>, client: Arc<Client>, consumer: ConsumerId) -> Self {
        let name = generate_name(ADDRESS_PREFIX);
        vhost.reply_targets.insert(name.as_bytes().into(), ReplyTarget { client, consumer });
        Self { vhost: vhost.clone(), name }
    }

    pub fn as_str(&self) -> &str {
        &self.name
    }
}

impl Drop for ReplyAddress {
    fn drop(&mut self) {
        self.vhost.reply_targets.remove(self.name.as_bytes());
    }
}

impl Vhost {
    /// `None` if the key is not a reply address at all, and `Some(None)` if its requester has gone.
    pub(super) fn reply_target(&self, key: &[u8]) -> Option<Option<ReplyTarget>> {
        key.starts_with(ADDRESS_PREFIX.as_bytes()).then(|| self.reply_targets.get(key).map(|target| target.clone()))
    }

    /// Whether a queue of this name seems to exist, if it is a name that belongs to direct reply-to.
    pub(crate) fn has_reply_queue(&self, name: &str) -> Option<bool> {
        (name == REPLY_QUEUE)
            .then_some(true)
            .or_else(|| self.reply_target(name.as_bytes()).map(|target| target.is_some()))
    }
}
