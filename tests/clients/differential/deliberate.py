"""Every allowance for a difference from RabbitMQ that Leveret makes on purpose.

docs/compatibility.md gives the reasons. A difference is either kept out of the scripts by
`is_comparable` or erased from the results by `normalise_headers`.

Some need no rule, as no script can show them: scripts never crash a broker, never wait for a
consumer timeout, use no plugin's exchange type, and are too short to reach a quorum queue's
default delivery limit.
"""

from typing import Any

from .step import Step

# Leveret has one queue implementation, so these also work on classic queues.
QUORUM_ONLY_IN_RABBITMQ = {"x-delivery-limit", "x-dead-letter-strategy"}


def is_comparable(step: Step) -> bool:
    """Whether both brokers are meant to answer `step` alike."""
    fields = step.fields
    arguments = fields.get("arguments") or {}
    if step.method == "Queue.Declare" and arguments.get("x-queue-type") != "quorum":
        return not QUORUM_ONLY_IN_RABBITMQ & arguments.keys()
    if step.queue and step.queue.is_quorum:
        # RabbitMQ's quorum queues refuse or ignore these. In Leveret, features combine.
        if step.method == "Queue.Delete":
            return not (fields.get("if_unused") or fields.get("if_empty"))
        if step.method == "Basic.Consume":
            return not fields.get("exclusive")
        if step.method == "Basic.Get":
            return not step.queue.arguments.get("x-single-active-consumer")
    return True


def normalise_headers(headers: dict[str, Any]) -> dict[str, Any]:
    """RabbitMQ sorts header keys, and Leveret keeps them as published."""
    return dict(sorted(headers.items()))
