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
QUORUM_NORMAL_PRIORITY = 4


def adapt(steps: list[Step], queues: list[Queue]) -> list[Step]:
    """The steps, in a form that both brokers are meant to answer alike."""
    expiring = [step for step in steps if _is_expiring(step)]

    def drops_messages(queue: Queue) -> bool:
        has_expiry = queue.arguments.get("x-message-ttl") == 0
        return queue.is_limited or has_expiry or any(step.may_reach(queue) for step in expiring)

    # Priorities decide which message such a queue drops, which shows only indirectly.
    unprioritised = [queue for queue in queues if queue.is_quorum and drops_messages(queue)]
    # Each priority expires from its own front, where RabbitMQ looks only at the queue's.
    unexpiring = [queue for queue in queues if "x-max-priority" in queue.arguments]
    # In a burst, a millisecond decides whether the limit or the expiry comes first.
    unexpiring += [queue for queue in queues if queue.is_quorum and queue.is_limited]

    def adapt_publish(step: Step) -> Step:
        if step.is_faulty:
            # With a missing or internal exchange as well, either error could win.
            return replace(step, fields=step.fields | {"exchange": ""})
        properties = dict(step.properties or {})
        if step in expiring and any(map(step.may_reach, unexpiring)):
            del properties["expiration"]
        if _is_high_priority(step) and any(map(step.may_reach, unprioritised)):
            properties["priority"] = QUORUM_NORMAL_PRIORITY
        return replace(step, properties=properties)

    return [adapt_publish(step) if step.body else step for step in steps if _is_comparable(step)]


def _is_expiring(step: Step) -> bool:
    return (step.properties or {}).get("expiration") == "0"


def _is_high_priority(publish: Step) -> bool:
    return (publish.properties or {}).get("priority", 0) > QUORUM_NORMAL_PRIORITY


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


def normalise_commit(events: list[Table]) -> None:
    """Leveret's `tx.commit-ok` waits for the disk, and the deliveries that it frees do not."""
    events.sort(key=lambda event: event["method"] == "Basic.Deliver")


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
    played: list[Step]
    # For each queue, the bodies that have been requeued to it.
    requeued: dict[str, set[bytes]]
    # Bodies that one method settled, though they did not all go to one consumer.
    settled_together: list[set[bytes]]
    # Queues of which one channel has held deliveries from both before and after a deletion.
    held_twice: set[str]

    def is_from_quorum_queue(self, mismatch: Mismatch) -> bool:
        return any(queue.is_quorum and mismatch.is_about(queue) for queue in self.script.queues)


def excuse(mismatch: Mismatch, history: History) -> str | None:
    """Names the deliberate difference that `mismatch` shows, if it shows one."""
    rules = {
        "quorum requeue order": _is_requeue_order,
        "quorum priority turns": _is_priority_turn,
        "order of dead letters rejected together": _is_rejection_order,
        "delivery count of a dead letter": _is_inherited_count,
        "expired messages in a quorum queue's count": _is_expired_count,
        "settlement for a deleted queue": _is_settlement_for_namesake,
        "commit to a full quorum queue": _is_refused_commit,
        "commit to a deleted queue": _is_commit_to_deleted_queue,
    }
    return next((name for name, applies in rules.items() if applies(mismatch, history)), None)


def _is_requeue_order(mismatch: Mismatch, history: History) -> bool:
    """A quorum queue has taken a requeued message first on one side, and another on the other."""
    for queue in history.script.queues:
        requeued = history.requeued.get(queue.name, set())
        if not (queue.is_quorum and requeued and mismatch.is_about(queue)):
            continue
        if mismatch.source == "counts":
            # Which message is dropped decides how many must be.
            is_by_size = "x-max-length-bytes" in queue.arguments
            return is_by_size and mismatch.keys == ["message_count"]
        return not requeued.isdisjoint(mismatch.bodies)
    return False


