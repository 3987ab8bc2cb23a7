"""Requests to the HTTP API."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..broker import Login
from ..matching import ITEM, Mismatch, Path, mismatches
from ..names import PREFIX
from ..script import Action, Table
from ..side import Side
from .volatile import is_volatile

# Stands for the user in the broker's URL.
ADMINISTRATOR = Login("(administrator)", "")


@dataclass(frozen=True)
class Request(Action):
    method: str
    # Below /api. Only `/` and `%` in a name need escaping.
    path: str
    # Sent as JSON, unless it is text already.
    body: Any = None
    login: Login | None = ADMINISTRATOR
    headers: dict[str, str] = field(default_factory=dict)
    # The path as RabbitMQ's dispatcher has it, or whatever else sums up the request.
    route: str = ""
    # What is unusual about the body, if anything.
    oddity: str = ""
    # Whether the answer describes the whole broker, so that only names and types can agree.
    is_about_broker: bool = False

    @property
    def is_repeatable(self) -> bool:
        return self.method in ("GET", "HEAD", "OPTIONS")

    @property
    def label(self) -> str:
        route = self.route or "/" + self.path.split("?")[0].split("/")[1]
        return f"{self.method} {route}" + (f" ({self.oddity})" if self.oddity else "")

    def play(self, side: Side) -> Table:
        login = side.broker.administrator if self.login is ADMINISTRATOR else self.login
        response = side.request(self.method, self.path, login, self.text(), self.headers)
        answer = {"status": response.status, "body": response.body}
        if isinstance(response.body, list) and not self.is_about_broker:
            answer["body"] = own_items(response.body)
        if "sort=" in self.path and isinstance(answer["body"], list):
            answer["order"] = [item.get("name") for item in answer["body"]]
        if "/definitions" in self.path or "/all-configuration" in self.path:
            answer["body"] = _own_definitions(response.body)
        if login is None and "www-authenticate" in response.headers:
            answer["challenge"] = response.headers["www-authenticate"]
        return answer

    def compare(self, rabbitmq: Table, leveret: Table) -> Iterable[Mismatch]:
        if rabbitmq["status"] != leveret["status"]:
            return [Mismatch(("status",), rabbitmq["status"], leveret["status"])]
        if rabbitmq["body"] is None:
            # A body where RabbitMQ has none is like one more field.
            leveret = leveret | {"body": None}
        return mismatches(rabbitmq, leveret, self._is_volatile)

    def _is_volatile(self, path: Path) -> bool:
        if path[:1] != ("body",):
            return False
        return self.is_about_broker or is_volatile(tuple(key for key in path[1:] if key != ITEM))

    def text(self) -> str | None:
        if self.body is None or isinstance(self.body, str):
            return self.body
        return json.dumps(self.body, ensure_ascii=False)

    def __str__(self) -> str:
        who = self.login.user if self.login else "(no login)"
        if self.login and self.path == "/whoami":
            who += f" with the password {self.login.password!r}"
        parts = [f"[{who}]", self.method, self.path, self.text(), self.headers]
        return " ".join(str(part) for part in parts if part)


@dataclass(frozen=True)
class Prepare(Action):
    """The administrator brings something into a known state, whatever state it was in."""

    method: str
    path: str
    body: Any = None

    def play(self, side: Side) -> None:
        side.administer(self.method, self.path, self.body)


def own_items(items: list[Any]) -> list[Any]:
    """Leaves out what belongs to other scripts, or to whoever else uses the broker."""
    return [item for item in items if not _is_foreign(item)]


def _is_foreign(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    owners = [item[key] for key in ("vhost", "user") if isinstance(item.get(key), str)]
    if owners:
        return not any(PREFIX in owner for owner in owners)
    # These have no owner: users, vhosts, global parameters, consumers.
    is_shared = {"tags", "value", "queue"} & item.keys() and "component" not in item
    return bool(is_shared) and PREFIX not in json.dumps(item)


def _own_definitions(body: Any) -> Any:
    if not isinstance(body, dict):
        return body
    return {key: own_items(v) if isinstance(v, list) else v for key, v in body.items()}
