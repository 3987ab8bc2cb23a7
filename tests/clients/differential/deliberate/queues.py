"""Where policies work in another way."""

from ..actions.api import Request
from ..actions.messages import Count
from ..matching import ABSENT
from ..script import Table
from .evidence import Allowance, Evidence

# Ends the name of a policy that differs from another in nothing else.
TWIN = "-twin"


def adapt_definition(definition: Table, apply_to: str | None, may_reach_quorum: bool) -> Table:
    """A policy's definition, or a queue's arguments, in a form that both brokers take alike."""
    if may_reach_quorum and definition.get("overflow") == "reject-publish-dlx":
        # RabbitMQ's quorum queues take this for drop-head.
        definition = definition | {"overflow": "reject-publish"}
    if apply_to == "classic_queues":
        # Leveret has one queue implementation, so a policy that names the type can use these.
        extensions = ("delivery-limit", "dead-letter-strategy")
        definition = {key: value for key, value in definition.items() if key not in extensions}
        definition = definition or {"max-length": 3}
    return definition


def _is_tie(evidence: Evidence) -> bool:
    mismatch = evidence.mismatch
    is_policy = mismatch.field in ("policy", "operator_policy")
    return is_policy and mismatch.leveret == f"{mismatch.rabbitmq}{TWIN}"


def _is_backlog_kept(evidence: Evidence) -> bool:
    """A policy has changed, and a classic queue of RabbitMQ's has dropped its head just once."""
    if not isinstance(evidence.action, Count):
        return False
    change = next(action for action in reversed(evidence.played) if not action.is_repeatable)
    if not (isinstance(change, Request) and "policies/" in change.path):
        return False
    rabbitmq, leveret = evidence.rabbitmq["counts"], evidence.leveret["counts"]
    # The sinks differ by what RabbitMQ has dead-lettered.
    queues = [name for name in rabbitmq if not name.startswith("sink")]
    surplus = [(leveret[name] or 0) - (rabbitmq[name] or 0) for name in queues]
    return min(surplus, default=0) >= 0 and any(surplus) and "reject-publish" in evidence.story


def _is_one_more_segment(evidence: Evidence) -> bool:
    """Leveret keeps at least a stream's size limit, and RabbitMQ at most."""
    mismatch = evidence.mismatch
    return mismatch.field == "retained" and mismatch.leveret[1:] == mismatch.rabbitmq


def _is_operator_policy_for_nothing(evidence: Evidence) -> bool:
    """Without `apply-to` it applies to nothing, which Leveret writes as `exchanges`."""
    mismatch = evidence.mismatch
    is_filled_in = mismatch.rabbitmq is ABSENT and mismatch.leveret == "exchanges"
    return mismatch.path[-2:] == ("value", "apply-to") and is_filled_in


ALLOWANCES = [
    Allowance("an operator policy without apply-to", _is_operator_policy_for_nothing),
    Allowance("a stream's size limit", _is_one_more_segment),
    Allowance("policies of equal priority", _is_tie),
    Allowance("a lower limit with reject-publish", _is_backlog_kept, ends_script=True),
]
