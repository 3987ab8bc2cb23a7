//! How alike two names are.

use crate::model::exchange_spec::ROUTING_ARGUMENTS;
use crate::model::policy::ALTERNATE_EXCHANGE;
use crate::model::queue_settings::argument_names;

/// The argument that `name` seems to be a misspelling of, if it is not one that Leveret knows.
pub fn intended_argument(name: &str) -> Option<&'static str> {
    let known = || argument_names().chain(ROUTING_ARGUMENTS).chain([ALTERNATE_EXCHANGE]);
    if known().any(|known| known == name) {
        return None;
    }
    let distances = known().filter_map(|known| {
        let distance = if known.strip_prefix("x-") == Some(name) { Some(1) } else { slips(name, known) };
        Some((distance?, known))
    });
    distances.min().map(|(_, known)| known)
}

/// How many typing mistakes turn one name into the other. `None` if that is too many for their length. Case and
/// whitespace are ignored.
pub(crate) fn slips(first: &str, second: &str) -> Option<usize> {
    let fold =
        |name: &str| name.chars().filter(|c| !c.is_whitespace()).flat_map(char::to_lowercase).collect::<Vec<_>>();
    let (first, second) = (fold(first), fold(second));
    let most = (first.len().max(second.len()) / 4).min(2);
    (0..=most).find(|edits| is_within(&first, &second, *edits))
}

/// An edit adds, drops or changes a character, or swaps two. For few edits this takes linear time, where a full edit
/// distance would take the square of the length for each of a vhost's names.
fn is_within(first: &[char], second: &[char], edits: usize) -> bool {
    if first.len().abs_diff(second.len()) > edits {
        return false;
    }
    let common = first.iter().zip(second).take_while(|(first, second)| first == second).count();
    let (first, second) = (&first[common..], &second[common..]);
    if first.is_empty() || second.is_empty() {
        return true;
    }
    let is_swap = matches!((first, second), ([a, b, ..], [c, d, ..]) if a == d && b == c);
    let mut skips = [(1, 1), (1, 0), (0, 1)].into_iter().chain(is_swap.then_some((2, 2)));
    edits > 0 && skips.any(|(left, right)| is_within(&first[left..], &second[right..], edits - 1))
}
