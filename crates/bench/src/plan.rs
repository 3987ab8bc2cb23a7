//! What a run will do: the scenario's parameters under the user's, checked against each other.

use std::time::Duration;

use leveret_client::amqp::long_string;
use leveret_codec::{FieldTable, Verdict};

use crate::options::Field;
use crate::routing::Routing;
use crate::scenario::{self, Mode};
use crate::{Error, Options};

const MAX_IN_FLIGHT_MESSAGES: u64 = 50_000;
const MAX_IN_FLIGHT_BYTES: u64 = 32 << 20;
const DEFAULT_DURATION: Duration = Duration::from_secs(3);
const DEFAULT_WARM_UP: Duration = Duration::from_secs(1);

/// When a publisher learns that the broker has taken its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PublishMode {
    None,
    Confirms { window: u64 },
    Transactions { size: u64 },
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) scenario: &'static str,
    pub(crate) mode: Mode,
    /// The start of every queue and exchange name.
    pub(crate) prefix: String,
    pub(crate) routing: Routing,
    pub(crate) rebinds: Option<u32>,
    pub(crate) size: usize,
    pub(crate) publishers: usize,
    pub(crate) consumers: usize,
    pub(crate) persistent: bool,
    pub(crate) publish_mode: PublishMode,
    pub(crate) requests: u64,
    pub(crate) prefetch: u16,
    /// How consumers settle each message. `None` is auto-ack.
    pub(crate) verdict: Option<Verdict>,
    /// How many of the queues have consumers, from the first on.
    pub(crate) consumed_queues: usize,
    pub(crate) get: bool,
    pub(crate) requeue: bool,
    pub(crate) dead_letter: bool,
    pub(crate) rate: Option<u32>,
    pub(crate) messages: Option<u64>,
    pub(crate) duration: Option<Duration>,
    pub(crate) until_eof: bool,
    pub(crate) warm_up: Duration,
    pub(crate) connect_retry: Duration,
    pub(crate) depth: u64,
    pub(crate) publishes_per_write: usize,
    pub(crate) priorities: Option<usize>,
    pub(crate) keys: Option<usize>,
    pub(crate) message_ids: bool,
    pub(crate) expiration: Option<u64>,
    pub(crate) headers: FieldTable,
    pub(crate) queue_arguments: FieldTable,
    pub(crate) binding_arguments: FieldTable,
    pub(crate) consumer_arguments: FieldTable,
}

impl Plan {
    pub(crate) fn new(options: &Options) -> Result<Self, Error> {
        let scenario = scenario::find(options.scenario.as_deref().unwrap_or(scenario::DEFAULT));
        let preset = Options::parse(scenario.arguments).expect("presets are valid arguments").load;
        let given = &options.load;
        let mode = scenario.mode;
        macro_rules! pick {
            ($parameter:ident) => {
                given.$parameter.as_ref().or(preset.$parameter.as_ref()).cloned()
            };
        }

        let backlog = matches!(mode, Mode::Fill | Mode::Drain | Mode::Purge);
        let name = options.name.as_deref().unwrap_or(if backlog { "backlog" } else { scenario.name });
        let messages = if given.duration.is_some() { given.messages } else { pick!(messages) };
        let timed = messages.is_none() && !matches!(mode, Mode::Drain | Mode::Purge | Mode::Idle);
        let auto_ack = given.auto_ack.unwrap_or(preset.auto_ack == Some(true) && !given.reject && !given.requeue);
        let mut headers = table(&given.header);
        for index in 0..pick!(headers).unwrap_or(0) {
            headers.insert(format!("header-{index}").into(), long_string(&format!("value-{index}")));
        }
        let plan = Self {
            scenario: scenario.name,
            mode,
            prefix: format!("leveret-bench-{name}"),
            routing: Routing::new(
                pick!(exchange),
                table(&given.exchange_arg),
                pick!(exchange_hops).unwrap_or(0),
                pick!(queues).unwrap_or(1),
                pick!(bindings),
            )?,
            rebinds: pick!(rebinds),
            size: pick!(size).unwrap_or(1024),
            publishers: pick!(publishers).unwrap_or(1),
            consumers: pick!(consumers).unwrap_or(usize::from(mode != Mode::Fill)),
            persistent: pick!(persistent).unwrap_or(false),
            publish_mode: match (pick!(transaction), pick!(unconfirmed)) {
                (Some(size), _) => PublishMode::Transactions { size },
                (None, Some(window @ 1..)) => PublishMode::Confirms { window },
                (None, _) => PublishMode::None,
            },
            requests: pick!(requests).unwrap_or(1),
            prefetch: pick!(prefetch).unwrap_or(0),
            verdict: (!auto_ack).then_some(if given.reject {
                Verdict::Reject { requeue: false }
            } else {
                Verdict::Ack
            }),
            consumed_queues: if given.first_queue { 1 } else { pick!(queues).unwrap_or(1) },
            get: given.get,
            requeue: given.requeue,
            dead_letter: given.dead_letter,
            rate: pick!(rate).filter(|&rate| rate > 0),
            messages,
            duration: pick!(duration).or(timed.then_some(DEFAULT_DURATION)),
            until_eof: given.until_eof,
            warm_up: pick!(warm_up).unwrap_or(if timed && !backlog { DEFAULT_WARM_UP } else { Duration::ZERO }),
            connect_retry: options.connect_retry,
            depth: pick!(depth).unwrap_or(0),
            publishes_per_write: pick!(publishes_per_write).unwrap_or(usize::MAX),
            priorities: pick!(priorities),
            keys: pick!(keys),
            message_ids: given.message_ids,
            expiration: pick!(expiration),
            headers,
            queue_arguments: table(&given.queue_arg),
            binding_arguments: table(&given.binding_arg),
            consumer_arguments: table(&given.consumer_arg),
        };
        match plan.conflict(given.reject) {
            Some(conflict) => Err(Error::Usage(conflict.to_owned())),
            None => Ok(plan),
        }
    }

