//! A message on its way in.

use leveret_store::{BodyId, Position};

use crate::model::message::Message;

/// A message being published, and what became of it.
#[derive(Debug)]
pub struct Publication {
    /// Every queue that takes it shares these bytes.
    pub message: Message,
    /// Whether its publisher wants it back if it reaches no queue.
    pub is_mandatory: bool,
    /// Whether it has reached a queue, or may have been meant to.
    pub is_routed: bool,
    /// How many queues it was routed to.
    pub(crate) copies: u32,
    /// A full queue would not take it, or it is undecided. Other queues may have taken it.
    pub is_refused: bool,
    /// A binding's filter reached one of our limits, so it is not known whether the message belongs in that queue.
    pub is_undecided: bool,
    /// When it may be confirmed.
    pub durable_at: Position,
    /// It is a dead letter, and was not sent to some queue because it would have gone round a cycle for ever.
    pub(crate) is_looping: bool,
    pub(crate) sender: Sender,
    /// How many of its recipients will store it, up to 255.
    pub(crate) storing_recipients: u8,
    /// Where the journal has it, once it has been written there.
    pub(crate) body: Option<BodyId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sender {
    Publisher,
    /// Deduplication passes over these, because a retry loop brings the same message back on purpose.
    DeadLettering,
    /// A message that an operator moves is not deduplicated either. It has left its source, so it cannot be refused.
    Operator,
}

impl Publication {
    pub(crate) fn dead_letter(message: Message) -> Self {
        Self { sender: Sender::DeadLettering, ..Self::new(message) }
    }

    pub(crate) fn moved(message: Message) -> Self {
        Self { sender: Sender::Operator, ..Self::new(message) }
    }

    #[inline]
    pub(crate) fn note_routing(&mut self, copies: u32, is_undecided: bool) {
        // An undecided message is not known to be unroutable, so it is nacked and not returned.
        self.is_routed = copies > 0 || is_undecided;
        self.copies = copies;
        self.is_undecided = is_undecided;
        self.is_refused |= is_undecided;
    }

    /// A publisher's message, which is not mandatory and has not been routed yet.
    #[inline]
    pub fn new(message: Message) -> Self {
        Self {
            message,
            is_mandatory: false,
            is_routed: false,
            copies: 0,
            is_refused: false,
            is_undecided: false,
            durable_at: Position::default(),
            is_looping: false,
            sender: Sender::Publisher,
            storing_recipients: 0,
            body: None,
        }
    }
}
