"""The binding argument `x-filter`."""

import json
import re
import subprocess
import sys

import pytest

from support.broker import REPOSITORY, clean_environment
from support.errors import channel_error
from support.messages import bodies, drain, is_accepted, is_routed, publish, take
from support.queues import declare, declare_bound, ready_count

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


LARGE_IN_EU = {"x-filter": 'body.amount > 1000 && headers.region == "eu"'}


def order(amount):
    return json.dumps({"amount": amount}).encode()


def assert_only_large_eu_orders_are_routed(channel, key=""):
    def routed(body, region):
        return is_routed(channel, key, body, exchange="orders", headers={"region": region})

    assert routed(order(1000.5), "eu")
    assert not routed(order(1000), "eu")
    assert not routed(order(5000), "us")
    assert not routed(order("many"), "eu")
    assert not routed(b"\xff not JSON", "eu")
    assert bodies(drain(channel, "large")) == [order(1000.5)]


@pytest.mark.parametrize("kind", ["direct", "fanout", "topic", "headers", "x-consistent-hash"])
def test_filter_applies_on_every_exchange_type(channel, kind):
    channel.exchange_declare("orders", kind)
    declare_bound(channel, "large", "orders", "1", LARGE_IN_EU)
    assert_only_large_eu_orders_are_routed(channel, "1")


def test_the_key_must_match_too(channel):
    declare_bound(channel, "eu", "amq.topic", "eu.*", {"x-filter": "properties.priority > 3"})
    assert is_routed(channel, "eu.paid", exchange="amq.topic", priority=4)
    assert not is_routed(channel, "us.paid", exchange="amq.topic", priority=4)


@pytest.mark.parametrize("mode", ["all-with-x", "any-with-x"])
def test_filter_is_not_a_header_condition(channel, mode):
    arguments = {"x-match": mode, "x-kind": "order", "x-filter": "true"}
    declare_bound(channel, "orders", "amq.match", arguments=arguments)
    assert is_routed(channel, "", exchange="amq.match", headers={"x-kind": "order"})
    assert not is_routed(channel, "", exchange="amq.match", headers={"x-filter": "true"})


def test_hash_chooses_among_the_bindings_whose_filter_passes(channel):
    channel.exchange_declare("ring", "x-consistent-hash")
    for queue, region in [("a", "eu"), ("b", "eu"), ("c", "us")]:
        declare_bound(channel, queue, "ring", "1", {"x-filter": f"headers.region == '{region}'"})
    for key in range(40):
        publish(channel, str(key), b"", exchange="ring", headers={"region": "eu"}, delivery_mode=1)
    a, b, c = (ready_count(channel, queue) for queue in "abc")
    assert (a + b, c) == (40, 0)
    assert min(a, b) > 0


def test_what_no_filter_passes_goes_to_the_alternate_exchange(channel):
    channel.exchange_declare("orders", "fanout", arguments={"alternate-exchange": "amq.fanout"})
    declare_bound(channel, "large", "orders", arguments={"x-filter": "body.amount > 1000"})
    declare_bound(channel, "rest", "amq.fanout")
    publish(channel, "", order(2000), order(1), b"not JSON", exchange="orders")
    assert bodies(drain(channel, "large")) == [order(2000)]
    assert bodies(drain(channel, "rest")) == [order(1), b"not JSON"]


def test_filter_applies_between_exchanges(channel):
    channel.exchange_declare("orders", "fanout")
    channel.exchange_bind("amq.fanout", "orders", arguments=LARGE_IN_EU)
    declare_bound(channel, "large", "amq.fanout")
    assert_only_large_eu_orders_are_routed(channel)


def test_filter_applies_to_delayed_messages(channel):
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    declare_bound(channel, "large", "later", arguments={"x-filter": "body.amount > 1000"})
    publish(channel, "", order(1), order(2000), exchange="later", headers={"x-delay": 20})
    assert bodies(take(channel, "large", 1)) == [order(2000)]


def test_bindings_that_differ_in_their_filter_are_separate(channel):
    for amount in (1, 2):
        declare_bound(channel, "q", "amq.fanout", "", {"x-filter": f"body.amount == {amount}"})
    channel.queue_unbind("q", "amq.fanout", "", {"x-filter": "body.amount == 1"})
    publish(channel, "", order(1), order(2), exchange="amq.fanout")
    assert bodies(drain(channel, "q")) == [order(2)]


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("body.amount >", "position 14: expected a value"),
        ("true && bdy.amount > 1", "position 9: unknown variable"),
        ("(" * 2000, "levels deep"),
        (" " * 5000, "longer than 4096 bytes"),
        (7, "expected a UTF-8 string"),
        ('routing_key.matches(r"(?i)' + r"\p{Any}" * 500 + '")', "ignores case"),
    ],
    ids=["syntax", "variable", "depth", "size", "type", "folding"],
)
def test_bad_filter_is_refused_and_binds_nothing(broker, channel, expression, text):
    declare(channel, "q")
    with channel_error(406, text):
        channel.queue_bind("q", "amq.fanout", "", {"x-filter": expression})
    assert not is_routed(broker.channel(confirm=True), "", exchange="amq.fanout")


def test_filter_survives_a_kill(broker, channel):
    channel.exchange_declare("orders", "fanout", durable=True)
    declare_bound(channel, "large", "orders", arguments=LARGE_IN_EU)
    broker.restart(kill=True)
    assert_only_large_eu_orders_are_routed(broker.channel(confirm=True))


def test_the_example_in_the_manual_runs(broker):
    manual = (REPOSITORY / "docs/filters.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    command = [sys.executable, "-c", example.replace("amqp://localhost", broker.url)]
    output = subprocess.check_output(command, env=clean_environment(), text=True, timeout=30)
    assert output == '{"amount": 5000}\n'


def test_a_large_body_is_routed(broker):
    channel = broker.channel(confirm=True)
    declare_bound(channel, "large", "amq.fanout", arguments={"x-filter": "body.amount > 1000"})
    body = json.dumps({"lines": [{"note": "x" * 100}] * 11_000, "amount": 5000}).encode()
    assert len(body) > 1_100_000
    assert is_routed(channel, "", body, exchange="amq.fanout")


def test_a_filter_that_cannot_finish_loses_no_message(broker):
    channel = broker.channel(confirm=True)
    declare_bound(channel, "unmatched", "amq.fanout")
    channel.exchange_declare("orders", "fanout", arguments={"alternate-exchange": "amq.fanout"})
    declare_bound(channel, "costly", "orders", arguments={"x-filter": "body.all(x, x in body)"})
    body = json.dumps(list(range(1000))).encode()
    assert not is_accepted(channel, "", body, exchange="orders", mandatory=True)
    assert ready_count(channel, "costly") == ready_count(channel, "unmatched") == 0

    in_transaction = broker.channel()
    in_transaction.tx_select()
    publish(in_transaction, "", body, exchange="orders")
    with channel_error(406):
        in_transaction.tx_commit()

    # With nobody to nack, a message takes the binding.
    publish(broker.channel(), "", body, exchange="orders")
    assert bodies(take(channel, "costly", 1)) == [body]
    declare(channel, "expiring", message_ttl=0, dead_letter_exchange="orders")
    publish(channel, "expiring", body)
    assert bodies(take(channel, "costly", 1)) == [body]
