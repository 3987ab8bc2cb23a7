//! Logs go to the console, a file, or both: a line for each event.
//!
//! Text that comes from a client is always logged with `?`, which quotes and escapes it, so it cannot forge a line.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Registry, fmt, reload};

use crate::Failure;
use crate::log_file::LogFile;
use crate::log_writer::LogWriter;
use crate::settings::{LEVELS, Log, LogFormat};

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();
static FILE: OnceLock<PathBuf> = OnceLock::new();

/// If it fails, nothing has been set up.
pub(crate) fn start(log: &Log, node_name: &str) -> Result<(), Failure> {
    let file = log.path(node_name).map(|path| LogFile::open(path, log.rotation)).transpose()?;
    let (console, is_terminal) = if log.uses_standard_error {
        (LogWriter::start("console", io::stderr())?, io::stderr().is_terminal())
    } else {
        (LogWriter::start("console", io::stdout())?, io::stdout().is_terminal())
    };
    let uses_colours = file.is_none() && is_terminal && log.uses_colours;
    if let Some(file) = &file {
        FILE.get_or_init(|| file.path.clone());
    }
    let writer = match file.map(|file| LogWriter::start("file", file)).transpose()? {
        Some(file) if log.wants_console => BoxMakeWriter::new(console.and(file)),
        Some(file) => BoxMakeWriter::new(file),
        None => BoxMakeWriter::new(console),
    };

    let parts = [("leveret::connection", log.connection_level), ("leveret::channel", log.channel_level)];
    let parts = parts.into_iter().filter_map(|(module, level)| Some((module, level?)));
    let (filter, handle) = reload::Layer::new(Targets::new().with_default(log.level).with_targets(parts));
    FILTER.get_or_init(|| handle);
    let lines = fmt::layer().with_target(false).with_writer(writer);
    let logger = tracing_subscriber::registry().with(filter);
    match log.format {
        LogFormat::Text => logger.with(lines.with_ansi(uses_colours)).init(),
        LogFormat::Json => logger.with(lines.json().flatten_event(true)).init(),
    }
    Ok(())
}

/// For every part of the log, until the next start.
pub(crate) fn set_level(name: &str) -> Result<(), String> {
    let Some((_, level)) = LEVELS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        return Err(format!("'{name}' is not one of {}", LEVELS.map(|(known, _)| known).join(", ")));
    };
    let filter = FILTER.get().ok_or("the log has not been started")?;
    filter.reload(Targets::new().with_default(level)).map_err(|error| error.to_string())
}

pub(crate) fn file() -> Option<&'static Path> {
    FILE.get().map(PathBuf::as_path)
}
