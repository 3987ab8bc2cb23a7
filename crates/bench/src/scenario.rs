//! Named scenarios. Each is a line of the same arguments that a user could type.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Flow,
    /// Publishes, and leaves the queues behind.
    Fill,
    /// Consumes what a fill with the same parameters left.
    Drain,
    /// Purges it instead.
    Purge,
    RequestReply,
    Churn,
    Idle,
}

pub(crate) struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) mode: Mode,
    pub(crate) arguments: &'static str,
}

const fn flow(name: &'static str, arguments: &'static str) -> Scenario {
    Scenario { name, mode: Mode::Flow, arguments }
}

pub(crate) const DEFAULT: &str = "work";

pub(crate) const SCENARIOS: &[Scenario] = &[
    flow("small", "--size 16 --auto-ack"),
    flow("work", "--size 1024 --prefetch 200"),
    flow("durable", "--size 1024 --persistent --unconfirmed 1000 --prefetch 500"),
    flow("commit", "--size 1024 --persistent --unconfirmed 1 --prefetch 500 --publishers 50 --queues 50"),
    flow("single", "--size 1024 --persistent --unconfirmed 1 --prefetch 500"),
    flow("fanout", "--size 1024 --exchange fanout --queues 20 --consumers 4 --auto-ack"),
    flow(
        "fanout-durable",
        "--size 1024 --exchange fanout --queues 20 --consumers 4 --persistent --unconfirmed 200 --prefetch 500",
    ),
    flow("topic-10", "--size 256 --exchange topic --bindings 10 --queues 10 --auto-ack"),
    flow("topic-10k", "--size 256 --exchange topic --bindings 10000 --queues 100 --auto-ack"),
    flow("large", "--size 1048576 --auto-ack"),
    Scenario {
        name: "backlog-fill",
        mode: Mode::Fill,
        arguments: "--size 1024 --persistent --unconfirmed 1000 --messages 1000000",
    },
    Scenario { name: "backlog-drain", mode: Mode::Drain, arguments: "--size 1024 --prefetch 500" },
    Scenario { name: "backlog-purge", mode: Mode::Purge, arguments: "" },
    Scenario { name: "request-reply", mode: Mode::RequestReply, arguments: "--size 256" },
    Scenario { name: "churn", mode: Mode::Churn, arguments: "" },
    flow("latency", "--size 256 --rate 5000 --auto-ack"),
    Scenario { name: "idle", mode: Mode::Idle, arguments: "--connections 2000" },
];

pub(crate) fn find(name: &str) -> &'static Scenario {
    SCENARIOS.iter().find(|scenario| scenario.name == name).expect("the command line admits only these names")
}

pub(crate) fn list() -> String {
    let line = |Scenario { name, mode, arguments }: &Scenario| {
        let note = match mode {
            Mode::Flow => "",
            Mode::Fill => "(no consumer; keeps its queue)",
            Mode::Drain => "(consumes what backlog-fill left; repeat its --size, --publishers and --queues)",
            Mode::Purge => "(purges what backlog-fill left; repeat its --queues)",
            Mode::RequestReply => "(one connection asks, and another answers through direct reply-to)",
            Mode::Churn => "(connects, logs in, declares an exclusive queue and closes, again and again)",
            Mode::Idle => "(holds connections, each with a queue and a consumer)",
        };
        format!("{name:<16}{}", format!("{arguments} {note}").trim())
    };
    SCENARIOS.iter().map(line).collect::<Vec<_>>().join("\n")
}
