//! Heartbeats, both ways. Traffic is counted, not timed, so the message path never reads a clock for them.

use std::time::Duration;

use tokio::time::Instant;

/// There are two ticks to an interval, so a silent peer is dropped after two and a half to three intervals.
const MOST_SILENT_TICKS: u8 = 5;

pub(super) struct Heartbeat {
    tick: Option<Duration>,
    next_tick: Instant,
    received: u64,
    sent: u64,
    silent_ticks: u8,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Beat {
    Nothing,
    Send,
    PeerIsDead,
}

impl Heartbeat {
    pub(super) fn new(interval_seconds: u16, now: Instant) -> Self {
        let tick = (interval_seconds > 0).then(|| Duration::from_secs(interval_seconds.into()) / 2);
        Self { tick, next_tick: now + tick.unwrap_or_default(), received: 0, sent: 0, silent_ticks: 0 }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.tick.map(|_| self.next_tick)
    }

    /// Takes the connection's byte totals. A peer that we are not reading from cannot be blamed for silence.
    pub(super) fn check(&mut self, now: Instant, received: u64, sent: u64, is_listening: bool) -> Beat {
        let Some(tick) = self.tick.filter(|_| now >= self.next_tick) else { return Beat::Nothing };
        self.next_tick = now + tick;
        let is_silent = std::mem::replace(&mut self.received, received) == received && is_listening;
        self.silent_ticks = if is_silent { self.silent_ticks + 1 } else { 0 };
        if self.silent_ticks >= MOST_SILENT_TICKS {
            Beat::PeerIsDead
        } else if std::mem::replace(&mut self.sent, sent) >= sent {
            // The heartbeat itself is not traffic.
            self.sent += leveret_codec::FRAME_OVERHEAD_BYTES as u64;
            Beat::Send
        } else {
            Beat::Nothing
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_connection_beats_each_half_interval_until_the_peer_is_given_up() {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(2, start);
        let beats: Vec<_> =
            (1..=5).map(|tick| heartbeat.check(start + Duration::from_secs(tick), 0, 8 * (tick - 1), true)).collect();
        assert_eq!(beats, [Beat::Send, Beat::Send, Beat::Send, Beat::Send, Beat::PeerIsDead]);
    }

    #[test]
    fn blocked_publisher_is_not_given_up() {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(2, start);
        assert!((1..=20).all(|tick| heartbeat.check(start + Duration::from_secs(tick), 0, 0, false) == Beat::Send));
    }
}
