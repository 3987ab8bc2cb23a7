"""What a script of actions is made of."""

import abc
import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .matching import Mismatch, mismatches
from .side import Side

T = TypeVar("T")
Table = dict[str, Any]


class Action(abc.ABC):
    @abc.abstractmethod
    def play(self, side: Side) -> Any:
        """Returns what there is to compare, in JSON's types."""

    @property
    def is_repeatable(self) -> bool:
        """Whether it changes nothing, so that it can be played until the brokers agree."""
        return False

    @property
    def label(self) -> str:
        """Groups the differences in a report."""
        return type(self).__name__

    def compare(self, rabbitmq: Any, leveret: Any) -> Iterable[Mismatch]:
        return mismatches(rabbitmq, leveret)

    def ends_script(self, answer: Any) -> bool:
        """Whether, after this answer from RabbitMQ, what follows has no one right outcome."""
        return False


@dataclass(frozen=True)
class Script:
    actions: list[Action]
    # The paths to DELETE afterwards.
    leftovers: list[str] = field(default_factory=list)
    # Definitions to import before that, if something would stand in the way.
    last_import: Table | None = None
    # Whether each action finds the same state whatever came of the earlier ones.
    has_independent_actions: bool = False
    # Whether it looks at the scene that a run shares, and makes nothing of its own.
    reads_shared_scene: bool = False
    # Whether it would disturb the scripts beside it.
    must_run_alone: bool = False


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def some(self, choices: Iterable[T], least: int, most: int) -> list[T]:
        pool = list(choices)
        return self.sample(pool, min(len(pool), self.randint(least, most)))

    def table(self, values_of: dict[str, list[Any]], least: int, most: int) -> Table:
        """Some of the keys, each with one of its values."""
        return {key: self.choice(values_of[key]) for key in self.some(values_of, least, most)}
