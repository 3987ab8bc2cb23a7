//! Direct reply-to: replies go straight to the requester's mailbox, with no queue.

use std::sync::Arc;

use dashmap::DashMap;

use crate::model::delivery::{AddedHeader, ConsumerId, Delivery, EntryId};
use crate::model::message::Message;
use crate::model::names::{Name, generate_name};
use crate::runtime::mailbox::{DeliveryBatch, Mailbox};
use crate::turn;

/// What a requester consumes from, and names as its `reply_to`.
pub const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";
const ADDRESS_PREFIX: &str = "amq.rabbitmq.reply-to.";
/// Replies to a requester that is this far behind with reading are refused. Until then they wait, if need be on disk.
const MOST_UNREAD_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub(crate) struct ReplyTarget {
    pub(crate) address: Name,
    mailbox: Arc<Mailbox>,
    consumer: ConsumerId,
}

impl ReplyTarget {
    /// Returns whether there was room for it.
    pub(super) fn deliver(&self, message: &Message) -> bool {
        let has_room = self.mailbox.bytes() < MOST_UNREAD_BYTES;
        if has_room {
            turn::spend(4);
            let delivery = Delivery {
                message: message.clone(),
                entry: EntryId::default(),
                consumer: self.consumer,
                redelivered: false,
                added_header: AddedHeader::None,
            };
            let bytes = delivery.mailbox_bytes();
            self.mailbox.post(DeliveryBatch { deliveries: vec![delivery], bytes, ..DeliveryBatch::default() }, None);
        }
        has_room
    }
}

/// A vhost's requesters, by their addresses.
#[derive(Default)]
pub(crate) struct ReplyTargets(DashMap<Box<[u8]>, ReplyTarget>);

impl ReplyTargets {
    pub(crate) fn is_address(key: &[u8]) -> bool {
        key.starts_with(ADDRESS_PREFIX.as_bytes())
    }

    /// `None` if the requester has gone, or never was.
    pub(crate) fn get(&self, address: &[u8]) -> Option<ReplyTarget> {
        self.0.get(address).map(|target| target.clone())
    }

    /// Whether the name belongs to direct reply-to, and so cannot be a real queue's.
    pub(crate) fn is_reserved(name: &str) -> bool {
        name == REPLY_QUEUE || Self::is_address(name.as_bytes())
    }

    /// To clients, the pseudo-queue and each requester's address look like queues.
    pub(crate) fn has_queue(&self, name: &str) -> bool {
        name == REPLY_QUEUE || self.0.contains_key(name.as_bytes())
    }
}

/// A requester's address, which exists for as long as this does.
pub struct ReplyAddress {
    targets: Arc<ReplyTargets>,
    name: Name,
}

impl ReplyAddress {
    pub(crate) fn new(targets: &Arc<ReplyTargets>, mailbox: Arc<Mailbox>, consumer: ConsumerId) -> Self {
        let name = Name::from(generate_name(ADDRESS_PREFIX));
        targets.0.insert(name.as_bytes().into(), ReplyTarget { address: name.clone(), mailbox, consumer });
        Self { targets: targets.clone(), name }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.name
    }
}

impl Drop for ReplyAddress {
    fn drop(&mut self) {
        self.targets.0.remove(self.name.as_bytes());
    }
}
