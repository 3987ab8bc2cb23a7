"""What is measured."""

# RabbitMQ can be silent for minutes while it recovers or deletes a large backlog.
PATIENCE_SECONDS = 900
PATIENCE = f"--timeout {PATIENCE_SECONDS}"

# Scenarios of `leveret bench` that measure a rate.
RATES = [
    "small",
    "work",
    "durable",
    "commit",
    "single",
    "fanout",
    "fanout-durable",
    "topic-10",
    "topic-10k",
    "large",
    "churn",
]

# Backlogs of persistent messages: arguments of `leveret bench backlog-fill`, and messages for each million asked for.
BACKLOGS = {
    "backlog-fill": ("", 1_000_000),
    "backlog-fanout": ("--exchange fanout --queues 20", 50_000),
    "backlog-large": ("--exchange fanout --queues 10 --size 262144 --unconfirmed 32", 1000),
    "backlog-wide": ("--queues 2000", 500_000),
    "backlog-stream": ("--queue-arg x-queue-type=stream", 1_000_000),
}
# The queues that are filled in turn for the cold drain, which then reads the first of them from the disk.
COLD_QUEUES = 100
BACKLOG_ROWS = [*BACKLOGS, "backlog-drain", "cold-drain"]

# Rows where lower is better: the label, the figure's key, and its decimal places.
COSTS = {
    "latency": [
        ("Latency at 5,000/s, p50 in µs", "p50_micros", 0),
        ("Latency at 5,000/s, p99 in µs", "p99_micros", 0),
    ],
    "empty-memory": [("Resident memory when empty, MiB", "mib", 1)],
    "idle-memory": [("Each idle connection with a queue and a consumer, KiB", "kib", 1)],
    "backlog-memory": [("Peak resident memory while the backlog is queued, MiB", "mib", 1)],
    "restart": [("From a kill to the first delivery of that backlog, s", "seconds", 3)],
}

STANDARD = [*RATES, *BACKLOG_ROWS, *COSTS]

# Arguments of `leveret bench`. Limits and expiry are armed but out of reach, since a dropped message fails the run.
FEATURES = {
    "plain": "work",
    "ttl": "work --queue-arg x-message-ttl=3600000",
    "expiration": "work --expiration 3600000",
    "max-length": "work --queue-arg x-max-length=1000000000",
    "drop-head": "work --queue-arg x-max-length={depth_or_1000} --consumers 0 --unconfirmed 1000",
    "dead-letter": "work --reject --dead-letter",
    "priorities": "work --queue-arg x-max-priority=5 --priorities 5",
    "single-active-consumer": "work --queue-arg x-single-active-consumer=true --consumers 2",
    "quorum": "durable --queue-arg x-queue-type=quorum",
    "stream": "durable --queue-arg x-queue-type=stream --consumer-arg x-stream-offset=first",
    "transactions": "durable --transaction 100",
    "headers-exchange": "work --exchange headers --queues 10",
    "consistent-hash": "work --exchange x-consistent-hash --queues 10",
    "exchange-to-exchange": "work --exchange direct --exchange-hops 1",
    "order-per-key": "work --queue-arg x-group-header=key --keys 10000",
    "deduplication": "work --queue-arg x-dedup-window=60000 --message-ids",
    "header-filter": """work --exchange direct --header region=eu --binding-arg 'x-filter=headers.region == "eu"'""",
    "delayed-message": "work --exchange x-delayed-message --exchange-arg x-delayed-type=direct --header x-delay=5",
    "delayed-retry": (
        "work --requeue --queue-arg x-delayed-retry-type=all"
        " --queue-arg x-delayed-retry-min=5 --queue-arg x-delayed-retry-max=5"
    ),
}

# RabbitMQ 4.2 lacks these, so they are set beside Leveret's own plain queue.
LEVERET_ONLY = {"order-per-key", "deduplication", "header-filter", "delayed-message", "delayed-retry"}

# Loads that look like none of the scenarios. Most come small and ten times larger, to show how their cost grows.
LOADS = {
    "size-0B": "small --size 0",
    "size-100B": "work --size 100",
    "size-10KiB": "work --size 10240",
    "size-100KiB": "work --size 102400",
    "size-16MiB": "large --size 16777216",
    "one-publish-per-write": "work --publishes-per-write 1",
    **{f"prefetch-{count}": f"work --prefetch {count}" for count in (1, 10)},
    "get": "work --get",
    **{f"request-reply-{count}": f"request-reply --requests {count}" for count in (1, 10)},
    **{f"transaction-{count}": f"durable --transaction {count}" for count in (10, 100)},
    **{f"queues-{count}": f"work --queues {count}" for count in (100, 1000, 10_000)},
    **{f"publishers-{count}": f"work --publishers {count}" for count in (10, 100)},
    **{f"consumers-{count}": f"work --consumers {count}" for count in (10, 100)},
    **{f"headers-{count}": f"work --headers {count}" for count in (20, 200)},
    **{f"header-bindings-{count}": f"work --exchange headers --queues 100 --bindings {count}" for count in (100, 1000)},
    **{f"rebinds-{rate}": f"topic-10 --bindings 1000 --rebinds {rate}" for rate in (100, 1000)},
    "tls-1KiB": "work --tls",
    "tls-10KiB": "work --tls --size 10240",
    "pika": "pika",
    "pika-confirmed": "pika confirmed",
    "java": "java",
    "java-confirmed": "java confirmed",
}


def sized_key(name: str, size: int) -> str:
    return f"{name}@{size}"
