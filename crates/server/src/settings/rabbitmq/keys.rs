//! What the keys of `rabbitmq.conf` mean here.

use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use leveret_core::{Hashing, Pattern, Permission, QueueType};
use tracing::level_filters::LevelFilter;

use super::listeners;
use super::source::{Entry, Source, is_within};
use crate::Failure;
use crate::settings::access::{GUEST, Users};
use crate::settings::file::{FrameSize, MessageSize};
use crate::settings::values::PathPrefix;
use crate::settings::{Amount, CertificateName, LogFormat, Settings, override_with, rabbitmq_size};

/// Groups of keys that keep someone out in a way that Leveret cannot, the values that keep nobody out, and why not.
const RESTRICTIONS: [(&str, &[&str], &str); 11] = [
    ("auth_backends", &["internal", "rabbit_auth_backend_internal"], "only its own users can log in"),
    ("credential_validator", &["rabbit_credential_validator_accept_everything"], "it has no rules for passwords"),
    ("definitions.import_backend", &["local_filesystem"], "it reads definitions only from files"),
    ("management.disable_basic_auth", &["false"], "its HTTP API has no other way to log in"),
    ("management.restrictions.operator_policy_changes", &["false"], "administrators can set operator policies"),
    ("prometheus.authentication", &["false"], "for metrics behind a login, scrape /metrics on the HTTP port"),
    ("prometheus.ssl", &[], "for metrics over TLS, scrape /metrics on the HTTPS port"),
    ("proxy_protocol", &["false", "off"], "it does not speak the PROXY protocol"),
    ("rabbitmq_trust_store", &[], "it trusts client certificates by their authority"),
    ("ssl_cert_login_san_index", &["0"], "it takes the first alternative name"),
    ("trust_store", &[], "it trusts client certificates by their authority"),
];

pub(super) fn apply(mut source: Source, settings: &mut Settings) -> Result<(), Failure> {
    users(&mut source, settings)?;
    mechanisms(&mut source, settings)?;
    listeners::apply(&mut source, settings)?;
    limits(&mut source, settings)?;
    others(&mut source, settings)?;
    for entry in source.into_rest() {
        match RESTRICTIONS.iter().find(|(group, ..)| is_within(&entry.key, group)) {
            Some((_, harmless, _)) if harmless.contains(&entry.value.as_str()) => {}
            Some((.., reason)) => return Err(cannot_honour(&entry, reason)),
            None => settings.ignored.push(entry.key),
        }
    }
    Ok(())
}

pub(super) fn cannot_honour(entry: &Entry, reason: &str) -> Failure {
    entry.error(format!("Leveret cannot honour this setting, so it will not start with it: {reason}"))
}

fn users(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let users = &mut settings.users;
    let plain = |entry: &Entry| match entry.value.starts_with("encrypted:") {
        true => Err(cannot_honour(entry, "it does not decrypt values")),
        false => Ok(Some(entry.value.clone())),
    };
    override_with(&mut users.name, source.read("default_user", plain)?);
    override_with(&mut users.password, source.read("default_pass", plain)?);
    override_with(&mut settings.default_vhost, source.parse("default_vhost")?.map(Some));
    for entry in source.take_all("default_user_tags") {
        let tags = users.tags.get_or_insert_with(Users::default_tags);
        match entry.suffix() {
            Some(tag) if entry.flag()? => _ = tags.insert(tag),
            Some(tag) => _ = tags.remove(&tag),
            None => entry.choice(&[("none", ())]).map(|()| tags.clear())?,
        }
    }
    for entry in source.take_all("default_permissions") {
        let permission = users.permission.get_or_insert_with(Permission::full);
        let pattern = Pattern::new(&entry.value).map_err(|exception| entry.error(exception.detail))?;
        match entry.suffix().as_deref() {
            Some("configure") => permission.configure = pattern,
            Some("write") => permission.write = pattern,
            Some("read") => permission.read = pattern,
            _ => return Err(entry.error("expected configure, write or read")),
        }
    }
    for entry in source.take_all("loopback_users") {
        match entry.suffix() {
            Some(name) => _ = users.loopback.insert(name, entry.flag()?),
            None => users.loopback = [(GUEST.into(), entry.choice(&[("none", false)])?)].into(),
        }
    }
    let hashings =
        [("rabbit_password_hashing_sha256", Hashing::Sha256), ("rabbit_password_hashing_sha512", Hashing::Sha512)];
    let hashing = source.read("password_hashing_module", |entry| entry.choice(&hashings))?;
    override_with(&mut settings.broker.hashing, hashing);
    Ok(())
}

