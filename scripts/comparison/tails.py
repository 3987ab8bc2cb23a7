"""Times the deliveries of a quiet queue, while the broker is busy with another."""

import time

from . import rows
from .brokers import Broker
from .generator import Figures, Generator, Results, await_line, finish, latencies, read_report

QUIET = f"latency --rate 2000 --persistent --unconfirmed 1000 --until-eof --duration {rows.PATIENCE_SECONDS}"
WATCH_SECONDS = 6
# The arguments of each activity, and how long the quiet queue is watched after it.
ACTIVITIES = {
    "does nothing": (None, WATCH_SECONDS),
    "fills": ("backlog-fill --messages {messages}", 0),
    "drains": ("backlog-drain --messages {messages}", 0),
    # The files are deleted afterwards.
    "is purged": ("backlog-purge", WATCH_SECONDS),
    "flows, with checkpoints": (f"durable --warm-up 0 --duration {WATCH_SECONDS}", 0),
}


def measure(broker: Broker, generator: Generator, messages: int) -> Results:
    def beside(activity: str | None, aftermath_seconds: int) -> Figures:
        with generator.started(broker, f"{QUIET} {rows.PATIENCE}") as quiet:
            assert quiet.stdin
            await_line(quiet, "timing started")
            if activity:
                arguments = f"{activity.format(messages=messages)} {rows.PATIENCE}"
                with generator.started(broker, arguments, yielding=True) as busy:
                    finish(busy)
            time.sleep(aftermath_seconds)
            quiet.stdin.close()
            finish(quiet)
            return latencies(read_report(quiet))

    broker.start_fresh()
    results = {}
    for name, (activity, aftermath_seconds) in ACTIVITIES.items():
        if activity == "backlog-purge":
            generator.run(broker, f"backlog-fill --messages {messages} {rows.PATIENCE}")
        results[name] = beside(activity, aftermath_seconds)
    return results
