"""Permissions and limits, over HTTP and AMQP alike."""

import pika.exceptions
import pytest

from support.api import EVERYTHING
from support.errors import channel_error, connection_error
from support.messages import Consumer
from support.waiting import pump_until


def test_permissions_apply_alike_and_to_open_connections(api):
    app = api.add_user("app", configure="^own", write="^own", read="^own")
    connection = api.connect_as("app")
    api.put("queues/%2F/theirs")
    assert app.put("queues/%2F/own") == 201
    refused = [
        (app.request("PUT", "queues/%2F/new"), lambda amqp: amqp.queue_declare("new")),
        (app.request("DELETE", "queues/%2F/theirs"), lambda amqp: amqp.queue_delete("theirs")),
        (app.take("theirs"), lambda amqp: amqp.basic_get("theirs")),
        (app.publish("own"), lambda amqp: amqp.basic_publish("", "own", b"")),
        (
            app.request("POST", "bindings/%2F/e/amq.topic/q/own"),
            lambda amqp: amqp.queue_bind("own", "amq.topic"),
        ),
    ]
    for response, attempt in refused:
        assert response.status == 401
        channel = connection.channel()
        channel.confirm_delivery()
        with channel_error(403, response.json["reason"]):
            attempt(channel)

    api.put("permissions/%2F/app", EVERYTHING)
    connection.channel().queue_declare("new")
    connection = api.connect_as("app")
    api.do("DELETE", "users/app")
    with connection_error(320, "deleted"):
        pump_until(connection, lambda: False)
    assert app.request("GET", "whoami").status == 401


def test_a_consumer_is_stopped_when_its_right_to_read_is_taken_away(api):
    api.add_user("app")
    channel, cancelled = api.connect_as("app").channel(), []
    channel.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    for name in ("kept", "secret"):
        channel.queue_declare(name)
    kept, secret = Consumer(channel, "kept"), Consumer(channel, "secret")
    api.put("permissions/%2F/app", EVERYTHING | {"read": "^kept$"})
    assert pump_until(channel.connection, lambda: cancelled) == [secret.tag]
    api.publish("secret")
    api.publish("kept")
    kept.wait(1)
    assert (secret.messages, api.get("queues/%2F/secret")["messages_ready"]) == ([], 1)


def test_topic_permissions_apply_alike(api):
    app = api.add_user("app")
    channel = api.connect_as("app").channel()
    channel.confirm_delivery()
    own = r"^{username}\."
    api.put("topic-permissions/%2F/app", {"exchange": "amq.topic", "write": own, "read": own})
    assert app.publish("app.1", exchange="amq.topic").status == 200
    channel.basic_publish("amq.topic", "app.1", b"")
    with channel_error(403, app.publish("bank.1", exchange="amq.topic").json["reason"]):
        channel.basic_publish("amq.topic", "bank.1", b"")
    app.put("queues/%2F/q")
    assert app.request("POST", "bindings/%2F/e/amq.topic/q/q", {"routing_key": "#"}).status == 401


def test_limits_apply_alike_and_to_open_connections(api):
    connection = api.broker.connect()
    channel = connection.channel()
    api.put("vhost-limits/%2F/max-queues", {"value": 1})
    api.put("vhost-limits/%2F/max-connections", {"value": 1})
    api.put("user-limits/guest/max-channels", {"value": 1})
    api.put("queues/%2F/first")
    with channel_error(406, api.request("PUT", "queues/%2F/second").json["reason"]):
        channel.queue_declare("second")
    with pytest.raises(pika.exceptions.AMQPConnectionError, match="connection limit"):
        api.broker.connect()
    connection.channel()
    with connection_error(530, "user limit"):
        connection.channel()
    api.do("DELETE", "vhost-limits/%2F/max-queues")
    assert api.put("queues/%2F/second") == 201
