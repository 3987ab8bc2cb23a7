"""An application from end to end: three services share a topic exchange across a crash."""

import json

import pika
import pytest

from support.messages import Consumer, get
from support.queues import ready_count, wait_until_ready

PREFETCH = 10
KEYS = ["item.price.changed", "item.stock.low", "item.created", "item.price.eu.set", "order.paid"]
EVENTS = [{"id": number, "key": KEYS[number % len(KEYS)]} for number in range(300)]
JSON = pika.BasicProperties(content_type="application/json", delivery_mode=2)


class Service:
    """Handles each event once, as a real service must: a repeat is known by its id."""

    def __init__(self, queue, pattern, keys):
        self.queue = queue
        self.pattern = pattern
        self.expected = [event for event in EVENTS if event["key"] in keys]
        self.handled = []

    def handle(self, channel, message):
        event = json.loads(message.body)
        assert message.properties.content_type == "application/json"
        assert message.method.routing_key == event["key"]
        if event in self.handled:
            assert message.method.redelivered
        else:
            self.handled.append(event)
        channel.basic_ack(message.method.delivery_tag)

    def pull(self, channel, total):
        while len(self.handled) < total:
            self.handle(channel, get(channel, self.queue))

    def push(self, channel, total):
        channel.basic_qos(prefetch_count=PREFETCH)
        consumer = Consumer(channel, self.queue)
        acked = 0
        while len(self.handled) < total:
            messages = consumer.wait(acked + 1)
            assert len(messages) - acked <= PREFETCH
            self.handle(channel, messages[acked])
            acked += 1


@pytest.mark.parametrize(
    "crash", [pytest.param(True, marks=pytest.mark.leveret_only), False], ids=["crash", "reconnect"]
)
def test_each_service_ends_with_exactly_its_events(broker, crash):
    prices = Service("prices", "item.price.*", KEYS[:1])
    stock = Service("stock", "item.stock.*", KEYS[1:2])
    audit = Service("audit", "item.#", KEYS[:4])
    services = [prices, stock, audit]

    def run(events, share):
        channels = [broker.channel(confirm=True) for _ in range(4)]
        for event in events:
            channels[0].basic_publish("items", event["key"], json.dumps(event), JSON)
        prices.push(channels[1], len(prices.expected) // share)
        stock.pull(channels[2], len(stock.expected) // share)
        audit.push(channels[3], len(audit.expected) // share)
        return [channel.connection for channel in channels]

    setup = broker.channel()
    setup.exchange_declare("items", "topic", durable=True)
    for service in services:
        setup.queue_declare(service.queue, durable=True)
        setup.queue_bind(service.queue, "items", service.pattern)

    # Half is published and a quarter handled, so some events are unacked and some still ready.
    connections = run(EVENTS[:150], share=4)
    assert ready_count(setup, "audit") > 0
    if crash:
        broker.restart(kill=True)
    else:
        for connection in connections:
            connection.close()

    for connection in run(EVENTS[150:], share=1):
        connection.close()
    for service in services:
        assert service.handled == service.expected
        wait_until_ready(broker.channel(), service.queue, 0)
