"""Plays a script of actions against both brokers, one action at a time."""

import http.client
import time
from dataclasses import dataclass, replace

from .broker import Brokers
from .deliberate import Allowance, Evidence, find_allowance
from .matching import Mismatch
from .report import Difference, Result
from .script import Action, Script
from .side import Names, Side


@dataclass(frozen=True)
class Patience:
    # RabbitMQ answers before a queue has taken up a policy, or has let a message expire.
    pause_seconds: float
    # How long a repeatable action is played until the brokers agree.
    agreement_seconds: float


BRISK = Patience(pause_seconds=0, agreement_seconds=0.2)
CAREFUL = Patience(pause_seconds=0.02, agreement_seconds=1.5)
POLL_SECONDS = 0.02

Findings = list[tuple[Mismatch, Allowance | None]]


@dataclass(frozen=True)
class Lockstep:
    brokers: Brokers
    # The names of the shared scene on each broker, if the run has one.
    scene: tuple[Names, Names] | None

    def check(self, script: Script, should_shrink: bool) -> Result:
        first = self._play(script, BRISK)
        if not _unexcused(first):
            return Result(first)
        second = self._play(script, CAREFUL)
        if _unexcused(second):
            if should_shrink and not script.has_independent_actions:
                second = self._shrink(script, second)
            return Result(second)
        # A lost connection or a missing reply is never a matter of timing.
        failures = [difference for difference in first if difference.is_failure]
        return Result(second + failures, passing=_unexcused(first))

    def _shrink(self, script: Script, found: list[Difference]) -> list[Difference]:
        """Leaves out each action without which the first difference still shows."""
        wanted = _unexcused(found)[0]
        actions = script.actions[: len(wanted.steps)]
        for length in (8, 1):
            # The first action makes the vhost, and the last one shows the difference.
            for start in reversed(range(1, len(actions) - length, length)):
                shorter = actions[:start] + actions[start + length :]
                again = self._play(replace(script, actions=shorter), BRISK)
                if any(difference.summary == wanted.summary for difference in again):
                    actions = shorter
                    found = again
        return found

    def _play(self, script: Script, patience: Patience) -> list[Difference]:
        names = self.scene if self.scene and script.reads_shared_scene else (Names(), Names())
        sides = [Side(*pair) for pair in zip(self.brokers, names, strict=True)]
        try:
            return _play_actions(sides, script, patience)
        finally:
            for side in sides:
                side.remove(script.leftovers, script.last_import)


def _play_actions(sides: list[Side], script: Script, patience: Patience) -> list[Difference]:
    differences: list[Difference] = []
    for count, action in enumerate(script.actions, 1):
        played = script.actions[:count]
        shown = [action] if script.has_independent_actions else played
        known = {difference.summary for difference in differences}
        try:
            findings, is_over = _play_action(sides, played, patience, known)
        except (OSError, http.client.HTTPException) as error:
            summary = f"failure in {action.label}: {error}"
            return [*differences, Difference(_lines(shown), summary, "", "")]
        for mismatch, allowance in findings:
            values = (repr(mismatch.rabbitmq), repr(mismatch.leveret))
            excuse = allowance.name if allowance else None
            differences.append(
                Difference(_lines(shown), _summary(action, mismatch), *values, excuse)
            )
            is_over |= allowance is None or allowance.ends_script
        if is_over and not script.has_independent_actions:
            break
        if not script.has_independent_actions:
            time.sleep(patience.pause_seconds)
    return differences


def _play_action(
    sides: list[Side], played: list[Action], patience: Patience, known: set[str]
) -> tuple[Findings, bool]:
    """Returns how the answers to the last action differ, and whether it ends the script."""
    action = played[-1]
    deadline = time.monotonic() + patience.agreement_seconds
    while True:
        rabbitmq, leveret = (action.play(side) for side in sides)
        findings: Findings = [
            (mismatch, find_allowance(Evidence(mismatch, played, rabbitmq, leveret)))
            for mismatch in action.compare(rabbitmq, leveret)
        ]
        is_worth_waiting = any(
            (allowance is None or allowance.ends_script) and _summary(action, mismatch) not in known
            for mismatch, allowance in findings
        )
        if not (is_worth_waiting and action.is_repeatable and time.monotonic() < deadline):
            return findings, action.ends_script(rabbitmq)
        time.sleep(POLL_SECONDS)


def _summary(action: Action, mismatch: Mismatch) -> str:
    return f"{action.label}: {mismatch}"


def _unexcused(differences: list[Difference]) -> list[Difference]:
    return [difference for difference in differences if not difference.excuse]


def _lines(actions: list[Action]) -> list[str]:
    return [str(action) for action in actions]
