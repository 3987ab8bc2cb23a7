"""Logins over AMQP, and what a user may do after one."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import Any

from ..broker import Login
from ..client import REPLY_TIMEOUT_SECONDS, LoginRefusedError
from ..script import Action, Table
from ..session import RefusedError, Session, spec
from ..side import Side


@dataclass(frozen=True)
class LogIn(Action):
    """Logs in, and stays connected under the name `keep_as` if there is one."""

    login: Login
    keep_as: str | None = None

    def play(self, side: Side) -> Table:
        if self.keep_as in side.sessions:
            side.sessions.pop(self.keep_as).close()
        try:
            session = side.connect(self.login)
        except LoginRefusedError as refusal:
            return {"status": f"refused with {refusal.reply_code}"}
        if self.keep_as:
            side.sessions[self.keep_as] = session
            side.names.real[self.keep_as] = session.client.name
        else:
            session.close()
        return {"status": "admitted"}


@dataclass(frozen=True)
class AwaitListing(Action):
    """Logs in unless still connected, and waits until the HTTP API knows of the connection."""

    log_in: LogIn

    def play(self, side: Side) -> None:
        name = str(self.log_in.keep_as)
        if IsConnected(name).play(side)["status"] == "closed":
            self.log_in.play(side)
        deadline = time.monotonic() + REPLY_TIMEOUT_SECONDS
        while side.administer("GET", f"/connections/{name}").status != 200:
            if time.monotonic() > deadline:
                raise TimeoutError("the HTTP API does not list an open connection")
            time.sleep(0.1)


@dataclass(frozen=True)
class IsConnected(Action):
    """Whether the connection that `LogIn` kept is still open."""

    name: str
    # RabbitMQ answers a request to close a connection before it has done so.
    grace_seconds: float = 0

    @property
    def is_repeatable(self) -> bool:
        return True

    def play(self, side: Side) -> Table:
        time.sleep(self.grace_seconds)
        session = side.sessions.get(self.name)
        if session and session.is_connected:
            try:
                session.call(spec.Basic.Qos())
            except (RefusedError, ConnectionError):
                session.is_connected = False
        return {"status": "open" if session and session.is_connected else "closed"}


@dataclass(frozen=True)
class Call:
    """A method, named as in `pika.spec`."""

    method: str
    fields: Table
    # For a publish.
    properties: Table = field(default_factory=dict)

    def answer(self, session: Session) -> Any:
        class_name, method_name = self.method.split(".")
        try:
            if self.method == "Basic.Publish":
                exchange, key = self.fields["exchange"], self.fields["routing_key"]
                return session.publish(exchange, key, b"probe", **self.properties)
            return session.call(getattr(getattr(spec, class_name), method_name)(**self.fields)).NAME
        except RefusedError as refusal:
            return refusal.reply_code

    def __str__(self) -> str:
        return f"{self.method} {self.fields | self.properties}"


@dataclass(frozen=True)
class Attempt(Action):
    """Makes a call on a new connection, as RabbitMQ's channels remember what they have allowed."""

    login: Login
    call: Call

    @property
    def label(self) -> str:
        return self.call.method

    def play(self, side: Side) -> Table:
        try:
            with contextlib.closing(side.connect(self.login)) as session:
                return {"status": self.call.answer(session)}
        except LoginRefusedError as refusal:
            return {"status": f"login refused with {refusal.reply_code}"}

    def __str__(self) -> str:
        return f"[{self.login.user}] {self.call}"


@dataclass(frozen=True)
class Probe(Action):
    """Makes calls that change nothing, each about another name, on one new connection."""

    login: Login
    # What the calls put to the test, for the report.
    subject: str
    calls: dict[str, Call]

    @property
    def label(self) -> str:
        return self.subject

    def play(self, side: Side) -> Table:
        with contextlib.closing(side.connect(self.login)) as session:
            answers = {name: call.answer(session) for name, call in self.calls.items()}
        return {"allowed": [name for name, answer in answers.items() if answer != 403]}

    def __str__(self) -> str:
        return f"[{self.login.user}] tries {self.subject} with {list(self.calls)}"
