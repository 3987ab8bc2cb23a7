"""Makes definitions files in which fields are left out, or given in other forms."""

from typing import Any

from ..names import PREFIX
from ..script import Dice, Table
from ..side import VHOST
from .policy_values import HOUR_MS, Values
from .users import rights, user_fields

USER = f"{PREFIX}user"
GLOBAL_PARAMETER = f"{PREFIX}global"
QUEUES = ("q1", "q2", "q3")
EXCHANGES = ("x1", "x2")

# For each section, the fields that RabbitMQ can do without.
OPTIONAL = {
    "vhosts": ["description", "tags", "default_queue_type", "metadata", "limits"],
    "queues": ["durable", "auto_delete", "arguments"],
    "exchanges": ["durable", "auto_delete", "internal", "arguments"],
    "bindings": ["arguments"],
    "policies": ["apply-to"],
}
# For each section, changes to an entry. A file has at most one, so that its effect stands alone.
ODDITIES: dict[str, Values] = {
    "vhosts": {
        "tags": ["a, b", None],
        "description": [None],
        "tracing": [False],
        "default_queue_type": ["undefined"],
        "metadata": [
            {},
            {"default_queue_type": "undefined"},
            {"default_queue_type": None},
            {"tags": "a,b"},
            {"protected_from_deletion": True},
        ],
        # RabbitMQ ignores any limits here, and Leveret honours them.
        "limits": [[], {}],
    },
    "permissions": {"read": ["", "("], "user": [f"{PREFIX}missing"], "vhost": [f"{PREFIX}missing"]},
    "topic_permissions": {"exchange": ["missing"], "write": [""]},
    "parameters": {"value": [{}, {"max-queues": -1}, {"max-queues": 1}]},
    "global_parameters": {"value": ["text", 1.5, [1, "a"], {"a": {"b": 1}}, None]},
    "policies": {
        "priority": [1.0, 0.5, -1, "1", None],
        "apply-to": ["classic_queues", None],
        "pattern": [""],
        "definition": [{}, {"ha-mode": "all"}, {"max-length": 2, "queue-mode": "lazy"}],
    },
    "queues": {
        "name": ["amq.q", "é /%"],
        "type": ["quorum", "classic", "stream"],
        "exclusive": [True],
        "unknown": [1],
        "arguments": [
            [],
            None,
            {"x-max-length": "2"},
            {"x-max-length": 2.0},
            {"x-queue-type": "undefined"},
            {"x-queue-mode": "lazy"},
            {"x-ha-policy": "all"},
            {"other": [1, 1.5, None, {"a": True}]},
        ],
    },
    "exchanges": {
        "name": ["", "amq.direct", "amq.x"],
        "type": ["x-consistent-hash", "x-local-random", "ring"],
        "arguments": [[], None],
        "internal": [True],
    },
    "bindings": {
        "source": ["", "amq.direct", "missing"],
        "destination": ["missing"],
        "arguments": [[], None, {"a": 1}],
        "properties_key": ["k"],
    },
}
# The sections of one vhost's file.
VHOST_SECTIONS = ("parameters", "policies", "queues", "exchanges", "bindings")


def definitions_file(dice: Dice, is_whole: bool) -> tuple[Table, str]:
    """Returns a file, and what is odd about it."""
    file = _Entries(dice).sections()
    for section, fields in OPTIONAL.items():
        for entry in file[section]:
            for field in fields:
                if dice.chance(0.35):
                    entry.pop(field, None)
    if not is_whole:
        # Entries may name a vhost, and other sections may be there. Both are ignored.
        file = file if dice.chance(0.2) else {name: file[name] for name in VHOST_SECTIONS}
        for entry in (entry for name in VHOST_SECTIONS for entry in file[name]):
            del entry["vhost"]
            if dice.chance(0.2):
                entry["vhost"] = f"{PREFIX}other"
    return file, _make_odd(dice, file) if dice.chance(0.5) else ""


def _make_odd(dice: Dice, file: Table) -> str:
    section = dice.choice([name for name in ODDITIES if file.get(name)])
    entry = dice.choice(file[section])
    if dice.chance(0.2):
        # Without a name, RabbitMQ would store something that it cannot list or delete.
        unnamed = {"name", "user", "vhost", "routing_key", "exchange", "value"}
        field = dice.choice(sorted(entry.keys() - unnamed) or ["unknown"])
        entry.pop(field, None)
        return f"{section} without {field}"
    field = dice.choice(list(ODDITIES[section]))
    entry[field] = dice.choice(ODDITIES[section][field])
    return f"{section} with {field}={entry[field]!r}"