fn mechanisms(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    use CertificateName::*;

    let (mechanisms, listed) = (&mut settings.connection.mechanisms, source.take_all("auth_mechanisms"));
    if let Some(first) = listed.first() {
        let is_listed = |name| listed.iter().any(|entry| entry.value.eq_ignore_ascii_case(name));
        [mechanisms.plain, mechanisms.amqplain, mechanisms.external] = ["PLAIN", "AMQPLAIN", "EXTERNAL"].map(is_listed);
        if !(mechanisms.plain || mechanisms.amqplain || mechanisms.external) {
            return Err(cannot_honour(first, "it has PLAIN, AMQPLAIN and EXTERNAL"));
        }
    }
    let kinds = [("dns", Dns), ("email", Email), ("uri", Uri)];
    let kind = source.read("ssl_cert_login_san_type", |entry| entry.choice(&kinds))?.unwrap_or(Dns);
    let names = [
        ("distinguished_name", DistinguishedName),
        ("common_name", CommonName),
        ("subject_alternative_name", kind),
        ("subject_alt_name", kind),
    ];
    override_with(&mut mechanisms.certificate_name, source.read("ssl_cert_login_from", |entry| entry.choice(&names))?);
    Ok(())
}

fn limits(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let size = |entry: &Entry| rabbitmq_size(&entry.value).map_err(|error| entry.error(error));
    let fraction = |entry: &Entry| match entry.parse()? {
        fraction @ 0.0..=1000.0 => Ok(Amount::OfMemory(fraction)),
        _ => Err(entry.error("expected a multiple of the memory, such as 0.6")),
    };
    for (group, limit) in [
        ("vm_memory_high_watermark", &mut settings.memory_high_watermark),
        ("disk_free_limit", &mut settings.disk_free_limit),
    ] {
        override_with(limit, source.read(&format!("{group}.relative"), fraction)?);
        override_with(limit, source.read(&format!("{group}.absolute"), size)?.map(Amount::Bytes));
    }
    override_with(&mut settings.memory_total, source.read("total_memory_available_override_value", size)?.map(Some));

    let is_off = |entry: &Entry| matches!(&*entry.value, "infinity" | "undefined" | "false");
    let most = |entry: &Entry| if is_off(entry) { Ok(NonZeroUsize::MAX) } else { entry.parse() };
    override_with(&mut settings.max_connections, source.read("connection_max", most)?.map(Into::into));
    let timeout = |entry: &Entry| (!is_off(entry)).then(|| entry.parse().map(NonZeroU64::get)).transpose();
    let (broker, connection) = (&mut settings.broker, &mut settings.connection);
    override_with(&mut broker.consumer_timeout, source.read("consumer_timeout", timeout)?);
    override_with(&mut broker.max_message_bytes, source.parse::<MessageSize>("max_message_size")?.map(|size| size.0));
    override_with(&mut connection.frame_max, source.parse::<FrameSize>("frame_max")?.map(|size| size.0 as u32));
    let initial_frame_max = source.parse::<FrameSize>("initial_frame_max")?;
    override_with(&mut connection.initial_frame_max, initial_frame_max.map(|size| size.0 as u32));
    override_with(&mut connection.channel_max, source.parse("channel_max")?);
    override_with(&mut connection.heartbeat_seconds, source.parse("heartbeat")?);
    let handshake_timeout = source.parse("handshake_timeout")?.map(NonZeroU64::get).map(Duration::from_millis);
    override_with(&mut connection.handshake_timeout, handshake_timeout);
    Ok(())
}

fn others(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    for key in ["management.load_definitions", "definitions.local.path", "load_definitions"] {
        override_with(&mut settings.definitions, source.parse(key)?.map(Some));
    }
    override_with(&mut settings.skip_unchanged_definitions, source.read("definitions.skip_if_unchanged", Entry::flag)?);
    override_with(&mut settings.broker.cluster_name, source.parse("cluster_name")?.map(Some));
    let queue_type = source.read("default_queue_type", |entry| entry.choice(&QueueType::ALL))?;
    override_with(&mut settings.broker.default_queue_type, queue_type);
    let path_prefix = source.parse::<PathPrefix>("management.path_prefix")?;
    override_with(&mut settings.path_prefix, path_prefix.map(|prefix| prefix.0));
    override_with(&mut settings.per_object_metrics, source.read("prometheus.return_per_object_metrics", Entry::flag)?);

    let levels = [
        ("debug", LevelFilter::DEBUG),
        ("info", LevelFilter::INFO),
        ("notice", LevelFilter::INFO),
        ("warning", LevelFilter::WARN),
        ("error", LevelFilter::ERROR),
        ("critical", LevelFilter::ERROR),
        ("alert", LevelFilter::ERROR),
        ("emergency", LevelFilter::ERROR),
        ("none", LevelFilter::OFF),
    ];
    for key in ["log.default.level", "log.console.level"] {
        override_with(&mut settings.log.level, source.read(key, |entry| entry.choice(&levels))?);
    }
    let formats = [("plaintext", LogFormat::Text), ("json", LogFormat::Json)];
    override_with(&mut settings.log.format, source.read("log.console.formatter", |entry| entry.choice(&formats))?);
    if let Some(console) = source.take("log.console").filter(|entry| entry.value != "true") {
        settings.ignored.push(console.key);
    }
    Ok(())
}
