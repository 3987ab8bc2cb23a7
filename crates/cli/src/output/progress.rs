//! Progress on standard error.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use super::{note, printable};

/// Reports on long work. A terminal's line is rewritten; a log gets a new one now and then.
pub(crate) struct Progress {
    is_terminal: bool,
    shown_at: Option<Instant>,
}

impl Progress {
    const LOG_INTERVAL: Duration = Duration::from_secs(2);

    pub(crate) fn new() -> Self {
        Self { is_terminal: std::io::stderr().is_terminal(), shown_at: None }
    }

    pub(crate) fn show(&mut self, line: &str) {
        if self.is_terminal {
            let _ = write!(std::io::stderr(), "\r{}\x1b[K", printable(line));
        } else if self.shown_at.is_none_or(|time| time.elapsed() >= Self::LOG_INTERVAL) {
            note(line);
        } else {
            return;
        }
        self.shown_at = Some(Instant::now());
    }

    /// Makes way for other output.
    pub(crate) fn clear(&mut self) {
        if self.is_terminal && self.shown_at.take().is_some() {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}
