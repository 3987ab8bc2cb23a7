"""What is measured, and the targets."""

# Scenarios of `leveret bench`, each with its target as a multiple of RabbitMQ's rate.
RATE_TARGETS = {
    "small": 49,
    "work": 59,
    "durable": 32,
    "commit": 9.3,
    "single": 4,
    "fanout": 86,
    "fanout-durable": 60,
    "topic-10": 90,
    "topic-10k": 100,
    "large": 1.7,
    "backlog-fill": 11.5,
    "backlog-drain": 48,
    "churn": 22,
}

# Rows where lower is better: the label, the figure's key, its decimal places, and the target.
COSTS = {
    "latency": [
        ("Latency at 5,000/s, p50 in µs", "p50_micros", 0, ""),
        ("Latency at 5,000/s, p99 in µs", "p99_micros", 0, "4 times lower"),
    ],
    "empty-memory": [("Resident memory when empty, MiB", "mib", 1, "10")],
    "idle-memory": [("Each idle connection with a queue and a consumer, KiB", "kib", 1, "16")],
    "backlog-memory": [("Peak resident memory while the backlog is queued, MiB", "mib", 1, "30")],
    "restart": [("From a kill to the first delivery of that backlog, s", "seconds", 3, "1,000 times lower")],
}

STANDARD = [*RATE_TARGETS, *COSTS]

FEATURE_TARGET = 10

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

# Loads that look like none of the scenarios.
LOADS = {
    "empty-bodies": "small --size 0",
    "size-100B": "work --size 100",
    "size-10KiB": "work --size 10240",
    "size-100KiB": "work --size 102400",
    "size-16MiB": "large --size 16777216",
    "one-publish-per-write": "work --publishes-per-write 1",
    "prefetch-1": "work --prefetch 1",
    "get": "work --get",
    "queues-100": "work --queues 100",
    "queues-1000": "work --queues 1000",
    "publishers-100": "work --publishers 100",
    "consumers-100": "work --consumers 100",
    "headers-20": "work --headers 20",
    "headers-bindings-1000": "work --exchange headers --queues 100 --bindings 1000",
}


def feature_key(name: str, depth: int) -> str:
    return f"{name}@{depth}"
