//! Which policies govern a queue or an exchange, at the source and at the target.

use std::collections::BTreeMap;

use leveret_core::model::policy::{AppliesTo, Policy, PolicyKind};
use leveret_core::model::queue_type::QueueType;
use serde_json::{Map, Value, json};

use crate::json::{each, text};

pub(super) const OPERATOR_POLICY: &str = "operator_policy";

/// How the keys begin that tune RabbitMQ's storage and replication, and do nothing to a message.
const INERT_KEYS: [&str; 10] = [
    "ha-",
    "federation-",
    "queue-mode",
    "queue-version",
    "queue-master-locator",
    "queue-leader-locator",
    "max-in-memory-",
    "target-group-size",
    "initial-cluster-size",
    "stream-filter-size-bytes",
];

fn parse(name: &str, rule: &Value, kind: PolicyKind) -> Result<Policy, String> {
    leveret_management::read_policy(rule.to_string().as_bytes(), name, kind)
}

/// Takes out the keys that Leveret refuses, so that the policy still matches what it did. Returns why each went.
pub(super) fn adapt(rule: &mut Value, kind: PolicyKind) -> Vec<String> {
    let mut reasons = Vec::new();
    let Some(keys) = rule.get_mut("definition").and_then(Value::as_object_mut) else { return reasons };
    let is_mirroring = keys.keys().any(|key| key.starts_with("ha-"));
    keys.retain(|key, value| {
        let alone = parse("any", &json!({ "pattern": "", "definition": { key: value } }), kind);
        alone.map_err(|reason| reasons.push(reason)).is_ok()
    });
    // Quorum queues and streams pass over a policy with `ha-*` keys. They do the same for this key, which has no effect.
    if is_mirroring && kind == PolicyKind::Regular {
        keys.entry("queue-mode").or_insert("default".into());
    }
    // A policy with nothing left still shields its queues from those of lower priority. Every type takes this key.
    if keys.is_empty() {
        keys.insert("queue-version".into(), 2.into());
    }
    let covers_classic = matches!(rule["apply-to"].as_str(), None | Some("all" | "queues"));
    if is_mirroring && kind == PolicyKind::Operator && covers_classic {
        rule["apply-to"] = "classic_queues".into();
    }
    reasons
}

struct Entry {
    name: String,
    kind: PolicyKind,
    /// As it was given.
    definition: Map<String, Value>,
    /// `None` if Leveret cannot read it, which the check of the import reports.
    policy: Option<Policy>,
}

/// The policy and the operator policy of one queue or exchange.
#[derive(Clone, Copy)]
pub(super) struct Governing<'a> {
    policy: Option<&'a Entry>,
    operator_policy: Option<&'a Entry>,
}

impl Governing<'_> {
    /// The keys that act on messages. Of two limits the lower counts, and otherwise the operator's value.
    pub(super) fn definition(self) -> Map<String, Value> {
        let mut merged = Map::new();
        for (key, value) in self.policy.into_iter().chain(self.operator_policy).flat_map(|entry| &entry.definition) {
            let is_higher = merged.get(key).and_then(Value::as_u64).is_some_and(|limit| {
                // A negative limit is none.
                value.as_u64().is_none_or(|other| other > limit)
            });
            if !is_higher && !INERT_KEYS.iter().any(|inert| key.starts_with(inert)) {
                merged.insert(key.clone(), value.clone());
            }
        }
        merged
    }

    pub(super) fn describe(self) -> String {
        let definition = Value::from(self.definition());
        match (self.policy, self.operator_policy) {
            (None, None) => "no policy".into(),
            (Some(policy), None) => format!("policy {:?} {definition}", policy.name),
            (None, Some(operator)) => format!("operator policy {:?} {definition}", operator.name),
            (Some(policy), Some(operator)) => {
                format!("policy {:?} and operator policy {:?} {definition}", policy.name, operator.name)
            }
        }
    }
}

/// The policies of one broker, by vhost.
pub(super) struct Policies(BTreeMap<String, Vec<Entry>>);

impl Policies {
    /// From files of definitions that have no policy in common.
    pub(super) fn new(files: &[&Value]) -> Self {
        let mut by_vhost = BTreeMap::<_, Vec<_>>::new();
        for file in files {
            let regular = each(&file["policies"]).map(|item| (item, item, PolicyKind::Regular));
            let parameters = each(&file["parameters"]).filter(|item| item["component"] == OPERATOR_POLICY);
            for (item, rule, kind) in regular.chain(parameters.map(|item| (item, &item["value"], PolicyKind::Operator)))
            {
                let name = text(&item["name"]);
                let definition = rule["definition"].as_object().cloned().unwrap_or_default();
                let mut adapted = rule.clone();
                adapt(&mut adapted, kind);
                let entry = Entry { name: name.into(), kind, definition, policy: parse(name, &adapted, kind).ok() };
                by_vhost.entry(text(&item["vhost"]).to_owned()).or_default().push(entry);
            }
        }
        Self(by_vhost)
    }

