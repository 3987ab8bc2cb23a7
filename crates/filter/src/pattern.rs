//! The regular expressions of `matches`: RE2's syntax, in time linear in the text.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use regex_automata::Input;
use regex_automata::meta::{BuildError, Cache, Regex};
use regex_automata::util::pool::Pool;
use regex_automata::util::syntax;
use regex_syntax::ast::parse::ParserBuilder;

use super::pattern_cost;

const MAX_COMPILED_BYTES: usize = 128 << 10;
const MAX_CACHE_BYTES: usize = 256 << 10;
const MAX_NESTING: u32 = 32;
/// What all patterns together may keep from one search to the next. Each could otherwise fill a cache on each thread.
const MAX_KEPT_BYTES: usize = 4 << 20;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A cache that counts in [`KEPT_BYTES`].
#[derive(Debug)]
struct KeptCache {
    cache: Cache,
    bytes: usize,
}

impl KeptCache {
    /// Counts what a search has added, and returns whether there is room for that.
    fn recount(&mut self) -> bool {
        let growth = (size_of::<Self>() + self.cache.memory_usage()).saturating_sub(self.bytes);
        self.bytes += growth;
        growth == 0 || KEPT_BYTES.fetch_add(growth, Relaxed) + growth <= MAX_KEPT_BYTES
    }
}

impl Drop for KeptCache {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.bytes, Relaxed);
    }
}

#[derive(Debug)]
pub(super) struct Pattern {
    regex: Regex,
    caches: Pool<Option<Box<KeptCache>>>,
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
        Ok(Self { weight: 1 + regex.memory_usage() / 1024, regex, caches: Pool::new(|| None) })
    }

    pub(super) fn cost(&self, text: &[u8]) -> usize {
        (text.len() + 1).saturating_mul(self.weight) / 4
    }

    pub(super) fn is_match(&self, text: &[u8]) -> bool {
        let mut slot = self.caches.get();
        let kept = slot.get_or_insert_with(|| KeptCache { cache: self.regex.create_cache(), bytes: 0 }.into());
        let is_match = self.regex.search_half_with(&mut kept.cache, &Input::new(text).earliest(true)).is_some();
        if !kept.recount() {
            *slot = None;
        }
        is_match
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_searches_leave_behind_is_bounded_over_all_patterns() {
        let text = Vec::from_iter((0..4000u32).map(|number| b"ab"[(number * number % 4093 % 2) as usize]));
        let patterns = Vec::from_iter((0..40).map(|_| Pattern::compile("a[ab]{20}c").unwrap()));
        assert!(!patterns.iter().any(|pattern| pattern.is_match(&text)));
        let kept = patterns.iter().filter_map(|pattern| Some(pattern.caches.get().as_ref()?.cache.memory_usage()));
        let kept = Vec::from_iter(kept);
        assert!((1..40).contains(&kept.len()) && kept.iter().sum::<usize>() <= MAX_KEPT_BYTES, "{kept:?}");
    }
}
