"""Where policies work in another way."""

import itertools

from ..actions.api import Request
from ..actions.messages import Count, Publish, Take
from ..matching import ABSENT
from ..script import Action, Table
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
    names = {str(name).removesuffix(TWIN) for name in (mismatch.rabbitmq, mismatch.leveret)}
    return is_policy and len(names) == 1


def _is_policy_change(action: Action) -> bool:
    return isinstance(action, Request) and "policies/" in action.path and not action.is_repeatable


def _keeps_more(evidence: Evidence) -> bool:
    """Leveret's queues have all that RabbitMQ's have, and more."""
    if isinstance(evidence.action, Take):
        return set(evidence.mismatch.rabbitmq) < set(evidence.mismatch.leveret)
    if not isinstance(evidence.action, Count):
        return False
    rabbitmq, leveret = evidence.rabbitmq["counts"], evidence.leveret["counts"]
    # The sinks differ by what RabbitMQ has dead-lettered.
    queues = [name for name in rabbitmq if not name.startswith("sink")]
    surplus = [(leveret[name] or 0) - (rabbitmq[name] or 0) for name in queues]
    return min(surplus, default=0) >= 0 and any(surplus)


def _is_backlog_kept(evidence: Evidence) -> bool:
    """RabbitMQ's classic queues apply a policy's new length before its new overflow."""
    changes = [action for action in evidence.played if not action.is_repeatable]
    is_new_policy = bool(changes) and _is_policy_change(changes[-1])
    return is_new_policy and _keeps_more(evidence) and "reject-publish" in evidence.story


def _is_lifted_ttl(evidence: Evidence) -> bool:
    """A message was to expire on reaching the front, and a later policy has spared it."""
    if not _keeps_more(evidence):
        return False
    changes = [str(action) for action in evidence.played if _is_policy_change(action)]
    return any('"message-ttl": 0' in change for change in changes[:-1])


def _is_lifted_retention(evidence: Evidence) -> bool:
    """A stream's limit was raised before Leveret had written the segments that it would drop."""
    later = itertools.dropwhile(lambda action: not isinstance(action, Publish), evidence.played)
    return evidence.mismatch.field == "retained" and any(map(_is_policy_change, later))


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
    Allowance("a stream's limit that is raised", _is_lifted_retention),
    Allowance("a time to live that is raised", _is_lifted_ttl, ends_script=True),
    Allowance("policies of equal priority", _is_tie),
    Allowance("a lower limit with reject-publish", _is_backlog_kept, ends_script=True),
]
