//! The event loop. Each turn drains the consumers, and then gives each publisher one write.

use std::time::{Duration, Instant};

use leveret_client::amqp;
use leveret_client::amqp::blocking::wait;
use rustix::event::PollFlags;

use crate::Error;
use crate::consumer::Consumer;
use crate::delivery::Inspector;
use crate::meter::Counts;
use crate::publisher::Publisher;

/// What one run of the loop is to do. It ends early when the meter's time is up.
#[derive(Clone, Copy, Default)]
pub(crate) struct Goal {
    pub(crate) publishes: u64,
    pub(crate) rate: Option<u32>,
    /// Deliveries to wait for that were not published here.
    pub(crate) backlog: u64,
}

pub(crate) struct Flow<'a> {
    pub(crate) publishers: Vec<Publisher>,
    pub(crate) consumers: Vec<Consumer>,
    pub(crate) inspector: Inspector<'a>,
    timeout: Duration,
    published: u64,
    /// Who publishes first in the next turn, so that all share a window that is nearly full.
    next_publisher: usize,
    ready: Vec<PollFlags>,
}

impl<'a> Flow<'a> {
    pub(crate) fn new(inspector: Inspector<'a>, timeout: Duration) -> Self {
        let publishers = Vec::new();
        let consumers = Vec::new();
        let ready = Vec::new();
        Self { publishers, consumers, inspector, timeout, published: 0, next_publisher: 0, ready }
    }

    pub(crate) fn counts(&self) -> Counts {
        let completed = if self.inspector.plan.consumers == 0 { self.accepted() } else { self.inspector.delivered };
        Counts { published: self.published, completed }
    }

    fn accepted(&self) -> u64 {
        self.publishers.iter().map(Publisher::accepted).sum()
    }

    /// Deliveries that the broker has yet to make to our consumers.
    fn owed(&self, goal: Goal) -> u64 {
        let due = goal.backlog + self.published * self.inspector.plan.routing.copies();
        if self.consumers.is_empty() { 0 } else { due.saturating_sub(self.inspector.delivered) }
    }

    /// Returns once every message that it published is confirmed and delivered.
    pub(crate) fn run(&mut self, goal: Goal) -> Result<(), Error> {
        let plan = self.inspector.plan;
        let backlog_depth = plan.depth * plan.routing.copies();
        let started = Instant::now();
        let published_before = self.published;
        let mut progress = 0;
        let mut progress_at = started;
        loop {
            let now = Instant::now();
            let counts = self.counts();
            self.inspector.meter.advance(now, counts);
            let over = self.inspector.meter.is_over();
            let done = self.published - published_before;
            let left = if over { 0 } else { goal.publishes - done };
            let owed = self.owed(goal);
            let unaccepted = self.published - self.accepted();
            let settled = owed == 0 && unaccepted == 0;
            if (left == 0 && settled) || (over && goal.backlog > 0) {
                return Ok(());
            }

            let latest = self.published - unaccepted + self.inspector.delivered;
            if latest != progress || settled {
                progress = latest;
                progress_at = now;
            } else if now - progress_at > self.timeout {
                let waiting_for = format!("{owed} deliveries are late or lost, and {unaccepted} publishes are pending");
                return Err(amqp::Error::Stalled { timeout: self.timeout, waiting_for }.into());
            }

            let window = (backlog_depth + plan.in_flight_limit()).saturating_sub(owed) / plan.routing.copies();
            let mut allowance = left.min(window);
            let mut wake_at = self.inspector.meter.deadline(now);
            if let Some(rate) = goal.rate {
                let due_since_start = ((now - started).as_secs_f64() * f64::from(rate)) as u64 + 1;
                let due = due_since_start.saturating_sub(done);
                allowance = allowance.min(due);
                if due == 0 && left > 0 {
                    wake_at = wake_at.min(started + Duration::from_secs_f64(done as f64 / f64::from(rate)));
                }
            }
            if left == 0 {
                self.publishers.iter_mut().for_each(Publisher::commit);
            }
            // After publishing there may be room for more, so look at the sockets without sleeping.
            let sleep = if self.publish(allowance)? { Duration::ZERO } else { wake_at.saturating_duration_since(now) };
            // With --depth, consumers pause whenever the backlog is down to that depth, so that they do not use it up.
            let may_consume = left == 0 || backlog_depth == 0 || owed > backlog_depth;
            self.serve_sockets(sleep, may_consume)?;
        }
    }

    /// Returns whether anything was published.
    fn publish(&mut self, mut allowance: u64) -> Result<bool, Error> {
        let before = self.published;
        let first = self.next_publisher;
        let count = self.publishers.len();
        for index in (first..count).chain(0..first) {
            let publisher = &mut self.publishers[index];
            let most = allowance.min(publisher.room()).min(self.inspector.plan.publishes_per_write as u64);
            if most > 0 {
                let sent = publisher.publish(most, self.inspector.meter.now_micros())?;
                self.inspector.ledger.note_sent(index, publisher.sent());
                self.published += sent;
                allowance -= sent;
                self.next_publisher = (index + 1) % count;
            }
        }
        Ok(self.published > before)
    }

    fn serve_sockets(&mut self, sleep: Duration, consume: bool) -> Result<(), Error> {
        let consumers = self.consumers.iter().map(|consumer| consumer.interest(consume));
        let mut sockets: Vec<_> = consumers.chain(self.publishers.iter().map(Publisher::interest)).collect();
        let holds_input = |consumer: &Consumer| consume && consumer.holds_input();
        wait(&mut sockets, if self.consumers.iter().any(holds_input) { Duration::ZERO } else { sleep })?;
        self.ready.clear();
        self.ready.extend(sockets.iter().map(|socket| socket.revents()));

        // An error or a hang-up shows itself in a read.
        let readable = |flags: &PollFlags| flags.intersects(!PollFlags::OUT);
        let (for_consumers, for_publishers) = self.ready.split_at(self.consumers.len());
        for (consumer, flags) in self.consumers.iter_mut().zip(for_consumers) {
            if readable(flags) || holds_input(consumer) {
                consumer.receive(&mut self.inspector)?;
            } else if flags.contains(PollFlags::OUT) {
                consumer.flush()?;
            }
        }
        for (publisher, flags) in self.publishers.iter_mut().zip(for_publishers) {
            if readable(flags) {
                publisher.receive()?;
            }
            if flags.contains(PollFlags::OUT) {
                publisher.flush()?;
            }
        }
        Ok(())
    }
}
