//! Logs go to standard output, a line for each event.
//!
//! Text that comes from a client is always logged with `?`, which quotes and escapes it, so it cannot forge a line.

use std::io::IsTerminal;

use crate::settings::{Log, LogFormat};

pub(crate) fn start(log: Log) {
    let logger = tracing_subscriber::fmt().with_target(false).with_max_level(log.level);
    match log.format {
        LogFormat::Text => logger.with_ansi(std::io::stdout().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
}
