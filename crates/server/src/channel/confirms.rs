//! Publisher confirms. None leaves before its message is durable, and one that needs no sync waits for none.

use std::collections::VecDeque;

use leveret_codec::{Settle, Verdict};
use leveret_core::Position;

#[derive(Default)]
pub(super) struct Confirms {
    last_tag: u64,
    /// In order: a position, the last tag that waits for it, and how many do.
    waiting: VecDeque<(Position, u64, u32)>,
}

fn ack(delivery_tag: u64, count: u32) -> Settle {
    Settle { delivery_tag, multiple: count > 1, verdict: Verdict::Ack }
}

impl Confirms {
    /// Numbers a batch, given for each message whether it was refused and when it is durable, and sends what it can.
    #[inline]
    pub(super) fn add(&mut self, outcomes: impl Iterator<Item = (bool, Position)>, mut send: impl FnMut(Settle, u32)) {
        // The tags just before the current one that one ack can cover.
        let mut run = 0;
        for (is_refused, durable_at) in outcomes {
            self.last_tag += 1;
            let waits = !is_refused && durable_at != Position::default();
            if !is_refused && !waits && self.waiting.is_empty() {
                run += 1;
                continue;
            }
            if run > 0 {
                send(ack(self.last_tag - 1, run), std::mem::take(&mut run));
            }
            match self.waiting.back_mut() {
                _ if is_refused => {
                    send(Settle { verdict: Verdict::Nack { requeue: false }, ..ack(self.last_tag, 1) }, 1)
                }
                // Alone, because a multiple ack would take in the earlier ones that are waiting.
                _ if !waits => send(ack(self.last_tag, 1), 1),
                Some((position, tag, count)) if *position >= durable_at => (*tag, *count) = (self.last_tag, *count + 1),
                _ => self.waiting.push_back((durable_at, self.last_tag, 1)),
            }
        }
        if run > 0 {
            send(ack(self.last_tag, run), run);
        }
    }

    /// The ack for all that is durable at `synced`, and how many messages it covers.
    pub(super) fn take_durable(&mut self, synced: Position) -> Option<(Settle, u32)> {
        let durable = std::iter::from_fn(|| self.waiting.pop_front_if(|(position, ..)| *position <= synced));
        durable
            .map(|(_, tag, count)| (tag, count))
            .reduce(|(_, total), (tag, count)| (tag, total + count))
            .map(|(tag, count)| (ack(tag, count), count))
    }

    pub(super) fn unconfirmed(&self) -> u32 {
        self.waiting.iter().map(|(.., count)| count).sum()
    }

    pub(super) fn first_position(&self) -> Option<Position> {
        self.waiting.front().map(|(position, ..)| *position)
    }

    pub(super) fn last_position(&self) -> Position {
        self.waiting.back().map(|(position, ..)| *position).unwrap_or_default()
    }
}
