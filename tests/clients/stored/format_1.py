"""One of every kind of thing that format 1 stores, beyond the plain messages of the storage tests.

`LEVERET_BINARY=… python -m stored.format_1` writes the archive. The binary must be version 0.1.0.
"""

import base64
import hashlib
import time

import pika

from support.api import Api, path
from support.messages import get
from support.waiting import wait_for

from .archive import FIXTURES, recording

ARCHIVE = FIXTURES / "format-1-definitions.tar.gz"
SETTINGS = "[user]\nname = 'root'\npassword = 'root'"
NINE_YEARS_MS = 9 * 365 * 86_400_000
# The first is checkpointed by a clean stop. The second is only in the journal.
VHOSTS = ("in-catalog", "in-journal")
# Version 0.1.0 accepted this, and PCRE does not.
OUTDATED_PATTERN = r"^caf\u00e9$"


def salted(algorithm, password):
    digest = hashlib.new(algorithm, b"salt" + password.encode()).digest()
    return {
        "password_hash": base64.b64encode(b"salt" + digest).decode(),
        "hashing_algorithm": f"rabbit_password_hashing_{algorithm}",
    }


def users(vhost):
    """Each password is the user's name."""
    limits = {"max-connections": 30, "max-channels": 40}
    return [
        {"name": f"{vhost}-argon2", "password": f"{vhost}-argon2", "tags": ["management", "own"]},
        {"name": f"{vhost}-sha256", "tags": [], "limits": limits}
        | salted("sha256", f"{vhost}-sha256"),
        {"name": f"{vhost}-sha512", "tags": ["monitoring"]} | salted("sha512", f"{vhost}-sha512"),
        {"name": f"{vhost}-none", "password_hash": "", "tags": []},
    ]


def queue(name, auto_delete=False, **arguments):
    named = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
    arguments = {"x-queue-type": "classic"} | named
    return {"name": name, "durable": True, "auto_delete": auto_delete, "arguments": arguments}


def exchange(name, kind, arguments=None, **flags):
    flags = {"durable": True, "auto_delete": False, "internal": False} | flags
    return {"name": name, "type": kind, "arguments": arguments or {}} | flags


def binding(source, destination, key="", arguments=None, kind="queue"):
    ends = {"source": source, "destination": destination, "destination_type": kind}
    return ends | {"routing_key": key, "arguments": arguments or {}}


def rule(pattern, applies_to, priority, definition):
    chosen = {"pattern": pattern, "apply-to": applies_to, "priority": priority}
    return chosen | {"definition": definition}


