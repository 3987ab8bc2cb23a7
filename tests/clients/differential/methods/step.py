"""What a script is made of."""

from dataclasses import dataclass, field
from typing import Any

from ..names import PREFIX

Table = dict[str, Any]


@dataclass(frozen=True)
class Queue:
    """A queue as the script normally declares it."""

    name: str
    arguments: Table
    durable: bool = True
    auto_delete: bool = False
    exclusive: bool = False

    @property
    def is_quorum(self) -> bool:
        return self.arguments.get("x-queue-type") == "quorum"

    @property
    def is_limited(self) -> bool:
        return any("length" in key for key in self.arguments)


@dataclass(frozen=True)
class Step:
    """One method, named as in `pika.spec`, to send on a channel.

    Channels open on first use and again after an error. One whose name starts with `tx` or
    `confirm` is put into that mode.
    """

    channel: str
    method: str
    fields: Table = field(default_factory=dict)
    queue: Queue | None = None
    properties: Table | None = None
    body: bytes = b""
    # For a settlement: an index, which wraps, into the channel's unsettled deliveries.
    pick: int | None = None
    # For a publish: whether its properties are meant to be refused.
    is_faulty: bool = False

    @property
    def visible_keys(self) -> set[str]:
        return {self.fields["routing_key"], *self._header("CC")}

    @property
    def blind_keys(self) -> set[str]:
        return set(self._header("BCC"))

    def may_reach(self, queue: Queue) -> bool:
        return bool(self.fields["exchange"]) or queue.name in self.visible_keys | self.blind_keys

    def _header(self, name: str) -> list[str]:
        return (self.properties or {}).get("headers", {}).get(name, [])

    def __str__(self) -> str:
        shown = {key: value for key, value in self.fields.items() if value not in (False, None, {})}
        shown |= self.properties or {}
        if self.body:
            shown["body"] = self.body.decode()
        if self.pick is not None:
            shown["pick"] = self.pick
        details = " ".join(f"{key}={value!r}" for key, value in shown.items())
        return f"[{self.channel}] {self.method} {details}".replace(PREFIX, "")


@dataclass(frozen=True)
class Script:
    steps: list[Step]
    queues: list[Queue]
    exchanges: list[str]

    def queue(self, name: str) -> Queue | None:
        return next((queue for queue in self.queues if queue.name == name), None)

    def publish_of(self, body: bytes) -> Step:
        return next(step for step in self.steps if step.body == body)


@dataclass(frozen=True)
class Mismatch:
    """The first pair of events that differ. `source` is a channel's name, or "counts"."""

    source: str
    rabbitmq: Table
    leveret: Table

    @property
    def keys(self) -> list[str]:
        """The fields that differ."""
        both = self.rabbitmq | self.leveret
        return [key for key in both if self.rabbitmq.get(key) != self.leveret.get(key)]

    @property
    def bodies(self) -> list[bytes]:
        """RabbitMQ's body and Leveret's, if the events are two different messages."""
        bodies = [event["body"] for event in (self.rabbitmq, self.leveret) if "body" in event]
        return bodies if len(set(bodies)) == 2 else []

    @property
    def is_higher_count_on_rabbitmq(self) -> bool:
        key = "message_count"
        return self.keys == [key] and self.rabbitmq[key] > self.leveret[key]

    def is_about(self, queue: Queue) -> bool:
        """Whether the events come from `queue` or its dead-letter queue, which share a label."""
        subject = self.rabbitmq.get("queue", "") if self.source == "counts" else self.source
        return queue.name.removeprefix(PREFIX) in subject

    def __str__(self) -> str:
        if "method" in self.keys:
            return f"{self.rabbitmq['method']} against {self.leveret['method']}"
        subject = "counts" if self.source == "counts" else self.rabbitmq["method"]
        return f"{subject} {'body' if 'body' in self.keys else self.keys[0]}"
