//! The regular expressions of permissions and policies, which mean what they mean to RabbitMQ.
//!
//! Erlang matches them with PCRE, byte by byte, so `.` is one byte and `\w` does not take `é`. A pattern that begins
//! with `(*UTF8)(*UCP)` works on characters instead.

mod dialect;

use std::sync::{Arc, OnceLock};

use leveret_codec::Exception;
use pcre2::bytes::Regex;

use crate::model::names::refusal;
use crate::turn;

/// How often a match may backtrack from one position before its turn steps aside, and it begins again.
const BRIEF_BACKTRACKS: u32 = 1000;
/// Permissions are matched for each publish, and to give up is to refuse, which loses nothing.
const QUICK_BACKTRACKS: u32 = 20_000;
/// Erlang's limit.
const THOROUGH_BACKTRACKS: u32 = 10_000_000;

/// PCRE cannot compile a much longer one anyway, and no compiled pattern is larger.
const MOST_BYTES: usize = 64 * 1024;

/// A regular expression. It is not anchored, so it may match any part of a name.
#[derive(Clone, Debug)]
pub struct Pattern {
    source: String,
    matcher: Matcher,
}

#[derive(Clone, Debug)]
enum Matcher {
    /// For `.*`, which is most patterns.
    Anything,
    Regex(Arc<Compiled>),
    /// With the reason. It matches nothing.
    Invalid(Box<str>),
}

/// The limit is part of a compiled pattern. Few patterns ever need the higher ones.
#[derive(Debug)]
struct Compiled {
    brief: Regex,
    quick: OnceLock<Option<Regex>>,
    thorough: OnceLock<Option<Regex>>,
}

/// The memory for backtracking is bounded too, in kibibytes.
fn compile(source: &str, backtracks: u32) -> Result<Regex, pcre2::Error> {
    Regex::new(&format!("(*LIMIT_MATCH={backtracks})(*LIMIT_HEAP=1024){}", dialect::for_pcre2(source)))
}

/// `Regex::is_match` would keep the memory for backtracking, 20 KiB or more, with each pattern for good.
fn search(regex: &Regex, text: &[u8]) -> Result<bool, pcre2::Error> {
    regex.captures_read(&mut regex.capture_locations(), text).map(|found| found.is_some())
}

impl Pattern {
    /// Compiles a regular expression in Erlang's dialect, and refuses one that is not valid.
    pub fn new(source: &str) -> Result<Self, Exception> {
        let pattern = Self::from_stored(source);
        pattern.check().map(|()| pattern)
    }

    /// Keeps a pattern that an earlier version accepted, even if it is not valid today.
    pub(crate) fn from_stored(source: &str) -> Self {
        let matcher = match source {
            ".*" | "" => Matcher::Anything,
            _ if source.len() > MOST_BYTES => Matcher::Invalid(format!("it is longer than {MOST_BYTES} bytes").into()),
            _ if source.contains("(*LIMIT_") => Matcher::Invalid("it cannot set limits of its own".into()),
            _ => match compile(source, BRIEF_BACKTRACKS) {
                Ok(brief) => {
                    Matcher::Regex(Arc::new(Compiled { brief, quick: OnceLock::new(), thorough: OnceLock::new() }))
                }
                Err(error) => {
                    // What comes first is an offset in the translated pattern, which would mislead.
                    let error = error.to_string();
                    Matcher::Invalid(error.splitn(3, ": ").last().unwrap_or_default().into())
                }
            },
        };
        Self { source: source.into(), matcher }
    }

    pub(crate) fn check(&self) -> Result<(), Exception> {
        match &self.matcher {
            Matcher::Invalid(why) => Err(refusal(format!("invalid regular expression '{}': {why}", self.source))),
            Matcher::Anything | Matcher::Regex(_) => Ok(()),
        }
    }

    /// A pattern's way to write exactly `text`.
    pub(crate) fn escape(text: &str) -> String {
        pcre2::escape(text)
    }

    /// As it was written.
    pub fn as_str(&self) -> &str {
        &self.source
    }

    /// About what it takes when it is compiled for two limits. PCRE makes a copy of a group for each repetition.
    pub(crate) fn memory_bytes(&self) -> usize {
        let counts = |after_group: &str| {
            let (counts, _) = after_group.trim_start().strip_prefix('{')?.split_once('}')?;
            counts.split(',').filter_map(|count| count.parse::<usize>().ok()).max()
        };
        let copies = self.source.split(')').filter_map(counts).map(|count| count.max(1));
        let compiled = copies.fold(8 * self.source.len(), usize::saturating_mul);
        self.source.len() + 2 * compiled.min(MOST_BYTES)
    }

    /// Whether it matches anywhere in `text`. A search that backtracks too much counts as no match.
    #[inline]
    pub fn matches(&self, text: impl AsRef<[u8]>) -> bool {
        self.matches_within(text.as_ref(), QUICK_BACKTRACKS, |compiled| &compiled.quick)
    }

