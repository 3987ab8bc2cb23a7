"""Prometheus metrics. The values are those that RabbitMQ gives for the same steps."""

import re
import time

import pika
import pytest

from support.api import Api
from support.broker import FREE_PORT
from support.messages import Consumer, get, numbered, publish_all
from support.pki import DAY, Pki
from support.waiting import wait_for

pytestmark = pytest.mark.confirms


SAMPLE = re.compile(r'(\w+)(?:\{((?:\w+="(?:[^"\\]|\\.)*",?)+)\})? (\S+)')
CLASSIC, QUORUM = "rabbit_classic_queue", "rabbit_quorum_queue"


class Scrape:
    """Fails on text that Prometheus would refuse: a bad line, or a name or series that repeats."""

    def __init__(self, api, endpoint=""):
        lines = Api(api.broker, None, "metrics").do("GET", f"/metrics{endpoint}").text.splitlines()
        self.names = [line.split()[2] for line in lines if line.startswith("# TYPE")]
        assert len(self.names) == len(set(self.names))
        samples = [SAMPLE.fullmatch(line).groups("") for line in lines if line[0] != "#"]
        assert len(samples) == len({sample[:2] for sample in samples})
        self.samples = [
            (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
            for name, labels, value in samples
        ]

    def __call__(self, name, **labels):
        """The one series with these labels. `name` may leave out `rabbitmq_`."""
        [value] = [
            value
            for found, has, value in self.samples
            if name in (found, found.removeprefix("rabbitmq_")) and labels.items() <= has.items()
        ]
        return value


def test_messages_are_counted_even_of_deleted_vhosts(api):
    api.put("queues/%2F/q")
    api.publish("q", "x" * 101)
    api.take("q")
    api.do("DELETE", "vhosts/%2F")
    metrics = Scrape(api)
    assert metrics("global_messages_received_total", protocol="amqp091") == 1
    assert metrics("global_messages_delivered_total", queue_type=CLASSIC) == 1
    assert metrics("message_size_bytes_bucket", protocol="amqp091", le="100.0") == 0
    assert metrics("message_size_bytes_bucket", le="1e+06") == 1
    assert metrics("message_size_bytes_sum") == 101
    assert Api(api.broker, None, "metrics").request("GET", "overview").status == 404


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
@pytest.mark.parametrize("strategy", ["disabled", "at_most_once"])
def test_each_death_is_counted_for_its_queue_and_for_good(api, channel, queue_type, strategy):
    common = {"x-queue-type": queue_type}
    if strategy != "disabled":
        common["x-dead-letter-exchange"] = "amq.fanout"
    limits = {
        "expired": {"x-message-ttl": 0},
        "maxlen": {"x-max-length": 1},
        "rejected": {},
        "delivery_limit": {"x-delivery-limit": 0},
    }
    for reason, arguments in limits.items():
        channel.queue_declare(reason, durable=True, arguments=common | arguments)
        publish_all(channel, reason, numbered(3))
    channel.basic_reject(get(channel, "rejected").method.delivery_tag, requeue=False)
    channel.basic_reject(get(channel, "delivery_limit").method.delivery_tag, requeue=True)
    expected = {"expired": 3, "maxlen": 2, "rejected": 1, "delivery_limit": 1}

    def by_queue():
        metrics = Scrape(api, "/detailed?family=queue_loss_metrics")
        return {
            name: metrics(f"leveret_queue_messages_{name}_total", queue=name) for name in limits
        }

    wait_for(lambda: by_queue() == expected)
    for reason in limits:
        channel.queue_delete(reason)
    metrics = Scrape(api)
    labels = {"queue_type": f"rabbit_{queue_type}_queue", "dead_letter_strategy": strategy}
    for reason, count in expected.items():
        assert metrics(f"global_messages_dead_lettered_{reason}_total", **labels) == count


def test_kept_dead_letters_and_refused_publishes_are_counted(api, channel):
    channel.queue_declare("dead")
    arguments = {
        "x-queue-type": "quorum",
        "x-max-length": 1,
        "x-overflow": "reject-publish",
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "dead",
        "x-dead-letter-strategy": "at-least-once",
    }
    channel.queue_declare("q", durable=True, arguments=arguments)
    with pytest.raises(pika.exceptions.NackError):
        publish_all(channel, "q", numbered(5))
    channel.basic_reject(get(channel, "q").method.delivery_tag, requeue=False)
    labels = {"queue_type": QUORUM, "dead_letter_strategy": "at_least_once"}
    wait_for(lambda: Scrape(api)("global_messages_dead_lettered_confirmed_total", **labels) == 1)
    metrics = Scrape(api, "/per-object")
    assert metrics("global_messages_dead_lettered_rejected_total", **labels) == 1
    assert metrics("leveret_queue_messages_refused_total", queue="q") == 1


def test_logins_are_counted_by_protocol(api):
    api.broker.connect()
    for _ in range(2):
        with pytest.raises(pika.exceptions.AMQPConnectionError):
            api.connect_as("nobody")
    Api(api.broker, "nobody").request("GET", "overview")
    metrics = Scrape(api)
    assert metrics("auth_attempts_total", protocol="amqp091") == 3
    assert metrics("auth_attempts_succeeded_total", protocol="amqp091") == 1
    assert metrics("auth_attempts_failed_total", protocol="amqp091") == 2
    assert metrics("auth_attempts_failed_total", protocol="http") == 1


def test_deliveries_are_counted_by_the_way_that_they_leave(api, channel):
    channel.queue_declare("q", durable=True, arguments={"x-queue-type": "quorum"})
    channel.basic_get("q")
    publish_all(channel, "q", numbered(14))
    for auto_ack in (True, True, False, False, False):
        get(channel, "q", auto_ack)
    channel.basic_qos(prefetch_count=4)
    Consumer(channel, "q").wait(4)
    Consumer(channel, "q", auto_ack=True).wait(5)
    ways = [
        ("get_empty", "get_empty", 1),
        ("get", "delivered_get_auto_ack", 2),
        ("get_ack", "delivered_get_manual_ack", 3),
        ("messages_delivered_ack", "delivered_consume_manual_ack", 4),
        ("messages_delivered", "delivered_consume_auto_ack", 5),
    ]
    for metrics in (Scrape(api), Scrape(api, "/per-object")):
        for name, global_name, count in ways:
            assert metrics(f"queue_{name}_total") == metrics(f"channel_{name}_total") == count
            assert metrics(f"global_messages_{global_name}_total", queue_type=QUORUM) == count
        assert metrics("global_messages_delivered_total", queue_type=QUORUM) == 14
        assert metrics("global_messages_delivered_total", queue_type=CLASSIC) == 0
        assert (metrics("consumer_prefetch"), metrics("channel_prefetch")) == (4, 0)
        assert metrics("global_consumers", protocol="amqp091") == 2


def test_direct_replies_count_as_deliveries_of_their_own_type(api, channel):
    channel.queue_declare("requests")
    replies = Consumer(channel, "amq.rabbitmq.reply-to", auto_ack=True)
    asking = pika.BasicProperties(reply_to="amq.rabbitmq.reply-to")
    channel.basic_publish("", "requests", b"", asking)
    channel.basic_publish("", get(channel, "requests").properties.reply_to, b"")
    replies.wait(1)
    assert Scrape(api)("global_messages_delivered_total", queue_type="rabbit_volatile_queue") == 1


def test_a_message_is_routed_once_for_each_queue(api, channel):
    channel.basic_publish("amq.fanout", "", b"")
    for name in "abc":
        channel.queue_declare(name)
        channel.queue_bind(name, "amq.fanout")
    channel.basic_publish("amq.fanout", "", b"")
    metrics = Scrape(api)
    assert metrics("global_messages_received_total") == 2
    assert metrics("global_messages_routed_total") == 3
    assert metrics("queue_exchange_messages_published_total") == 3
    assert metrics("global_messages_unroutable_dropped_total") == 1
    assert metrics("exchange_messages_unroutable_dropped_total") == 1


def test_a_detailed_scrape_has_just_the_chosen_families_and_vhosts(api):
    api.put("vhosts/other")
    api.put("queues/other/hidden")
    api.put("queues/%2F/q")
    api.do("POST", "bindings/%2F/e/amq.topic/q/q")
    api.publish("q", properties={"timestamp": 7})
    assert Scrape(api, "/detailed").names == ["rabbitmq_identity_info", "rabbitmq_build_info"]

    coarse = Scrape(api, "/detailed?family=queue_coarse_metrics&vhost=%2F")
    assert coarse("detailed_queue_messages") == 1
    assert coarse("detailed_queue_info", queue="q", queue_type=CLASSIC, membership="leader") == 1
    assert "rabbitmq_detailed_queue_consumers" not in coarse.names

    for family, name, labels, value in [
        ("queue_metrics", "detailed_queue_head_message_timestamp", {}, 7),
        ("queue_consumer_count", "detailed_queue_consumers", {"queue": "q"}, 0),
        ("connection_churn_metrics", "detailed_queues_created_total", {}, 2),
        ("node_metrics", "detailed_disk_space_available_limit_bytes", {}, None),
        ("node_coarse_metrics", "detailed_process_open_fds", {}, None),
        ("node_persister_metrics", "detailed_io_sync_ops_total", {}, None),
        ("auth_attempt_metrics", "detailed_auth_attempts_total", {"protocol": "http"}, 5),
        ("vhost_status", "cluster_vhost_status", {"vhost": "other"}, 1),
        ("exchange_names", "cluster_exchange_name", {"vhost": "/", "type": "direct"}, 1),
        ("exchange_bindings", "cluster_exchange_bindings", {"vhost": "/", "type": "topic"}, 1),
    ]:
        found = Scrape(api, f"/detailed?family={family}")(name, **labels)
        assert found > 0 if value is None else found == value, name


def test_totals_do_not_grow_with_the_objects(api, channel):
    before = len(Scrape(api).samples)
    for name in "abc":
        channel.queue_declare(name)
        Consumer(api.broker.channel(), name)
    assert len(Scrape(api).samples) == before


def test_a_certificates_expiry_is_a_metric(start_broker, tmp_path):
    pki = Pki(tmp_path)
    pki.issue("server", dates=(-DAY, 3 * DAY))
    files = f'certificate = "{pki}/server.pem"\nkey = "{pki}/server.key"'
    metrics = Scrape(Api(start_broker(f'amqps_listen = "{FREE_PORT}"\n[tls]\n{files}')))
    labels = {"protocol": "amqp/ssl", "kind": "certfile", "file": f"{pki}/server.pem"}
    expiry = metrics("leveret_certificate_expiry_timestamp_seconds", **labels)
    assert expiry == pytest.approx(time.time() + 3 * DAY, abs=120)
    assert metrics("process_start_time_seconds") == pytest.approx(time.time(), abs=120)
