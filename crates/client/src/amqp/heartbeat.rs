//! Heartbeats in both directions.
//!
//! Traffic only sets a flag, and the flags are looked at twice in each timeout. So no message costs a look at the clock.

use std::time::{Duration, Instant};

use leveret_codec::encode;

use super::Error;

/// The broker counts as gone after two timeouts without a byte from it.
const MAX_SILENT_CHECKS: u32 = 4;

#[derive(Default)]
pub(super) struct Heartbeat {
    /// Half of the timeout. `None` for no heartbeats.
    check_interval: Option<Duration>,
    next_check: Option<Instant>,
    silent_checks: u32,
    /// Whether a byte has been written since the last check.
    pub(super) has_sent: bool,
    /// Whether a byte has been read since the last check.
    pub(super) has_received: bool,
}

impl Heartbeat {
    pub(super) fn set_timeout(&mut self, seconds: u16) {
        self.check_interval = (seconds > 0).then(|| Duration::from_secs(seconds.into()) / 2);
    }

    /// Appends a heartbeat to `output` if one is due, and returns when to call again.
    pub(super) fn check(&mut self, now: Instant, output: &mut Vec<u8>) -> Result<Option<Instant>, Error> {
        let Some(interval) = self.check_interval else { return Ok(None) };
        let due = *self.next_check.get_or_insert(now + interval);
        if now < due {
            return Ok(Some(due));
        }
        self.silent_checks = if self.has_received { 0 } else { self.silent_checks + 1 };
        if self.silent_checks >= MAX_SILENT_CHECKS {
            let timeout = interval * MAX_SILENT_CHECKS;
            return Err(Error::Stalled { timeout, waiting_for: "it sends no heartbeats".into() });
        }
        // Output that is waiting for room would reach the broker before a heartbeat could.
        if !self.has_sent && output.is_empty() {
            encode::heartbeat(output);
        }
        self.has_sent = false;
        self.has_received = false;
        self.next_check = Some(now + interval);
        Ok(self.next_check)
    }
}
