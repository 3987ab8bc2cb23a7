"""What a script found, and how a run's findings are printed."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field

from .names import shorten

LONGEST_VALUE = 600


@dataclass(frozen=True)
class Difference:
    # What was played, up to the step that showed it.
    steps: Sequence[object]
    # The same for all differences of one sort.
    summary: str
    rabbitmq: str
    leveret: str
    # The deliberate difference that this is, if it is one.
    excuse: str | None = None

    @property
    def is_failure(self) -> bool:
        return self.summary.startswith("failure")


@dataclass(frozen=True)
class Result:
    differences: list[Difference]
    # What differed at first, and did not when the script was played more slowly.
    passing: list[Difference] = field(default_factory=list)


class Report:
    """Prints the first examples of each difference as they come, and the totals at the end."""

    def __init__(self, examples: int) -> None:
        self._examples = examples
        self._played: collections.Counter[str] = collections.Counter()
        self._different: dict[str, list[int]] = collections.defaultdict(list)
        self._excused: dict[str, list[int]] = collections.defaultdict(list)
        self._passing: dict[str, list[int]] = collections.defaultdict(list)
        self.different_scripts = 0

    def add(self, kind: str, seed: int, result: Result) -> None:
        self._played[kind] += 1
        unexcused = {found.summary: found for found in result.differences if not found.excuse}
        self.different_scripts += bool(unexcused)
        for summary, difference in unexcused.items():
            seeds = self._different[f"{kind}: {summary}"]
            seeds.append(seed)
            if len(seeds) <= self._examples:
                _show(kind, seed, difference)
        for excuse in {found.excuse for found in result.differences if found.excuse}:
            self._excused[f"{kind}: {excuse}"].append(seed)
        if result.passing:
            self._passing[f"{kind}: {result.passing[0].summary}"].append(seed)

    def finish(self, seconds: float) -> None:
        kinds = ", ".join(f"{count} {kind}" for kind, count in self._played.most_common())
        total = self._played.total()
        print(f"{total} scripts ({kinds}) in {seconds:.0f} s, {self.different_scripts} differ")
        _tabulate(self._different)
        if self._excused:
            print("These met a deliberate difference:")
            _tabulate(self._excused)
        if self._passing:
            print("These agreed only when played again slowly:")
            _tabulate(self._passing)


def _show(kind: str, seed: int, difference: Difference) -> None:
    print(f"--kind {kind} --seed {seed}: {shorten(difference.summary)}")
    for step in difference.steps:
        print(f"    {shorten(step)}")
    print(f"  RabbitMQ {shorten(difference.rabbitmq)[:LONGEST_VALUE]}")
    print(f"  Leveret  {shorten(difference.leveret)[:LONGEST_VALUE]}\n", flush=True)


def _tabulate(seeds_of: dict[str, list[int]]) -> None:
    for summary, seeds in sorted(seeds_of.items(), key=lambda item: -len(item[1])):
        print(f"{len(seeds):5}  {shorten(summary)}  (seeds {', '.join(map(str, seeds[:5]))})")