def _is_priority_turn(mismatch: Mismatch, history: History) -> bool:
    """In normal priority's turn, RabbitMQ has served a high-priority message for being older."""
    if not (mismatch.bodies and history.is_from_quorum_queue(mismatch)):
        return False
    high, normal = map(history.script.publish_of, mismatch.bodies)
    # A transaction's messages, and dead letters that come back, arrive later than they were sent.
    may_be_older = (
        history.played.index(high) < history.played.index(normal)
        or normal.channel == "tx"
        or "header x-death" in mismatch.leveret
    )
    return may_be_older and _is_high_priority(high) and not _is_high_priority(normal)


def _is_rejection_order(mismatch: Mismatch, history: History) -> bool:
    """RabbitMQ sorts what is rejected together by consumer, and Leveret by delivery tag."""
    are_dead = "header x-death" in mismatch.rabbitmq and "header x-death" in mismatch.leveret
    bodies = set(mismatch.bodies)
    return are_dead and bool(bodies) and any(bodies <= both for both in history.settled_together)


def _is_inherited_count(mismatch: Mismatch, history: History) -> bool:
    """A dead letter has come back to a quorum queue, and RabbitMQ counts its earlier deliveries."""
    return (
        history.is_from_quorum_queue(mismatch)
        and "header x-death" in mismatch.rabbitmq
        and set(mismatch.keys) == {"redelivered", "header x-delivery-count"}
        and not mismatch.leveret["redelivered"]
    )


def _is_expired_count(mismatch: Mismatch, history: History) -> bool:
    """A quorum queue's `basic.get-ok` on RabbitMQ counts what has expired behind its message."""
    return (
        mismatch.rabbitmq["method"] == "Basic.GetOk"
        and mismatch.is_higher_count_on_rabbitmq
        and history.is_from_quorum_queue(mismatch)
        and any(map(_is_expiring, history.played))
    )


def _is_refused_commit(mismatch: Mismatch, history: History) -> bool:
    """Leveret has refused a commit for a full quorum queue, and RabbitMQ has let it through."""
    refusing = [
        queue
        for queue in history.script.queues
        if queue.is_quorum and queue.arguments.get("x-overflow") == "reject-publish"
    ]
    if not refusing or history.played[-1].method != "Tx.Commit":
        return False
    if mismatch.source == "counts":
        # Another queue has made RabbitMQ refuse it too.
        return mismatch.is_higher_count_on_rabbitmq and any(map(mismatch.is_about, refusing))
    is_refused = "partial tx completion" in mismatch.leveret.get("reply_text", "")
    return is_refused and mismatch.rabbitmq["method"] == "Tx.CommitOk"


def _is_settlement_for_namesake(mismatch: Mismatch, history: History) -> bool:
    """RabbitMQ applies a settlement for a deleted queue to a message of its successor."""
    is_missing_message = "method" in mismatch.keys or "message_count" in mismatch.keys
    queues = [queue for queue in history.script.queues if queue.name in history.held_twice]
    return is_missing_message and any(map(mismatch.is_about, queues))


def _is_commit_to_deleted_queue(mismatch: Mismatch, history: History) -> bool:
    """RabbitMQ has failed a commit, and a queue may have gone since one of its publishes."""
    *earlier, commit = history.played
    is_refused = "partial tx completion" in mismatch.rabbitmq.get("reply_text", "")
    if commit.method != "Tx.Commit" or not (is_refused or mismatch.source == "connection"):
        return False
    pending: list[Step] = []
    is_target_gone = False
    for step in earlier:
        if step.channel == commit.channel and step.method.startswith("Tx."):
            pending, is_target_gone = [], False
        elif step.channel == commit.channel and step.body:
            pending.append(step)
        elif step.queue and (step.method == "Queue.Delete" or step.queue.auto_delete):
            is_target_gone |= any(publish.may_reach(step.queue) for publish in pending)
    return is_target_gone
