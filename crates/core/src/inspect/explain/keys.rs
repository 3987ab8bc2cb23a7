//! How the key of a direct or topic binding just fails to match a routing key.

use crate::inspect::explain::Cause;
use crate::inspect::explain::misses::Finding;
use crate::model::spelling::slips;

fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

fn is_wildcard(word: &str) -> bool {
    matches!(word, "*" | "#")
}

fn count_of_words(count: usize) -> String {
    if count == 1 { "1 word".into() } else { format!("{count} words") }
}

/// The best way to lay a pattern over a key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    /// But for these words of the pattern and of the key.
    OneOff(usize, usize),
    Far,
}

/// The router's trie says only whether a pattern matches. This also says where it does not.
fn fit(pattern: &[&str], key: &[&str], has_wildcards: bool) -> Fit {
    // How well the pattern so far fits each beginning of the key.
    let mut fits = vec![Fit::Far; key.len() + 1];
    fits[0] = Fit::Exact;
    for (index, word) in pattern.iter().enumerate() {
        if has_wildcards && *word == "#" {
            for len in 1..fits.len() {
                fits[len] = fits[len].min(fits[len - 1]);
            }
            continue;
        }
        for (place, other) in key.iter().enumerate().rev() {
            fits[place + 1] = match fits[place] {
                Fit::Far => Fit::Far,
                so_far if word == other || has_wildcards && *word == "*" => so_far,
                Fit::Exact => Fit::OneOff(index, place),
                Fit::OneOff(..) => Fit::Far,
            };
        }
        fits[0] = Fit::Far;
    }
    fits[key.len()]
}

fn would_match(pattern: &str, key: &str, has_wildcards: bool) -> bool {
    if has_wildcards { fit(&words(pattern), &words(key), true) == Fit::Exact } else { pattern == key }
}

/// For a `pattern` that does not match `key`. `None` if it is not close.
pub(super) fn compare(pattern: &str, key: &str, is_topic: bool) -> Option<Finding> {
    cosmetic(pattern, key, is_topic)
        .or_else(|| literal_wildcard(pattern, key, is_topic))
        .or_else(|| is_topic.then(|| word_count(pattern, key)).flatten())
        .or_else(|| one_word(pattern, key, is_topic))
        .or_else(|| {
            let text = || format!("`{pattern}` is spelt almost like the key `{key}`");
            slips(pattern, key).map(|slips| Finding::new(Cause::Spelling, text()).at_distance(slips))
        })
}

fn cosmetic(pattern: &str, key: &str, is_topic: bool) -> Option<Finding> {
    let matches_after = |change: &dyn Fn(&str) -> String| would_match(&change(pattern), &change(key), is_topic);
    let squeeze = |text: &str| text.replace(char::is_whitespace, "");
    if !matches_after(&|text| squeeze(text).to_lowercase()) {
        return None;
    }
    let (cause, what) = if matches_after(&str::to_lowercase) {
        (Cause::Case, "case")
    } else if matches_after(&squeeze) {
        (Cause::Whitespace, "whitespace")
    } else {
        (Cause::Whitespace, "case and whitespace")
    };
    Some(Finding::new(cause, format!("`{pattern}` differs from the key `{key}` only in {what}")))
}

fn literal_wildcard(pattern: &str, key: &str, is_topic: bool) -> Option<Finding> {
    let wildcard_in = |text: &str| text.chars().find(|c| matches!(c, '*' | '#'));
    let text = if let Some(wildcard) = wildcard_in(pattern).filter(|_| !is_topic && would_match(pattern, key, true)) {
        format!("this exchange is direct, so `{wildcard}` is literal; on a topic exchange `{pattern}` would match")
    } else if let Some(wildcard) = wildcard_in(key).filter(|_| would_match(key, pattern, true)) {
        format!("`{wildcard}` is literal in the key of a message, so `{key}` does not reach `{pattern}`")
    } else {
        let (before, after) = pattern.split_once(['*', '#'])?;
        let is_inside_word =
            !(before.is_empty() || before.ends_with('.')) || !(after.is_empty() || after.starts_with('.'));
        let wildcard = wildcard_in(pattern)?;
        if !is_inside_word || !key.strip_prefix(before)?.ends_with(after) {
            return None;
        }
        let why = if is_topic { "a wildcard must be a whole word" } else { "this exchange is direct" };
        format!("{why}, so `{wildcard}` is literal in `{pattern}`")
    };
    Some(Finding::new(Cause::LiteralWildcard, text))
}

