//! A message on its way to a consumer, and what the consumer can say about it.

use leveret_codec::Value;
use leveret_store::Sequence;

use crate::model::message::Message;

/// A connection's own name for one of its consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConsumerId {
    /// The channel's number.
    pub channel: u16,
    /// Its place among that channel's consumers.
    pub slot: u16,
}

/// The number that a channel gives each delivery, and in confirm mode each publish. Both count from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeliveryTag(pub u64);

impl DeliveryTag {
    /// Counts one further, and returns the new tag.
    #[inline]
    pub(crate) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// Names a message within its queue: the level of its priority in the top byte, and its sequence number in that log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId(u64);

impl EntryId {
    const LEVEL_SHIFT: u32 = 56;

    #[inline]
    pub(crate) fn new(level: usize, seq: Sequence) -> Self {
        Self((level as u64) << Self::LEVEL_SHIFT | seq.get())
    }

    #[inline]
    pub(crate) fn level(self) -> usize {
        (self.0 >> Self::LEVEL_SHIFT) as usize
    }

    /// In a stream, this is the message's offset.
    #[inline]
    pub fn seq(self) -> Sequence {
        Sequence::new(self.0 & ((1 << Self::LEVEL_SHIFT) - 1))
    }
}

/// A message that a queue has given to a consumer, or to `basic.get`.
#[derive(Debug)]
pub struct Delivery {
    /// It shares its bytes with the queue's copy.
    pub message: Message,
    /// What its queue needs to settle it.
    pub entry: EntryId,
    /// Whom it is for.
    pub consumer: ConsumerId,
    /// Whether it may have been delivered before.
    pub redelivered: bool,
    pub(crate) added_header: AddedHeader,
}

/// A header that the queue adds to one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AddedHeader {
    None,
    DeliveryCount(u32),
    StreamOffset,
}

impl Delivery {
    /// What a delivery takes up besides its message: frame headers, the consumer tag and this struct.
    const OVERHEAD_BYTES: usize = 96;

    /// What it counts for in a mailbox.
    #[inline]
    pub(crate) fn mailbox_bytes(&self) -> usize {
        self.message.size() + Self::OVERHEAD_BYTES
    }

    /// The name and value of a header that this consumer is to see besides the message's own.
    #[inline]
    pub fn added_header(&self) -> Option<(&'static [u8], Value<'static>)> {
        match self.added_header {
            AddedHeader::None => None,
            AddedHeader::DeliveryCount(count) => Some((b"x-delivery-count", Value::Integer(count.into()))),
            AddedHeader::StreamOffset => Some((b"x-stream-offset", Value::Integer(self.entry.seq().get() as i64))),
        }
    }
}

/// How a delivery ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// The message is done with.
    Ack,
    /// It is rejected without requeue, and so dead-lettered or dropped.
    Discard,
    /// It goes back to its place in the queue.
    Requeue(RequeueCause),
}

/// Why a delivered message is coming back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequeueCause {
    /// `basic.reject`, or the consumer's channel has closed.
    Failed,
    /// `basic.nack`, `basic.recover`, or a consumer timeout.
    Declined,
    /// Through no fault of the message or its consumer, such as a shutdown. It does not count towards a delivery limit.
    Blameless,
}
