//! `leveret.toml`. `config/leveret.toml` describes each key.

mod http;
mod limits;
mod login;

use std::path::{Path, PathBuf};

use leveret_config::text_file;
use leveret_core::model::queue_type::QueueType;
use serde::Deserialize;
use tracing::level_filters::LevelFilter;

use self::http::Http;
use self::limits::Limits;
use self::login::Login;
use super::values::{Addresses, Parsed, PathPrefix};
use super::{LogFormat, Settings, TlsSettings, override_option, override_with};
use crate::Failure;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub(super) data_dir: Option<PathBuf>,
    amqp_listen: Option<Addresses>,
    amqps_listen: Option<Addresses>,
    http_listen: Option<Addresses>,
    https_listen: Option<Addresses>,
    metrics_listen: Option<Addresses>,
    secure_metrics_listen: Option<Addresses>,
    proxy_protocol: Option<bool>,
    http_path_prefix: Option<Parsed<PathPrefix>>,
    per_object_metrics: Option<bool>,
    metrics_need_login: Option<bool>,
    log_file: Option<PathBuf>,
    log_level: Option<Parsed<LevelFilter>>,
    log_format: Option<LogFormat>,
    cluster_name: Option<String>,
    default_queue_type: Option<DefaultQueueType>,
    definitions: Option<PathBuf>,
    skip_unchanged_definitions: Option<bool>,
    tls: Option<TlsSettings>,
    https: Option<TlsSettings>,
    #[serde(default)]
    http: Http,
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

pub(super) fn read(path: &Path) -> Result<File, Failure> {
    let text = text_file::read(path)?;
    let mut file: File = toml::from_str(&text).map_err(|error| {
        let before = &text[..error.span().map_or(0, |span| span.start)];
        // The key, but never the rest of the line, which may be a password.
        let key = before
            .rsplit('\n')
            .next()
            .and_then(|line| line.split_once('='))
            .map(|(key, _)| format!(" ({})", key.trim()));
        let line = text_file::line_after(before);
        format!("{}, line {line}{}: {}", path.display(), key.unwrap_or_default(), error.message())
    })?;
    if file.user.as_ref().is_some_and(|user| user.password.is_empty()) {
        return Err(format!("{}: the password in [user] is empty", path.display()).into());
    }
    if file.cluster_name.as_deref() == Some("") {
        return Err(format!("{}: cluster_name is empty", path.display()).into());
    }
    // A path in the file means the same wherever the broker is started from.
    let tls_paths = file.tls.iter_mut().chain(&mut file.https).flat_map(TlsSettings::paths);
    let others = [&mut file.data_dir, &mut file.definitions, &mut file.log_file, &mut file.http.access_log_dir];
    for named in tls_paths.chain(others.into_iter().flatten()) {
        *named = std::path::absolute(path.parent().unwrap_or(path).join(&named))?;
    }
    Ok(file)
}

impl File {
    pub(super) fn apply(self, settings: &mut Settings) {
        override_option(&mut settings.placement.named, self.data_dir);

        let listeners = &mut settings.listeners;
        override_with(&mut listeners.amqp, self.amqp_listen.map(|addresses| addresses.0));
        override_with(&mut listeners.amqps, self.amqps_listen.map(|addresses| addresses.0));
        override_with(&mut listeners.http, self.http_listen.map(|addresses| addresses.0));
        override_with(&mut listeners.https, self.https_listen.map(|addresses| addresses.0));
        override_option(&mut listeners.metrics, self.metrics_listen.map(|addresses| addresses.0));
        override_with(&mut listeners.secure_metrics, self.secure_metrics_listen.map(|addresses| addresses.0));
        override_with(&mut listeners.tls, self.tls);
        override_option(&mut listeners.https_tls, self.https);
        override_with(&mut settings.connection.proxy_protocol, self.proxy_protocol);

        override_with(&mut settings.node.path_prefix, self.http_path_prefix.map(|prefix| prefix.0.0));
        override_with(&mut settings.node.per_object_metrics, self.per_object_metrics);
        override_with(&mut settings.node.metrics_need_login, self.metrics_need_login);
        override_with(&mut settings.log.level, self.log_level.map(|level| level.0));
        override_with(&mut settings.log.format, self.log_format);
        settings.log.forbids_file &= self.log_file.is_none();
        override_option(&mut settings.log.file, self.log_file);
        override_option(&mut settings.broker.cluster_name, self.cluster_name);
        override_with(&mut settings.broker.default_queue_type, self.default_queue_type.map(|kind| kind.0));

        override_with(&mut settings.boot.definitions, self.definitions.map(|path| vec![path]));
        override_with(&mut settings.boot.skip_unchanged_definitions, self.skip_unchanged_definitions);
        settings.boot.vhosts.extend(self.vhosts);
        if let Some(User { name, password }) = self.user {
            settings.users.name = Some(name);
            settings.users.password = Some(password);
            settings.users.is_in_own_file = true;
        }
        self.http.apply(settings);
        self.login.apply(settings);
        self.limits.apply(settings);
    }
}
