"""What the routes are tried on: two vhosts with one of everything, and a user for each tag.

Scripts that only read share one scene with traffic, so RabbitMQ's statistics are awaited once.
"""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...actions.access import LogIn
from ...broker import Brokers, Login
from ...names import PREFIX
from ...script import Action, Table
from ...session import Session, spec
from ...side import Names, Side
from ..passwords import hashed
from ..users import rights

PASSWORD = "secret"
OWN = f"{PREFIX}own"
FOREIGN = f"{PREFIX}foreign"
MISSING = f"{PREFIX}missing"
NODE = "(node)"
MISSING_NODE = "missing@localhost"
CLUSTER = "(cluster)"
AMQP_PORT = "(port)"
OWN_CONNECTION = "(own connection)"
FOREIGN_CONNECTION = "(foreign connection)"
GLOBAL_PARAMETER = f"{PREFIX}global"
QUEUE_TYPES = ["classic", "quorum", "stream"]
STATISTICS_TIMEOUT_SECONDS = 60


def login_of(name: str, vhost: str = OWN) -> Login:
    return Login(PREFIX + name, PASSWORD, vhost)


# Each of these has the tag that it is named after, and every right in `OWN`.
TAGGED = ["impersonator", "management", "policymaker", "monitoring", "administrator"]
# The owner of `OWN_CONNECTION`.
OWNER = login_of("management")
# The only user of `FOREIGN`, and the owner of `FOREIGN_CONNECTION`.
STRANGER = login_of("stranger", FOREIGN)
# May enter `OWN`, and do nothing there.
POWERLESS = login_of("powerless")
CALLERS = [
    None,
    replace(login_of("administrator"), password="wrong"),
    login_of("untagged"),
    POWERLESS,
    *map(login_of, TAGGED),
]
TAGS = {name: [name] for name in TAGGED} | {
    "untagged": [],
    "powerless": ["policymaker"],
    "stranger": ["management"],
}
LEFTOVERS = [
    *(f"/vhosts/{vhost}/deletion/protection" for vhost in (OWN, FOREIGN)),
    *(f"/vhosts/{vhost}" for vhost in (OWN, FOREIGN)),
    *(f"/users/{PREFIX}{name}" for name in TAGS),
    f"/global-parameters/{GLOBAL_PARAMETER}",
]


@dataclass(frozen=True)
class SetScene(Action):
    """Makes the vhosts and users, and in each vhost the exchange `x` and a queue of each type."""

    queue_types: tuple[str, ...] = ("classic",)

    def play(self, side: Side) -> Table:
        overview = side.administer("GET", "/overview").body
        side.names.real[NODE] = overview["node"]
        side.names.sent_only[CLUSTER] = overview["cluster_name"]
        side.names.sent_only[AMQP_PORT] = str(side.broker.amqp_port)
        changes: list[tuple[str, str, Table]] = []
        for vhost in (OWN, FOREIGN):
            changes.append(("PUT", f"/vhosts/{vhost}", {"description": "text", "tags": ["a"]}))
            changes.append(("PUT", f"/exchanges/{vhost}/x", {"type": "topic", "durable": True}))
            for name in self.queue_types:
                queue = {"durable": True, "arguments": {"x-queue-type": name}}
                changes.append(("PUT", f"/queues/{vhost}/{name}", queue))
                changes.append(("POST", f"/bindings/{vhost}/e/x/q/{name}", {"routing_key": "k"}))
        for name, tags in TAGS.items():
            vhost = FOREIGN if name == "stranger" else OWN
            pattern = "^$" if name == "powerless" else ".*"
            changes.append(("PUT", f"/users/{PREFIX}{name}", hashed(PASSWORD) | {"tags": tags}))
            changes.append(("PUT", f"/permissions/{vhost}/{PREFIX}{name}", rights(pattern)))
        return {"statuses": [side.administer(*change).status for change in changes]}


@contextlib.contextmanager
def shared_scene(brokers: Brokers) -> Iterator[tuple[Names, Names]]:
    rabbitmq, leveret = (Side(broker) for broker in brokers)
    try:
        for side in (rabbitmq, leveret):
            SetScene(tuple(QUEUE_TYPES)).play(side)
            _furnish(side)
        _await_statistics(rabbitmq)
        yield rabbitmq.names, leveret.names
    finally:
        for side in (rabbitmq, leveret):
            side.remove(LEFTOVERS)


def _furnish(side: Side) -> None:
    policy = {"pattern": "^(classic|quorum|x)$", "definition": {"max-length": 100}, "priority": 1}
    topic_rights = {"exchange": "x", "write": ".*", "read": "^k"}
    side.administer("PUT", f"/global-parameters/{GLOBAL_PARAMETER}", {"value": {"a": [1, "b"]}})
    for login, connection in ((OWNER, OWN_CONNECTION), (STRANGER, FOREIGN_CONNECTION)):
        vhost = login.vhost
        side.administer("PUT", f"/policies/{vhost}/p", policy | {"apply-to": "all"})
        side.administer("PUT", f"/operator-policies/{vhost}/p", policy | {"apply-to": "queues"})
        side.administer("PUT", f"/vhost-limits/{vhost}/max-queues", {"value": 100})
        side.administer("PUT", f"/user-limits/{login.user}/max-channels", {"value": 100})
        side.administer("PUT", f"/topic-permissions/{vhost}/{login.user}", topic_rights)
        side.administer("POST", f"/bindings/{vhost}/e/x/e/amq.fanout", {"routing_key": "k"})
        LogIn(login, keep_as=connection).play(side)
        _make_traffic(side.sessions[connection])


def _make_traffic(session: Session) -> None:
    """Moves every counter, and leaves each queue with a consumer that holds one message."""
    session.call(spec.Queue.Declare(queue="exclusive", exclusive=True))
    for _ in range(6):
        session.publish("x", "k", b"body", timestamp=1)
    session.publish("x", "unroutable", b"body")
    session.call(spec.Basic.Get(queue="exclusive"))
    for queue in ("classic", "quorum"):
        session.call(spec.Basic.Get(queue=queue, no_ack=True))
        session.send(spec.Basic.Ack(session.call(spec.Basic.Get(queue=queue)).delivery_tag))
        tag = session.call(spec.Basic.Get(queue=queue)).delivery_tag
        session.send(spec.Basic.Reject(tag, requeue=True))
    session.call(spec.Basic.Qos(prefetch_count=1))
    for queue in QUEUE_TYPES:
        arguments = {"x-stream-offset": "first"} if queue == "stream" else {}
        session.call(spec.Basic.Consume(queue=queue, consumer_tag=queue, arguments=arguments))
        session.receive()


def _await_statistics(rabbitmq: Side) -> None:
    def are_complete(vhost: str) -> bool:
        queues = rabbitmq.administer("GET", f"/queues/{vhost}").body
        channels = rabbitmq.administer("GET", f"/vhosts/{vhost}/channels").body
        connections = rabbitmq.administer("GET", f"/vhosts/{vhost}/connections").body
        shared = [queue for queue in queues if not queue["exclusive"]]
        return (
            all(queue.get("messages") and "message_stats" in queue for queue in shared)
            and all(queue.get("consumers") for queue in shared)
            and any(channel.get("consumer_count") == len(QUEUE_TYPES) for channel in channels)
            and any(connection.get("channels") for connection in connections)
        )

    deadline = time.monotonic() + STATISTICS_TIMEOUT_SECONDS
    while not (are_complete(OWN) and are_complete(FOREIGN)):
        if time.monotonic() > deadline:
            raise TimeoutError("RabbitMQ reports no statistics. Are they switched off?")
        time.sleep(0.25)
