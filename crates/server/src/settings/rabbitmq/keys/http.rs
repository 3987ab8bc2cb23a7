//! The keys for the HTTP API and the metrics, other than their listeners.

use std::time::Duration;

use axum::http::header;
use leveret_config::{Entry, Source};
use leveret_management::Node;

use crate::Failure;
use crate::settings::values::PathPrefix;
use crate::settings::{Settings, override_option, override_with};

pub(super) fn apply(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let node = &mut settings.node;
    override_with(&mut node.path_prefix, source.parse("management.path_prefix")?.map(|PathPrefix(path)| path));
    let minutes = source.parse::<u32>("management.login_session_timeout")?;
    override_with(&mut node.session_lifetime, minutes.map(|minutes| Duration::from_mins(minutes.into())));
    override_option(&mut node.max_body_bytes, source.parse("management.http.max_body_size")?);
    let is_disabled = source.flag("management.restrictions.operator_policy_changes.disabled")?;
    override_with(&mut node.allows_operator_policy_changes, is_disabled.map(|is_disabled| !is_disabled));
    headers(source, node)?;

    override_with(&mut node.metrics_path, source.parse("prometheus.path")?.map(PathPrefix::or_root));
    override_with(&mut node.metrics_need_login, source.flag("prometheus.authentication.enabled")?);
    override_with(&mut node.per_object_metrics, source.flag("prometheus.return_per_object_metrics")?);

    override_option(&mut settings.http.access_log_dir, source.parse("management.http_log_dir")?);
    override_with(&mut settings.http.timeout, shortest_timeout(source)?);
    Ok(())
}

fn headers(source: &mut Source, node: &mut Node) -> Result<(), Failure> {
    for (key, name) in [
        ("management.csp.policy", header::CONTENT_SECURITY_POLICY),
        ("management.hsts.policy", header::STRICT_TRANSPORT_SECURITY),
        ("management.headers.content_type_options", header::X_CONTENT_TYPE_OPTIONS),
        ("management.headers.frame_options", header::X_FRAME_OPTIONS),
        ("management.headers.xss_protection", header::X_XSS_PROTECTION),
    ] {
        let one_line = |entry: &Entry| Entry { value: entry.value.replace('\n', " "), ..entry.clone() }.parse();
        if let Some(value) = source.read(key, one_line)? {
            node.response_headers.insert(name, value);
        }
    }
    let origins = source.take_all("management.cors.allow_origins");
    if let Some(first) = origins.first() {
        let is_none = first.value == "none";
        node.cors_origins = origins.into_iter().filter(|_| !is_none).map(|entry| entry.value).collect();
    }
    let max_age = source.read("management.cors.max_age", Entry::limit)?;
    override_with(&mut node.cors_max_age, max_age.map(|seconds| Duration::from_secs(seconds.unwrap_or(0))));
    Ok(())
}

/// RabbitMQ has three timeouts for each listener. Leveret has one for all, and takes the shortest so that none is exceeded.
fn shortest_timeout(source: &mut Source) -> Result<Option<Duration>, Failure> {
    let mut timeouts = Vec::<u32>::new();
    for group in ["management.tcp", "management.ssl", "management.listener.server", "prometheus.tcp", "prometheus.ssl"]
    {
        for name in ["idle_timeout", "inactivity_timeout", "request_timeout"] {
            timeouts.extend(source.read(&format!("{group}.{name}"), Entry::limit::<u32>)?.flatten());
        }
    }
    let shortest = timeouts.into_iter().filter(|timeout| *timeout > 0).min();
    Ok(shortest.map(|milliseconds| Duration::from_millis(milliseconds.into())))
}
