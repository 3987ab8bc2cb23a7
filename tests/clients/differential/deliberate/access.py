"""Where Leveret asks for more rights than RabbitMQ, or reads users and limits in another way."""

import re

from ..actions.access import Attempt
from ..actions.api import Request
from ..matching import ABSENT, ITEM
from ..script import Table
from .evidence import Allowance, Evidence

# What a policymaker may change on RabbitMQ, and only an administrator on Leveret.
BINDING_SETTINGS = re.compile(r"/global-parameters/|/parameters/(vhost-limits|operator_policy)/")
HASHING_MODULES = {f"rabbit_password_hashing_{name}" for name in ("sha256", "sha512", "md5")}


def _is_administrator(evidence: Evidence) -> bool:
    login = evidence.request.login
    return login is not None and "administrator" in login.user


def _is_setting_by_policymaker(evidence: Evidence) -> bool:
    request = evidence.request
    is_change = request.method in ("PUT", "DELETE") and bool(BINDING_SETTINGS.match(request.path))
    return is_change and evidence.statuses[1] == 401 and not _is_administrator(evidence)


def _is_limit_of_another_user(evidence: Evidence) -> bool:
    request = evidence.request
    if not (request.is_repeatable and request.path.startswith("/user-limits") and request.login):
        return False
    mismatch = evidence.mismatch
    is_refused = evidence.statuses[1] == 401 and not request.path.endswith(request.login.user)
    is_left_out = (
        mismatch.path == ("body", ITEM)
        and mismatch.leveret is ABSENT
        and mismatch.rabbitmq["user"] != request.login.user
    )
    return (is_refused or is_left_out) and not _is_administrator(evidence)


def _is_negative_limit(evidence: Evidence) -> bool:
    """RabbitMQ lists a limit of -1, alone or as all that an entry holds."""
    mismatch = evidence.mismatch
    limits = {mismatch.field: mismatch.rabbitmq}
    if isinstance(mismatch.rabbitmq, dict):
        limits = mismatch.rabbitmq.get("value", mismatch.rabbitmq)
    names = ("max-queues", "max-connections", "max-channels")
    return (
        mismatch.leveret is ABSENT
        and isinstance(limits, dict)
        and bool(limits)
        and all(name in names and value == -1 for name, value in limits.items())
    )


def _is_empty_set_of_limits(evidence: Evidence) -> bool:
    is_empty = evidence.request.label == "PUT /parameters/vhost-limits/:vhost/limits (value={})"
    return is_empty and evidence.mismatch.path == ("effect", "status")


def _users_in(request: Request) -> list[Table]:
    """The users in a PUT or in a definitions file."""
    if not isinstance(request.body, dict):
        return []
    if request.method == "PUT" and request.path.startswith("/users/"):
        return [request.body]
    return list(request.body.get("users", [])) if request.path == "/definitions" else []


def _is_unknown_hashing(evidence: Evidence) -> bool:
    named = [
        user["hashing_algorithm"]
        for user in _users_in(evidence.request)
        if "hashing_algorithm" in user
    ]
    return evidence.only_leveret_refuses and not HASHING_MODULES.issuperset(named)


def _is_chosen_hashing(evidence: Evidence) -> bool:
    """RabbitMQ ignores `hashing_algorithm` beside a `password`."""
    mismatch = evidence.mismatch
    modules = ("rabbit_password_hashing_sha256", "rabbit_password_hashing_sha512")
    is_asked_for = re.search(
        rf'"password": "[^"]*", "hashing_algorithm": "{modules[1]}"', evidence.story
    )
    return (mismatch.rabbitmq, mismatch.leveret) == modules and bool(is_asked_for)


def _is_limit_without_password(evidence: Evidence) -> bool:
    """RabbitMQ ignores the `limits` of an existing user that comes without password or hash."""
    changes = (action for action in reversed(evidence.played) if isinstance(action, Request))
    user = next((user for change in changes for user in _users_in(change)), {})
    is_ignored = "limits" in user and not user.keys() & {"password", "password_hash"}
    return is_ignored and evidence.mismatch.path[-2:-1] == ("limits",)


def _is_bulk_deletion_of_protected_user(evidence: Evidence) -> bool:
    is_bulk = evidence.request.path == "/users/bulk-delete" and evidence.only_leveret_refuses
    return is_bulk and "Protected" in evidence.leveret["body"]["reason"]


def _is_bad_property_without_right(evidence: Evidence) -> bool:
    action, mismatch = evidence.action, evidence.mismatch
    is_faulty = isinstance(action, Attempt) and "user_id" in action.call.properties
    return is_faulty and (mismatch.rabbitmq, mismatch.leveret) == (403, 406)


ALLOWANCES = [
    Allowance("settings that only an administrator changes", _is_setting_by_policymaker),
    Allowance("the limits of other users", _is_limit_of_another_user),
    Allowance("a negative limit", _is_negative_limit),
    Allowance("an empty set of limits", _is_empty_set_of_limits),
    Allowance("limits without a password", _is_limit_without_password, ends_script=True),
    Allowance("an unknown hashing algorithm", _is_unknown_hashing, ends_script=True),
    Allowance("a hashing algorithm for a new password", _is_chosen_hashing),
    Allowance(
        "bulk deletion of a protected user", _is_bulk_deletion_of_protected_user, ends_script=True
    ),
    Allowance("bad properties from a user without the right", _is_bad_property_without_right),
]
