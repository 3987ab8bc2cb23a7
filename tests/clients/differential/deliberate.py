"""Every allowance for a difference from RabbitMQ that Leveret makes on purpose.

docs/compatibility.md gives the reasons. There are three kinds, from the narrowest:

- `adapt` keeps the cause out of the scripts.
- The `normalise` functions erase the one field that shows it.
- `excuse` recognises it by both its cause and its symptom. The brokers' states have parted by then,
  so the script ends there, and the run says how many did.

Some need no rule, as no script can show them: scripts never crash a broker, never wait for a
consumer timeout, use no plugin's exchange type, and are too short to reach a quorum queue's
default delivery limit.
"""

from dataclasses import dataclass, replace
from typing import Any

from .step import Mismatch, Queue, Script, Step, Table

# Leveret has one queue implementation, so these also work on classic queues.
QUORUM_ONLY_IN_RABBITMQ = {"x-delivery-limit", "x-dead-letter-strategy"}
TOP_PRIORITY = 255


def adapt(step: Step, queues: list[Queue]) -> Step | None:
    """`step` in a form that both brokers are meant to answer alike, if it has one."""
    if not _is_comparable(step):
        return None
    if step.properties is None:
        return step
    if step.is_faulty:
        # With a missing or internal exchange as well, either error could win.
        return replace(step, fields=step.fields | {"exchange": ""})
    if step.properties.get("expiration") == "0":
        # Each priority expires from its own front. RabbitMQ's classic queues notice later, and its
        # quorum queues look only at the message that is next.
        reached = [queue for queue in queues if step.may_reach(queue)]
        if any("x-max-priority" in queue.arguments for queue in reached):
            return replace(step, properties=step.properties | {"expiration": "3600000"})
        if any(queue.is_quorum for queue in reached):
            return replace(step, properties=step.properties | {"priority": TOP_PRIORITY})
    return step


def _is_comparable(step: Step) -> bool:
    fields = step.fields
    arguments = fields.get("arguments") or {}
    if step.method == "Queue.Declare":
        if arguments.get("x-queue-type") == "quorum":
            # RabbitMQ takes this for drop-head.
            return arguments.get("x-overflow") != "reject-publish-dlx"
        return not QUORUM_ONLY_IN_RABBITMQ & arguments.keys()
    if step.method == "Queue.Delete" and step.queue and step.queue.is_quorum:
        # RabbitMQ's quorum queues refuse these.
        return not (fields.get("if_unused") or fields.get("if_empty"))
    return True


def normalise_headers(headers: dict[str, Any]) -> dict[str, Any]:
    """RabbitMQ sorts header keys, and Leveret keeps them as published."""
    return dict(sorted(headers.items()))


def normalise_death(death: Table, publish: Step) -> Table:
    """A BCC key that repeats a visible one moves that one to the end of RabbitMQ's list."""
    if publish.visible_keys.isdisjoint(publish.blind_keys):
        return death
    return death | {"routing-keys": sorted(death["routing-keys"])}


def normalise_consumer_count(count: int, queue: Queue, has_other_holders: bool) -> int | None:
    """RabbitMQ's quorum queues count whoever holds a message, and no consumer that is on standby.

    `has_other_holders` is whether a message is held by a `basic.get` or a cancelled consumer.
    """
    if not queue.is_quorum:
        return count
    if has_other_holders:
        return None
    return min(count, 1) if queue.arguments.get("x-single-active-consumer") else count


@dataclass(frozen=True)
class History:
    """What had happened on RabbitMQ when the brokers came to differ."""

    script: Script
    step: Step
    # For each queue, the bodies that have been requeued to it.
    requeued: dict[str, set[bytes]]


def excuse(mismatch: Mismatch, history: History) -> str | None:
    """Names the deliberate difference that `mismatch` shows, if it shows one."""
    rules = {
        "quorum requeue order": _is_requeue_order,
        "delivery count of a dead letter": _is_inherited_count,
        "commit to a full quorum queue": _is_refused_commit,
        "commit to a deleted queue": _is_commit_to_deleted_queue,
    }
    return next((name for name, applies in rules.items() if applies(mismatch, history)), None)


def _is_requeue_order(mismatch: Mismatch, history: History) -> bool:
    """A quorum queue has taken a requeued message first on one side, and another on the other."""
    rabbitmq, leveret = mismatch.rabbitmq, mismatch.leveret
    for queue in history.script.queues:
        requeued = history.requeued.get(queue.name, set())
        if not (queue.is_quorum and requeued and mismatch.is_about(queue)):
            continue
        if mismatch.source == "counts":
            # Which message is dropped decides how many must be.
            is_by_size = "x-max-length-bytes" in queue.arguments
            return is_by_size and mismatch.keys == ["message_count"]
        bodies = {rabbitmq.get("body"), leveret.get("body")}
        return len(bodies - {None}) == 2 and bool(bodies & requeued)
    return False


def _is_inherited_count(mismatch: Mismatch, history: History) -> bool:
    """A dead letter has come back to a quorum queue, and RabbitMQ counts its earlier deliveries."""
    sources = [queue for queue in history.script.queues if mismatch.is_about(queue)]
    return (
        any(queue.is_quorum for queue in sources)
        and "header x-death" in mismatch.rabbitmq
        and set(mismatch.keys) == {"redelivered", "header x-delivery-count"}
        and not mismatch.leveret["redelivered"]
    )


def _is_refused_commit(mismatch: Mismatch, history: History) -> bool:
    can_refuse = any(
        queue.is_quorum and queue.arguments.get("x-overflow") == "reject-publish"
        for queue in history.script.queues
    )
    is_refused = "partial tx completion" in mismatch.leveret.get("reply_text", "")
    return can_refuse and is_refused and mismatch.rabbitmq["method"] == "Tx.CommitOk"


def _is_commit_to_deleted_queue(mismatch: Mismatch, history: History) -> bool:
    return history.step.method == "Tx.Commit" and mismatch.rabbitmq.get("reply_code") == 506
