"""Where policies work in another way."""

from ..actions.api import Request
from ..actions.messages import Count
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
    surplus = [leveret[name] - rabbitmq[name] for name in rabbitmq if not name.startswith("sink")]
    return (
        min(surplus, default=0) >= 0 and any(surplus) and "reject-publish" in str(evidence.played)
    )


ALLOWANCES = [
    Allowance("policies of equal priority", _is_tie),
    Allowance("a lower limit with reject-publish", _is_backlog_kept, ends_script=True),
]