    /// Tries as hard as RabbitMQ does. This is for policies, where to give up could cost a queue its dead letters.
    pub(crate) fn matches_thoroughly(&self, name: &str) -> bool {
        self.matches_within(name.as_bytes(), THOROUGH_BACKTRACKS, |compiled| &compiled.thorough)
    }

    #[inline]
    fn matches_within(&self, text: &[u8], backtracks: u32, patient: fn(&Compiled) -> &OnceLock<Option<Regex>>) -> bool {
        let compiled = match &self.matcher {
            Matcher::Anything => return true,
            Matcher::Regex(compiled) => compiled,
            Matcher::Invalid(_) => return false,
        };
        let again =
            || search(patient(compiled).get_or_init(|| compile(&self.source, backtracks).ok()).as_ref()?, text).ok();
        let is_match = search(&compiled.brief, text).unwrap_or_else(|_| turn::aside(again).unwrap_or(false));
        turn::look_at_clock();
        is_match
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each answer is that of `re:run` in Erlang 27.
    #[test]
    fn patterns_match_as_in_erlang() {
        let cases = [
            (r"^\w+$", "café", false),
            (r"^\w+$", "fête", true),
            (r"^[\w]+$", "fête", true),
            (r"^\W+$", "ü", false),
            (r"^[\W]+$", "ü", false),
            (r"^[^\w]+$", "ü", false),
            (r"^[[:alpha:]]+$", "fête", true),
            (r"^[[:^alpha:]]+$", "é", false),
            (r"^[[:^alpha:]]+$", "1-", true),
            (r"^[^[:print:]]+$", "é", false),
            (r"^[[:^ascii:]]", "ß", false),
            (r"^[[:^ascii:]]++\w+\b", "orders", false),
            (r"(?i)^[[:^ascii:]]*[^a-z]{1,4}", "-", true),
            (r"(?i)^[[:^ascii:]]*[^a-z]{1,4}", "orders", false),
            (r"(?i)^[^é]+$", "あ", false),
            (r"(?i)^café$", "CAFé", true),
            (r"(?i)^[[:upper:]]+$", "ê", true),
            (r"\bcaf\b", "café", false),
            (r"^caf\B", "café", true),
            (r"^\S+$", "voilà", true),
            (r"^\d$", "٣", false),
            (r"^.{4}$", "café", false),
            (r"^.{5}$", "café", true),
            (r"(?i)^É$", "é", false),
            (r"(*UTF8)(*UCP)^\w{4}$", "café", true),
            (r"^orders$", "orders\n", true),
            (r"^[\w-.]+$", "a-b.c", true),
            (r"^[\w-.]+$", "a,b", false),
            (r"^[\d-z]+$", "1-z", true),
            (r"^[[:digit:]-z]+$", "a", false),
            (r"^[\w.-]{1,255}$", "a-b.c", true),
            (r"^[]\w]+$", "a]", true),
            (r"^\Qa.\w\E$", r"a.\w", true),
            (r"^\Qa.b\E$", "axb", false),
            (r"^a{,2}$", "a", false),
            (r"^a{1, 2}$", "a", false),
            (r"^a{1, 2}$", "a{1, 2}", true),
            (r"^\y\_\x{41}$", "y_A", true),
            (r"^[a&&b]$", "&", true),
            (r"^(?#[)\w$", "a", true),
            (r"^(?!amq\.)", "amq.topic", false),
        ];
        for (source, name, expected) in cases {
            assert_eq!(Pattern::new(source).unwrap().matches(name), expected, "{source} against {name}");
        }
    }

    #[test]
    fn a_costly_match_gives_up_and_cannot_raise_its_limit() {
        assert!(!Pattern::new("^(a+)+$|b").unwrap().matches("a".repeat(200) + "b"));
        assert!(Pattern::new(r"^(?!(\w+\.?)+-tmp$)").unwrap().matches_thoroughly("billing.eu.orders"));
        assert!(Pattern::new("(*LIMIT_MATCH=999999999)a").is_err());
    }

    #[test]
    fn repeated_groups_count_for_their_copies() {
        let bytes = |source| Pattern::new(source).unwrap().memory_bytes();
        assert_eq!(bytes("[ab]{1,99}"), 170);
        assert_eq!(bytes("(ab){1,99}"), 10 + 160 * 99);
        assert_eq!(bytes("((a){70}){70}"), 13 + 2 * MOST_BYTES);
    }

    #[test]
    fn a_stored_pattern_that_is_invalid_today_keeps_its_text_and_matches_nothing() {
        let pattern = Pattern::from_stored("(");
        assert_eq!(
            &*pattern.check().unwrap_err().detail,
            "invalid regular expression '(': missing closing parenthesis"
        );
        assert!(pattern.as_str() == "(" && !pattern.matches("("));
    }
}
