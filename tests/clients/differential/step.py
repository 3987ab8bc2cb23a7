"""What a script is made of."""

from dataclasses import dataclass, field
from typing import Any

Table = dict[str, Any]

# Starts every name in a script. Each player swaps it on the wire for a unique text of the same
# length, so that scripts can share a vhost and their results still compare equal.
PREFIX = "@" * 12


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
