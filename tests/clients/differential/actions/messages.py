"""What the administrator does with messages over AMQP."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..matching import Mismatch
from ..script import Action, Table
from ..session import RefusedError, Session, spec
from ..side import VHOST, Side
from .access import Call


@dataclass(frozen=True)
class Declare(Action):
    """Any method that is answered at once."""

    call: Call
    vhost: str = VHOST

    @property
    def label(self) -> str:
        return self.call.method

    def play(self, side: Side) -> Table:
        return {"status": self.call.answer(side.session(self.vhost))}

    def __str__(self) -> str:
        return str(self.call)


@dataclass(frozen=True)
class Publish(Action):
    """Publishes one message, whose body is its name padded to `size`, and awaits the confirm."""

    exchange: str
    routing_key: str
    name: str
    size: int = 10

    def play(self, side: Side) -> Table:
        body = self.name.encode().ljust(self.size)
        try:
            return {"status": side.session().publish(self.exchange, self.routing_key, body)}
        except RefusedError as refusal:
            return {"status": refusal.reply_code}

    def __str__(self) -> str:
        return f"Publish {self.name!r} ({self.size} B) to {self.exchange!r} as {self.routing_key!r}"


@dataclass(frozen=True)
class Count(Action):
    """The number of ready messages in each queue, once that has stopped changing."""

    queues: tuple[str, ...]
    vhost: str = VHOST
    # An empty quorum queue. RabbitMQ's quorum queues act only once their shared log is synced, and
    # a get from this one waits for that.
    fence: str | None = None

    @property
    def is_repeatable(self) -> bool:
        return True

    def play(self, side: Side) -> Table:
        session = side.session(self.vhost)
        previous = None
        while True:
            if self.fence:
                Call("Basic.Get", {"queue": self.fence}).answer(session)
            counts = {queue: _count(session, queue) for queue in self.queues}
            if counts == previous:
                return {"counts": counts}
            previous = counts

    def __str__(self) -> str:
        return "Count"


@dataclass(frozen=True)
class Take(Action):
    """Gets up to `most` messages, and then settles them together."""

    queue: str
    most: int
    # "ack", "reject" or "requeue".
    settlement: str

    def play(self, side: Side) -> Table:
        session = side.session()
        messages: list[str] = []
        tags: list[int] = []
        try:
            while len(messages) < self.most:
                session.send(spec.Basic.Get(queue=self.queue))
                method, properties, body = session.receive()
                if method.NAME == "Basic.GetEmpty":
                    break
                tags.append(method.delivery_tag)
                messages.append(_describe(properties, body))
            if tags and self.settlement == "ack":
                session.send(spec.Basic.Ack(tags[-1], multiple=True))
            elif tags:
                requeue = self.settlement == "requeue"
                session.send(spec.Basic.Nack(tags[-1], multiple=True, requeue=requeue))
            session.call(spec.Basic.Qos())
        except RefusedError as refusal:
            return {"messages": [f"refused with {refusal.reply_code}"]}
        return {"messages": messages}


@dataclass(frozen=True)
class ReadStream(Action):
    """The messages that a stream still has before the first whose name starts with `until`."""

    queue: str
    until: str

    @property
    def is_repeatable(self) -> bool:
        return True

    def play(self, side: Side) -> Table:
        names: list[str] = []
        # On a connection of its own, as deliveries go on after the last one that counts.
        login = replace(side.broker.administrator, vhost=VHOST)
        with contextlib.closing(side.connect(login)) as session:
            try:
                session.call(spec.Basic.Qos(prefetch_count=1000))
                arguments = {"x-stream-offset": "first"}
                session.call(spec.Basic.Consume(queue=self.queue, arguments=arguments))
                while not (name := session.receive()[2].decode().strip()).startswith(self.until):
                    names.append(name)
            except RefusedError as refusal:
                return {"messages": [f"refused with {refusal.reply_code}"]}
        return {"messages": names}

    def compare(self, rabbitmq: Table, leveret: Table) -> Iterable[Mismatch]:
        if rabbitmq == leveret:
            return []
        kept, ours = rabbitmq["messages"], leveret["messages"]
        is_lost = not set(kept) <= set(ours)
        return [Mismatch(("lost" if is_lost else "retained",), kept, ours)]


@dataclass(frozen=True)
class Reconnect(Action):
    def play(self, side: Side) -> None:
        side.session().close()
        del side.sessions[VHOST]


@dataclass(frozen=True)
class Pause(Action):
    """Lets time pass, where that is what is tested. It passes for both brokers."""

    seconds: float

    def play(self, side: Side) -> None:
        time.sleep(self.seconds / 2)


def _count(session: Session, queue: str) -> int | None:
    try:
        return int(session.call(spec.Queue.Declare(queue=queue, passive=True)).message_count)
    except RefusedError:
        return None


def _describe(properties: Any, body: bytes) -> str:
    deaths = (properties.headers or {}).get("x-death", [])
    causes = [f" {death['reason']} in {death['queue']}" for death in deaths]
    return body.decode().strip() + "".join(causes)
