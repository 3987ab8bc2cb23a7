"""What an allowance is, and what it may look at."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..actions.api import Request
from ..actions.case import Case
from ..matching import Mismatch
from ..script import Action

NO_REQUEST = Request("", "/")


@dataclass(frozen=True)
class Evidence:
    mismatch: Mismatch
    played: list[Action]
    # The whole answers to the last action.
    rabbitmq: Any
    leveret: Any

    @property
    def action(self) -> Action:
        return self.played[-1]

    @property
    def story(self) -> str:
        """All that has been played, as a report shows it."""
        return "\n".join(map(str, self.played))

    @property
    def request(self) -> Request:
        """The last action's request. It has no method if that action was something else."""
        if isinstance(self.action, Case):
            return self.action.request
        return self.action if isinstance(self.action, Request) else NO_REQUEST

    @property
    def statuses(self) -> tuple[int, int]:
        """RabbitMQ's HTTP status and Leveret's, if those are what differs. Otherwise zeros."""
        if self.request.method and self.mismatch.path == ("status",):
            return self.mismatch.rabbitmq, self.mismatch.leveret
        return 0, 0

    @property
    def only_leveret_accepts(self) -> bool:
        rabbitmq, leveret = self.statuses
        return rabbitmq in (400, 500) and leveret < 300

    @property
    def only_leveret_refuses(self) -> bool:
        rabbitmq, leveret = self.statuses
        return rabbitmq < 300 and 400 <= leveret < 500

    @property
    def both_refuse(self) -> bool:
        rabbitmq, leveret = self.statuses
        return rabbitmq >= 400 and 400 <= leveret < 500


@dataclass(frozen=True)
class Allowance:
    name: str
    applies: Callable[[Evidence], bool]
    # Whether the brokers' states have parted.
    ends_script: bool = False
