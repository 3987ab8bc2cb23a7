//! All that the commands print. Whatever passes through here cannot command a terminal.

mod escape;
mod progress;
pub(crate) mod rabbitmqctl;
mod table;

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use self::escape::compact_json;
pub(crate) use self::escape::{pretty_json, printable};
pub(crate) use self::progress::Progress;
pub(crate) use self::table::{section, table};
use crate::Failure;
use crate::json::plain;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    /// A reader such as `head` has seen enough, which is no failure of the command.
    #[error("standard output is closed")]
    ReaderHasLeft,
    #[error("cannot write: {0}")]
    Failed(io::Error),
}

/// Writes text that has been escaped already to standard output.
pub(crate) fn write_escaped(text: &str) -> Result<(), WriteError> {
    io::stdout().write_all(text.as_bytes()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => WriteError::ReaderHasLeft,
        _ => WriteError::Failed(error),
    })
}

/// Prints a line.
pub(crate) fn say(line: impl AsRef<str>) -> Result<(), Failure> {
    Ok(write_escaped(&(printable(line.as_ref()) + "\n"))?)
}

/// Prints a line for a command that must go on to its end even if nobody reads its output any more.
pub(crate) fn say_regardless(line: impl AsRef<str>) {
    let _ = say(line);
}

/// Prints a line on standard error, where it stays out of what a script reads.
pub fn note(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", printable(line.as_ref()));
}

/// Prints a document on one line.
pub(crate) fn print_json(value: &Value) -> Result<(), Failure> {
    Ok(write_escaped(&(compact_json(value) + "\n"))?)
}

/// An exchange's name, or a word for the default exchange, whose name is empty.
pub(crate) fn exchange_name(name: &Value) -> String {
    if name == "" { "(default)".into() } else { plain(name) }
}

/// A time in Unix milliseconds, as a date and a time in UTC.
pub(crate) fn time(milliseconds: &Value) -> String {
    const END_OF_9999_MS: u64 = 253_402_300_799_999;
    let since = Duration::from_millis(milliseconds.as_u64().unwrap_or(0).min(END_OF_9999_MS));
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since).to_string()
}

/// Such as "1 message" or "2 messages".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}
