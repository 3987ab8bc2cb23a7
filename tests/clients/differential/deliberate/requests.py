"""Routes that Leveret does not serve, and requests that it answers with another status."""

import re

from .evidence import Allowance, Evidence

# Erlang's memory and settings, the sessions of AMQP 1.0, and the members of a Raft group.
UNSERVED = re.compile(
    r"/nodes/[^/]+/memory|/config/effective|/connections/[^/]+/sessions"
    r"|/queues/quorum/"
)


def _is_unserved(evidence: Evidence) -> bool:
    is_not_found = evidence.leveret["status"] == 404 if evidence.request.method else False
    return is_not_found and bool(UNSERVED.match(evidence.request.path))


def _is_crash(evidence: Evidence) -> bool:
    return evidence.both_refuse and evidence.statuses[0] == 500


ALLOWANCES = [
    Allowance("routes for Erlang, clusters and other protocols", _is_unserved),
    Allowance("a refusal in place of status 500", _is_crash),
]
