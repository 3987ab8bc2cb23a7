"""Every policy key that RabbitMQ has, and the queue arguments that compete with them."""

from typing import Any

HOUR_MS = 3_600_000
Values = dict[str, list[Any]]

# A time to live is either 0 or far longer than the script, so that timing decides nothing.
LIMITS: Values = {
    "message-ttl": [0, HOUR_MS, HOUR_MS],
    "expires": [HOUR_MS, 2 * HOUR_MS],
    "max-length": [0, 1, 2, 3, 5],
    "max-length-bytes": [15, 25, 45, 10**9],
    "overflow": [*["drop-head", "reject-publish"] * 2, "reject-publish-dlx"],
}
DEAD_LETTERING: Values = {
    "dead-letter-exchange": ["sink-a", "sink-b"],
    "dead-letter-routing-key": ["dead", "other"],
}
QUORUM: Values = {
    "delivery-limit": [-1, 0, 1, 2, 3],
    "dead-letter-strategy": ["at-most-once", "at-least-once"],
}
STREAM: Values = {
    "max-age": ["1h", "30D", "1Y"],
    "stream-max-segment-size-bytes": [65536, 500_000_000],
}
# These change nothing on one node, except which queues a policy applies to.
IN_MEMORY: Values = {"max-in-memory-length": [0, 5], "max-in-memory-bytes": [0, 500]}
PLACEMENT: Values = {
    "queue-version": [1, 2],
    "target-group-size": [1, 3],
}
OTHERS: Values = {
    # An operator policy may have it too, but RabbitMQ then fails to merge the two.
    "queue-master-locator": ["client-local", "balanced"],
    "alternate-exchange": ["sink-a", "sink-b"],
    "consumer-timeout": [HOUR_MS],
    "queue-mode": ["default", "lazy"],
    "queue-leader-locator": ["client-local", "balanced", "random", "least-leaders"],
    "initial-cluster-size": [1, 3],
    "stream-filter-size-bytes": [16, 255],
}

POLICY_KEYS = LIMITS | DEAD_LETTERING | QUORUM | STREAM | IN_MEMORY | PLACEMENT | OTHERS
OPERATOR_KEYS = LIMITS | IN_MEMORY | PLACEMENT | {"delivery-limit": QUORUM["delivery-limit"]}
# The keys that show in what becomes of messages.
TELLING_KEYS = LIMITS | DEAD_LETTERING | QUORUM
ARGUMENTS: dict[str, Values] = {
    "classic": LIMITS | DEAD_LETTERING,
    "quorum": LIMITS | DEAD_LETTERING | QUORUM,
    "stream": STREAM | {"max-length-bytes": [10**9]},
}
APPLY_TO = ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"]
# Each is wrong for some keys and right for others. None is a time that could pass in a script.
ODD_VALUES: list[Any] = [-1, 2**53, 1.5, 10.0**7, "10000000", "", "never", None, True, [], {}]
UNKNOWN_KEYS: Values = {
    "ha-mode": ["all"],
    "max-priority": [5],
    "single-active-consumer": [True],
    "x-max-length": [1],
}
