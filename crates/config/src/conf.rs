//! The syntax of `rabbitmq.conf`: `key = value`, `#` comments, quotes, `include`, and `$(...)`.
//!
//! No error quotes a line, which may hold a password.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::{Entry, Failure, text_file};

/// How deep files may include files.
const MAX_INCLUDE_DEPTH: usize = 16;
/// How many `$(...)` one value may use, with those of the values that it refers to.
const MAX_SUBSTITUTIONS: usize = 256;
const LONG_QUOTE: &str = "'''";

/// Where the files come from that `include` and `$(<PATH)` name. The fuzz target keeps them in memory.
pub trait Files {
    /// The text of one file.
    fn read(&self, path: &Path) -> Result<String, Failure>;
    /// The files that a pattern such as `conf.d/*.conf` stands for, sorted by name.
    fn matching(&self, pattern: &Path) -> Result<Vec<PathBuf>, Failure>;
}

/// The machine's own files.
pub(crate) struct RealFiles;

impl Files for RealFiles {
    fn read(&self, path: &Path) -> Result<String, Failure> {
        Ok(text_file::read(path)?)
    }

    fn matching(&self, pattern: &Path) -> Result<Vec<PathBuf>, Failure> {
        let paths =
            glob::glob(&pattern.to_string_lossy()).map_err(|error| format!("{}: {error}", pattern.display()))?;
        let mut files = paths.collect::<Result<Vec<_>, _>>()?;
        files.retain(|file| !file.is_dir());
        Ok(files)
    }
}

/// The entries of any number of files, in which the last value of a key wins.
pub struct Conf<'a> {
    files: &'a dyn Files,
    entries: BTreeMap<String, Entry>,
    paths_read: Vec<PathBuf>,
}

impl<'a> Conf<'a> {
    /// Starts with no entries.
    pub fn new(files: &'a dyn Files) -> Self {
        Self { files, entries: BTreeMap::new(), paths_read: Vec::new() }
    }

    /// Reads a file, and those that it includes.
    pub fn add(&mut self, path: &Path) -> Result<(), Failure> {
        self.add_within(path, MAX_INCLUDE_DEPTH)
    }

    /// Every file that has been read, in order.
    pub fn paths_read(&self) -> &[PathBuf] {
        &self.paths_read
    }

    fn add_within(&mut self, path: &Path, depth: usize) -> Result<(), Failure> {
        let depth = depth.checked_sub(1).ok_or_else(|| format!("{} includes itself", path.display()))?;
        self.paths_read.push(path.into());
        let text = text_file::with_plain_line_ends(&self.files.read(path)?);
        let mut lines = text.split('\n').zip(1..);
        while let Some((line, number)) = lines.next() {
            let line = line.trim();
            let origin = format!("{}, line {number}", path.display());
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if let Some(("include", pattern)) = line.split_once(char::is_whitespace) {
                let pattern = unquote(pattern.trim()).map_err(|error| format!("{origin}: {error}"))?;
                for included in self.files.matching(&path.with_file_name("").join(pattern))? {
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

    /// The entries in the order of their keys, with each `$(...)` replaced.
    pub fn entries(&self) -> Result<Vec<Entry>, Failure> {
        let expand = |entry: &Entry| {
            let mut budget = MAX_SUBSTITUTIONS;
            let value = self.expand(&entry.value, &mut budget).map_err(|error| entry.error(error))?;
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
                (Some(path), _) => self.files.read(path.trim().as_ref())?.trim_end_matches(['\n', '\r']).into(),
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
