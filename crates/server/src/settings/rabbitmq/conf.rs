//! The syntax of `rabbitmq.conf`: `key = value`, `#` comments, quotes, `include`, and `$(...)`.
//!
//! No error quotes a line, which may hold a password.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::files::matching;
use super::source::Entry;
use crate::Failure;
use crate::settings::read_text;

/// For files that include files, and values that refer to values.
const DEEPEST: usize = 16;
const LONG_QUOTE: &str = "'''";

/// The entries of any number of files, in which the last value of a key wins.
#[derive(Default)]
pub(super) struct Conf {
    entries: BTreeMap<String, Entry>,
    pub(super) files: Vec<PathBuf>,
}

impl Conf {
    pub(super) fn add(&mut self, path: &Path) -> Result<(), Failure> {
        self.add_within(path, DEEPEST)
    }

    fn add_within(&mut self, path: &Path, depth: usize) -> Result<(), Failure> {
        let depth = depth.checked_sub(1).ok_or_else(|| format!("{} includes itself", path.display()))?;
        self.files.push(path.into());
        let text = read_text(path)?.replace("\r\n", "\n");
        let mut lines = text.split(['\n', '\r']).zip(1..);
        while let Some((line, number)) = lines.next() {
            let line = line.trim();
            let origin = format!("{}, line {number}", path.display());
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if let Some(("include", pattern)) = line.split_once(char::is_whitespace) {
                let pattern = unquote(pattern.trim()).map_err(|error| format!("{origin}: {error}"))?;
                for included in matching(&path.with_file_name("").join(pattern))? {
                    self.add_within(&included, depth)?;
                }
                continue;
            }
            let pair = line.split_once('=').filter(|(key, _)| !key.is_empty() && !key.contains('#'));
            let (key, value) = pair.ok_or_else(|| format!("{origin}: expected `key = value`"))?;
            let value = match value.trim().strip_prefix(LONG_QUOTE) {
                Some(first) => long_value(first, lines.by_ref().map(|(line, _)| line)),
                None => unquote(value.trim()),
            };
            let mut entry = Entry { key: key.trim().into(), value: String::new(), origin, has_schema: true };
            entry.value = value.map_err(|error| entry.error(error))?;
            self.entries.insert(entry.key.clone(), entry);
        }
        Ok(())
    }

    /// With each `$(...)` replaced.
    pub(super) fn entries(&self) -> Result<Vec<Entry>, Failure> {
        let expand = |entry: &Entry| {
            let value = self.expand(&entry.value, &mut (DEEPEST * DEEPEST)).map_err(|error| entry.error(error))?;
            Ok(Entry { value, ..entry.clone() })
        };
        self.entries.values().map(expand).collect()
    }

    /// `$(<PATH)` is what a file holds. `$(NAME)` is another key's value, or else a variable.
    fn expand(&self, mut text: &str, budget: &mut usize) -> Result<String, Failure> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("$(")
            && let Some((name, after)) = rest.split_once(')')
        {
            *budget = budget.checked_sub(1).ok_or("the value refers to itself")?;
            let name = name.trim();
            let value = match (name.strip_prefix('<'), self.entries.get(name)) {
                (Some(path), _) => read_text(path.trim().as_ref())?.trim_end_matches(['\n', '\r']).into(),
                (None, Some(other)) => self.expand(&other.value, budget)?,
                (None, None) => std::env::var(name).map_err(|_| format!("the variable {name} is not set"))?,
            };
            expanded.extend([before, &value]);
            text = after;
        }
        Ok(expanded + text)
    }
}

/// Outside quotes, `#` begins a comment even in the middle of a word, as it does for RabbitMQ.
fn unquote(text: &str) -> Result<String, &'static str> {
    let Some(quote) = text.chars().next().filter(|first| matches!(first, '\'' | '"')) else {
        return Ok(text.split('#').next().unwrap_or_default().trim_end().into());
    };
    let is_end = |rest: &str| rest.trim_start().chars().next().is_none_or(|next| next == '#');
    let quoted = &text[1..];
    let (end, _) = quoted
        .match_indices(quote)
        .find(|(at, _)| !quoted[..*at].ends_with('\\') && is_end(&quoted[at + 1..]))
        .ok_or("the value begins with a quote and does not end with one")?;
    Ok(quoted[..end].replace(&format!("\\{quote}"), &quote.to_string()))
}

/// A value between triple quotes, which may span lines.
fn long_value<'a>(first: &'a str, others: impl Iterator<Item = &'a str>) -> Result<String, &'static str> {
    let mut lines = Vec::new();
    for line in std::iter::once(first).chain(others) {
        let Some((last, _)) = line.split_once(LONG_QUOTE) else {
            lines.push(line);
            continue;
        };
        lines.push(last);
        return Ok(lines.join("\n").trim_matches('\n').into());
    }
    Err("the value begins with three quotes and does not end with them")
}