    fn of_kind<'a>(&'a self, listing: &Value, kind: PolicyKind) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.0.get(text(&listing["vhost"])).into_iter().flatten().filter(move |entry| entry.kind == kind)
    }

    fn named(&self, listing: &Value, kind: PolicyKind, name: &str) -> Option<&Entry> {
        self.of_kind(listing, kind).find(|entry| entry.name == name)
    }

    fn chosen(&self, listing: &Value, kind: PolicyKind, queue_type: Option<QueueType>) -> Option<&Entry> {
        let policies = self.of_kind(listing, kind).filter_map(|entry| entry.policy.as_ref());
        self.named(listing, kind, &Policy::choose(policies, text(&listing["name"]), queue_type)?.name)
    }

    /// The policies that Leveret would choose. `listing` has the vhost and the name, and an exchange has no `queue_type`.
    pub(super) fn chosen_by_leveret(&self, listing: &Value, queue_type: Option<QueueType>) -> Governing<'_> {
        Governing {
            policy: self.chosen(listing, PolicyKind::Regular, queue_type),
            operator_policy: queue_type.and_then(|_| self.chosen(listing, PolicyKind::Operator, queue_type)),
        }
    }

    /// The policies that the listing names.
    pub(super) fn reported(&self, listing: &Value) -> Governing<'_> {
        Governing {
            policy: self.named(listing, PolicyKind::Regular, text(&listing["policy"])),
            operator_policy: self.named(listing, PolicyKind::Operator, text(&listing["operator_policy"])),
        }
    }

    /// RabbitMQ names a queue's policy on request, but its operator policy only in statistics, which may be old or
    /// absent. So these are used only to settle a tie, for which it has no rule. `None` if they cannot.
    pub(super) fn chosen_by_rabbitmq(&self, listing: &Value, queue_type: QueueType) -> Option<Governing<'_>> {
        let matches = |policy: &Policy| Policy::choose([policy], text(&listing["name"]), Some(queue_type)).is_some();
        // Unlike Leveret, it passes over a key that the type does not support even if `apply-to` names the type.
        let applies = |policy: &&Policy| {
            matches(policy) && matches(&Policy { applies_to: AppliesTo::Queues, ..Policy::clone(policy) })
        };
        let candidates = self.of_kind(listing, PolicyKind::Operator);
        let candidates = candidates.filter_map(|entry| Some((entry.policy.as_ref().filter(applies)?.priority, entry)));
        let candidates = Vec::from_iter(candidates);
        let is_highest = |priority| candidates.iter().all(|(other, _)| *other <= priority);
        let mut best = candidates.iter().filter(|(priority, _)| is_highest(*priority)).map(|(_, entry)| *entry);
        let operator_policy = match best.clone().count() {
            0 | 1 => best.next(),
            _ => Some(best.find(|entry| listing["operator_policy"] == entry.name)?),
        };
        Some(Governing { operator_policy, ..self.reported(listing) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(name: &str, priority: i64, definition: Value) -> Value {
        json!({ "vhost": "/", "name": name, "pattern": "", "priority": priority, "definition": definition })
    }

    fn operator_policy(name: &str, definition: Value) -> Value {
        json!({ "vhost": "/", "name": name, "component": OPERATOR_POLICY, "value": policy(name, 0, definition) })
    }

    #[test]
    fn a_policy_without_its_mirroring_keys_governs_what_it_did() {
        let dead_letter = json!({ "dead-letter-exchange": "dead" });
        let file = json!({
            "policies": [policy("mirror", 9, json!({ "ha-mode": "all" })), policy("keep", 0, dead_letter.clone())],
            "parameters": [operator_policy("cap", json!({ "ha-mode": "all", "max-length": 5 }))],
        });
        let policies = Policies::new(&[&file]);
        let queue = json!({ "vhost": "/", "name": "orders" });
        let definition = |queue_type| Value::from(policies.chosen_by_leveret(&queue, Some(queue_type)).definition());
        assert_eq!(definition(QueueType::Classic), json!({ "max-length": 5 }));
        assert_eq!(definition(QueueType::Quorum), dead_letter);
    }

    #[test]
    fn a_tie_of_operator_policies_is_settled_only_by_the_source() {
        let parameters = [1, 2].map(|limit| operator_policy(&format!("cap{limit}"), json!({ "max-length": limit })));
        let policies = Policies::new(&[&json!({ "parameters": parameters })]);
        let mut queue = json!({ "vhost": "/", "name": "orders" });
        assert!(policies.chosen_by_rabbitmq(&queue, QueueType::Classic).is_none());
        queue["operator_policy"] = "cap2".into();
        assert_eq!(policies.chosen_by_rabbitmq(&queue, QueueType::Classic).unwrap().definition()["max-length"], 2);
    }
}
