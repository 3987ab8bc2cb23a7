"""Sessions, and what protects the API from browsers, large bodies and floods of logins."""

import contextlib
import select
import socket

import pytest

from support.api import Api
from support.broker import HOST
from support.messages import Consumer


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
