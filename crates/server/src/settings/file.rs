//! `leveret.toml`. `config/leveret.toml` describes each key.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use leveret_codec::FRAME_MIN_BYTES;
use leveret_core::{FirstUser, Permission};
use serde::Deserialize;
use tracing::level_filters::LevelFilter;

use super::values::{Bounded, Parsed, Size};
use super::{Address, Amount, Settings, override_with};
use crate::Failure;

pub(super) type MessageSize = Bounded<1, { 512 << 20 }>;
pub(super) type FrameSize = Bounded<{ FRAME_MIN_BYTES as u64 }, { 16 << 20 }>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    data_dir: Option<PathBuf>,
    amqp_listen: Option<Parsed<Address>>,
    http_listen: Option<Parsed<Address>>,
    metrics_listen: Option<Parsed<Address>>,
    log_level: Option<Parsed<LevelFilter>>,
    #[serde(default)]
    vhosts: Vec<String>,
    user: Option<User>,
    #[serde(default)]
    limits: Limits,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct User {
    name: String,
    password: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Limits {
    max_message_size: Option<Parsed<MessageSize>>,
    max_transaction_bytes: Option<Parsed<Size>>,
    max_unfinished_bytes: Option<Parsed<Size>>,
    max_unacked: Option<NonZeroU32>,
    max_connections: Option<NonZeroUsize>,
    frame_max: Option<Parsed<FrameSize>>,
    channel_max: Option<u16>,
    heartbeat_seconds: Option<u16>,
    handshake_timeout_ms: Option<NonZeroU64>,
    consumer_timeout_ms: Option<NonZeroU64>,
    memory_high_watermark: Option<Parsed<Amount>>,
    disk_free_limit: Option<Parsed<Amount>>,
}

pub(super) fn read(path: &Path) -> Result<File, Failure> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let mut file: File = toml::from_str(&text).map_err(|error| {
        let before = &text[..error.span().map_or(0, |span| span.start)];
        // The key, but never the rest of the line, which may be a password.
        let key = before
            .rsplit('\n')
            .next()
            .and_then(|line| line.split_once('='))
            .map(|(key, _)| format!(" ({})", key.trim()));
        let line = before.matches('\n').count() + 1;
        format!("{}, line {line}{}: {}", path.display(), key.unwrap_or_default(), error.message())
    })?;
    if file.user.as_ref().is_some_and(|user| user.password.is_empty()) {
        return Err(format!("{}: the password in [user] is empty", path.display()).into());
    }
    // A path in the file means the same wherever the broker is started from.
    file.data_dir = file.data_dir.map(|directory| path.parent().unwrap_or(path).join(directory));
    Ok(file)
}

impl File {
    pub(super) fn apply(self, settings: &mut Settings) {
        override_with(&mut settings.data_dir, self.data_dir);
        override_with(&mut settings.amqp_listen, self.amqp_listen.map(|address| vec![address.0]));
        override_with(&mut settings.http_listen, self.http_listen.map(|address| vec![address.0]));
        override_with(&mut settings.metrics_listen, self.metrics_listen.map(|address| Some(address.0)));
        override_with(&mut settings.log_level, self.log_level.map(|level| level.0));
        settings.vhosts.extend(self.vhosts);
        if let Some(User { name, password }) = self.user {
            settings.first_user =
                Some(FirstUser { name, password, tags: vec!["administrator".into()], permission: Permission::full() });
        }

        let (limits, broker, connection) = (self.limits, &mut settings.broker, &mut settings.connection);
        override_with(&mut broker.max_message_bytes, limits.max_message_size.map(|size| size.0.0));
        override_with(&mut broker.max_transaction_bytes, limits.max_transaction_bytes.map(|size| size.0.0));
        override_with(&mut broker.max_unacked, limits.max_unacked.map(Into::into));
        override_with(&mut broker.consumer_timeout, limits.consumer_timeout_ms.map(|timeout| Some(timeout.get())));
        override_with(&mut connection.max_unfinished_bytes, limits.max_unfinished_bytes.map(|size| Some(size.0.0)));
        override_with(&mut connection.frame_max, limits.frame_max.map(|size| size.0.0 as u32));
        override_with(&mut connection.channel_max, limits.channel_max);
        override_with(&mut connection.heartbeat_seconds, limits.heartbeat_seconds);
        override_with(
            &mut connection.handshake_timeout,
            limits.handshake_timeout_ms.map(|timeout| Duration::from_millis(timeout.get())),
        );
        override_with(&mut settings.max_connections, limits.max_connections.map(Into::into));
        override_with(&mut settings.memory_high_watermark, limits.memory_high_watermark.map(|amount| amount.0));
        override_with(&mut settings.disk_free_limit, limits.disk_free_limit.map(|amount| amount.0));
    }
}
