"""The kinds of script, and their shares of a run."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .script import Script
from .scripts import definitions, logins, permissions, policies, retention, routes

# Scripts of single AMQP methods have a player of their own.
METHODS = "methods"
GENERATORS: dict[str, Callable[[int], Script]] = {
    "policies": policies.generate,
    "retention": retention.generate,
    "definitions": definitions.generate,
    "logins": logins.generate,
    "permissions": permissions.generate,
    "routes": routes.generate,
}
# With these, 2,000 scripts have one for every route.
SHARES = {
    METHODS: 7,
    "policies": 6,
    "retention": 1,
    "definitions": 3,
    "logins": 2,
    "permissions": 3,
    "routes": 2,
}


@dataclass(frozen=True)
class Job:
    kind: str
    seed: int

    @property
    def script(self) -> Script | None:
        return None if self.kind == METHODS else GENERATORS[self.kind](self.seed)


def jobs(kinds: list[str], first_seed: int, count: int) -> list[Job]:
    """The kinds take turns by their shares, and each counts its own seeds from `first_seed`."""
    seeds: dict[str, Iterator[int]] = {kind: itertools.count(first_seed) for kind in kinds}
    turns = [kind for turn in range(max(SHARES.values())) for kind in kinds if turn < SHARES[kind]]
    return [
        Job(kind, next(seeds[kind])) for kind in itertools.islice(itertools.cycle(turns), count)
    ]
