//! Publisher confirms. None is given before its message is durable, and one that needs no sync waits for none.

use std::collections::VecDeque;

use leveret_store::Position;

use crate::model::delivery::DeliveryTag;
use crate::model::publication::Publication;

/// One answer to a publisher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Confirm {
    /// The last publish that it covers.
    pub tag: DeliveryTag,
    /// How many it covers. If that is several, they are all that are unanswered up to `tag`.
    pub count: u32,
    /// If not, the message was refused.
    pub is_ack: bool,
}

impl Confirm {
    fn ack(tag: DeliveryTag, count: u32) -> Self {
        Self { tag, count, is_ack: true }
    }
}

/// Publishes that wait for the same sync.
struct Waiting {
    durable_at: Position,
    last_tag: DeliveryTag,
    count: u32,
}

/// The confirms that one channel owes.
#[derive(Default)]
pub struct Confirms {
    last_tag: DeliveryTag,
    /// In the order of their tags, and so of their positions.
    waiting: VecDeque<Waiting>,
}

impl Confirms {
    /// Numbers a batch that has been published, and gives `answer` the confirms that need not wait.
    #[inline]
    pub fn add(&mut self, batch: &[Publication], mut answer: impl FnMut(Confirm)) {
        // How many of the latest tags one ack can cover.
        let mut acked_together = 0;
        for publication in batch {
            let previous_tag = self.last_tag;
            let tag = self.last_tag.advance();
            let needs_sync = publication.durable_at != Position::default();
            if !publication.is_refused && !needs_sync && self.waiting.is_empty() {
                acked_together += 1;
                continue;
            }
            if acked_together > 0 {
                answer(Confirm::ack(previous_tag, std::mem::take(&mut acked_together)));
            }
            if publication.is_refused || !needs_sync {
                // Alone, because an answer for several would take in the earlier ones that are waiting.
                answer(Confirm { tag, count: 1, is_ack: !publication.is_refused });
            } else if let Some(last) = self.waiting.back_mut().filter(|last| last.durable_at >= publication.durable_at)
            {
                last.last_tag = tag;
                last.count += 1;
            } else {
                self.waiting.push_back(Waiting { durable_at: publication.durable_at, last_tag: tag, count: 1 });
            }
        }
        if acked_together > 0 {
            answer(Confirm::ack(self.last_tag, acked_together));
        }
    }

    /// The one ack for all that is durable now that the journal is `synced` this far.
    pub fn take_durable(&mut self, synced: Position) -> Option<Confirm> {
        let mut confirm = None::<Confirm>;
        while let Some(durable) = self.waiting.pop_front_if(|waiting| waiting.durable_at <= synced) {
            let earlier = confirm.map_or(0, |confirm| confirm.count);
            confirm = Some(Confirm::ack(durable.last_tag, earlier + durable.count));
        }
        confirm
    }

    /// How many publishes are waiting.
    pub fn unconfirmed(&self) -> u32 {
        self.waiting.iter().map(|waiting| waiting.count).sum()
    }

    /// The next sync that lets one be confirmed.
    pub fn first_position(&self) -> Option<Position> {
        self.waiting.front().map(|waiting| waiting.durable_at)
    }

    /// The sync that lets all be confirmed.
    pub fn last_position(&self) -> Position {
        self.waiting.back().map(|waiting| waiting.durable_at).unwrap_or_default()
    }
}
