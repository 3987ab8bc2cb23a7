//! Output for a person. Whatever passes through here cannot command their terminal.

use std::io::{ErrorKind, IsTerminal, Write};
use std::time::{Duration, Instant, UNIX_EPOCH};

use serde_json::Value;

use crate::Failure;

/// Whether a character commands a terminal, breaks a line, reorders the text around it, or hides in it.
/// The joiners U+200C and U+200D are left out, as scripts and emoji are spelt with them.
fn needs_escape(character: char) -> bool {
    let is_bidirectional =
        matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}');
    let is_line_break = matches!(character, '\u{2028}' | '\u{2029}');
    let is_invisible = matches!(
        character,
        '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}'
    );
    character.is_control() || is_bidirectional || is_line_break || is_invisible
}

/// `text` with escapes such as `\n` and `\u{202e}`, so that a name cannot add a cell or a row, or pass for another.
pub(crate) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// One line of JSON that is safe to print, and reads back as `value`.
pub(crate) fn json(value: &Value) -> String {
    escape_json(&value.to_string())
}

/// Like [`json`], but indented.
pub(crate) fn pretty_json(value: &Value) -> String {
    escape_json(&format!("{value:#}"))
}

/// JSON has escaped the controls below U+0020 in its strings already. The rest can occur only in strings.
fn escape_json(document: &str) -> String {
    let mut escaped = String::with_capacity(document.len());
    for character in document.chars() {
        if character >= ' ' && needs_escape(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                escaped += &format!("\\u{unit:04x}");
            }
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// A quoted cell of CSV. An apostrophe goes before whatever a spreadsheet would run as a formula.
pub(crate) fn csv_cell(text: &str) -> String {
    let text = printable(text);
    let is_negative_integer = text.starts_with('-') && text.parse::<i64>().is_ok();
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_negative_integer;
    format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
}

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
pub(crate) fn note(line: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line.as_ref()));
}

pub(super) fn print_json(value: &Value) -> Result<(), Failure> {
    write_line(&json(value))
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

pub(crate) fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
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

pub(crate) fn counted(count: u64, noun: &str) -> String {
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
            let _ = write!(std::io::stderr(), "\r{}\x1b[K", printable(line));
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

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{9b}2J\u{202e}b\u{2028}\u{e0041}\x1b\n";

    #[test]
    fn json_is_escaped_and_reads_back_the_same() {
        let value = serde_json::json!({ HOSTILE: [HOSTILE] });
        for document in [json(&value), pretty_json(&value)] {
            assert!(document.is_ascii() && !document.contains('\x1b'), "{document:?}");
            assert_eq!(serde_json::from_str::<Value>(&document).unwrap(), value);
        }
    }

    #[test]
    fn only_what_is_not_plain_text_is_escaped() {
        assert_eq!(printable(HOSTILE), r"a\u{9b}2J\u{202e}b\u{2028}\u{e0041}\u{1b}\n");
        let ordinary = "café 注文 שלום می\u{200c}خواهم";
        assert_eq!(printable(ordinary), ordinary);
    }

    #[test]
    fn no_cell_is_a_formula() {
        for formula in ["=1+1", "+1", "-1+A1", "@SUM(A1)", " =1"] {
            assert_eq!(csv_cell(formula), format!("\"'{formula}\""));
        }
        assert_eq!(csv_cell("-1"), "\"-1\"");
        assert_eq!(csv_cell("\t=\"a\""), r#""\t=""a""""#);
    }
}
