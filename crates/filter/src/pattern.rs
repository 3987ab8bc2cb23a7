//! The regular expressions of `matches`: RE2's syntax, in time linear in the text.

use regex_automata::meta::{BuildError, Regex};
use regex_automata::util::syntax;
use regex_syntax::ast::parse::ParserBuilder;

use super::pattern_cost;

const MAX_COMPILED_BYTES: usize = 128 << 10;
const MAX_CACHE_BYTES: usize = 256 << 10;
const MAX_NESTING: u32 = 32;

#[derive(Debug)]
pub(super) struct Pattern {
    regex: Regex,
    /// At worst each byte of the text meets each state, so a large pattern pays more for the same text.
    weight: usize,
}

impl Pattern {
    pub(super) fn compile(source: &str) -> Result<Self, String> {
        let source = with_ascii_classes(source);
        // The builder reports what does not parse.
        if let Ok(parsed) = ParserBuilder::new().nest_limit(MAX_NESTING).build().parse(&source) {
            pattern_cost::check(&parsed)?;
        }
        let limits = Regex::config().nfa_size_limit(Some(MAX_COMPILED_BYTES)).hybrid_cache_capacity(MAX_CACHE_BYTES);
        let regex = Regex::builder()
            .configure(limits.onepass(false))
            .syntax(syntax::Config::new().nest_limit(MAX_NESTING))
            .build(&source)
            .map_err(|error| describe(&error))?;
        Ok(Self { weight: 1 + regex.memory_usage() / 1024, regex })
    }

    pub(super) fn cost(&self, text: &[u8]) -> usize {
        (text.len() + 1).saturating_mul(self.weight) / 4
    }

    pub(super) fn is_match(&self, text: &[u8]) -> bool {
        self.regex.is_match(text)
    }
}

fn describe(error: &BuildError) -> String {
    let Some(report) = error.syntax_error().map(ToString::to_string) else { return "the pattern is too large".into() };
    // The lines before the last draw the pattern with a marker under it.
    format!("invalid pattern: {}", report.lines().last().unwrap_or_default().trim_start_matches("error: "))
}

/// In RE2 `\d`, `\s`, `\w` and `\b` know only ASCII. Their Unicode forms would also be hundreds of times larger.
fn with_ascii_classes(source: &str) -> String {
    let mut rewritten = String::new();
    let mut characters = source.chars();
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            Some('d') => rewritten += "[0-9]",
            Some('D') => rewritten += "[^0-9]",
            Some('s') => rewritten += r"[\t\n\f\r ]",
            Some('S') => rewritten += r"[^\t\n\f\r ]",
            Some('w') => rewritten += "[[:word:]]",
            Some('W') => rewritten += "[^[:word:]]",
            Some('b') => rewritten += r"(?-u:\b)",
            Some('B') => rewritten += r"(?-u:\B)",
            escaped => rewritten.extend([character].into_iter().chain(escaped)),
        }
    }
    rewritten
}
