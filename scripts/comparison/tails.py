"""Times the deliveries of a quiet queue, while the broker is busy with another."""

from . import rows
from .brokers import Broker
from .generator import Figures, Generator, Results, await_line, finish, watch

QUIET = "latency --rate 2000 --persistent --unconfirmed 1000 --warm-up 0"
ACTIVITIES = {
    "nothing": None,
    "fills": "backlog-fill --messages {messages}",
    "drains": "backlog-drain --messages {messages}",
    "is purged": "backlog-purge",
    "flows, with checkpoints": "durable --warm-up 0 --duration {seconds}",
}


def measure(broker: Broker, generator: Generator, messages: int, seconds: float) -> Results:
    def beside(activity: str | None) -> Figures:
        if activity is None:
            return generator.run(broker, QUIET, seconds)
        # The quiet queue is flowing first, so that it sees even the shortest activity.
        with generator.started(broker, f"{QUIET} --duration {seconds} {rows.PATIENCE}") as quiet:
            await_line(quiet, "timing started")
            arguments = f"{activity.format(messages=messages, seconds=seconds)} {rows.PATIENCE}"
            with generator.started(broker, arguments, yielding=True) as busy:
                figures = watch(broker, quiet, has_started=True)
                finish(busy)
        return figures

    broker.start_fresh()
    results = {}
    for name, activity in ACTIVITIES.items():
        if name == "is purged":
            generator.run(broker, f"backlog-fill --messages {messages} {rows.PATIENCE}")
        results[name] = beside(activity)
    return results
