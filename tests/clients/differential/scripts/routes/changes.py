"""How a route that changes something is tried.

Each request starts from a state that the administrator has prepared, and is followed by a look at
what it did, since a refusal must also have changed nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...actions.api import Prepare, Request
from ...actions.case import Case
from ...actions.messages import Count
from ...names import PREFIX
from ...script import Action, Dice, Script, Table
from .paths import Values, paths
from .scene import (
    CALLERS,
    FOREIGN,
    LEFTOVERS,
    OWN,
    SetScene,
    login_of,
)

NEW = f"{PREFIX}new"
TAGGED_ADMINISTRATOR = login_of("administrator")
BROKEN_BODIES = {"no body": "", "not JSON": "{", "a list": "[]"}


def _script(actions: list[Action], scene: SetScene, must_run_alone: bool = False) -> Script:
    leftovers = [*LEFTOVERS, f"/vhosts/{NEW}", f"/users/{NEW}"]
    return Script(
        [scene, *actions], leftovers, has_independent_actions=True, must_run_alone=must_run_alone
    )


def _odd_bodies(body: Table | None, others: list[Table]) -> Iterator[tuple[str, Any]]:
    """Each with what is odd about it."""
    if body is None:
        return
    yield from BROKEN_BODIES.items()
    for missing in body:
        yield f"no {missing}", {key: value for key, value in body.items() if key != missing}
    for change in others:
        yield ", ".join(f"{key}={value!r}" for key, value in change.items()), body | change


@dataclass(frozen=True)
class Resource:
    """Something that PUT makes and DELETE removes."""

    route: str
    body: Table
    # Changes to the body, to try as well.
    others: list[Table] = field(default_factory=list)
    values: Values = field(default_factory=dict)
    # Where it can be seen, if not at its own path: how many segments to leave off the end.
    shown_above: int = 0

    def script(self, dice: Dice) -> Script:
        targets = paths(self.route, {":name": ["new"]} | self.values)
        actions: list[Action] = []
        for path in targets:
            for method in ("PUT", "DELETE"):
                request = Request(method, path, self.body if method == "PUT" else None)
                for caller in CALLERS:
                    # Whoever may change things meets both states, and the others one of them.
                    is_strong = caller == TAGGED_ADMINISTRATOR
                    for exists in (False, True) if is_strong else (dice.chance(0.5),):
                        actions += self._case(replace(request, login=caller), exists)
        for oddity, body in _odd_bodies(self.body, self.others):
            request = Request("PUT", targets[0], body, TAGGED_ADMINISTRATOR, oddity=oddity)
            actions += self._case(request, exists=False) + self._case(request, exists=True)
        return _script(actions, SetScene())

    def _case(self, request: Request, exists: bool) -> list[Action]:
        reset: list[Action] = [Prepare("DELETE", request.path)]
        if exists:
            reset.append(Prepare("PUT", request.path, self.body))
        shown_at = request.path.rsplit("/", self.shown_above)[0]
        look = Request("GET", f"{shown_at}?disable_stats=true", route=self.route)
        return [Case(reset, replace(request, route=self.route), look)]


@dataclass(frozen=True)
class Operation:
    """Any other change. In `before` and `after`, `:vhost` is the vhost of the request."""

    method: str
    route: str
    body: Table | None = None
    others: list[Table] = field(default_factory=list)
    values: Values = field(default_factory=dict)
    before: list[Action] = field(default_factory=list)
    after: Action | None = None
    queue_types: tuple[str, ...] = ("classic",)
    must_run_alone: bool = False

    def script(self, dice: Dice) -> Script:
        targets = paths(self.route, {":queue": [*self.queue_types, "missing"]} | self.values)
        first = Request(self.method, targets[0], self.body, TAGGED_ADMINISTRATOR, route=self.route)
        requests = [replace(first, path=path, login=who) for path in targets for who in CALLERS]
        for oddity, body in _odd_bodies(self.body, self.others):
            requests.append(replace(first, body=body, oddity=oddity))
        actions: list[Action] = [self._case(request) for request in requests]
        return _script(actions, SetScene(self.queue_types), self.must_run_alone)

    def _case(self, request: Request) -> Action:
        vhost = FOREIGN if FOREIGN in request.path else OWN

        def in_vhost(action: Any) -> Any:
            if isinstance(action, Count):
                return replace(action, vhost=vhost)
            if isinstance(action, Request | Prepare):
                return replace(action, path=action.path.replace(":vhost", vhost))
            return action

        return Case(list(map(in_vhost, self.before)), request, in_vhost(self.after))
