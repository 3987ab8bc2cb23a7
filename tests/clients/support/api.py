"""A small client for the HTTP API, which leaves paths and headers as they are given."""

import contextlib
import http.client
import json
from email.message import Message
from typing import Any, NamedTuple
from urllib.parse import quote

import pika

from support.broker import HOST, Broker, basic_authorization, port
from support.waiting import DEADLINE_SECONDS

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


def path(*segments: str) -> str:
    return "/".join(quote(segment, safe="") for segment in segments)


class Response(NamedTuple):
    status: int
    headers: Message
    text: str

    @property
    def json(self) -> Any:
        return json.loads(self.text)


class Api:
    """Paths are under /api/ unless they start with a slash. Passwords are the users' names."""

    def __init__(self, broker: Broker, user: str | None = "guest", protocol: str = "http") -> None:
        self.broker = broker
        self.port = port(broker, protocol)
        self.headers: dict[str, str] = {}
        if user:
            self.log_in(user, user)

    def log_in(self, user: str, password: str) -> "Api":
        self.headers["authorization"] = basic_authorization(f"{user}:{password}")
        return self

    def request(self, method: str, target: str, body: Any = None, **headers: str) -> Response:
        if isinstance(body, dict):
            body = json.dumps(body).encode()
        target = target if target.startswith("/") else f"/api/{target}"
        headers = self.headers | {name.replace("_", "-"): value for name, value in headers.items()}
        connection = http.client.HTTPConnection(HOST, self.port, timeout=DEADLINE_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, target, body, headers)
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())

    def do(self, method: str, target: str, body: Any = None) -> Response:
        response = self.request(method, target, body)
        assert response.status < 300, (method, target, response.status, response.text)
        return response

    def get(self, target: str) -> Any:
        return self.do("GET", target).json

    def put(self, target: str, body: Any = None) -> int:
        return self.do("PUT", target, body).status

    def add_user(
        self, name: str, tags: str = "management", vhost: str = "/", **rights: str
    ) -> "Api":
        # Argon2 is slow in a debug build.
        hashing = "rabbit_password_hashing_sha256"
        self.put(
            path("users", name), {"password": name, "tags": tags, "hashing_algorithm": hashing}
        )
        self.put(path("permissions", vhost, name), EVERYTHING | rights)
        return Api(self.broker, name)

    def connect_as(self, name: str, **options: Any) -> pika.BlockingConnection:
        return self.broker.connect(credentials=pika.PlainCredentials(name, name), **options)

    def publish(
        self, key: str, payload: str = "", exchange: str = "amq.default", **more: Any
    ) -> Response:
        body = {"routing_key": key, "payload": payload, "payload_encoding": "string"} | more
        return self.request("POST", path("exchanges", "/", exchange, "publish"), body)

    def take(self, queue: str, ackmode: str = "ack_requeue_false", count: int = 10) -> Response:
        body = {"count": count, "ackmode": ackmode, "encoding": "auto"}
        return self.request("POST", path("queues", "/", queue, "get"), body)


def http_get(number, path, login="guest:guest", tls=None):
    """The status and body of a GET."""
    if tls:
        connection = http.client.HTTPSConnection(HOST, number, context=tls)
    else:
        connection = http.client.HTTPConnection(HOST, number)
    headers = {"authorization": basic_authorization(login)}
    try:
        connection.request("GET", path, headers=headers if login else {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()
