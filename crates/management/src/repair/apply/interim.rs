//! The arguments that a queue has while the policies around it change.
//!
//! Arguments and policies change in separate steps, and neither order is safe: a new limit from one could meet the old
//! `overflow` of the other, and drop messages that both the old and the new settings keep. So each argument that
//! differs first takes whichever of its two values keeps more messages.

use leveret_core::Arguments;
use serde_json::Value;

use super::describe::Fields;
use crate::json::GivenTable;

/// For these the lowest of argument and policy counts, so to have no argument is the most lenient.
const LIMITS: [&str; 6] =
    ["x-consumer-timeout", "x-delivery-limit", "x-expires", "x-max-length", "x-max-length-bytes", "x-message-ttl"];
/// These spell out a default that loses messages, and would override a policy that keeps them.
const LOSSY_DEFAULTS: [(&str, &str); 2] = [("x-overflow", "drop-head"), ("x-dead-letter-strategy", "at-most-once")];

fn more_lenient<'a>(name: &str, current: Option<&'a Value>, wanted: Option<&'a Value>) -> Option<&'a Value> {
    if LIMITS.contains(&name) {
        // As unsigned, a negative number, which means no limit, is the highest.
        return [current?, wanted?].into_iter().max_by_key(|limit| limit.as_i64().map(i64::cast_unsigned));
    }
    let is_lossy = |value: &Value| value.as_str().is_some_and(|text| LOSSY_DEFAULTS.contains(&(name, text)));
    [wanted, current].into_iter().flatten().find(|value| !is_lossy(value))
}

/// What to set, and with null what to remove. `None` if the current arguments will do.
pub(super) fn changes(current: &Fields, wanted: &Fields) -> Option<Arguments> {
    let mut changes = Fields::new();
    for name in current.keys().chain(wanted.keys()).filter(|name| current.get(*name) != wanted.get(*name)) {
        let interim = more_lenient(name, current.get(name), wanted.get(name));
        if interim != current.get(name) {
            changes.insert(name.clone(), interim.cloned().unwrap_or_default());
        }
    }
    if changes.is_empty() {
        return None;
    }
    GivenTable::from_entries(changes).ok().map(|table| table.0)
}
