"""Plays steps against one broker and records what comes back."""

import collections
from dataclasses import dataclass, field
from typing import Any

import pika.spec

from ..broker import Broker
from ..client import Client
from ..names import PREFIX, unique_prefix
from .deliberate import (
    normalise_commit,
    normalise_consumer_count,
    normalise_death,
    normalise_headers,
)
from .step import Script, Step, Table

spec: Any = pika.spec

# What a step brought about: for each channel its events, and under "counts" each queue's state.
Outcome = dict[str, list[Table]]

SETTLEMENTS = {"Basic.Ack", "Basic.Nack", "Basic.Reject"}
UNSOLICITED = {"Basic.Deliver", "Basic.Return", "Basic.Cancel"}
FENCE = f"{PREFIX}fence"


@dataclass(frozen=True, order=True)
class Held:
    """A delivery that is not settled yet."""

    tag: int
    body: bytes
    # None after a `basic.get`.
    consumer: str | None


@dataclass
class Channel:
    name: str
    number: int
    is_open: bool = True
    # The queue that it receives from.
    queue: str = ""
    # For each reply that is due, in order: the list that it goes to.
    awaited: list[list[Table]] = field(default_factory=list)
    # Each consumer tag, and whether it is no-ack.
    consumers: dict[str, bool] = field(default_factory=dict)
    cancelled: set[str] = field(default_factory=set)
    last_get_needs_ack: bool = False
    has_outlived_queue: bool = False
    unsettled: list[Held] = field(default_factory=list)
    uncommitted: list[Held] = field(default_factory=list)

    def holds_without_consumer(self) -> bool:
        holders = {held.consumer for held in self.unsettled + self.uncommitted}
        return self.is_open and bool(holders & {None, *self.cancelled})


