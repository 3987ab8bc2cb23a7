"""Logins, sessions, permissions and limits, over HTTP and AMQP alike."""

import contextlib
import select
import socket

import pika.exceptions
import pytest

from harness import HOST, Consumer, channel_error, connection_error, pump_until

from .client import EVERYTHING, Api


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


def open_session(api, name):
    browser = Api(api.broker, None)
    response = browser.do("POST", "leveret/session", {"username": name, "password": name})
    cookie, *attributes = response.headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict", "Max-Age=28800"} <= set(attributes)
    browser.headers["cookie"] = cookie
    return browser


@pytest.mark.parametrize("ending", ["logout", "password", "deletion", "crowding"])
def test_a_session_lasts_until_it_is_void(api, ending):
    api.add_user("app")
    browser = open_session(api, "app")
    api.do("PATCH", "leveret/users/app", {"tags": "monitoring"})
    assert browser.get("whoami")["tags"] == ["monitoring"]
    if ending == "logout":
        browser.do("DELETE", "leveret/session")
    elif ending == "password":
        api.add_user("app")
    elif ending == "deletion":
        api.do("DELETE", "users/app")
    else:
        for _ in range(32):
            open_session(api, "app")
    assert browser.request("GET", "whoami").status == 401


def test_only_a_plain_request_is_prompted_for_a_password(api):
    stranger = Api(api.broker, None)
    assert stranger.request("GET", "whoami").headers["www-authenticate"].startswith("Basic")
    assert "www-authenticate" not in stranger.request("GET", "whoami", x_requested_with="x").headers


def test_another_sites_page_changes_nothing(api):
    own = f"http://{HOST}:{api.port}"
    foreign = [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": f"http://{HOST}:1"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site", "origin": own},
    ]
    for browser in [api, open_session(api, "guest")]:
        for headers in foreign:
            assert browser.request("PUT", "queues/%2F/q", **headers).status == 403, headers
        # A site that has pointed its own name at loopback.
        rebound = {"origin": "http://other.example", "host": "other.example"}
        assert browser.request("PUT", "queues/%2F/q", **rebound).status == 401
        assert browser.request("PUT", "vhosts/%2F", origin=own).status == 204
    assert api.get("queues") == []


def test_bodies_are_limited(api):
    for target, limit in [("definitions", 32 << 20), ("leveret/session", 8 << 10)]:
        assert api.request("POST", target, content_length=str(limit + 1)).status == 413
    assert api.request("POST", "leveret/session", iter([b" " * 9000])).status == 413


def test_a_flood_of_wrong_passwords_spares_those_who_are_logged_in(api):
    channel = api.broker.channel(confirm=True)
    channel.queue_declare("q")
    consumer = Consumer(channel, "q", auto_ack=True)
    login = Api(api.broker).log_in("nobody", "hunter2").headers["authorization"]
    request = f"GET /api/whoami HTTP/1.1\r\nhost: x\r\nauthorization: {login}\r\n\r\n".encode()
    with contextlib.ExitStack() as cleanup:
        flood = [
            cleanup.enter_context(socket.create_connection((HOST, api.port))) for _ in range(100)
        ]
        for guess in flood:
            guess.sendall(request)
        for count in range(1, 51):
            assert api.publish("q").json == {"routed": True}
            consumer.wait(count)
        answered, _, _ = select.select(flood, [], [], 30)
        assert answered[0].recv(100).startswith(b"HTTP/1.1 401")
    assert "hunter2" not in api.broker.log