fn word_count(pattern: &str, key: &str) -> Option<Finding> {
    let wanted = words(pattern);
    let given = words(key);
    let needed = wanted.iter().filter(|word| **word != "#").count();
    let is_open = needed < wanted.len();
    if needed == given.len() || is_open && needed < given.len() {
        return None;
    }
    let widened = |star: usize| [&wanted[..star], &["#"], &wanted[star + 1..]].concat();
    let is_star = |word: &&str| *word == "*";
    let stars = [wanted.iter().rposition(is_star), wanted.iter().position(is_star)];
    let extended = [[&wanted[..], &["#"]].concat(), [&["#"], &wanted[..]].concat()];
    let mut candidates = stars.into_iter().flatten().map(widened).chain(extended);
    let remedy = candidates.find(|candidate| fit(candidate, &given, true) == Fit::Exact);
    let starts_alike =
        !given.is_empty() && wanted.iter().zip(&given).all(|(word, other)| word == other || is_wildcard(word));
    if remedy.is_none() && !starts_alike {
        return None;
    }
    let verb = if is_open { "needs at least" } else { "has" };
    let mut text = format!("`{pattern}` {verb} {} and the key has {}", count_of_words(needed), given.len());
    text.extend(remedy.as_ref().map(|remedy| format!("; `{}` would match", remedy.join("."))));
    let distance = needed.abs_diff(given.len()) + usize::from(remedy.is_none());
    Some(Finding::new(Cause::WordCount, text).at_distance(distance))
}

fn one_word(pattern: &str, key: &str, is_topic: bool) -> Option<Finding> {
    let wanted = words(pattern);
    let given = words(key);
    let Fit::OneOff(index, place) = fit(&wanted, &given, is_topic) else { return None };
    let word = wanted[index];
    let other = given[place];
    let text = || format!("`{pattern}` has `{word}` where the key has `{other}`");
    match slips(word, other) {
        Some(slips) => Some(Finding::new(Cause::Spelling, text()).at_distance(slips)),
        None if wanted.len() == 1 => None,
        // The more words agree outright, the closer it is.
        None => {
            let agreeing = wanted.iter().filter(|word| !is_wildcard(word)).count();
            Some(Finding::new(Cause::OneWord, text()).at_distance(usize::MAX - agreeing))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::routing::topic::TopicTrie;

    struct Only;

    impl leveret_store::Keyed for Only {
        fn key(&self) -> u64 {
            0
        }
    }

    fn trie_matches(pattern: &str, key: &str) -> bool {
        let mut trie = TopicTrie::default();
        let mut is_found = false;
        trie.insert(pattern.as_bytes(), Only);
        trie.matches(key.as_bytes(), &mut Default::default(), |_| is_found = true);
        is_found
    }

    fn dotted() -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(&["a", "A", "b ", "", "*", "#", "é*"]), 0..5)
            .prop_map(|words| words.join("."))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(5000) })]

        #[test]
        fn what_is_said_to_match_does_match(pattern in dotted(), key in dotted()) {
            prop_assert_eq!(would_match(&pattern, &key, true), trie_matches(&pattern, &key));
            let findings = [true, false].map(|is_topic| compare(&pattern, &key, is_topic));
            for finding in findings.iter().flatten() {
                if let Some(advice) = finding.text.strip_suffix("` would match") {
                    prop_assert!(trie_matches(advice.rsplit('`').next().unwrap(), &key), "{}", finding.text);
                }
            }
        }
    }
}
