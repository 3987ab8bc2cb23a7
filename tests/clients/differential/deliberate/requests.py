"""Routes that Leveret does not serve, and requests that it answers with another status."""

import re

from .evidence import Allowance, Evidence

# Erlang's memory and settings, the sessions of AMQP 1.0, and the members of a Raft group.
UNSERVED = re.compile(
    r"/nodes/[^/]+/memory|/config/effective|/connections/[^/]+/sessions"
    r"|/queues/quorum/"
)
# The oddities that Leveret reads in their one plain sense.
LENIENT = re.compile(
    r"no (properties|payload_encoding|encoding)|properties=\[\]|(priority|value)='\d+'"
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
    Allowance("input that only Leveret accepts", _is_lenient, ends_script=True),
    Allowance("an exclusive queue over HTTP", _is_exclusive_queue, ends_script=True),
    Allowance("the properties_key of a binding with arguments", _is_hash_of_arguments),
    Allowance("routes for Erlang, clusters and other protocols", _is_unserved),
    Allowance("a refusal in place of status 500", _is_crash),
]