    fn conflict(&self, reject: bool) -> Option<&'static str> {
        let stream = self.queue_arguments.inner().get("x-queue-type") == Some(&long_string("stream"));
        let drain = self.mode == Mode::Drain;
        let conflicts = [
            (self.verdict.is_none() && (reject || self.requeue), "--auto-ack leaves nothing to reject or requeue"),
            (self.mode == Mode::Fill && self.consumers > 0, "backlog-fill takes no consumers"),
            (
                self.rebinds.is_some() && !self.routing.has_spare_routes(),
                "--rebinds needs a direct, topic or headers --exchange",
            ),
            (self.consumed_queues < self.routing.queues && !drain, "--first-queue is for backlog-drain"),
            (drain && self.consumers == 0, "backlog-drain needs a consumer"),
            (drain && self.depth > 0, "backlog-drain takes no --depth: its backlog is queued already"),
            (stream && self.consumers > self.routing.queues, "a stream can be checked with only one consumer"),
        ];
        conflicts.into_iter().find_map(|(found, conflict)| found.then_some(conflict))
    }

    /// Subscription `n` is to queue `n % queues`, on connection `n % consumers`, so that none of either is left out.
    pub(crate) fn subscriptions(&self) -> usize {
        if self.consumers == 0 { 0 } else { self.consumers.max(self.consumed_queues) }
    }

    /// Whether each subscription must see each publisher's messages in the order they were sent.
    pub(crate) fn promises_order(&self) -> bool {
        self.priorities.or(self.keys).is_none() && !self.requeue && !self.headers.contains_key("x-delay")
    }

    /// How many deliveries may be owed, beyond the depth, before publishers wait.
    pub(crate) fn in_flight_limit(&self) -> u64 {
        // Nothing of a transaction is delivered before all of it is sent.
        let least = match self.publish_mode {
            PublishMode::Transactions { size } => size * self.publishers as u64,
            _ => 1,
        };
        MAX_IN_FLIGHT_MESSAGES.min(MAX_IN_FLIGHT_BYTES / self.size.max(1) as u64).max(least * self.routing.copies())
    }

    pub(crate) fn queue_name(&self, index: usize) -> String {
        format!("{}-{index}", self.prefix)
    }

    /// Publishers send to hop 0.
    pub(crate) fn exchange_name(&self, hop: usize) -> String {
        format!("{}-{hop}", self.prefix)
    }
}

fn table(fields: &[Field]) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in fields {
        table.insert(key.clone(), value.clone());
    }
    table
}

#[cfg(test)]
impl Plan {
    pub(crate) fn parse(arguments: &str) -> Result<Self, Error> {
        Self::new(&Options::parse(arguments).unwrap())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_preset_is_a_valid_plan() {
        for scenario in scenario::SCENARIOS {
            assert_eq!(Plan::parse(scenario.name).unwrap().mode, scenario.mode);
        }
    }

    #[test]
    fn parameters_override_the_preset() {
        let plan = Plan::parse("durable --size 7 --persistent=false --transaction 5").unwrap();
        assert_eq!((plan.size, plan.persistent, plan.prefetch), (7, false, 500));
        assert_eq!(plan.publish_mode, PublishMode::Transactions { size: 5 });
        assert_eq!(Plan::parse("small --reject").unwrap().verdict, Some(Verdict::Reject { requeue: false }));
    }

    #[test]
    fn a_message_count_replaces_the_clock() {
        let plan = Plan::parse("small --messages 10").unwrap();
        assert_eq!((plan.duration, plan.warm_up), (None, Duration::ZERO));
    }

    #[test]
    fn the_loop_is_closed_by_count_or_by_bytes() {
        let limit = |arguments| Plan::parse(arguments).unwrap().in_flight_limit();
        assert_eq!([limit("small"), limit("work"), limit("large")], [50_000, 32_768, 32]);
        assert_eq!([limit("large --transaction 100"), limit("fanout --size 16777216")], [100, 20]);
    }

    #[test]
    fn contradictions_are_refused() {
        for arguments in [
            "--auto-ack --reject",
            "backlog-fill --consumers 1",
            "--bindings 5",
            "fanout --bindings 5",
            "fanout --rebinds 5",
        ] {
            assert!(matches!(Plan::parse(arguments), Err(Error::Usage(_))), "{arguments}");
        }
    }
}
