"""A request together with its preparation and its effect."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..matching import Mismatch
from ..script import Action, Table
from ..side import Side
from .api import Request


@dataclass(frozen=True)
class Case(Action):
    before: list[Action]
    request: Request
    # Shows what the request did.
    after: Action | None

    @property
    def label(self) -> str:
        return self.request.label

    def play(self, side: Side) -> Table:
        for action in self.before:
            action.play(side)
        answer = self.request.play(side)
        return answer | {"effect": self.after.play(side) if self.after else None}

    def compare(self, rabbitmq: Table, leveret: Table) -> Iterable[Mismatch]:
        found = list(self.request.compare(rabbitmq | {"effect": None}, leveret | {"effect": None}))
        are_alike = (rabbitmq["status"] < 400) == (leveret["status"] < 400)
        # A request that has crashed RabbitMQ's handler may have done half of its work.
        if self.after and are_alike and rabbitmq["status"] != 500:
            effects = self.after.compare(rabbitmq["effect"], leveret["effect"])
            found += [replace(effect, path=("effect", *effect.path)) for effect in effects]
        return found

    def __str__(self) -> str:
        steps = [*self.before, self.request, self.after]
        return "\n    ".join(str(step) for step in steps if step)
