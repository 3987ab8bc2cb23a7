"""Takes the measurements of the scenarios, the features and the loads."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import processes, rows
from .brokers import Broker, Leveret
from .generator import Generator, Results, await_line
from .processes import Failure

BACKLOG_BODY_BYTES = 700
# For a broker to finish starting up, or to collect the garbage of setting up connections.
SETTLE_SECONDS = 2
# For a broker to write what it has put off. Leveret makes a checkpoint within five seconds.
WRITING_SECONDS = 6


@dataclass
class Suite:
    generator: Generator
    runs: int
    seconds: float
    messages: int
    backlog: int
    backlog_queues: int
    connections: int
    depth: int
    failed: bool = False

    def standard(self, broker: Broker, names: list[str]) -> Results:
        results: Results = {}
        for name in [*rows.RATES, "latency"]:
            if name in names:
                results |= self._attempt(broker, name, partial(self._median, broker, name, name, self.runs))
        # Rows that share their set-up are measured together. Memory rows need a broker that has done nothing yet.
        for group, measure, fresh in [
            (["backlog-fill", "backlog-drain"], self._fill_and_drain, False),
            *(([name], self._fill, True) for name in rows.BACKLOGS if name != "backlog-fill"),
            (["cold-drain"], self._cold_drain, True),
            (["empty-memory", "idle-memory"], self._idle, True),
            (["backlog-memory", "restart"], self._deep_backlog, True),
        ]:
            if wanted := [name for name in group if name in names]:
                results |= self._attempt(broker, ", ".join(wanted), partial(measure, broker, wanted), fresh)
        return results

    def depths(self) -> list[int]:
        return [0, self.depth] if self.depth > 0 else [0]

    def features(self, broker: Broker, names: list[str]) -> Results:
        if not isinstance(broker, Leveret):
            names = [name for name in names if name not in rows.LEVERET_ONLY]
        elif rows.LEVERET_ONLY.intersection(names) and "plain" not in names:
            names = ["plain", *names]
        results: Results = {}
        for name in names:
            for depth in self.depths():
                key = rows.sized_key(name, depth)
                arguments = rows.FEATURES[name].format(depth_or_1000=depth or 1000)
                arguments += f" --depth {depth} {rows.PATIENCE}" if depth else ""
                # Filling and emptying a deep queue takes far longer than timing it, so that is done once.
                runs = 1 if depth else self.runs
                results |= self._attempt(broker, key, partial(self._median, broker, key, arguments, runs))
        return results

    def loads(self, broker: Broker, names: list[str]) -> Results:
        broker.secure = any("--tls" in rows.LOADS[name] for name in names)
        results: Results = {}
        for name in names:
            results |= self._attempt(broker, name, partial(self._median, broker, name, rows.LOADS[name], self.runs))
        return results

    def _attempt(self, broker: Broker, label: str, measure: Callable[[], Results], fresh: bool = False) -> Results:
        """A row that fails is reported and left empty, and the others go on with a new broker."""
        if fresh or broker.starts_quickly or not broker.running():
            broker.start_fresh()
        print(f"{broker.name}: {label}", end="", file=sys.stderr, flush=True)
        try:
            results = measure()
        except Failure as failure:
            print(f" FAILED: {failure}", file=sys.stderr)
            self.failed = True
            broker.stop()
            return {}
        print("".join(f"  {row['rate']:,.0f}/s" for row in results.values() if "rate" in row), file=sys.stderr)
        return results

    def _median(self, broker: Broker, key: str, arguments: str, runs: int) -> Results:
        samples = [self.generator.run(broker, arguments, self.seconds) for _ in range(runs)]
        samples.sort(key=lambda sample: sample["p99_micros" if key == "latency" else "rate"])
        return {key: samples[(runs - 1) // 2]}

    def _fill(self, broker: Broker, wanted: list[str]) -> Results:
        """Also finds how many bytes the broker sends to the disk for each byte of body that is published."""
        [name] = wanted
        arguments, per_million = rows.BACKLOGS[name]
        messages = max(1, per_million * self.messages // 1_000_000)
        before = processes.written_bytes(broker.pids())
        filled = self.generator.run(broker, f"backlog-fill {arguments} --messages {messages} {rows.PATIENCE}")
        time.sleep(WRITING_SECONDS)
        written = processes.written_bytes(broker.pids()) - before
        return {name: filled | {"written": written / messages / filled["body_bytes"]}}

    def _fill_and_drain(self, broker: Broker, _wanted: list[str]) -> Results:
        filled = self._fill(broker, ["backlog-fill"])
        drained = self.generator.run(broker, f"backlog-drain --messages {self.messages} {rows.PATIENCE}")
        return filled | {"backlog-drain": drained}

    def _cold_drain(self, broker: Broker, _wanted: list[str]) -> Results:
        arguments = f"--queues {rows.COLD_QUEUES} {rows.PATIENCE}"
        self.generator.run(broker, f"backlog-fill {arguments} --messages {self.messages}")
        time.sleep(WRITING_SECONDS)
        processes.drop_from_cache(broker.directory)
        return {"cold-drain": self.generator.run(broker, f"backlog-drain {arguments} --first-queue")}

    def _idle(self, broker: Broker, wanted: list[str]) -> Results:
        time.sleep(SETTLE_SECONDS)
        empty_kib = processes.memory_kib(broker.pids(), "VmRSS")
        results = {"empty-memory": {"mib": empty_kib / 1024}}
        if "idle-memory" in wanted:
            with self.generator.started(broker, f"idle --connections {self.connections}") as process:
                assert process.stdout
                assert process.stderr
                if process.stdout.readline():
                    time.sleep(SETTLE_SECONDS)
                    grown_kib = processes.memory_kib(broker.pids(), "VmRSS") - empty_kib
                    if process.poll() is None:
                        return results | {"idle-memory": {"kib": grown_kib / self.connections}}
                raise Failure(process.stderr.read().strip())
        return results

    def _deep_backlog(self, broker: Broker, wanted: list[str]) -> Results:
        arguments = f"--size {BACKLOG_BODY_BYTES} --queues {self.backlog_queues} {rows.PATIENCE}"
        processes.reset_peak_memory(broker.pids())
        filled = self.generator.run(broker, f"backlog-fill {arguments} --messages {self.backlog}")
        results = {"backlog-memory": filled | {"mib": processes.memory_kib(broker.pids(), "VmHWM") / 1024}}
        if "restart" in wanted:
            results["restart"] = {"seconds": self._restart(broker, arguments)}
        return results

    def _restart(self, broker: Broker, arguments: str) -> float:
        killed_at = time.monotonic()
        broker.kill()
        broker.launch()
        drain = f"backlog-drain {arguments} --messages 1 --connect-retry {rows.PATIENCE_SECONDS}"
        with self.generator.started(broker, drain) as process:
            await_line(process, "first delivery")
            return time.monotonic() - killed_at
