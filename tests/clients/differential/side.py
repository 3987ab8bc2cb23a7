"""One script's hold on one broker: its connections, its names, and what it must clean up."""

import base64
import contextlib
import http.client
import json
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

from .broker import Broker, Login
from .client import REPLY_TIMEOUT_SECONDS, Client
from .names import PREFIX, unique_prefix
from .session import Session

# The vhost of a script that needs only one.
VHOST = f"{PREFIX}v"


@dataclass
class Names:
    """For each placeholder in a script, what it stands for on one broker."""

    real: dict[str, str] = field(default_factory=lambda: {PREFIX: unique_prefix()})
    # These are not put back into answers, where the same text may mean something else.
    sent_only: dict[str, str] = field(default_factory=dict)

    def fill(self, text: str) -> str:
        for placeholder, real in (self.real | self.sent_only).items():
            text = text.replace(placeholder, real)
        return text

    def fill_url(self, url: str) -> str:
        for placeholder, real in (self.real | self.sent_only).items():
            url = url.replace(placeholder, quote(real, safe=""))
        return quote(url, safe="/%?&=")

    def erase(self, text: str) -> str:
        for placeholder, real in sorted(self.real.items(), key=lambda item: -len(item[1])):
            text = text.replace(real, placeholder)
        return text


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    # Parsed if it is JSON, and None if it is empty.
    body: Any


class Side:
    def __init__(self, broker: Broker, names: Names | None = None) -> None:
        self.broker = broker
        self.names = names or Names()
        # Connections that stay open from one action to the next.
        self.sessions: dict[str, Session] = {}
        self._http = http.client.HTTPConnection(
            broker.host, broker.http_port, timeout=REPLY_TIMEOUT_SECONDS
        )

    def connect(self, login: Login) -> Session:
        return Session(Client(self.broker, login, self.names.real[PREFIX]))

    def session(self, vhost: str = VHOST) -> Session:
        """The administrator's connection to `vhost`."""
        if vhost in self.sessions and not self.sessions[vhost].is_connected:
            self.sessions.pop(vhost).close()
        if vhost not in self.sessions:
            self.sessions[vhost] = self.connect(replace(self.broker.administrator, vhost=vhost))
        return self.sessions[vhost]

    def request(
        self,
        method: str,
        path: str,
        login: Login | None,
        body: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> Response:
        sent = {"content-type": "application/json"} if body is not None else {}
        sent |= {name: self.names.fill(value) for name, value in (headers or {}).items()}
        if login:
            secret = self.names.fill(f"{login.user}:{login.password}")
            sent["authorization"] = "Basic " + base64.b64encode(secret.encode()).decode()
        data = None if body is None else self.names.fill(body).encode()
        response = self._exchange(method, self.names.fill_url(f"/api{path}"), data, sent)
        text = self.names.erase(response.read().decode(errors="replace"))
        received = {name.lower(): value for name, value in response.getheaders()}
        try:
            return Response(response.status, received, json.loads(text))
        except ValueError:
            return Response(response.status, received, text or None)

    def administer(self, method: str, path: str, body: Any = None) -> Response:
        text = None if body is None else json.dumps(body)
        return self.request(method, path, self.broker.administrator, text)

    def close(self) -> None:
        for session in self.sessions.values():
            session.close()
        self.sessions.clear()
        self._http.close()

    def remove(self, paths: list[str], last_import: Any = None) -> None:
        self.close()
        with contextlib.suppress(OSError):
            if last_import:
                self.administer("POST", "/definitions", last_import)
            for path in paths:
                self.administer("DELETE", path)
        self._http.close()

    def _exchange(
        self, method: str, url: str, body: bytes | None, headers: dict[str, str]
    ) -> http.client.HTTPResponse:
        is_reused = self._http.sock is not None
        try:
            self._http.request(method, url, body, headers)
            return self._http.getresponse()
        except ConnectionError:
            self._http.close()
            # A server may close a connection that is idle, or whose last request it refused.
            if not is_reused:
                raise
            return self._exchange(method, url, body, headers)
