"""Makes the script for a seed.

A script must have one right outcome, so its shape rules out the races that AMQP allows:

- A channel receives from one queue and has one consumer, which fixes its delivery tags.
- Competing consumers have different priorities, or only one of them is active.
- Each queue has a dead-letter queue of its own, which nothing else routes to.
- A TTL is either 0 or far longer than the script.
- A quorum queue with a length limit has no TTL of 0, as a millisecond decides which comes first.
"""

import random
from collections.abc import Callable
from typing import Any, TypeVar

from ..names import PREFIX
from .deliberate import adapt
from .step import Queue, Script, Step, Table

T = TypeVar("T")

HOUR_MS = 3_600_000
RANDOM_STEPS = 22
MISSING = f"{PREFIX}missing"
EXCHANGE_TYPES = ["direct", "fanout", "topic", "headers"]
KEYS = ["a", "a", "a", "b", "a.b", "a.b", "a.b.c", "a..c", ""]
PATTERNS = ["#", "#", "*", "a.#", "a.*", "#.b", "*.*.c", "#.b.#", "a.#.#", "*.#", "a", ""]
MATCH_MODES = ["all", "any", "all-with-x", "any-with-x"]
HEADER_VALUES: list[Any] = [1, 1, 1, "1", True, None, 2**40]
WRONG_ARGUMENTS: list[Table] = [
    {"x-message-ttl": -1},
    {"x-message-ttl": "1"},
    {"x-message-ttl": 2**50},
    {"x-expires": 0},
    {"x-expires": True},
    {"x-max-length": -1},
    {"x-max-length-bytes": "many"},
    {"x-overflow": "spill"},
    {"x-overflow": 1},
    {"x-dead-letter-exchange": 1},
    {"x-dead-letter-routing-key": 1},
    {"x-max-priority": 256},
    {"x-single-active-consumer": "yes"},
    {"x-queue-type": "ring"},
    {"x-queue-leader-locator": "nearest"},
    {"x-max-age": "1h"},
]
HARMLESS_ARGUMENTS: list[Table] = [
    {"x-expires": HOUR_MS},
    {"x-ha-policy": "all"},
    {"x-queue-leader-locator": "balanced"},
    {"unknown": [1, "two"]},
]
WRONG_PROPERTIES: list[Table] = [
    {"expiration": "soon"},
    {"expiration": "-1"},
    {"user_id": "somebody-else"},
    {"headers": {"CC": "a"}},
    {"reply_to": "amq.rabbitmq.reply-to"},
]


def generate(seed: int) -> Script:
    return _Generator(seed).script()


