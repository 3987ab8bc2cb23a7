//! A queue's messages: one log for each priority, and the order in which they are served.

use std::sync::Weak;

use leveret_store::{Host, Load, Log, LogId, Next, Payload, Position, Store, Tally};

use super::QueueType;
use crate::{Millis, Parts};

/// Names a message that has been taken from a queue: its lane in the top byte, and its sequence number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

impl Ticket {
    const LANE_SHIFT: u32 = 56;

    #[inline]
    pub(super) fn new(lane: usize, seq: u64) -> Self {
        Self((lane as u64) << Self::LANE_SHIFT | seq)
    }

    #[inline]
    pub(super) fn lane(self) -> usize {
        (self.0 >> Self::LANE_SHIFT) as usize
    }

    #[inline]
    pub fn seq(self) -> u64 {
        self.0 & ((1 << Self::LANE_SHIFT) - 1)
    }
}

pub(super) struct Lane {
    pub(super) log: Log,
    /// When the first message expires, once that has been looked at.
    pub(super) front_deadline: Option<Millis>,
    /// Its times, likewise.
    front_times: Option<Times>,
}

#[derive(Clone, Copy)]
struct Times {
    arrival: Millis,
    /// The property that the publisher has set.
    timestamp: Option<u64>,
}

fn timestamp(payload: &Payload) -> Option<u64> {
    Parts::of(payload).decoded().timestamp
}

impl Lane {
    #[inline]
    fn forget_front(&mut self) {
        (self.front_deadline, self.front_times) = (None, None);
    }

    /// A first message that is on disk is read in the background, and counts next time.
    fn front_times(&mut self) -> Option<Times> {
        if self.front_times.is_none()
            && let Next::Ready((_, payload)) = self.log.peek()
        {
            self.front_times = Some(Times { arrival: payload.time(), timestamp: timestamp(payload) });
        }
        self.front_times
    }
}

pub(super) struct Lanes {
    /// Lowest priority first. Empty once the queue is deleted.
    pub(super) all: Vec<Lane>,
    /// A quorum queue goes round three turns, whatever it serves. High priority goes first in all but the last.
    turn: Option<u8>,
}

impl Lanes {
    const QUORUM_NORMAL_PRIORITY: u8 = 4;
    const TURNS: u8 = 3;

    pub(super) fn count(queue_type: QueueType, max_priority: u8) -> u64 {
        if queue_type == QueueType::Quorum { 2 } else { u64::from(max_priority) + 1 }
    }

    pub(super) fn open(
        store: &Store,
        ids: std::ops::Range<u64>,
        queue_type: QueueType,
        is_stored: bool,
        host: &Weak<dyn Host>,
    ) -> Self {
        let open = |id| Lane {
            log: store.open_log(LogId(id), is_stored, host.clone()),
            front_deadline: None,
            front_times: None,
        };
        Self { all: ids.map(open).collect(), turn: (queue_type == QueueType::Quorum).then_some(0) }
    }

    #[inline]
    pub(super) fn for_priority(&mut self, priority: u8) -> &mut Log {
        let lane = match self.turn {
            Some(_) => usize::from(priority > Self::QUORUM_NORMAL_PRIORITY),
            None => usize::from(priority).min(self.all.len() - 1),
        };
        &mut self.all[lane].log
    }

    #[inline]
    pub(super) fn log_of(&mut self, ticket: Ticket) -> &mut Log {
        &mut self.all[ticket.lane()].log
    }

    /// The lane that the next message comes from.
    #[inline]
    pub(super) fn front(&self) -> Option<usize> {
        let has_ready = |lane: &Lane| lane.log.ready().count > 0;
        if self.turn == Some(Self::TURNS - 1) && self.all.first().is_some_and(has_ready) {
            return Some(0);
        }
        self.all.iter().rposition(has_ready)
    }

    /// Takes the message that has just been peeked at.
    #[inline]
    pub(super) fn take(&mut self, ticket: Ticket, hold: bool) -> leveret_store::Taken {
        self.turn = self.turn.map(|turn| (turn + 1) % Self::TURNS);
        let lane = &mut self.all[ticket.lane()];
        lane.forget_front();
        lane.log.take(ticket.seq(), hold)
    }

    pub(super) fn is_aside(&self, ticket: Ticket) -> bool {
        self.all[ticket.lane()].log.aside().contains(&ticket.seq())
    }

    pub(super) fn put_back(&mut self, ticket: Ticket) {
        // It gives its turn back, so that going out again does not cost a second one.
        self.turn = self.turn.map(|turn| (turn + Self::TURNS - 1) % Self::TURNS);
        let lane = &mut self.all[ticket.lane()];
        lane.forget_front();
        lane.log.put_back(ticket.seq());
    }

    #[inline]
    pub(super) fn ready(&self) -> Tally {
        self.all.iter().map(|lane| lane.log.ready()).sum()
    }

    pub(super) fn held(&self) -> Tally {
        self.all.iter().map(|lane| lane.log.held()).sum()
    }

    /// When the oldest ready message arrived.
    pub(super) fn oldest_arrival(&mut self) -> Option<Millis> {
        self.all.iter_mut().filter_map(Lane::front_times).map(|times| times.arrival).min()
    }

    /// The earliest `timestamp` of the first ready and the first unsettled message of each lane.
    pub(super) fn head_timestamp(&mut self) -> Option<u64> {
        let ready = self.all.iter_mut().filter_map(|lane| lane.front_times()?.timestamp).min();
        let held = self.all.iter().filter_map(|lane| timestamp(lane.log.oldest_held()?));
        held.chain(ready).min()
    }

    pub(super) fn forget_deadlines(&mut self) {
        self.all.iter_mut().for_each(Lane::forget_front);
    }
}

/// What a change leaves for its caller to wait for or do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effects {
    pub durable_at: Position,
    pub load: Load,
}

impl Effects {
    #[inline]
    pub(crate) fn commit(&mut self, log: &mut Log, has_consumers: bool) {
        let (durable_at, load) = log.commit(has_consumers);
        *self |= Self { durable_at, load };
    }
}

impl std::ops::BitOrAssign for Effects {
    #[inline]
    fn bitor_assign(&mut self, other: Self) {
        self.durable_at = self.durable_at.max(other.durable_at);
        self.load |= other.load;
    }
}