class _Entries:
    def __init__(self, dice: Dice) -> None:
        self.dice = dice

    def sections(self) -> dict[str, list[Table]]:
        queues = self.dice.some(QUEUES, 1, 3)
        exchanges = self.dice.some(EXCHANGES, 1, 2)
        bindings = [self.binding(self.dice.choice(exchanges), name, "queue") for name in queues]
        if len(exchanges) == 2:
            bindings.append(self.binding("x1", "x2", "exchange"))
        access = {"user": USER, "vhost": VHOST}
        topics = {"exchange": "amq.topic", "write": self.pick("^k", "^z"), "read": ".*"}
        return {
            "vhosts": [self.vhost()],
            "users": [{"name": USER, "tags": ""} | user_fields(self.dice)],
            "permissions": [access | rights(self.pick(".*", "^q1$"))],
            "topic_permissions": self.maybe(access | topics),
            "parameters": self.maybe(self.parameter()),
            "global_parameters": self.maybe({"name": GLOBAL_PARAMETER, "value": self.pick(1, "a")}),
            "policies": [self.policy(name) for name in self.dice.some("ab", 0, 2)],
            "queues": [self.queue(name) for name in queues],
            "exchanges": [self.exchange(name) for name in exchanges],
            "bindings": bindings,
        }

    def pick(self, *choices: Any) -> Any:
        return self.dice.choice(choices)

    def maybe(self, entry: Table) -> list[Table]:
        return self.pick([], [entry])

    def vhost(self) -> Table:
        def settings() -> Table:
            return {
                "description": self.pick("", "one", "two"),
                "tags": self.pick([], ["a"], ["b", "c"]),
                "default_queue_type": self.pick("classic", "classic", "quorum"),
            }

        # Exports have each setting in both places, and edited ones may disagree.
        outer = settings()
        metadata = dict(outer) if self.dice.chance(0.7) else settings()
        return {"name": VHOST, "metadata": metadata} | outer

    def parameter(self) -> Table:
        if self.dice.chance(0.5):
            limits = self.pick({"max-queues": 50}, {"max-connections": 50})
            return {"vhost": VHOST, "component": "vhost-limits", "name": "limits", "value": limits}
        policy = {"pattern": "^q", "definition": {"max-length": 1}, "priority": 0}
        policy |= self.pick({}, {"apply-to": "queues"})
        return {"vhost": VHOST, "component": "operator_policy", "name": "cap", "value": policy}

    def policy(self, name: str) -> Table:
        return {
            "vhost": VHOST,
            "name": name,
            "pattern": self.pick("^q", "1$"),
            "definition": self.pick({"max-length": 2}, {"message-ttl": HOUR_MS}),
            # Which of two equals RabbitMQ takes is a matter of chance.
            "priority": self.pick(0, 1, 4) if name == "a" else self.pick(2, 3),
            "apply-to": self.pick("all", "queues", "exchanges"),
        }

    def queue(self, name: str) -> Table:
        queue_type = self.pick(None, None, "classic", "quorum")
        arguments = self.dice.table({"x-max-length": [1, 2], "x-message-ttl": [HOUR_MS]}, 0, 2)
        is_classic = queue_type == "classic"
        return {
            "vhost": VHOST,
            "name": name,
            "durable": not (is_classic and self.dice.chance(0.4)),
            "auto_delete": is_classic and self.dice.chance(0.4),
            "arguments": arguments | ({"x-queue-type": queue_type} if queue_type else {}),
        }

    def exchange(self, name: str) -> Table:
        return {
            "vhost": VHOST,
            "name": name,
            "type": self.pick("direct", "fanout", "topic"),
            "durable": self.dice.chance(0.7),
            "auto_delete": self.dice.chance(0.2),
            "internal": False,
            "arguments": self.pick({}, {"alternate-exchange": "amq.fanout"}),
        }

    def binding(self, source: str, destination: str, destination_type: str) -> Table:
        return {
            "vhost": VHOST,
            "source": source,
            "destination": destination,
            "destination_type": destination_type,
            "routing_key": self.pick("k", "k", "#", "1"),
            "arguments": {},
        }
