//! Topic patterns on a trie of words: `*` is exactly one word, and `#` is zero or more.
//!
//! Matching keeps the set of nodes that the words so far can reach, and never backtracks. So its cost is at most the
//! number of words times the number of nodes, whatever the patterns.

use foldhash::HashMap;
use leveret_store::Keyed;
use slab::Slab;

use crate::routing::list::RouteList;
use crate::turn;

type NodeId = u32;
const ROOT: NodeId = 0;

/// With thousands of patterns, the cost of a match is its cache misses. So a node holds its first value in place, and
/// one table for the whole trie holds short words in place.
pub(crate) struct TopicTrie<T> {
    nodes: Slab<Node<T>>,
    short_words: HashMap<(NodeId, ShortWord), NodeId>,
    /// For each word that is too long for that, the child of each node that has one.
    long_words: HashMap<Box<[u8]>, HashMap<NodeId, NodeId>>,
}

struct Node<T> {
    /// How many plain words lead on from here.
    words: u32,
    star: Option<NodeId>,
    hash: Option<NodeId>,
    values: RouteList<T>,
}

/// Up to fifteen bytes, and their number.
type ShortWord = [u64; 2];

#[inline]
fn shorten(word: &[u8]) -> Option<ShortWord> {
    let packed = || word.iter().fold(word.len() as u128, |packed, byte| packed << 8 | u128::from(*byte));
    (word.len() < size_of::<u128>()).then(packed).map(|packed| [packed as u64, (packed >> 64) as u64])
}

#[derive(Default)]
pub(crate) struct TrieScratch {
    /// Reached by exactly the words so far.
    current: Vec<NodeId>,
    next: Vec<NodeId>,
    /// The `#` nodes reached at any point, which stay reachable. Sorted.
    hashes: Vec<NodeId>,
}

/// The empty key has no words. Any other empty word counts.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').filter(|_| !key.is_empty())
}

#[inline(never)]
fn sort(nodes: &mut [NodeId]) {
    turn::spend_on(nodes.len(), || nodes.sort());
}

impl<T: Keyed> Node<T> {
    fn new() -> Self {
        Self { words: 0, star: None, hash: None, values: RouteList::Empty }
    }

    fn is_unused(&self) -> bool {
        self.values.is_empty() && self.words == 0 && self.star.is_none() && self.hash.is_none()
    }
}

impl<T: Keyed> Default for TopicTrie<T> {
    fn default() -> Self {
        let nodes = Slab::from_iter([(ROOT as usize, Node::new())]);
        Self { nodes, short_words: HashMap::default(), long_words: HashMap::default() }
    }
}

impl<T: Keyed> TopicTrie<T> {
    #[inline]
    fn plain_child(&self, id: NodeId, word: &[u8], short: Option<ShortWord>) -> Option<NodeId> {
        match short {
            Some(short) => self.short_words.get(&(id, short)).copied(),
            None => self.long_words.get(word)?.get(&id).copied(),
        }
    }

    fn child(&self, id: NodeId, word: &[u8]) -> Option<NodeId> {
        match word {
            b"*" => self.nodes[id as usize].star,
            b"#" => self.nodes[id as usize].hash,
            _ => self.plain_child(id, word, shorten(word)),
        }
    }

    /// Adds a child that is not there, or removes one that is.
    fn set_child(&mut self, id: NodeId, word: &[u8], child: Option<NodeId>) {
        let node = &mut self.nodes[id as usize];
        match word {
            b"*" => node.star = child,
            b"#" => node.hash = child,
            _ => {
                node.words = if child.is_some() { node.words + 1 } else { node.words - 1 };
                self.set_plain_child(id, word, child);
            }
        }
    }

    fn set_plain_child(&mut self, id: NodeId, word: &[u8], child: Option<NodeId>) {
        match (shorten(word), child) {
            (Some(short), Some(child)) => _ = self.short_words.insert((id, short), child),
            (Some(short), None) => _ = self.short_words.remove(&(id, short)),
            (None, Some(child)) => _ = self.long_words.entry(word.into()).or_default().insert(id, child),
            (None, None) => {
                let Some(children) = self.long_words.get_mut(word) else { return };
                children.remove(&id);
                if children.is_empty() {
                    self.long_words.remove(word);
                }
            }
        }
    }

    pub(crate) fn insert(&mut self, pattern: &[u8], value: T) {
        let mut id = ROOT;
        for word in words(pattern) {
            id = self.child(id, word).unwrap_or_else(|| {
                turn::make_room(self.nodes.len(), self.nodes.capacity(), || self.nodes.reserve(1));
                turn::make_room(self.short_words.len(), self.short_words.capacity(), || self.short_words.reserve(1));
                turn::make_room(self.long_words.len(), self.long_words.capacity(), || self.long_words.reserve(1));
                turn::spend(4);
                let child = self.nodes.insert(Node::new()) as NodeId;
                self.set_child(id, word, Some(child));
                child
            });
        }
        self.nodes[id as usize].values.push(value);
    }

