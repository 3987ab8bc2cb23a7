"""What has happened in the broker before a section of the manual begins."""

import pika.exceptions
import pytest

from support.api import Api
from support.broker import log_in
from support.commands import Ctl
from support.messages import Consumer, numbered, publish, reject_next
from support.queues import declare, declare_bound, declare_with_dead_letters, wait_until_ready
from support.waiting import pump_until, wait_for


def three_orders(broker):
    channel = broker.channel(confirm=True)
    declare(channel, "orders")
    publish(channel, "orders", *numbered(3))


def purged_orders(broker):
    three_orders(broker)
    Api(broker).add_user("ada").do("DELETE", "queues/%2F/orders/contents")
    wait_for(lambda: "queue purged" in broker.log)


def dropped_messages(broker):
    channel = broker.channel(confirm=True)
    declare_bound(channel, "orders", "amq.topic", "order.*")
    publish(channel, "order.new", b'{"amount": 20}', exchange="amq.topic")
    declare(channel, "prices", max_length=1)
    publish(channel, "prices", *numbered(4))
    publish(channel, "order.eu.new", b'{"amount": 70}', exchange="amq.topic")
    channel.connection.close()


def growing_queues(broker):
    channel = broker.channel(confirm=True)
    for queue in ("orders", "prices"):
        channel.queue_delete(queue)
    for queue in ("emails", "invoices"):
        declare(channel, queue)
        publish(channel, queue, *numbered(25))
    channel.basic_qos(prefetch_count=10)
    Consumer(channel, "invoices", consumer_tag="invoice-worker").wait(10)


def dead_letters(broker):
    channel = broker.channel(confirm=True)
    declare_with_dead_letters(channel, "payments")
    for body in (b'{"amount": 20}', b'{"amount": 5000}'):
        publish(channel, "payments", body)
        reject_next(channel, "payments")
    wait_until_ready(channel, "dead", 2)
    channel.connection.close()


def blocked_publisher(broker):
    ctl = Ctl(broker)
    ctl("close_all_connections", "they belong to earlier sections")
    wait_for(lambda: ctl.rows("list_connections", "state") == [])
    channel = broker.channel()
    blocked = []
    channel.connection.add_on_connection_blocked_callback(lambda *_: blocked.append(True))
    ctl("set_disk_free_limit", "1000000GB")
    wait_for(lambda: Api(broker).request("GET", "health/checks/alarms").status == 503)
    publish(channel, "emails", b"")
    pump_until(channel.connection, lambda: blocked)


def refused_login(broker):
    Ctl(broker)("add_user", "invoices", "an older password")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        log_in(broker, "invoices", "s3cret")
    wait_for(lambda: "login refused" in broker.log)


def queue_without_arguments(broker):
    broker.channel().queue_declare("reports", durable=True)


# By the page and the heading of the section.
SCENES = {
    ("backups.md", "Backups"): three_orders,
    ("commands.md", "Reaching the broker"): three_orders,
    ("logging.md", "Who changed what"): purged_orders,
    ("monitoring.md", "Prometheus"): three_orders,
    ("policies.md", "Policies"): three_orders,
    ("troubleshooting.md", "My message did not arrive"): dropped_messages,
    ("troubleshooting.md", "The queue grows"): growing_queues,
    ("troubleshooting.md", "Messages are in the dead-letter queue"): dead_letters,
    ("troubleshooting.md", "Publishers hang"): blocked_publisher,
    ("troubleshooting.md", "Login refused"): refused_login,
    ("troubleshooting.md", "406 PRECONDITION_FAILED on a declare"): queue_without_arguments,
}
