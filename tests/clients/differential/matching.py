"""Finds where two JSON values differ. Leveret's objects may have more fields than RabbitMQ's."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Path = tuple[str, ...]


class _Absent:
    def __repr__(self) -> str:
        return "(absent)"


ABSENT: Any = _Absent()
# In a path, any item of a list.
ITEM = "[]"
# These hold settings and not fields, so one more key is a difference.
TABLES = {"arguments", "definition", "effective_policy_definition", "limits", "value", "headers"}
# Together, these tell the items of any list apart.
IDENTITY = (
    *("vhost", "component", "name", "user", "exchange", "consumer_tag"),
    *("source", "destination", "destination_type", "routing_key", "protocol"),
)


@dataclass(frozen=True)
class Mismatch:
    path: Path
    rabbitmq: Any
    leveret: Any

    @property
    def field(self) -> str:
        return self.path[-1] if self.path else ""

    def __str__(self) -> str:
        where = ".".join(self.path)
        if self.field == "status" and len(self.path) == 1:
            return f"status {self.rabbitmq} against {self.leveret}"
        if self.leveret is ABSENT:
            return f"{where} is missing"
        return f"{where} is extra" if self.rabbitmq is ABSENT else f"{where} differs"


def mismatches(
    rabbitmq: Any,
    leveret: Any,
    is_volatile: Callable[[Path], bool] = lambda _: False,
    path: Path = (),
) -> Iterator[Mismatch]:
    """Where `is_volatile` holds, only names and types are compared."""
    if _json_type(rabbitmq) != _json_type(leveret):
        yield Mismatch(path, rabbitmq, leveret)
    elif isinstance(rabbitmq, dict):
        is_table = bool(path) and path[-1] in TABLES and not is_volatile(path)
        for key in rabbitmq | leveret if is_table else rabbitmq:
            pair = (rabbitmq.get(key, ABSENT), leveret.get(key, ABSENT))
            yield from mismatches(*pair, is_volatile, (*path, key))
    elif isinstance(rabbitmq, list) and is_volatile(path):
        for pair in zip(rabbitmq[:1], leveret[:1], strict=False):
            yield from mismatches(*pair, is_volatile, (*path, ITEM))
    elif isinstance(rabbitmq, list) and all(isinstance(item, dict) for item in rabbitmq + leveret):
        for pair in _pair_items(rabbitmq, leveret):
            yield from mismatches(*pair, is_volatile, (*path, ITEM))
    elif rabbitmq != leveret and not is_volatile(path):
        yield Mismatch(path, rabbitmq, leveret)


def _json_type(value: Any) -> type:
    return float if type(value) is int else type(value)


def _pair_items(rabbitmq: list[Any], leveret: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Pairs objects by identity, whatever their order."""
    unpaired = sorted(leveret, key=_arguments)
    for item in sorted(rabbitmq, key=_arguments):
        identity = _identity(item)
        partners = (other for other in unpaired if identity.items() <= _identity(other).items())
        partner = next(partners, ABSENT)
        if partner is not ABSENT:
            unpaired.remove(partner)
        yield item, partner
    for item in unpaired:
        yield ABSENT, item


def _identity(item: dict[str, Any]) -> dict[str, str]:
    def name_of(value: Any) -> str:
        return (
            f"{value.get('vhost')} {value.get('name')}" if isinstance(value, dict) else str(value)
        )

    return {key: name_of(item[key]) for key in (*IDENTITY, "queue") if key in item}


def _arguments(item: dict[str, Any]) -> str:
    """Two bindings can differ in nothing else."""
    return json.dumps(item.get("arguments"), sort_keys=True)
