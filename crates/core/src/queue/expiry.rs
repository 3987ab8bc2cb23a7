//! When messages, and an unused queue, expire.

use leveret_store::Payload;

use super::settings::Settings;
use crate::{Millis, NEVER, Parts};

/// Which messages a shorter time to live reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TtlReach {
    /// Those that are in the queue too. This is for our own commands, which first say what it would cost.
    #[default]
    Backlog,
    /// As in RabbitMQ, which stamps each message with its time to live as it arrives.
    LaterMessages,
}

/// Messages that arrived up to `until` live for at least `ttl`, whatever the queue's is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EarlierTtl {
    pub(crate) until: Millis,
    pub(crate) ttl: Millis,
}

pub(super) struct Expiry {
    /// Oldest first.
    pub(super) earlier_ttls: Vec<EarlierTtl>,
    /// Whether any message in the queue may have an `expiration`. While none does, no message is looked at.
    pub(super) has_expiring_messages: bool,
    last_used: Millis,
}

impl Expiry {
    const MOST_EARLIER_TTLS: usize = 16;

    pub(super) fn new(has_messages: bool, now: Millis) -> Self {
        Self { earlier_ttls: Vec::new(), has_expiring_messages: has_messages, last_used: now }
    }

    #[inline]
    pub(super) fn applies(&self, settings: &Settings) -> bool {
        self.has_expiring_messages || settings.message_ttl.is_some()
    }

    #[inline]
    pub(super) fn message_deadline(&self, settings: &Settings, payload: &Payload) -> Millis {
        let earlier = self.earlier_ttls.iter().find(|earlier| payload.time() <= earlier.until);
        let queue_ttl = settings.message_ttl.unwrap_or(NEVER).max(earlier.map_or(0, |earlier| earlier.ttl));
        let ttl = Parts::of(payload).ttl.unwrap_or(NEVER).min(queue_ttl);
        payload.time().saturating_add(ttl)
    }

    pub(super) fn spares_some(&self) -> bool {
        !self.earlier_ttls.is_empty()
    }

    /// Lets the messages that have arrived by `now` keep `ttl`.
    pub(super) fn spare_backlog(&mut self, ttl: Millis, now: Millis) {
        for earlier in &mut self.earlier_ttls {
            earlier.ttl = earlier.ttl.max(ttl);
        }
        // The two oldest become one, with the longer of their times.
        if self.earlier_ttls.len() == Self::MOST_EARLIER_TTLS {
            let oldest = self.earlier_ttls.remove(0);
            self.earlier_ttls[0].ttl = oldest.ttl;
        }
        self.earlier_ttls.push(EarlierTtl { until: now, ttl });
    }

    /// A declare, a `basic.get` or a consumer leaving renews the queue. Publishing does not.
    pub(super) fn note_use(&mut self, now: Millis) {
        self.last_used = now;
    }

    #[inline]
    pub(super) fn queue_deadline(&self, settings: &Settings, has_consumers: bool) -> Millis {
        settings.unused_ttl.filter(|_| !has_consumers).map_or(NEVER, |ttl| self.last_used + ttl)
    }
}
