//! Output for a person. Whatever passes through here cannot command their terminal.

use std::io::{ErrorKind, IsTerminal, Write};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde_json::Value;

use crate::Failure;
pub(super) use crate::ctl::printable;

/// Standard output has been closed, as by `head`, which is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(super) struct ReaderHasLeft;

fn write_line(line: &str) -> Result<(), Failure> {
    writeln!(std::io::stdout(), "{line}").map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => ReaderHasLeft.into(),
        _ => format!("cannot write: {error}").into(),
    })
}

pub(super) fn say(line: impl AsRef<str>) -> Result<(), Failure> {
    write_line(&printable(line.as_ref()))
}

/// On standard error, so that it stays out of what a script reads.
pub(super) fn note(line: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line.as_ref()));
}

pub(super) fn json(value: &Value) -> Result<(), Failure> {
    // JSON itself escapes only the controls below U+0020. The others can occur only inside strings.
    let mut line = String::new();
    for character in value.to_string().chars() {
        match character.is_control() {
            true => line += &format!("\\u{:04x}", u32::from(character)),
            false => line.push(character),
        }
    }
    write_line(&line)
}

/// Prints rows with their columns aligned.
pub(super) fn table<const N: usize>(indent: &str, rows: impl IntoIterator<Item = [String; N]>) -> Result<(), Failure> {
    let rows = Vec::from_iter(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count())));
        write_line(format!("{indent}{}", String::from_iter(cells)).trim_end())
    })
}

/// A titled table, if it has rows.
pub(super) fn section<const N: usize>(title: &str, rows: impl IntoIterator<Item = [String; N]>) -> Result<(), Failure> {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    say("")?;
    say(title)?;
    table("  ", rows)
}

/// A string without its quotes, nothing for null, and otherwise JSON.
pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

pub(super) fn exchange(name: &Value) -> String {
    if name == "" { "(default)".into() } else { plain(name) }
}

/// From Unix milliseconds, in UTC.
pub(super) fn time(milliseconds: &Value) -> String {
    const END_OF_9999_MS: u64 = 253_402_300_799_999;
    let since = Duration::from_millis(milliseconds.as_u64().unwrap_or(0).min(END_OF_9999_MS));
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since).to_string()
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Reports on long work. A terminal's line is rewritten; a log gets a new one now and then.
pub(crate) struct Progress {
    is_terminal: bool,
    shown_at: Option<Instant>,
}

impl Progress {
    const LOG_INTERVAL: Duration = Duration::from_secs(2);

    pub(crate) fn new() -> Self {
        Self { is_terminal: std::io::stderr().is_terminal(), shown_at: None }
    }

    pub(crate) fn show(&mut self, line: &str) {
        if self.is_terminal {
            let _ = write!(std::io::stderr(), "\r{line}\x1b[K");
        } else if self.shown_at.is_none_or(|time| time.elapsed() >= Self::LOG_INTERVAL) {
            note(line);
        } else {
            return;
        }
        self.shown_at = Some(Instant::now());
    }

    /// Makes way for other output.
    pub(crate) fn clear(&mut self) {
        if self.is_terminal && self.shown_at.take().is_some() {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}
