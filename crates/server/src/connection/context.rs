//! What the channels of one connection share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;

use leveret_codec::{Control, Deliver, encode};
use leveret_core::model::delivery::{Delivery, DeliveryTag};
use leveret_core::runtime::client::Client;
use leveret_core::session::Session;
use leveret_core::session::consuming::Outlet;
use leveret_core::session::inbox::Inbox;
use leveret_store::{Backpressure, Position, Store, Timestamp};

use super::handshake::has_capability;
use super::narration;
use super::output::Output;
use super::pacing::Pacing;
use crate::settings::ConnectionLimits;

/// With this much in replies unsent, no further request is read. Deliveries do not count: they have their own bound.
const MOST_UNSENT_REPLY_BYTES: usize = 4 << 20;
/// The same for those that are in memory, while that is short.
const FEWEST_UNSENT_REPLY_BYTES: usize = 64 << 10;
const UNFINISHED_MESSAGES: u64 = 4;
const LEAST_UNFINISHED_BYTES: u64 = 64 << 20;
/// Where frames have no limit, one may be as large as this or as the largest message.
const LARGE_FRAME_BYTES: u32 = 16 << 20;

pub(crate) struct ConnectionContext {
    pub(crate) session: Session,
    pub(crate) client: Arc<Client>,
    pub(crate) inbox: Inbox,
    pub(crate) output: Output,
    pub(crate) waker: Waker,
    /// Read once for each turn.
    pub(crate) now: Timestamp,
    /// Likewise.
    pub(super) is_short_of_memory: bool,
    pub(crate) frame_max: u32,
    pub(crate) wants_cancel_notices: bool,
    pub(super) pacing: Pacing,
    /// The bodies that have been begun and not finished, on all channels.
    pub(crate) unfinished_bytes: u64,
    pub(crate) max_unfinished_bytes: u64,
    /// The frames that waiting channels have put off.
    pub(crate) deferred_bytes: usize,
    /// The messages that channels have received, or begun to, and that are neither published nor charged otherwise.
    pub(crate) unpublished_bytes: usize,
    /// How many channels are in the middle of publishing a batch. No further input is handled until none is.
    pub(crate) publishing_channels: usize,
    /// The channels that are waiting for something, or have confirms to send.
    pub(crate) waiting_channels: Vec<u16>,
    /// How much of the output is deliveries.
    pub(super) delivery_bytes: usize,
    /// The position that the store will wake us for.
    awaited: Position,
}

impl ConnectionContext {
    pub(super) fn new(session: Session, limits: &ConnectionLimits, waker: Waker) -> Self {
        let client = session.client().expect("it is a connection's session").clone();
        let max_message_bytes = session.broker().config().max_message_bytes;
        let usual_unfinished = LEAST_UNFINISHED_BYTES.max(UNFINISHED_MESSAGES * max_message_bytes);
        let largest_frame = LARGE_FRAME_BYTES.max(max_message_bytes as u32);
        Self {
            inbox: Inbox::new(&session, waker.clone()),
            output: Output::new(session.broker().store().account()),
            waker,
            now: session.broker().now(),
            frame_max: match client.details.frame_max {
                0 => largest_frame,
                agreed => agreed.min(largest_frame),
            },
            wants_cancel_notices: has_capability(&client.details.properties, "consumer_cancel_notify"),
            is_short_of_memory: false,
            pacing: Pacing::default(),
            unfinished_bytes: 0,
            max_unfinished_bytes: limits.max_unfinished_bytes.unwrap_or(usual_unfinished),
            deferred_bytes: 0,
            unpublished_bytes: 0,
            publishing_channels: 0,
            waiting_channels: Vec::new(),
            delivery_bytes: 0,
            awaited: Position::default(),
            client,
            session,
        }
    }

    #[inline]
    pub(crate) fn peer(&self) -> SocketAddr {
        self.client.details.peer
    }

    /// Where frames are encoded.
    #[inline]
    pub(crate) fn out(&mut self) -> &mut Vec<u8> {
        &mut self.output.frames.bytes
    }

    pub(crate) fn send(&mut self, channel: u16, method: &Control) {
        narration::sent(self.peer(), channel, method);
        encode::control(self.out(), channel, method);
    }

    /// What a channel needs to deliver, or to end a consumer. Each delivery is encoded as `basic.deliver`.
    #[inline(always)]
    pub(crate) fn outlet(&mut self) -> Outlet<'_, impl FnMut(&str, DeliveryTag, &Delivery)> {
        let Self { session, inbox, output, now, frame_max, .. } = self;
        let send = |consumer_tag: &str, tag: DeliveryTag, delivery: &Delivery| {
            let channel = delivery.consumer.channel;
            let parts = delivery.message.parts();
            let method = Deliver {
                consumer_tag: consumer_tag.as_bytes(),
                delivery_tag: tag.0,
                redelivered: delivery.redelivered,
                exchange: parts.exchange,
                routing_key: parts.routing_key,
            };
            encode::deliver(&mut output.frames.bytes, channel, &method);
            output.put_content(channel, &delivery.message, &parts, delivery.added_header(), *frame_max);
        };
        Outlet { session, inbox, now: *now, send }
    }

    /// Whether the client has stopped reading its replies.
    #[inline]
    pub(crate) fn has_unread_replies(&self) -> bool {
        self.unsent_reply_bytes() > MOST_UNSENT_REPLY_BYTES || self.holds_too_many_replies()
    }

    /// Whether its replies have to be sent, or moved to disk, before there are any more.
    #[inline]
    pub(crate) fn holds_too_many_replies(&self) -> bool {
        self.is_short_of_memory && self.unsent_reply_bytes().min(self.output.frames.len()) > FEWEST_UNSENT_REPLY_BYTES
    }

    #[inline]
    fn unsent_reply_bytes(&self) -> usize {
        self.output.len().saturating_sub(self.delivery_bytes)
    }

    #[inline]
    pub(crate) fn store(&self) -> &Store {
        self.session.broker().store()
    }

    /// Counts what the connection has added to the store.
    #[inline]
    pub(crate) fn note_added(&mut self, backpressure: Backpressure, bytes: usize) {
        self.pacing.add(self.session.broker().store(), backpressure, bytes);
    }

    /// Whether further messages have to wait for the disk. If so, the connection is woken to ask again.
    #[inline]
    pub(crate) fn must_hold_messages(&self, is_quiet: bool) -> bool {
        self.pacing.must_wait(self.store(), &self.waker) || self.store().hold_if_flooded(is_quiet, &self.waker)
    }

    /// Whether to move what a stalled client holds to disk.
    pub(crate) fn must_spool(&self) -> bool {
        self.is_short_of_memory && !self.session.broker().alarms.resources().is_low_on_disk()
    }

    #[inline]
    pub(crate) fn synced(&self) -> Position {
        self.store().synced()
    }

    /// Has the connection woken when `position` is durable.
    pub(crate) fn await_sync(&mut self, position: Position) {
        let is_new = std::mem::replace(&mut self.awaited, position) != position;
        if is_new || position <= self.synced() {
            self.store().wake_when_synced(position, &self.waker);
        }
    }
}
