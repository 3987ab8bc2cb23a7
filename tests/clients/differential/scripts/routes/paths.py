"""Turns a route into paths: to the caller's own objects, to foreign ones, and to missing ones."""

import itertools

from .scene import (
    FOREIGN,
    FOREIGN_CONNECTION,
    MISSING,
    MISSING_NODE,
    NODE,
    OWN,
    OWN_CONNECTION,
    OWNER,
    QUEUE_TYPES,
    STRANGER,
)

Values = dict[str, list[str]]

VALUES: Values = {
    ":vhost": [OWN, FOREIGN, MISSING],
    ":user": [OWNER.user, STRANGER.user, MISSING],
    ":node": [NODE, MISSING_NODE],
    ":connection": [OWN_CONNECTION, FOREIGN_CONNECTION, MISSING],
    ":channel": [f"{OWN_CONNECTION} (1)", f"{FOREIGN_CONNECTION} (1)", MISSING],
    ":exchange": ["x", "amq.default", "missing"],
    ":source": ["x", "missing"],
    ":queue": [*QUEUE_TYPES, "exclusive", "missing"],
    ":name": ["p", "missing"],
}


def paths(route: str, values: Values) -> list[str]:
    """Every combination of values for the route's variables. `values` replaces the usual ones."""
    choices = [(VALUES | values).get(segment, [segment]) for segment in route.split("/")]
    return ["/".join(segments) for segments in itertools.product(*choices)]
