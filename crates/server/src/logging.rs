//! Logs go to standard output, a line for each event.
//!
//! Text that comes from a client is always logged with `?`, which quotes and escapes it, so it cannot forge a line.

use std::io::IsTerminal;

use crate::settings::Settings;

pub(crate) fn start(settings: &Settings) {
    let is_coloured = std::io::stdout().is_terminal();
    tracing_subscriber::fmt().with_target(false).with_ansi(is_coloured).with_max_level(settings.log_level).init();
}
