//! Whether the target will route as the source does, and so keep new messages behind the old ones.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Pair, Survey};
use crate::Failure;
use crate::json::{each, text};
use crate::migrate::definitions::{lacking_type, named, routing_type};
use crate::migrate::policies::{Governing, Policies};
use crate::migrate::queue::Key;
use crate::migrate::report::Finding::{Change, LeftBehind, Obstacle};
use crate::migrate::report::Report;
use crate::output::counted;

const ALTERNATE: &str = "alternate-exchange";

fn key(item: &Value, field: &str) -> Key {
    (text(&item["vhost"]).into(), text(&item[field]).into())
}

fn alternate(exchange: &Value, governing: Governing<'_>) -> Option<String> {
    let by_policy = governing.definition().remove(ALTERNATE);
    Some(exchange["arguments"].get(ALTERNATE).or(by_policy.as_ref())?.as_str()?.into())
}

/// Where the exchanges of one broker can send a message.
#[derive(Default)]
struct Routes<'a> {
    bindings: BTreeMap<Key, Vec<&'a Value>>,
    alternates: BTreeMap<Key, String>,
}

impl<'a> Routes<'a> {
    fn new(bindings: impl Iterator<Item = &'a Value>) -> Self {
        let mut routes = Self::default();
        for binding in bindings {
            routes.bindings.entry(key(binding, "source")).or_default().push(binding);
        }
        routes
    }

    fn from(&self, exchange: &Key) -> impl Iterator<Item = &'a Value> {
        self.bindings.get(exchange).into_iter().flatten().copied()
    }

    /// Each destination with its weight, if `exchange` hashes.
    fn shares(&self, exchange: &Key) -> BTreeSet<[&'a str; 3]> {
        let fields = ["destination_type", "destination", "routing_key"];
        self.from(exchange).map(|binding| fields.map(|field| text(&binding[field]))).collect()
    }

    fn queues_behind(&self, start: Key) -> BTreeSet<Key> {
        let mut queues = BTreeSet::new();
        let mut seen = BTreeSet::new();
        let mut pending = vec![start];
        while let Some(exchange) = pending.pop() {
            if !seen.insert(exchange.clone()) {
                continue;
            }
            pending.extend(self.alternates.get(&exchange).map(|name| (exchange.0.clone(), name.clone())));
            for binding in self.from(&exchange) {
                if binding["destination_type"] == "queue" {
                    queues.insert(key(binding, "destination"));
                } else {
                    pending.push(key(binding, "destination"));
                }
            }
        }
        queues
    }
}

impl Survey<'_> {
    pub(super) fn check_routing(
        &self,
        pairs: &[Pair],
        with_backlog: &BTreeSet<Key>,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let listed = self.source.get("/api/exchanges")?;
        let covered =
            each(&listed).filter(|exchange| self.options.covers(text(&exchange["vhost"])) && exchange["name"] != "");
        let (exchanges, lacking): (Vec<_>, Vec<_>) = covered.partition(|exchange| lacking_type(exchange).is_none());
        let mut routes = Routes::new(each(&self.original["bindings"]));
        routes.alternates = self.compare_exchanges(&exchanges, report);

        for exchange in &exchanges {
            self.check_delayed(exchange, report);
        }
        let planned = Routes::new(self.planned("bindings"));
        for exchange in exchanges.iter().filter(|exchange| routing_type(exchange) == "x-consistent-hash") {
            let exchange_key = key(exchange, "name");
            // Leveret's choice depends on nothing but the destinations and their weights. RabbitMQ's is another.
            let shares = planned.shares(&exchange_key);
            if shares.len() > 1 && !(self.source.is_leveret() && shares == routes.shares(&exchange_key)) {
                self.check_key_order(exchange, routes.queues_behind(exchange_key).intersection(with_backlog), report);
            }
        }

        // Nobody is told when a dead letter, or an unroutable message, is sent to an exchange that is not there.
        let lacking = BTreeSet::from_iter(lacking.into_iter().map(|exchange| key(exchange, "name")));
        let dead_letter_exchanges = pairs.iter().filter_map(|Pair { queue, .. }| {
            Some((format!("{queue} dead-letters"), (queue.vhost.clone(), queue.dead_letter_exchange()?.into())))
        });
        let alternates = routes.alternates.iter().map(|((vhost, name), alternate)| {
            (format!("exchange {name:?} in {vhost:?} hands messages"), (vhost.clone(), alternate.clone()))
        });
        for (sender, (_, name)) in dead_letter_exchanges.chain(alternates).filter(|(_, to)| lacking.contains(to)) {
            report.add(Obstacle, format!("{sender} to exchange {name:?}, whose type Leveret lacks: choose another"));
        }
        Ok(())
    }

    /// Returns the alternate exchanges that they have at the source.
    fn compare_exchanges(&self, exchanges: &[&Value], report: &mut Report) -> BTreeMap<Key, String> {
        let at_source = Policies::new(&[&self.original]);
        let planned = Policies::new(&[&self.existing, &self.additions]);
        let existing =
            BTreeMap::from_iter(each(&self.existing["exchanges"]).map(|exchange| (key(exchange, "name"), exchange)));
        let mut alternates = BTreeMap::new();
        for exchange in exchanges {
            let name = named(exchange);
            let at_target = existing.get(&key(exchange, "name")).unwrap_or(exchange);
            let fields = ["type", "durable", "auto_delete", "internal", "arguments"];
            if let Some(field) = fields.into_iter().find(|field| exchange[field] != at_target[field]) {
                let other = &at_target[field];
                report.add(Obstacle, format!("exchange {name} has {field} = {other} at the target: delete it there"));
                continue;
            }
            let present = at_source.reported(exchange);
            let future = planned.chosen_by_leveret(exchange, None);
            let source_alternate = alternate(exchange, present);
            if source_alternate != alternate(exchange, future) {
                let present = present.describe();
                let future = future.describe();
                let line =
                    format!("exchange {name} has {present} at the source, and would have {future} at the target");
                report.add(Obstacle, format!("{line}: make them agree"));
            }
            alternates.extend(source_alternate.map(|source_alternate| (key(exchange, "name"), source_alternate)));
        }
        alternates
    }

    fn check_delayed(&self, exchange: &Value, report: &mut Report) {
        if exchange["type"] != "x-delayed-message" {
            return;
        }
        let name = named(exchange);
        match exchange["messages_delayed"].as_u64() {
            Some(0) => {}
            Some(count) if !self.options.excepts(text(&exchange["name"])) => {
                let line = format!("exchange {name} is still delaying {}", counted(count, "message"));
                report.add(Obstacle, format!("{line}: let them fall due, or name it with --except"));
            }
            _ => report.add(LeftBehind, format!("any messages that exchange {name} is still delaying")),
        }
    }

    fn check_key_order<'k>(&self, exchange: &Value, queues: impl Iterator<Item = &'k Key>, report: &mut Report) {
        let queues = Vec::from_iter(queues.map(|(_, name)| format!("{name:?}")));
        if queues.is_empty() {
            return;
        }
        let line = format!(
            "the consistent-hash exchange {} will send most keys to another queue than holds their backlog ({}), so \
             their order is lost",
            named(exchange),
            queues.join(", ")
        );
        if self.options.ignore_key_order {
            report.add(Change, line);
        } else {
            report.add(Obstacle, format!("{line}: let the consumers empty these first, or give --ignore-key-order"));
        }
    }
}
