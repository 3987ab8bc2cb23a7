//! RabbitMQ's list of enabled plugins. Leveret loads none, but the list decides which of its ports open.

use std::path::{Path, PathBuf};

use crate::{Environment, Failure, erlang, system_path, text_file};

/// The HTTP port is closed if a list has neither this plugin nor one that [`needs_management`].
pub const MANAGEMENT: &str = "rabbitmq_management";
/// As in RabbitMQ, the mechanism EXTERNAL is not offered if a list leaves this out.
pub const CERTIFICATE_LOGINS: &str = "rabbitmq_auth_mechanism_ssl";
/// As in RabbitMQ, the settings for the metrics port do nothing if a list leaves this out.
pub const METRICS: &str = "rabbitmq_prometheus";

/// Whether RabbitMQ starts its management plugin for this one, and so opens the HTTP port.
pub fn needs_management(name: &str) -> bool {
    name.ends_with("_management") || ["ALL", "rabbitmq_top", "rabbitmq_tracing"].contains(&name)
}

/// Where the list is looked for, whether or not it exists.
pub fn list_path() -> PathBuf {
    let environment = Environment::read(None).unwrap_or_default();
    match environment.variable("ENABLED_PLUGINS_FILE") {
        Some(path) => path.into(),
        None => system_path("/etc/rabbitmq/enabled_plugins"),
    }
}

/// The names in a list.
pub fn read_list(path: &Path) -> Result<Vec<String>, Failure> {
    erlang::read_names(&text_file::read(path)?, &path.display().to_string())
}
