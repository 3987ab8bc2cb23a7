//! Leveret loads no plugins. These are the names of RabbitMQ's whose features it has.

pub(crate) use leveret_management::BUILT_IN_PLUGINS as BUILT_IN;

/// RabbitMQ starts its management plugin, and so opens the HTTP port, for each of these.
pub(crate) fn needs_management(name: &str) -> bool {
    name.ends_with("_management") || ["ALL", "rabbitmq_top", "rabbitmq_tracing"].contains(&name)
}

// As in RabbitMQ, the settings for these do nothing if a list of enabled plugins leaves them out.
pub(crate) const CERTIFICATE_LOGINS: &str = "rabbitmq_auth_mechanism_ssl";
pub(crate) const METRICS: &str = "rabbitmq_prometheus";
