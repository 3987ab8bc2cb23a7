//! Topic patterns on a trie of words: `*` is exactly one word, and `#` is zero or more.
//!
//! Matching keeps the set of nodes that the words so far can reach, and never backtracks. So its cost is at most the
//! number of words times the number of nodes, whatever the patterns.

use foldhash::HashMap;
use slab::Slab;

type NodeId = u32;
const ROOT: NodeId = 0;

pub(crate) struct TopicTrie<T> {
    nodes: Slab<Node<T>>,
}

struct Node<T> {
    words: HashMap<Box<[u8]>, NodeId>,
    star: Option<NodeId>,
    hash: Option<NodeId>,
    values: Vec<T>,
}

#[derive(Default)]
pub(crate) struct Scratch {
    /// Reached by exactly the words so far.
    current: Vec<NodeId>,
    next: Vec<NodeId>,
    /// The `#` nodes reached at any point, which stay reachable. Sorted.
    hashes: Vec<NodeId>,
}

/// The empty key has no words. Any other empty word counts.
pub(crate) fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').filter(|_| !key.is_empty())
}

impl<T> Node<T> {
    fn new() -> Self {
        Self { words: HashMap::default(), star: None, hash: None, values: Vec::new() }
    }

    fn child(&self, word: &[u8]) -> Option<NodeId> {
        match word {
            b"*" => self.star,
            b"#" => self.hash,
            _ => self.words.get(word).copied(),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<NodeId>) {
        match (word, child) {
            (b"*", _) => self.star = child,
            (b"#", _) => self.hash = child,
            (_, Some(child)) => _ = self.words.insert(word.into(), child),
            (_, None) => _ = self.words.remove(word),
        }
    }

    fn is_unused(&self) -> bool {
        self.values.is_empty() && self.words.is_empty() && self.star.is_none() && self.hash.is_none()
    }
}

impl<T> Default for TopicTrie<T> {
    fn default() -> Self {
        Self { nodes: Slab::from_iter([(ROOT as usize, Node::new())]) }
    }
}

impl<T> TopicTrie<T> {
    pub(crate) fn insert(&mut self, pattern: &[u8], value: T) {
        let mut id = ROOT as usize;
        for word in words(pattern) {
            id = self.nodes[id].child(word).map(|child| child as usize).unwrap_or_else(|| {
                let child = self.nodes.insert(Node::new());
                self.nodes[id].set_child(word, Some(child as NodeId));
                child
            });
        }
        self.nodes[id].values.push(value);
    }

    /// Lets `remove` take values from the pattern's list, and prunes the nodes that are left with no purpose.
    pub(crate) fn remove(&mut self, pattern: &[u8], remove: impl FnOnce(&mut Vec<T>)) {
        let (mut id, mut path) = (ROOT as usize, Vec::new());
        for word in words(pattern) {
            let Some(child) = self.nodes[id].child(word) else { return };
            path.push((std::mem::replace(&mut id, child as usize), word));
        }
        remove(&mut self.nodes[id].values);
        while self.nodes[id].is_unused()
            && let Some((parent, word)) = path.pop()
        {
            self.nodes.remove(id);
            self.nodes[parent].set_child(word, None);
            id = parent;
        }
    }

    /// Calls `found` once with each value whose pattern matches `key`.
    #[inline]
    pub(crate) fn matches(&self, key: &[u8], scratch: &mut Scratch, mut found: impl FnMut(&T)) {
        let Scratch { current, next, hashes } = scratch;
        current.clear();
        hashes.clear();
        current.push(ROOT);
        self.enter_hashes(current, hashes);
        for word in words(key) {
            next.clear();
            // A node has one parent, so none is reached twice by the same word.
            for node in current.iter().chain(&*hashes).map(|id| &self.nodes[*id as usize]) {
                if !node.words.is_empty() {
                    next.extend(node.words.get(word));
                }
                next.extend(node.star);
            }
            std::mem::swap(current, next);
            self.enter_hashes(current, hashes);
        }
        current.iter().chain(&*hashes).flat_map(|id| &self.nodes[*id as usize].values).for_each(&mut found);
    }

    /// `#` may match nothing, so reaching a node also reaches the `#` nodes below it.
    #[inline]
    fn enter_hashes(&self, reached: &[NodeId], hashes: &mut Vec<NodeId>) {
        for &(mut id) in reached {
            while let Some(hash) = self.nodes[id as usize].hash
                && let Err(index) = hashes.binary_search(&hash)
            {
                hashes.insert(index, hash);
                id = hash;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn matching(patterns: &[impl AsRef<str>], key: &str) -> Vec<usize> {
        let (mut trie, mut found) = (TopicTrie::default(), Vec::new());
        patterns.iter().enumerate().for_each(|(index, pattern)| trie.insert(pattern.as_ref().as_bytes(), index));
        trie.matches(key.as_bytes(), &mut Scratch::default(), |index| found.push(*index));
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
        prop::collection::vec(prop::sample::select(&["a", "b", "", "*", "#", "a*"]), 0..6)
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
            trie.insert(kept.as_bytes(), ());
            let nodes = trie.nodes.len();
            removed.iter().for_each(|pattern| trie.insert(pattern.as_bytes(), ()));
            removed.iter().for_each(|pattern| trie.remove(pattern.as_bytes(), |values| assert!(values.pop().is_some())));
            prop_assert_eq!(trie.nodes.len(), nodes);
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
        let (pattern, key) = (format!("{}x", "#.a.".repeat(40)), "a.".repeat(120));
        assert_eq!(matching(&[&pattern], &format!("{key}y")), [0; 0]);
        assert_eq!(matching(&[&pattern], &format!("{key}x")), [0]);
    }
}
