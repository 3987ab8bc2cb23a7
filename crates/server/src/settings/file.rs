//! `leveret.toml`. `config/leveret.toml` describes each key.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use leveret_codec::{FRAME_MIN_BYTES, MAX_NESTING};
use leveret_core::{Hashing, QueueType};
use serde::Deserialize;
use tracing::level_filters::LevelFilter;

use super::access::GUEST;
use super::values::{Addresses, Bounded, Parsed, PathPrefix, Size};
use super::{Amount, CertificateName, LogFormat, Settings, TlsSettings, override_with, read_text};
use crate::Failure;

pub(super) type MessageSize = Bounded<1, { 512 << 20 }>;
pub(super) type FrameSize = Bounded<{ FRAME_MIN_BYTES as u64 }, { 16 << 20 }>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    data_dir: Option<PathBuf>,
    amqp_listen: Option<Addresses>,
    amqps_listen: Option<Addresses>,
    http_listen: Option<Addresses>,
    https_listen: Option<Addresses>,
    metrics_listen: Option<Addresses>,
    http_path_prefix: Option<Parsed<PathPrefix>>,
    per_object_metrics: Option<bool>,
    log_level: Option<Parsed<LevelFilter>>,
    log_format: Option<LogFormat>,
    cluster_name: Option<String>,
    default_queue_type: Option<DefaultQueueType>,
    definitions: Option<PathBuf>,
    skip_unchanged_definitions: Option<bool>,
    tls: Option<TlsSettings>,
    https: Option<TlsSettings>,
    #[serde(default)]
    login: Login,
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

