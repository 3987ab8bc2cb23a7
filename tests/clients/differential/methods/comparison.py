"""Plays one script against two brokers in lockstep, up to their first difference."""

import contextlib
import itertools
import time
from dataclasses import dataclass

from ..broker import Brokers
from ..names import PREFIX
from ..report import Difference, Result
from .deliberate import History, excuse
from .generator import generate
from .player import Outcome, Player
from .step import Mismatch, Script, Step, Table

# These move no message and remove no queue, so their reply is all there is to see.
INERT = {"Exchange.Declare", "Exchange.Bind", "Queue.Bind", "Queue.Declare"}


@dataclass(frozen=True)
class Patience:
    """How long to poll. Expiry runs on the broker's timers, which no round trip waits for."""

    # Rounds in which nothing may change before a step counts as finished.
    quiet_rounds: int
    pause_seconds: float
    agreement_seconds: float


BRISK = Patience(quiet_rounds=1, pause_seconds=0, agreement_seconds=0.1)
CAREFUL = Patience(quiet_rounds=3, pause_seconds=0.003, agreement_seconds=0.5)


def check(brokers: Brokers, seed: int) -> Result:
    script = generate(seed)
    first = _compare(brokers, script, BRISK)
    if first is None:
        return Result([])
    if first.excuse:
        return Result([first])
    second = _compare(brokers, script, CAREFUL)
    if second:
        return Result([second])
    # A lost connection or a missing reply is never a matter of timing.
    return Result([first]) if first.is_failure else Result([], passing=[first])


def _compare(brokers: Brokers, script: Script, patience: Patience) -> Difference | None:
    with contextlib.ExitStack() as cleanup:
        players: list[Player] = []
        for broker in brokers:
            players.append(Player(broker, script))
            cleanup.callback(_close, players[-1])
        a, b = players
        for count, step in enumerate(script.steps, 1):
            try:
                was_sent = a.play(step) | b.play(step)
                if was_sent and step.method not in INERT:
                    _settle(a, b, patience)
            except OSError as error:
                kind = f"failure in {step.method}: {error}"
                return Difference(script.steps[:count], kind, _show(a.outcome), _show(b.outcome))
            if found := _first_difference(a.outcome, b.outcome):
                sides = [f"[{found.source}] {_show(e)}" for e in (found.rabbitmq, found.leveret)]
                kind = _kind(script, step, str(found))
                played = script.steps[:count]
                history = History(script, played, a.requeued, a.settled_together, a.held_twice)
                allowed = excuse(found, history)
                return Difference(played, kind, sides[0], sides[1], allowed)
            if not a.is_connected:
                break
    return None


def _close(player: Player) -> None:
    with contextlib.suppress(OSError):
        player.close()


def _settle(a: Player, b: Player, patience: Patience) -> None:
    """Polls until both brokers are quiet and agree, or have had long enough to."""
    deadline = time.monotonic() + patience.agreement_seconds
    previous: list[Outcome] = []
    quiet_rounds = 0
    while True:
        a.observe()
        b.observe()
        current = [{key: list(events) for key, events in p.outcome.items()} for p in (a, b)]
        quiet_rounds = quiet_rounds + 1 if current == previous else 0
        previous = current
        agree = _first_difference(*current) is None
        if quiet_rounds >= patience.quiet_rounds and (agree or time.monotonic() > deadline):
            return
        time.sleep(patience.pause_seconds if agree else 0.005)


def _first_difference(a: Outcome, b: Outcome) -> Mismatch | None:
    # Counts come last, as they mostly follow from an event that says more.
    for source in sorted(a.keys() | b.keys(), key=lambda name: (name == "counts", name)):
        nothing: Table = {"method": "nothing"}
        pairs = itertools.zip_longest(a.get(source, []), b.get(source, []), fillvalue=nothing)
        for left, right in pairs:
            if left != right:
                return Mismatch(source, left, right)
    return None


def _kind(script: Script, step: Step, what: str) -> str:
    queues = [step.queue] if step.queue else script.queues
    suffix = " (quorum)" if any(queue.is_quorum for queue in queues) else ""
    return f"{step.method}{suffix}: {what}"


def _show(value: object) -> str:
    return str(value).replace(PREFIX, "")
