//! Shows how far a queue has got: in place on a terminal, and now and then in a log.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use super::queue::Queue;

const CLEAR_LINE: &str = "\r\x1b[K";

pub(super) struct Progress<'a> {
    queue: &'a Queue,
    expected: u64,
    done: u64,
    shown_at: Instant,
    is_terminal: bool,
}

impl<'a> Progress<'a> {
    pub(super) fn new(queue: &'a Queue, expected: u64) -> Self {
        Self { queue, expected, done: 0, shown_at: Instant::now(), is_terminal: stderr().is_terminal() }
    }

    pub(super) fn add(&mut self, count: usize) {
        self.done += count as u64;
        let (interval_ms, before, after) = if self.is_terminal { (100, CLEAR_LINE, "") } else { (5000, "", "\n") };
        if self.shown_at.elapsed() >= Duration::from_millis(interval_ms) {
            self.shown_at = Instant::now();
            eprint!("{before}{}: {} of {}{after}", self.queue, self.done, self.expected.max(self.done));
        }
    }

    /// Returns the count.
    pub(super) fn finish(self) -> u64 {
        if self.is_terminal {
            eprint!("{CLEAR_LINE}");
        }
        println!("{}: {} {}", self.queue, if self.queue.is_stream() { "copied" } else { "moved" }, self.done);
        self.done
    }
}