def contents(vhost):
    """What is in one vhost, as an export lists it, before `updated` is updated."""
    to_dead = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
    lists = {
        "permissions": [
            {"user": f"{vhost}-argon2", "configure": "", "write": "^amq", "read": "^(?!dead)"},
            {"user": f"{vhost}-sha256", "configure": ".*", "write": ".*", "read": ".*"},
            {"user": f"{vhost}-sha512", "configure": "", "write": "", "read": OUTDATED_PATTERN},
            {"user": "root", "configure": ".*", "write": ".*", "read": ".*"},
        ],
        "topic_permissions": [
            {"user": f"{vhost}-sha256", "exchange": "amq.topic"}
            | {"write": r"^{username}\.", "read": "^{vhost}$"}
        ],
        "policies": [
            {"name": "all"} | rule("^nothing$", "all", -3, {"max-length": 1}),
            {"name": "classic"} | rule("^rejected$", "classic_queues", 2, to_dead),
            {"name": "exchanges"}
            | rule("^by-policy$", "exchanges", 0, {"alternate-exchange": "spare"}),
            {"name": "outdated"} | rule(OUTDATED_PATTERN, "queues", 0, {"max-length": 1}),
            {"name": "queues"} | rule("^limited$", "queues", 2**62, {"max-length": 5}),
            {"name": "quorum"} | rule("^retried$", "quorum_queues", 0, {"delivery-limit": 7}),
            {"name": "streams"} | rule("^log$", "streams", 0, {"max-age": "100Y"}),
        ],
        "parameters": [
            {"component": "vhost-limits", "name": "limits"}
            | {"value": {"max-connections": 50, "max-queues": 60}},
            {"component": "operator_policy", "name": "cap"}
            | {"value": rule("^limited$", "queues", 1, {"max-length": 2})},
        ],
        "exchanges": [
            exchange("by-argument", "direct", {"alternate-exchange": "spare"}),
            exchange("by-policy", "direct"),
            exchange("hashed", "x-consistent-hash", {"hash-header": "customer"}),
            exchange("inner", "headers", internal=True, auto_delete=True),
            exchange("later", "x-delayed-message", {"x-delayed-type": "topic"}),
            exchange("spare", "fanout"),
        ],
        "queues": [
            queue("dead"),
            queue("deduplicated", dedup_window=NINE_YEARS_MS),
            queue("filtered", auto_delete=True, own={"nested": [1, 2.5, "three", True, None]}),
            queue("grouped", group_header="customer", single_active_consumer=True),
            queue("hashed-1"),
            queue("hashed-2"),
            queue("keeping", dead_letter_exchange="missing", dead_letter_strategy="at-least-once"),
            queue("limited"),
            queue("log", queue_type="stream"),
            queue("rejected"),
            queue(
                "retried",
                queue_type="quorum",
                delayed_retry_type="all",
                delayed_retry_min=NINE_YEARS_MS,
            ),
            queue("spared"),
            queue("updated", max_length=100),
        ],
        "bindings": [
            binding("amq.topic", "filtered", "#", {"x-filter": "body.amount > 1000"}),
            binding("amq.fanout", "inner", kind="exchange"),
            binding("hashed", "hashed-1", "1"),
            binding("hashed", "hashed-2", "3"),
            binding("inner", "grouped", "", {"x-match": "any", "customer": "a"}),
            binding("spare", "spared"),
        ],
    }
    return {name: [item | {"vhost": vhost} for item in items] for name, items in lists.items()}


def publish(channel, exchange, key, body, **properties):
    channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2, **properties))


def publish_by_customer(channel):
    for customer in "abcdefgh":
        publish(channel, "hashed", "", customer, headers={"customer": customer})


def fill(broker, vhost):
    api = Api(broker, "root")
    described = {"description": "Réservé", "tags": ["a", "b"], "default_queue_type": "quorum"}
    api.put(path("vhosts", vhost), described | {"tracing": True})
    parameter = {"name": vhost, "value": {"list": [1, "two"]}}
    everything = contents(vhost) | {"users": users(vhost), "global_parameters": [parameter]}
    api.do("POST", "definitions", everything)
    changes = {"arguments": {"x-max-length": 200}}
    api.do("PATCH", path("leveret", "queues", vhost, "updated"), changes)

    channel = api.connect_as("root", virtual_host=vhost).channel()
    channel.confirm_delivery()
    publish(channel, "", "deduplicated", "once", message_id="p-17")
    publish(channel, "", "log", "expiring", expiration=str(NINE_YEARS_MS))
    publish(channel, "later", "some.day", "delayed", headers={"x-delay": NINE_YEARS_MS})
    publish_by_customer(channel)
    for name in ("rejected", "keeping", "retried"):
        publish(channel, "", name, name, headers={"BCC": ["nowhere"]})
        channel.basic_reject(get(channel, name).method.delivery_tag, requeue=name == "retried")
    wait_for(lambda: api.get(path("queues", vhost, "keeping"))["messages_dlx"])
    # Its confirm follows the sync of the settlements above.
    publish(channel, "", "updated", "stays")


def write_archive():
    with recording(ARCHIVE, SETTINGS) as broker:
        Api(broker, "root").put("users/guest", {"password": "guest", "tags": []})
        fill(broker, VHOSTS[0])
        broker.restart()
        started = time.monotonic()
        fill(broker, VHOSTS[1])
        broker.kill()
        assert time.monotonic() - started < 5, "a checkpoint may have emptied the journal"


if __name__ == "__main__":
    write_archive()
