//! What the channels of one connection share.

use std::collections::VecDeque;
use std::task::Waker;

use leveret_codec::{Control, Value, encode};
use leveret_core::{ConsumerId, Event, Load, Millis, NEVER, Parts, Position, Run, Session};

use super::buffers::Output;
use super::handshake::has_capability;
use crate::settings::ConnectionLimits;

/// With this much in replies unsent, no further request is read. Deliveries do not count: they have their own bound.
const MOST_UNSENT_REPLY_BYTES: usize = 4 << 20;
const UNFINISHED_MESSAGES: u64 = 4;
const LEAST_UNFINISHED_BYTES: u64 = 64 << 20;

pub(crate) struct Link {
    pub(crate) session: Session,
    pub(crate) output: Output,
    pub(crate) waker: Waker,
    /// Read once for each batch.
    pub(crate) now: Millis,
    pub(crate) frame_max: u32,
    pub(crate) wants_cancel_notices: bool,
    /// What this connection's latest publishes weigh on.
    pub(crate) load: Load,
    /// The bodies that have been begun and not finished, on all channels.
    pub(crate) unfinished_bytes: u64,
    pub(crate) max_unfinished_bytes: u64,
    /// The frames that waiting channels have set aside.
    pub(crate) parked_bytes: usize,
    /// The channels that are waiting for something, or have confirms to send.
    pub(crate) watched: Vec<u16>,
    /// The earliest time at which a consumer may time out.
    pub(crate) timeout_check: Millis,
    /// How much of the output is deliveries.
    pub(super) delivery_bytes: usize,
    /// The position that the store will wake us for.
    awaited: Position,

    // Mail that has been collected and not yet handled.
    pub(crate) runs: VecDeque<Run>,
    /// Runs that wait for a sync. They came before those in `runs`.
    pub(super) unsynced: Vec<Run>,
    pub(crate) starved: Vec<ConsumerId>,
    pub(crate) events: VecDeque<Event>,
}

impl Link {
    pub(super) fn new(session: Session, limits: &ConnectionLimits, waker: Waker) -> Self {
        let (details, broker) = (&session.client().details, session.broker());
        let unfinished = LEAST_UNFINISHED_BYTES.max(UNFINISHED_MESSAGES * broker.config().max_message_bytes);
        session.client().mailbox.attach(waker.clone());
        Self {
            output: Output::default(),
            waker,
            now: broker.now(),
            frame_max: details.frame_max,
            wants_cancel_notices: has_capability(&details.properties, "consumer_cancel_notify"),
            load: Load::default(),
            unfinished_bytes: 0,
            max_unfinished_bytes: limits.max_unfinished_bytes.unwrap_or(unfinished),
            parked_bytes: 0,
            watched: Vec::new(),
            timeout_check: NEVER,
            delivery_bytes: 0,
            awaited: Position::default(),
            runs: VecDeque::new(),
            unsynced: Vec::new(),
            starved: Vec::new(),
            events: VecDeque::new(),
            session,
        }
    }

    #[inline]
    pub(crate) fn out(&mut self) -> &mut Vec<u8> {
        &mut self.output.frames.bytes
    }

    pub(crate) fn send(&mut self, channel: u16, method: &Control) {
        encode::control(self.out(), channel, method);
    }

    /// The header and body frames of a message, with a header added if one is given.
    #[inline(always)]
    pub(crate) fn send_content(
        &mut self,
        channel: u16,
        message: &leveret_core::Message,
        parts: &Parts<'_>,
        added: Option<(&[u8], Value<'_>)>,
    ) {
        match added {
            None => encode::content_header(self.out(), channel, parts.body.len(), parts.properties),
            Some((key, value)) => {
                let mut properties = Vec::new();
                parts.encode_with_header(key, value, &mut properties);
                encode::content_header(self.out(), channel, parts.body.len(), &properties);
            }
        }
        let put = |frames: &mut leveret_core::Gather, range| frames.put(message.payload(), &parts.body[range]);
        encode::body_frames(&mut self.output.frames, channel, parts.body.len(), self.frame_max, put);
    }

    /// Whether the client has stopped reading its replies.
    #[inline]
    pub(crate) fn is_choked(&self) -> bool {
        self.output.frames.len().saturating_sub(self.delivery_bytes) > MOST_UNSENT_REPLY_BYTES
    }

    #[inline]
    pub(crate) fn synced(&self) -> Position {
        self.session.broker().store().synced()
    }

    /// Has the connection woken when `position` is durable.
    pub(crate) fn await_sync(&mut self, position: Position) {
        if std::mem::replace(&mut self.awaited, position) != position || position <= self.synced() {
            self.session.broker().store().wake_when_synced(position, &self.waker);
        }
    }

    pub(crate) fn collect_mail(&mut self, makes_room: bool) {
        let mail = self.session.client().mailbox.collect(makes_room);
        self.runs.extend(mail.runs);
        self.starved.extend(mail.starved);
        self.events.extend(mail.events);
    }

    /// When all that a consumer has been given may be sent.
    pub(crate) fn mail_durable_at(&mut self, consumer: ConsumerId) -> Position {
        self.collect_mail(false);
        let runs = self.unsynced.iter().chain(&self.runs).filter(|run| run.consumer() == Some(consumer));
        runs.map(|run| run.durable_at).max().unwrap_or_default()
    }

    /// Takes out all mail for a consumer that has left its queue, so that its id can be used again.
    pub(crate) fn withdraw_mail(&mut self, consumer: ConsumerId) -> Vec<Run> {
        self.collect_mail(false);
        self.starved.retain(|starved| *starved != consumer);
        self.events.retain(|event| !matches!(event, Event::Cancelled(cancelled) if *cancelled == consumer));
        let runs = self.unsynced.iter_mut().chain(&mut self.runs);
        runs.filter(|run| run.consumer() == Some(consumer)).map(std::mem::take).collect()
    }
}
