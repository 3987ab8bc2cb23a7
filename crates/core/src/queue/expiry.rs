//! When messages, and an unused queue, expire.

use leveret_store::Payload;

use super::settings::Settings;
use crate::{Millis, NEVER, Parts};

pub(super) struct Expiry {
    /// Whether any message in the queue may have an `expiration`. While none does, no message is looked at.
    pub(super) has_expiring_messages: bool,
    last_used: Millis,
}

impl Expiry {
    pub(super) fn new(has_messages: bool, now: Millis) -> Self {
        Self { has_expiring_messages: has_messages, last_used: now }
    }

    #[inline]
    pub(super) fn applies(&self, settings: &Settings) -> bool {
        self.has_expiring_messages || settings.message_ttl.is_some()
    }

    #[inline]
    pub(super) fn message_deadline(settings: &Settings, payload: &Payload) -> Millis {
        let ttl = Parts::of(payload).ttl.unwrap_or(NEVER).min(settings.message_ttl.unwrap_or(NEVER));
        payload.time().saturating_add(ttl)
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
