//! When messages, and an unused queue, expire.

use leveret_store::{Millis, Payload, Timestamp};

use crate::model::death::DeathReason;
use crate::model::message::MessageParts;
use crate::model::queue_settings::QueueSettings;
use crate::model::queue_spec::EarlierTtl;
use crate::queue::base::QueueBase;
use crate::queue::work::messages::Messages;

#[derive(Clone)]
pub(in crate::queue) struct Expiry {
    /// Oldest first.
    earlier_ttls: Vec<EarlierTtl>,
    /// Whether any message in the queue may have an `expiration`. While none does, no message is looked at.
    has_expiring_messages: bool,
    last_used: Timestamp,
}

impl Expiry {
    const MOST_EARLIER_TTLS: usize = 16;

    pub(super) fn new(earlier_ttls: Vec<EarlierTtl>, has_messages: bool, now: Timestamp) -> Self {
        Self { earlier_ttls, has_expiring_messages: has_messages, last_used: now }
    }

    pub(in crate::queue) fn earlier_ttls(&self) -> &[EarlierTtl] {
        &self.earlier_ttls
    }

    /// With `spares_backlog`, a shorter time to live applies only to later messages.
    pub(super) fn reconfigure(
        &mut self,
        old: &QueueSettings,
        new: &QueueSettings,
        spares_backlog: bool,
        now: Timestamp,
    ) {
        let old_ttl = old.message_ttl.unwrap_or(Millis::FOREVER);
        if new.message_ttl.is_some_and(|ttl| ttl < old_ttl) {
            if spares_backlog { self.spare_backlog(old_ttl, now) } else { self.earlier_ttls.clear() }
        }
        if new.unused_ttl != old.unused_ttl {
            self.note_use(now);
        }
    }

    /// Lets the messages that have arrived by `now` keep `ttl`.
    fn spare_backlog(&mut self, ttl: Millis, now: Timestamp) {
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

    #[inline]
    pub(super) fn note_arrival(&mut self, message: &MessageParts<'_>) {
        self.has_expiring_messages |= message.ttl.is_some();
    }

    /// Whether any message can expire.
    #[inline]
    pub(super) fn applies(&self, settings: &QueueSettings) -> bool {
        self.has_expiring_messages || settings.message_ttl.is_some()
    }

    #[inline]
    pub(super) fn message_deadline(&self, settings: &QueueSettings, payload: &Payload) -> Timestamp {
        let earlier = self.earlier_ttls.iter().find(|earlier| payload.arrived_at() <= earlier.until);
        let todays_ttl = settings.message_ttl.unwrap_or(Millis::FOREVER);
        let queue_ttl = earlier.map_or(todays_ttl, |earlier| earlier.ttl.max(todays_ttl));
        let own_ttl = MessageParts::of(payload).ttl.unwrap_or(Millis::FOREVER);
        payload.arrived_at() + own_ttl.min(queue_ttl)
    }

    /// Removes expired messages from the front of each priority, and returns the next deadline that is known.
    #[inline]
    pub(super) fn remove_expired(
        &mut self,
        messages: &mut Messages,
        base: &mut QueueBase,
        now: Timestamp,
    ) -> Timestamp {
        if !self.applies(&base.settings) {
            return Timestamp::NEVER;
        }
        let mut earliest = Timestamp::NEVER;
        for level in 0..messages.logs.level_count() {
            earliest = earliest.min(self.remove_from_level(messages, base, level, now));
        }
        if messages.logs.ready().count == 0 && messages.logs.unacked().count == 0 {
            self.has_expiring_messages = false;
        }
        earliest
    }

    fn remove_from_level(
        &self,
        messages: &mut Messages,
        base: &mut QueueBase,
        level: usize,
        now: Timestamp,
    ) -> Timestamp {
        loop {
            if let Some(deadline) = messages.logs.front_deadline(level).filter(|deadline| *deadline > now) {
                return deadline;
            }
            let Some((entry, payload)) = messages.logs.peek(level) else { return Timestamp::NEVER };
            let deadline = self.message_deadline(&base.settings, payload);
            *messages.logs.front_deadline(level) = Some(deadline);
            if deadline <= now && !messages.give_up_ready(base, entry, DeathReason::Expired, now) {
                return Timestamp::NEVER;
            }
        }
    }

    /// A declare, a `basic.get` or a consumer leaving renews the queue. Publishing does not.
    pub(in crate::queue) fn note_use(&mut self, now: Timestamp) {
        self.last_used = now;
    }

    /// When the queue itself expires, if nobody uses it before.
    #[inline]
    pub(in crate::queue) fn queue_deadline(&self, base: &QueueBase) -> Timestamp {
        let ttl = base.settings.unused_ttl.filter(|_| base.consumers.is_empty());
        ttl.map_or(Timestamp::NEVER, |ttl| self.last_used + ttl)
    }
}
