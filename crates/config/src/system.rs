//! What RabbitMQ's defaults take from the machine.

use std::path::PathBuf;

/// The name of this machine.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// One of RabbitMQ's usual paths, under the variable `SYS_PREFIX` if that is set.
pub fn system_path(path: &str) -> PathBuf {
    format!("{}{path}", std::env::var("SYS_PREFIX").unwrap_or_default()).into()
}
