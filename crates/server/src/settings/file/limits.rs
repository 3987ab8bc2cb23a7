//! The table `[limits]`.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::time::Duration;

use leveret_codec::MAX_NESTING;
use leveret_store::Millis;
use serde::Deserialize;

use crate::settings::values::{Bounded, FrameSize, MessageSize, Parsed, Size};
use crate::settings::{Amount, Settings, override_option, override_with};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Limits {
    max_message_size: Option<Parsed<MessageSize>>,
    max_transaction_bytes: Option<Parsed<Size>>,
    max_unfinished_bytes: Option<Parsed<Size>>,
    max_header_nesting: Option<Parsed<Bounded<1, { MAX_NESTING as u64 }>>>,
    max_unacked: Option<NonZeroU32>,
    max_connections: Option<NonZeroUsize>,
    max_http_connections: Option<NonZeroUsize>,
    max_channels: Option<u64>,
    max_consumers_per_channel: Option<u64>,
    max_vhosts: Option<u64>,
    max_queues: Option<u64>,
    max_exchanges: Option<u64>,
    frame_max: Option<Parsed<FrameSize>>,
    initial_frame_max: Option<Parsed<FrameSize>>,
    channel_max: Option<u16>,
    heartbeat_seconds: Option<u16>,
    handshake_timeout_ms: Option<NonZeroU32>,
    http_timeout_ms: Option<NonZeroU32>,
    consumer_timeout_ms: Option<NonZeroU64>,
    memory_total: Option<Parsed<Size>>,
    memory_high_watermark: Option<Parsed<Amount>>,
    disk_free_limit: Option<Parsed<Amount>>,
}

impl Limits {
    pub(super) fn apply(self, settings: &mut Settings) {
        let duration = |milliseconds: NonZeroU32| Duration::from_millis(milliseconds.get().into());

        let broker = &mut settings.broker;
        override_with(&mut broker.max_message_bytes, self.max_message_size.map(|size| size.0.0));
        override_with(&mut broker.max_transaction_bytes, self.max_transaction_bytes.map(|size| size.0.0));
        override_with(&mut broker.max_header_nesting, self.max_header_nesting.map(|depth| depth.0.0 as usize));
        override_with(&mut broker.max_unacked, self.max_unacked.map(Into::into));
        override_option(
            &mut broker.consumer_timeout,
            self.consumer_timeout_ms.map(|timeout| Millis::new(timeout.get())),
        );
        override_option(&mut broker.max_consumers_per_channel, self.max_consumers_per_channel);
        override_option(&mut broker.node_limits.max_channels, self.max_channels);
        override_option(&mut broker.node_limits.max_vhosts, self.max_vhosts);
        override_option(&mut broker.node_limits.max_queues, self.max_queues);
        override_option(&mut broker.node_limits.max_exchanges, self.max_exchanges);

        let connection = &mut settings.connection;
        override_with(&mut connection.max_connections, self.max_connections.map(Into::into));
        override_option(&mut connection.max_unfinished_bytes, self.max_unfinished_bytes.map(|size| size.0.0));
        override_with(&mut connection.frame_max, self.frame_max.map(|size| size.0.0));
        override_with(&mut connection.initial_frame_max, self.initial_frame_max.map(|size| size.0.0));
        override_with(&mut connection.channel_max, self.channel_max);
        override_with(&mut connection.heartbeat_seconds, self.heartbeat_seconds);
        override_with(&mut connection.handshake_timeout, self.handshake_timeout_ms.map(duration));

        override_with(&mut settings.http.max_connections, self.max_http_connections.map(Into::into));
        override_with(&mut settings.http.timeout, self.http_timeout_ms.map(duration));
        override_option(&mut settings.memory_total, self.memory_total.map(|size| size.0.0));
        override_with(&mut settings.memory_high_watermark, self.memory_high_watermark.map(|amount| amount.0));
        override_with(&mut settings.disk_free_limit, self.disk_free_limit.map(|amount| amount.0));
    }
}
