"""Routes that Leveret does not serve, and requests that it answers with another status."""

import re

from ..matching import ABSENT, ITEM
from ..names import PREFIX
from .evidence import Allowance, Evidence

# Erlang's memory and settings, the sessions of AMQP 1.0, the members of a Raft group, and the
# login of RabbitMQ's own console.
UNSERVED = re.compile(
    r"/nodes/[^/]+/memory|/config/effective|/connections/[^/]+/sessions"
    r"|/queues/quorum/|/login$"
)
# The oddities that Leveret reads in their one plain sense.
LENIENT = re.compile(
    r"no (properties|payload_encoding|encoding)|properties=\[\]|durable=None|(priority|value)='\d+'"
    r"|\w+ with arguments=None|exchanges without type"
    r"|policies with (apply-to=None|priority=None|priority='1')"
    r"|queue-master-locator=.*|consumer-timeout=\d+"
)


def _is_unserved(evidence: Evidence) -> bool:
    is_not_found = evidence.leveret["status"] == 404 if evidence.request.method else False
    return is_not_found and bool(UNSERVED.match(evidence.request.path))


def _is_crash(evidence: Evidence) -> bool:
    return evidence.both_refuse and evidence.statuses[0] == 500


def _is_lenient(evidence: Evidence) -> bool:
    return evidence.only_leveret_accepts and bool(LENIENT.fullmatch(evidence.request.oddity))


def _is_unusual_method(evidence: Evidence) -> bool:
    """HEAD works wherever GET does, and a route that serves nothing knows no method."""
    request = evidence.request
    if request.method == "HEAD":
        return evidence.statuses[0] == 405
    serves_nothing = request.path == "/no-such-route" or (
        request.method == "GET" and request.path.endswith("/deletion/protection")
    )
    return serves_nothing and evidence.statuses[1] in (404, 405)


def _is_answered_query(evidence: Evidence) -> bool:
    """RabbitMQ fails at these queries, for a caller who may have the same list without them."""
    path = evidence.request.path
    is_channels = path.startswith("/channels") and "?disable_stats=true" in path
    return evidence.only_leveret_accepts and (
        is_channels or path.startswith("/vhosts?page=1&name=")
    )


def _is_missing_vhost(evidence: Evidence) -> bool:
    path = evidence.request.path
    is_list = "bindings" in path or path.startswith("/definitions/")
    is_missing = path.split("/")[2:3] == [f"{PREFIX}missing"]
    return is_list and is_missing and evidence.statuses in ((200, 404), (400, 404))


def _is_binding_of_missing_queue(evidence: Evidence) -> bool:
    mismatch = evidence.mismatch
    is_invented = mismatch.leveret is ABSENT and mismatch.field == ITEM
    return is_invented and evidence.request.path.endswith("/missing/bindings")


def _is_publish_without_right(evidence: Evidence) -> bool:
    return evidence.request.path.endswith("/publish") and evidence.statuses == (400, 401)


def _is_page(evidence: Evidence) -> bool:
    """RabbitMQ ignores `page` for a vhost's connections and channels."""
    is_asked_for = re.fullmatch(r"/vhosts/[^/]+/\w+\?page=1", evidence.request.path)
    return bool(is_asked_for) and evidence.mismatch.path == ("body",)


def _is_exclusive_queue(evidence: Evidence) -> bool:
    """RabbitMQ lets `exclusive` decide a queue's type, and in a PUT also its life."""
    if evidence.request.label == "PUT /queues/:vhost/:name (exclusive=True)":
        return True
    mismatch = evidence.mismatch
    is_classic = mismatch.field == "x-queue-type" and mismatch.rabbitmq == "classic"
    return is_classic and '"exclusive": true' in evidence.story


def _is_hash_of_arguments(evidence: Evidence) -> bool:
    mismatch = evidence.mismatch
    if mismatch.field != "properties_key" or not isinstance(mismatch.leveret, str):
        return False
    keys = [key.rpartition("~")[0] for key in (mismatch.rabbitmq, mismatch.leveret)]
    return keys[0] == keys[1] != ""


ALLOWANCES = [
    Allowance("a method that a route does not have", _is_unusual_method),
    Allowance("queries that RabbitMQ fails at", _is_answered_query),
    Allowance("input that only Leveret accepts", _is_lenient, ends_script=True),
    Allowance("the bindings or definitions of a missing vhost", _is_missing_vhost),
    Allowance("the default binding of a missing queue", _is_binding_of_missing_queue),
    Allowance("a publish without the right", _is_publish_without_right),
    Allowance("a page of a vhost's connections", _is_page),
    Allowance("an exclusive queue over HTTP", _is_exclusive_queue, ends_script=True),
    Allowance("the properties_key of a binding with arguments", _is_hash_of_arguments),
    Allowance("routes that are not served", _is_unserved),
    Allowance("a refusal in place of status 500", _is_crash),
]
