//! What the list of RabbitMQ's enabled plugins means for a broker that loads none.

use leveret_config::Environment;
use leveret_config::plugins::{self, CERTIFICATE_LOGINS, METRICS, needs_management};
use leveret_management::BUILT_IN_PLUGINS;

use crate::Failure;
use crate::settings::Settings;

/// By being enabled, this keeps out every TLS client that is not on its list.
const TRUST_STORE: &str = "rabbitmq_trust_store";

pub(super) fn apply(environment: &Environment, settings: &mut Settings) -> Result<(), Failure> {
    let (origin, names) = if let Some(list) = environment.variable("ENABLED_PLUGINS") {
        ("RABBITMQ_ENABLED_PLUGINS".into(), list.split(',').map(|name| name.trim().into()).collect())
    } else if let Some(path) = environment.find("ENABLED_PLUGINS_FILE", "enabled_plugins") {
        (path.display().to_string(), plugins::read_list(&path)?)
    } else {
        return Ok(());
    };
    if names.iter().any(|name| name == TRUST_STORE) {
        let reason = "it trusts client certificates by their authority";
        return Err(
            format!("{origin}: Leveret cannot honour {TRUST_STORE}, so it will not start with it: {reason}").into()
        );
    }
    if !names.iter().any(|name| needs_management(name)) {
        settings.listeners.http.clear();
        settings.listeners.https.clear();
        settings.remarks.push(format!("{origin} lacks rabbitmq_management, so only http_listen opens the HTTP API"));
    }
    let lacks = |plugin| !names.iter().any(|name| name == plugin || name == "ALL");
    if lacks(CERTIFICATE_LOGINS) && std::mem::take(&mut settings.connection.mechanisms.external) {
        settings.remarks.push(format!("{origin} lacks {CERTIFICATE_LOGINS}, so EXTERNAL is not offered"));
    }
    let listeners = &mut settings.listeners;
    let opens_metrics =
        listeners.metrics.as_ref().is_some_and(|all| !all.is_empty()) || !listeners.secure_metrics.is_empty();
    if lacks(METRICS) && opens_metrics {
        listeners.metrics = Some(Vec::new());
        listeners.secure_metrics.clear();
        settings.remarks.push(format!("{origin} lacks {METRICS}, so only metrics_listen opens the metrics port"));
    }
    let lacking = names.into_iter().filter(|name| name != "ALL" && !BUILT_IN_PLUGINS.contains(&name.as_str()));
    settings.ignored.extend(lacking.map(|name| format!("the plugin {name}")));
    Ok(())
}