#[derive(Deserialize)]
#[serde(remote = "QueueType", rename_all = "snake_case")]
enum QueueTypeName {
    Classic,
    Quorum,
    Stream,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct DefaultQueueType(#[serde(with = "QueueTypeName")] QueueType);

#[derive(Deserialize)]
#[serde(remote = "Hashing", rename_all = "snake_case")]
enum HashingName {
    Argon2,
    Sha256,
    Sha512,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct PasswordHashing(#[serde(with = "HashingName")] Hashing);

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Mechanism {
    Plain,
    AmqPlain,
    External,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Login {
    mechanisms: Option<Vec<Mechanism>>,
    certificate_name: Option<CertificateName>,
    password_hashing: Option<PasswordHashing>,
    loopback_users: Option<Vec<String>>,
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
    initial_frame_max: Option<Parsed<FrameSize>>,
    max_header_nesting: Option<Parsed<Bounded<1, { MAX_NESTING as u64 }>>>,
    channel_max: Option<u16>,
    heartbeat_seconds: Option<u16>,
    handshake_timeout_ms: Option<NonZeroU64>,
    http_timeout_ms: Option<NonZeroU32>,
    consumer_timeout_ms: Option<NonZeroU64>,
    memory_total: Option<Parsed<Size>>,
    memory_high_watermark: Option<Parsed<Amount>>,
    disk_free_limit: Option<Parsed<Amount>>,
}

pub(super) fn read(path: &Path) -> Result<File, Failure> {
    let text = read_text(path)?;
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
    let tls_paths = file
        .tls
        .iter_mut()
        .chain(&mut file.https)
        .flat_map(|tls| [&mut tls.certificate, &mut tls.key, &mut tls.client_ca]);
    for own in tls_paths.chain([&mut file.data_dir, &mut file.definitions]).flatten() {
        *own = path.parent().unwrap_or(path).join(&own);
    }
    Ok(file)
}

impl File {
    pub(super) fn apply(self, settings: &mut Settings) {
        override_with(&mut settings.data_dir, self.data_dir);
        override_with(&mut settings.amqp_listen, self.amqp_listen.map(|addresses| addresses.0));
        override_with(&mut settings.amqps_listen, self.amqps_listen.map(|addresses| addresses.0));
        override_with(&mut settings.http_listen, self.http_listen.map(|addresses| addresses.0));
        override_with(&mut settings.https_listen, self.https_listen.map(|addresses| addresses.0));
        override_with(&mut settings.metrics_listen, self.metrics_listen.map(|addresses| Some(addresses.0)));
        override_with(&mut settings.path_prefix, self.http_path_prefix.map(|prefix| prefix.0.0));
        override_with(&mut settings.per_object_metrics, self.per_object_metrics);
        override_with(&mut settings.log.level, self.log_level.map(|level| level.0));
        override_with(&mut settings.log.format, self.log_format);
        override_with(&mut settings.broker.cluster_name, self.cluster_name.map(Some));
        override_with(&mut settings.broker.default_queue_type, self.default_queue_type.map(|kind| kind.0));
        override_with(&mut settings.definitions, self.definitions.map(Some));
        override_with(&mut settings.skip_unchanged_definitions, self.skip_unchanged_definitions);
        override_with(&mut settings.tls, self.tls);
        override_with(&mut settings.https, self.https.map(Some));
        settings.vhosts.extend(self.vhosts);
        if let Some(User { name, password }) = self.user {
            (settings.users.name, settings.users.password) = (Some(name), Some(password));
        }
        self.login.apply(settings);
        self.limits.apply(settings);
    }
}

impl Login {
    fn apply(self, settings: &mut Settings) {
        let mechanisms = &mut settings.connection.mechanisms;
        if let Some(listed) = self.mechanisms {
            [mechanisms.plain, mechanisms.amqplain, mechanisms.external] =
                [Mechanism::Plain, Mechanism::AmqPlain, Mechanism::External].map(|own| listed.contains(&own));
        }
        override_with(&mut mechanisms.certificate_name, self.certificate_name);
        override_with(&mut settings.broker.hashing, self.password_hashing.map(|hashing| hashing.0));
        if let Some(names) = self.loopback_users {
            settings.users.loopback = [(GUEST.into(), false)].into();
            settings.users.loopback.extend(names.into_iter().map(|name| (name, true)));
        }
    }
}

impl Limits {
    fn apply(self, settings: &mut Settings) {
        let (limits, broker, connection) = (self, &mut settings.broker, &mut settings.connection);
        override_with(&mut broker.max_message_bytes, limits.max_message_size.map(|size| size.0.0));
        override_with(&mut broker.max_transaction_bytes, limits.max_transaction_bytes.map(|size| size.0.0));
        override_with(&mut broker.max_unacked, limits.max_unacked.map(Into::into));
        override_with(&mut broker.consumer_timeout, limits.consumer_timeout_ms.map(|timeout| Some(timeout.get())));
        override_with(&mut connection.max_unfinished_bytes, limits.max_unfinished_bytes.map(|size| Some(size.0.0)));
        override_with(&mut connection.frame_max, limits.frame_max.map(|size| size.0.0 as u32));
        override_with(&mut connection.initial_frame_max, limits.initial_frame_max.map(|size| size.0.0 as u32));
        override_with(&mut broker.max_header_nesting, limits.max_header_nesting.map(|depth| depth.0.0 as usize));
        override_with(&mut connection.channel_max, limits.channel_max);
        override_with(&mut connection.heartbeat_seconds, limits.heartbeat_seconds);
        override_with(
            &mut connection.handshake_timeout,
            limits.handshake_timeout_ms.map(|timeout| Duration::from_millis(timeout.get())),
        );
        let http_timeout = limits.http_timeout_ms.map(|timeout| Duration::from_millis(timeout.get().into()));
        override_with(&mut settings.http_timeout, http_timeout);
        override_with(&mut settings.memory_total, limits.memory_total.map(|size| Some(size.0.0)));
        override_with(&mut settings.max_connections, limits.max_connections.map(Into::into));
        override_with(&mut settings.memory_high_watermark, limits.memory_high_watermark.map(|amount| amount.0));
        override_with(&mut settings.disk_free_limit, limits.disk_free_limit.map(|amount| amount.0));
    }
}