class _Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.steps: list[Step] = []
        self.exchanges: dict[str, Table] = {}
        self.queues: list[Queue] = []
        self.dead_letter_queues: list[Queue] = []
        self.bindings: list[Step] = []
        # The channels that receive from each queue, and the tag of each channel's consumer.
        self.receivers: dict[str, list[str]] = {}
        self.consumers: dict[str, str] = {}

    def script(self) -> Script:
        names = [f"{PREFIX}x{number}" for number in range(self.random.randint(1, 3))]
        for name in names:
            self.add_exchange(name, names)
        for number in range(self.pick([1, 1, 2, 2, 3])):
            self.add_queue(f"{PREFIX}q{number}")
        for _ in range(len(names) + len(self.queues)):
            self.bind()

        actions: dict[Callable[[], None], int] = {
            self.publish: 36,
            self.get: 13,
            self.consume_or_cancel: 10,
            self.settle: 12,
            self.bind: 4,
            self.unbind: 3,
            self.redeclare_queue: 4,
            self.redeclare_exchange: 2,
            self.qos: 2,
            self.purge: 1,
            self.delete: 2,
            self.give_back: 3,
        }
        for action in self.random.choices(list(actions), list(actions.values()), k=RANDOM_STEPS):
            action()

        queues = self.queues + self.dead_letter_queues
        for queue in queues:
            # What is left in each queue, and its order, is part of the outcome.
            fields = {"queue": queue.name, "no_ack": True, "arguments": {"x-priority": 9}}
            channel = f"drain-{queue.name.removeprefix(PREFIX)}"
            self.add(channel, "Basic.Consume", queue, consumer_tag="drain", **fields)
        exchanges = names + [f"{queue.name}-dlx" for queue in self.queues]
        return Script(adapt(self.steps, queues), queues, exchanges)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, choices: list[T]) -> T:
        return self.random.choice(choices)

    def add(self, channel: str, method: str, about: Queue | None = None, /, **fields: Any) -> None:
        self.steps.append(Step(channel, method, fields, about))

    def any_exchange(self) -> str:
        return MISSING if self.chance(0.02) else self.pick(list(self.exchanges))

    def any_queue(self) -> Queue:
        if self.dead_letter_queues and self.chance(0.15):
            return self.pick(self.dead_letter_queues)
        return self.pick(self.queues)

    def any_headers(self) -> Table:
        keys = self.random.sample(["k", "j", "x-k"], self.random.randint(0, 2))
        return {key: self.pick(HEADER_VALUES) for key in keys}

    # Topology

    def add_exchange(self, name: str, names: list[str]) -> None:
        self.exchanges[name] = {
            "exchange": name,
            "type": self.pick(EXCHANGE_TYPES),
            "durable": self.chance(0.5),
            "auto_delete": self.chance(0.1),
            "internal": self.chance(0.05),
            "arguments": {"alternate-exchange": self.pick(names)} if self.chance(0.3) else {},
        }
        self.add("admin", "Exchange.Declare", **self.exchanges[name])

    def add_queue(self, name: str) -> None:
        quorum = self.chance(0.2)
        arguments = self.queue_arguments(quorum)
        if self.chance(0.55):
            arguments |= self.add_dead_letter_queue(name, arguments)
        if quorum:
            queue = Queue(name, arguments)
        else:
            queue = Queue(name, arguments, self.chance(0.5), self.chance(0.08), self.chance(0.1))
        self.queues.append(queue)
        self.declare(queue)
        label = name.removeprefix(PREFIX)
        self.receivers[name] = [f"tx-{label}" if self.chance(0.15) else label]
        if self.chance(0.35):
            self.receivers[name].append(f"{label}-second")

    def queue_arguments(self, quorum: bool) -> Table:
        arguments: Table = {}
        if quorum:
            arguments["x-queue-type"] = "quorum"
            if self.chance(0.5):
                arguments["x-delivery-limit"] = self.random.randint(0, 2)
        elif self.chance(0.3):
            arguments["x-max-priority"] = self.pick([1, 3, 9])
        elif self.chance(0.2):
            arguments["x-queue-type"] = "classic"
        if self.chance(0.35):
            limits = [("x-max-length", self.random.randint(0, 3)), ("x-max-length-bytes", 12)]
            arguments.update([self.pick(limits)])
            if self.chance(0.6):
                modes = ["drop-head", "reject-publish"] + ([] if quorum else ["reject-publish-dlx"])
                arguments["x-overflow"] = self.pick(modes)
        if self.chance(0.2):
            arguments["x-message-ttl"] = self.pick([0, 0, HOUR_MS, 2**33])
            if quorum and any("length" in key for key in arguments):
                arguments["x-message-ttl"] += HOUR_MS
        if self.chance(0.15):
            arguments["x-single-active-consumer"] = True
        if self.chance(0.15):
            arguments |= self.pick(HARMLESS_ARGUMENTS)
        return arguments

    def add_dead_letter_queue(self, source: str, source_arguments: Table) -> Table:
        """Returns the arguments that make `source` dead-letter to a new queue."""
        name, exchange = f"{source}-dead", f"{source}-dlx"
        arguments: Table = {}
        if self.chance(0.25) and not any("length" in key for key in source_arguments):
            # A retry loop. With a length limit, what returns would race with what is published.
            arguments = {
                "x-message-ttl": 0,
                "x-dead-letter-exchange": "",
                "x-dead-letter-routing-key": source,
            }
        elif self.chance(0.15):
            arguments = {"x-max-length": 2}
        queue = Queue(name, arguments, durable=self.chance(0.5))
        self.dead_letter_queues.append(queue)
        self.receivers[name] = [name.removeprefix(PREFIX)]
        self.declare(queue)

        if self.chance(0.4):
            return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}
        if self.chance(0.9):
            self.add("admin", "Exchange.Declare", exchange=exchange, type="topic")
            pattern = self.pick(["#", "#", "a.#"])
            self.add("admin", "Queue.Bind", queue=name, exchange=exchange, routing_key=pattern)
        key = {"x-dead-letter-routing-key": self.pick(KEYS)} if self.chance(0.4) else {}
        return {"x-dead-letter-exchange": exchange} | key

    def declare(self, queue: Queue, /, **changes: Any) -> None:
        fields = {
            "queue": queue.name,
            "durable": queue.durable,
            "auto_delete": queue.auto_delete,
            "exclusive": queue.exclusive,
            "arguments": queue.arguments,
        }
        self.add("admin", "Queue.Declare", queue, **fields | changes)

    def redeclare_queue(self) -> None:
        queue = self.any_queue()
        if self.chance(0.35):
            wrong = queue.arguments | self.pick(WRONG_ARGUMENTS)
            self.declare(queue, arguments=wrong, queue=MISSING if self.chance(0.7) else queue.name)
            return
        # The queue must exist as planned before a declare that differs, or that would create it.
        self.declare(queue)
        flag = self.pick(["durable", "auto_delete", "exclusive"])
        fewer = dict(list(queue.arguments.items())[:-1])
        changes: list[Table] = [
            {"passive": True, "arguments": {}},
            {flag: not getattr(queue, flag)},
            {"arguments": fewer},
            {"arguments": queue.arguments | {"x-max-length": 7}},
            {"arguments": queue.arguments | self.pick(HARMLESS_ARGUMENTS)},
        ]
        self.declare(queue, **self.pick(changes))

    def redeclare_exchange(self) -> None:
        fields = self.pick(list(self.exchanges.values()))
        flag = self.pick(["durable", "auto_delete", "internal", "passive"])
        changes: list[Table] = [
            {},
            {flag: not fields.get(flag)},
            {"type": self.pick([*EXCHANGE_TYPES, "ring"])},
            {"arguments": self.pick([{}, {"alternate-exchange": 1}, {"unknown": 1}])},
        ]
        self.add("admin", "Exchange.Declare", **fields | self.pick(changes))

    def bind(self) -> None:
        source = self.any_exchange()
        kind = self.exchanges.get(source, {}).get("type")
        fields: Table = {"routing_key": self.pick(PATTERNS if kind == "topic" else KEYS)}
        if kind == "headers":
            mode = self.pick(MATCH_MODES) if self.chance(0.95) else "most"
            fields["arguments"] = self.any_headers()
            fields["arguments"] |= {"x-match": mode} if self.chance(0.8) else {}
        if self.chance(0.25):
            destination = self.any_exchange()
            self.add("admin", "Exchange.Bind", source=source, destination=destination, **fields)
        else:
            queue = self.pick(self.queues).name
            self.add("admin", "Queue.Bind", exchange=source, queue=queue, **fields)
        self.bindings.append(self.steps[-1])

    def unbind(self) -> None:
        binding = self.pick(self.bindings)
        fields = binding.fields | ({"routing_key": "other"} if self.chance(0.15) else {})
        self.add("admin", binding.method.replace("Bind", "Unbind"), **fields)

    def purge(self) -> None:
        queue = self.any_queue()
        self.add("admin", "Queue.Purge", queue, queue=queue.name)

    def delete(self) -> None:
        unused, empty = self.chance(0.3), self.chance(0.3)
        if self.chance(0.4):
            self.add("admin", "Exchange.Delete", exchange=self.any_exchange(), if_unused=unused)
            return
        queue = self.any_queue()
        self.add("admin", "Queue.Delete", queue, queue=queue.name, if_unused=unused, if_empty=empty)
        if self.chance(0.7):
            self.declare(queue)

    # Messages

    def publish(self) -> None:
        channel = self.pick(["confirm", "confirm", "confirm", "plain", "tx"])
        for _ in range(self.random.randint(1, 3) if channel == "tx" else 1):
            direct = self.chance(0.45)
            keys = [queue.name for queue in self.queues] if direct else KEYS
            fields = {
                "exchange": "" if direct else self.any_exchange(),
                "routing_key": self.pick(keys),
                "mandatory": self.chance(0.5),
            }
            body = f"m{len(self.steps)}".encode() + b"." * self.pick([0, 0, 3, 12])
            properties = self.properties(keys)
            content = {"properties": properties, "body": body}
            is_faulty = properties in WRONG_PROPERTIES
            self.steps.append(
                Step(channel, "Basic.Publish", fields, is_faulty=is_faulty, **content)
            )
        self.maybe_end_transaction(channel)

    def properties(self, keys: list[str]) -> Table:
        if self.chance(0.02):
            return self.pick(WRONG_PROPERTIES)
        headers = self.any_headers()
        for name in ("CC", "BCC"):
            if self.chance(0.12):
                headers[name] = [self.pick(keys) for _ in range(self.random.randint(1, 2))]
        properties: Table = {"headers": headers} if headers else {}
        if self.chance(0.5):
            properties["delivery_mode"] = self.pick([1, 2])
        if self.chance(0.4):
            properties["priority"] = self.pick([0, 1, 2, 5, 9, 200])
        if self.chance(0.12):
            properties["expiration"] = self.pick(["0", str(HOUR_MS)])
        if self.chance(0.1):
            properties |= {"message_id": "id", "content_type": "", "timestamp": 1_700_000_000}
        return properties

    def maybe_end_transaction(self, channel: str, queue: Queue | None = None) -> None:
        if channel.startswith("tx") and self.chance(0.85):
            self.add(channel, "Tx.Commit" if self.chance(0.8) else "Tx.Rollback", queue)

    def any_receiver(self) -> tuple[Queue, str]:
        queue = self.any_queue()
        return queue, self.pick(self.receivers[queue.name])

    def get(self) -> None:
        queue, channel = self.any_receiver()
        no_ack = self.chance(0.2)
        self.add(channel, "Basic.Get", queue, queue=queue.name, no_ack=no_ack)
        if not no_ack and self.chance(0.6):
            self.settle_on(queue, channel)

    def consume_or_cancel(self) -> None:
        queue, channel = self.any_receiver()
        if tag := self.consumers.pop(channel, None):
            self.add(channel, "Basic.Cancel", queue, consumer_tag=tag)
            return
        no_ack = self.chance(0.15)
        if self.chance(0.7):
            self.add(channel, "Basic.Qos", queue, prefetch_count=self.random.randint(1, 3))
        arguments: Table = {}
        if channel.endswith("second") and "x-single-active-consumer" not in queue.arguments:
            arguments["x-priority"] = self.pick([5, 5, 5, -5, -5, "high"])
        tag = self.consumers[channel] = f"c{len(self.steps)}"
        fields = {"no_ack": no_ack, "exclusive": self.chance(0.08), "arguments": arguments}
        self.add(channel, "Basic.Consume", queue, queue=queue.name, consumer_tag=tag, **fields)

    def qos(self) -> None:
        queue, channel = self.any_receiver()
        # Under a limit for the channel, RabbitMQ's choice between two consumers is a race.
        shared = len(self.receivers[queue.name]) == 1 and not queue.is_quorum and self.chance(0.6)
        count = self.random.randint(0, 3)
        self.add(channel, "Basic.Qos", queue, prefetch_count=count, global_qos=shared)

    def settle(self) -> None:
        self.settle_on(*self.any_receiver())

    def settle_on(self, queue: Queue, channel: str) -> None:
        method = self.pick(["Basic.Ack", "Basic.Nack", "Basic.Reject"])
        fields: Table = {}
        if method != "Basic.Reject":
            fields["multiple"] = self.chance(0.3)
        if method != "Basic.Ack":
            fields["requeue"] = self.chance(0.5)
        if self.chance(0.03):
            self.add(channel, method, queue, delivery_tag=999, **fields)
        else:
            self.steps.append(Step(channel, method, fields, queue, pick=self.random.randrange(4)))
        self.maybe_end_transaction(channel, queue)

    def give_back(self) -> None:
        queue, channel = self.any_receiver()
        if self.chance(0.3):
            self.add(channel, "Basic.Recover", queue, requeue=True)
        else:
            self.consumers.pop(channel, None)
            self.add(channel, "Channel.Close", queue)