    /// Takes the value with this key from the pattern's list, and prunes the nodes left with no purpose.
    pub(crate) fn remove(&mut self, pattern: &[u8], key: u64) {
        let mut id = ROOT;
        let mut path = Vec::new();
        for word in words(pattern) {
            let Some(child) = self.child(id, word) else { return };
            path.push((id, word));
            id = child;
        }
        turn::spend(4 * path.len());
        self.nodes[id as usize].values.remove(key);
        while self.nodes[id as usize].is_unused()
            && let Some((parent, word)) = path.pop()
        {
            self.nodes.remove(id as usize);
            self.set_child(parent, word, None);
            id = parent;
        }
        // The nodes can shrink only from their end, so they are tried whenever a map has shrunk.
        if turn::shrink(&mut self.short_words) | turn::shrink(&mut self.long_words) || self.nodes.len() == 1 {
            turn::spend_on(self.nodes.capacity() / 4, || self.nodes.shrink_to_fit());
        }
        debug_assert!(
            !self.nodes[ROOT as usize].is_unused() || (self.short_words.is_empty() && self.long_words.is_empty()),
            "a node counts the words that lead on from it"
        );
    }

    /// Calls `found` once with each value whose pattern matches `key`.
    #[inline]
    pub(crate) fn matches(&self, key: &[u8], scratch: &mut TrieScratch, mut found: impl FnMut(&T)) {
        let TrieScratch { current, next, hashes } = scratch;
        current.clear();
        hashes.clear();
        current.push(ROOT);
        self.enter_hashes(current, hashes);
        for word in words(key) {
            let short = shorten(word);
            turn::spend(current.len() + hashes.len());
            next.clear();
            // A node has one parent, so none is reached twice by the same word.
            for &id in current.iter().chain(&*hashes) {
                let node = &self.nodes[id as usize];
                if node.words > 0 {
                    next.extend(self.plain_child(id, word, short));
                }
                next.extend(node.star);
            }
            std::mem::swap(current, next);
            self.enter_hashes(current, hashes);
        }
        for id in current.iter().chain(&*hashes) {
            self.nodes[*id as usize].values.for_each(&mut found);
        }
    }

    /// `#` may match nothing, so reaching a node also reaches the `#` nodes below it.
    #[inline(always)]
    fn enter_hashes(&self, reached: &[NodeId], hashes: &mut Vec<NodeId>) {
        let known = hashes.len();
        for &(mut id) in reached {
            while let Some(hash) = self.nodes[id as usize].hash
                && hashes[..known].binary_search(&hash).is_err()
            {
                hashes.push(hash);
                id = hash;
            }
        }
        if hashes.len() > known.max(1) {
            sort(hashes);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    struct Number(u64);

    impl Keyed for Number {
        fn key(&self) -> u64 {
            self.0
        }
    }

    fn matching(patterns: &[impl AsRef<str>], key: &str) -> Vec<usize> {
        let mut trie = TopicTrie::default();
        let mut found = Vec::new();
        patterns.iter().zip(0..).for_each(|(pattern, index)| trie.insert(pattern.as_ref().as_bytes(), Number(index)));
        trie.matches(key.as_bytes(), &mut TrieScratch::default(), |index| found.push(index.0 as usize));
        found.sort_unstable();
        found
    }

    fn naive(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            ([], key) => key.is_empty(),
            (["#", rest @ ..], key) => (0..=key.len()).any(|skipped| naive(rest, &key[skipped..])),
            ([first, rest @ ..], [word, key @ ..]) => (*first == "*" || first == word) && naive(rest, key),
            (_, []) => false,
        }
    }

    fn split(text: &str) -> Vec<&str> {
        if text.is_empty() { Vec::new() } else { text.split('.').collect() }
    }

    fn dotted() -> impl Strategy<Value = String> {
        prop::collection::vec(
            prop::sample::select(&[
                "a",
                "a",
                "b",
                "*",
                "#",
                "",
                "*",
                "#",
                "a*",
                "\0",
                "fifteen-letters",
                "one-word-too-long",
            ]),
            0..6,
        )
        .prop_map(|words| words.join("."))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn agrees_with_a_naive_matcher(patterns in prop::collection::vec(dotted(), 0..12), key in dotted()) {
            let expected: Vec<_> = (0..patterns.len()).filter(|&i| naive(&split(&patterns[i]), &split(&key))).collect();
            prop_assert_eq!(matching(&patterns, &key), expected);
        }

        #[test]
        fn removal_leaves_the_trie_as_it_was(kept in dotted(), removed in prop::collection::vec(dotted(), 0..12)) {
            let mut trie = TopicTrie::default();
            trie.insert(kept.as_bytes(), Number(0));
            let sizes = (trie.nodes.len(), trie.short_words.len(), trie.long_words.len());
            removed.iter().zip(1..).for_each(|(pattern, key)| trie.insert(pattern.as_bytes(), Number(key)));
            removed.iter().zip(1..).for_each(|(pattern, key)| trie.remove(pattern.as_bytes(), key));
            prop_assert_eq!((trie.nodes.len(), trie.short_words.len(), trie.long_words.len()), sizes);
        }
    }

    #[test]
    fn wildcards_match_whole_words() {
        assert_eq!(matching(&["order.#", "order.*"], "order"), [0]);
        assert_eq!(matching(&["order.#.success"], "order.success"), [0]);
        assert_eq!(matching(&["#.success"], "success"), [0]);
        assert_eq!(matching(&["a.*.b"], "a..b"), [0]);
        assert_eq!(matching(&["#", "", "*"], ""), [0, 1]);
    }

    /// Backtracking would not finish this in a lifetime.
    #[test]
    fn many_hashes_do_not_explode() {
        let pattern = format!("{}x", "#.a.".repeat(40));
        let key = "a.".repeat(120);
        assert_eq!(matching(&[&pattern], &format!("{key}y")), [0; 0]);
        assert_eq!(matching(&[&pattern], &format!("{key}x")), [0]);
    }
}
