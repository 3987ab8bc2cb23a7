//! How many messages are read or moved in one go, so that no lock is held for long.

/// What is left of a batch's allowance. The message that passes the limit on bytes is still part of the batch.
pub(crate) struct BatchLimit {
    messages: usize,
    bytes: usize,
}

impl BatchLimit {
    pub(crate) const USUAL_MESSAGES: usize = 1024;
    const BYTES: usize = 1 << 20;

    pub(crate) fn of_messages(messages: usize) -> Self {
        Self { messages, bytes: Self::BYTES }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.messages > 0 && self.bytes > 0
    }

    pub(crate) fn count(&mut self, bytes: usize) {
        self.messages -= 1;
        self.bytes = self.bytes.saturating_sub(bytes);
    }
}

/// How many messages a source hands out at once. When each goes to many queues or past costly filters, only the first
/// few are moved, and the work of handing out the rest would be wasted.
#[derive(Default)]
pub(crate) struct BatchLength(Option<usize>);

impl BatchLength {
    pub(crate) fn limit(&self, usual: usize) -> BatchLimit {
        BatchLimit::of_messages(self.0.map_or(usual, |len| len.min(usual)))
    }

    pub(crate) fn note_moved(&mut self, moved: usize, offered: usize) {
        self.0 = if moved < offered { Some(moved + 1) } else { self.0.and_then(|len| len.checked_mul(2)) };
    }
}