class Player:
    """One connection that plays one script."""

    def __init__(self, broker: Broker, script: Script) -> None:
        self._broker = broker
        self._script = script
        self._prefix = unique_prefix()
        self._client = Client(broker, broker.administrator, self._prefix)
        self._channels: dict[str, Channel] = {}
        self._numbered: dict[int, Channel] = {}
        self._declared: set[str] = set()
        self._has_fence = False
        self.is_connected = True
        self.outcome: Outcome = {}
        self.requeued: dict[str, set[bytes]] = collections.defaultdict(set)
        self.settled_together: list[set[bytes]] = []
        self.held_twice: set[str] = set()

    def play(self, step: Step) -> bool:
        """Starts a new outcome with the answer to `step`. False if there is nothing to settle."""
        self.outcome = {}
        channel = self._channel(step.channel)
        fields = dict(step.fields)
        if step.pick is not None:
            if not channel.unsettled:
                return False
            fields["delivery_tag"] = self._take_tags(channel, step.pick, fields)
        self._track(channel, step)

        class_name, method_name = step.method.split(".")
        if step.method == "Channel.Close":
            fields = {"reply_code": 200, "reply_text": "", "class_id": 0, "method_id": 0}
        method = getattr(getattr(spec, class_name), method_name)(**fields)
        properties = None if step.properties is None else spec.BasicProperties(**step.properties)
        self._client.send(channel.number, method, properties, step.body)
        if method.synchronous or step.channel.startswith("confirm"):
            channel.awaited.append(self._events(channel.name))
        else:
            self._ping(channel)
        self._await_replies()
        return True

    def observe(self) -> None:
        """Makes a round trip through every queue and consumer, and adds what shows up."""
        counts: list[Table] = []
        remaining = sorted(self._declared)
        while remaining and self.is_connected:
            probe = self._channel("probe")
            replies: list[Table] = []
            for name in remaining:
                self._request(probe, spec.Queue.Declare(queue=name, passive=True), replies)
            self._await_replies()
            for reply in replies:
                name = remaining.pop(0)
                if reply["method"] == "Queue.DeclareOk":
                    counts.append(reply)
                else:
                    self._note_deleted(name)
        if not self.is_connected:
            return
        self.outcome["counts"] = counts
        if any(queue.is_quorum for queue in self._script.queues):
            self._cross_fence()
        for channel in self._channels.values():
            if channel.is_open and channel.consumers:
                self._ping(channel)
        self._await_replies()

    def close(self) -> None:
        """Deletes what the script declared."""
        try:
            if not self.is_connected:
                self._client.close()
                self._client = Client(self._broker, self._broker.administrator, self._prefix)
                self._channels.clear()
                self.is_connected = True
            channel = self._channel("cleanup")
            for name in [queue.name for queue in self._script.queues] + [FENCE]:
                self._request(channel, spec.Queue.Delete(queue=name), [])
            for name in self._script.exchanges:
                self._request(channel, spec.Exchange.Delete(exchange=name), [])
            self._await_replies()
            self._client.send(0, spec.Connection.Close(200, "", 0, 0))
            while self.is_connected:
                self._receive()
        finally:
            self._client.close()

    def _cross_fence(self) -> None:
        """Waits for what RabbitMQ's quorum queues have been asked to do.

        They act only once their shared log is synced, and no method on the queue itself waits
        for that without changing it. A get from another, empty quorum queue does.
        """
        channel = self._channel("fence")
        if not self._has_fence:
            self._has_fence = True
            arguments = {"x-queue-type": "quorum"}
            declare = spec.Queue.Declare(queue=FENCE, durable=True, arguments=arguments)
            self._request(channel, declare, [])
        self._request(channel, spec.Basic.Get(queue=FENCE), [])
        self._await_replies()

    def _channel(self, name: str) -> Channel:
        channel = self._channels.get(name)
        if channel is None or not channel.is_open:
            channel = Channel(name, len(self._numbered) + 1)
            self._channels[name] = self._numbered[channel.number] = channel
            self._request(channel, spec.Channel.Open(), [])
            if name.startswith("tx"):
                self._request(channel, spec.Tx.Select(), [])
            elif name.startswith("confirm"):
                self._request(channel, spec.Confirm.Select(), [])
        return channel

    def _take_tags(self, channel: Channel, pick: int, fields: Table) -> int:
        index = pick % len(channel.unsettled)
        taken = slice(0 if fields.get("multiple") else index, index + 1)
        tag = channel.unsettled[index].tag
        if fields.get("requeue"):
            self._note_requeued(channel, channel.unsettled[taken])
        if channel.name.startswith("tx"):
            channel.uncommitted += channel.unsettled[taken]
        else:
            self._note_settled(channel.unsettled[taken])
        del channel.unsettled[taken]
        return tag

    def _note_requeued(self, channel: Channel, deliveries: list[Held]) -> None:
        self.requeued[channel.queue].update(held.body for held in deliveries)

    def _note_deleted(self, queue: str) -> None:
        self._declared.discard(queue)
        for channel in self._channels.values():
            if channel.queue == queue and (channel.unsettled or channel.uncommitted):
                channel.has_outlived_queue = True

    def _note_settled(self, deliveries: list[Held]) -> None:
        if len({held.consumer for held in deliveries}) > 1:
            self.settled_together.append({held.body for held in deliveries})

    def _track(self, channel: Channel, step: Step) -> None:
        """Keeps up with which deliveries the channel can still settle."""
        match step.method:
            case "Basic.Consume":
                channel.queue = step.fields["queue"]
                channel.consumers[step.fields["consumer_tag"]] = step.fields["no_ack"]
            case "Basic.Cancel":
                channel.cancelled.add(step.fields["consumer_tag"])
            case "Basic.Get":
                channel.queue = step.fields["queue"]
                channel.last_get_needs_ack = not step.fields["no_ack"]
            case "Basic.Recover":
                self._note_requeued(channel, channel.unsettled)
                channel.unsettled.clear()
            case "Tx.Rollback":
                channel.unsettled = sorted(channel.unsettled + channel.uncommitted)
                channel.uncommitted.clear()
            case "Tx.Commit":
                self._note_settled(channel.uncommitted)
                channel.uncommitted.clear()

    def _events(self, channel: str) -> list[Table]:
        return self.outcome.setdefault(channel, [])

    def _request(self, channel: Channel, method: Any, replies: list[Table]) -> None:
        self._client.send(channel.number, method)
        channel.awaited.append(replies)

    def _ping(self, channel: Channel) -> None:
        self._request(channel, spec.Exchange.Declare(exchange="amq.direct", passive=True), [])

    def _await_replies(self) -> None:
        while self.is_connected and any(channel.awaited for channel in self._channels.values()):
            self._receive()

    def _receive(self) -> None:
        number, method, properties, body = self._client.receive()
        event = self._describe(method, properties, body)
        if number == 0:
            if method.NAME == "Connection.Close":
                self._events("connection").append(event)
            self.is_connected &= not method.NAME.startswith("Connection.Close")
            return

        channel = self._numbered[number]
        if method.NAME == "Channel.Close":
            self._client.send(number, spec.Channel.CloseOk())
        if method.NAME.startswith("Channel.Close"):
            is_probe = channel.name == "probe"
            (channel.awaited[0] if is_probe else self._events(channel.name)).append(event)
            self._note_requeued(channel, channel.unsettled + channel.uncommitted)
            channel.is_open = False
            channel.awaited.clear()
        elif method.NAME in UNSOLICITED or not channel.awaited:
            self._events(channel.name).append(event)
        else:
            channel.awaited.pop(0).append(event)

        if method.NAME == "Tx.CommitOk":
            normalise_commit(self._events(channel.name))
        elif method.NAME == "Queue.DeclareOk" and method.queue != FENCE:
            self._declared.add(method.queue)
        elif (method.NAME == "Basic.GetOk" and channel.last_get_needs_ack) or (
            method.NAME == "Basic.Deliver" and not channel.consumers.get(method.consumer_tag)
        ):
            channel.unsettled.append(Held(method.delivery_tag, body, event.get("consumer_tag")))
            if channel.has_outlived_queue:
                self.held_twice.add(channel.queue)

    def _describe(self, method: Any, properties: Any, body: bytes) -> Table:
        event: Table = {"method": method.NAME} | vars(method)
        event = {key: value for key, value in event.items() if not key.startswith("_")}
        if "reply_text" in event:
            vhost = self._client.vhost
            text = method.reply_text.replace(f"vhost '{vhost}'", "vhost V")
            event["reply_text"] = text.replace(f'resource,<<"{vhost}">>', "resource,V")
        if method.NAME == "Queue.DeclareOk" and (queue := self._script.queue(method.queue)):
            receivers = [other for other in self._channels.values() if other.queue == queue.name]
            has_others = any(receiver.holds_without_consumer() for receiver in receivers)
            count = normalise_consumer_count(method.consumer_count, queue, has_others)
            event["consumer_count"] = count
        if method.NAME in SETTLEMENTS:
            # With one publish in flight, the flags of a confirm mean nothing.
            return {"method": method.NAME, "delivery_tag": method.delivery_tag}
        if properties is not None:
            event["body"] = body
            event |= {key: value for key, value in vars(properties).items() if value is not None}
            for name, value in normalise_headers(event.pop("headers", {})).items():
                if name == "x-death":
                    deaths = (normalise_death(d, self._script.publish_of(body)) for d in value)
                    value = [dict(sorted((death | {"time": None}).items())) for death in deaths]
                # As text, because Python takes 1 and True for equal.
                event[f"header {name}"] = repr(value)
        return event
