//! Shows how far a queue has got: in place on a terminal, and now and then in a log.

use super::queue::Queue;
use crate::output;
use crate::output::say_regardless;

pub(super) struct Progress<'a> {
    queue: &'a Queue,
    expected: u64,
    done: u64,
    line: output::Progress,
}

impl<'a> Progress<'a> {
    pub(super) fn new(queue: &'a Queue, expected: u64) -> Self {
        Self { queue, expected, done: 0, line: output::Progress::new() }
    }

    pub(super) fn add(&mut self, count: usize) {
        self.done += count as u64;
        self.line.show(&format!("{}: {} of {}", self.queue, self.done, self.expected.max(self.done)));
    }

    /// Returns the count.
    pub(super) fn finish(mut self) -> u64 {
        self.line.clear();
        say_regardless(format!(
            "{}: {} {}",
            self.queue,
            if self.queue.is_stream() { "copied" } else { "moved" },
            self.done
        ));
        self.done
    }
}
