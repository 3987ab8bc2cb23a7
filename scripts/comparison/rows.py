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
    "delayed-message": "work --exchange x-delayed-message --exchange-arg x-delayed-type=direct --header x-delay=5",
    "delayed-retry": (
        "work --requeue --queue-arg x-delayed-retry-type=all"
        " --queue-arg x-delayed-retry-min=5 --queue-arg x-delayed-retry-max=5"
    ),
}

# RabbitMQ 4.2 lacks these, so they are set beside Leveret's own plain queue.
LEVERET_ONLY = {"delayed-message", "delayed-retry"}


def feature_key(name: str, depth: int) -> str:
    return f"{name}@{depth}"
