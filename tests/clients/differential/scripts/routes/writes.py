"""Every route of RabbitMQ's dispatcher that changes something."""

from ...actions.access import AwaitListing, IsConnected, LogIn
from ...actions.api import Prepare, Request
from ...actions.messages import Count
from ...script import Action, Table
from ..passwords import hashed
from ..users import rights
from .changes import NEW, Operation, Resource
from .scene import (
    CLUSTER,
    GLOBAL_PARAMETER,
    MISSING,
    MISSING_NODE,
    NODE,
    OWN_CONNECTION,
    OWNER,
    PASSWORD,
)

POLICY: Table = {"pattern": "^q", "definition": {"max-length": 5}, "priority": 1, "apply-to": "all"}
OTHER_POLICIES: list[Table] = [
    {"priority": "1"},
    {"priority": 1.0},
    {"priority": 1.5},
    {"priority": -1},
    {"pattern": "("},
    {"pattern": ""},
    {"apply-to": "everything"},
    {"definition": {}},
    {"definition": {"unknown": 1}},
    {"definition": {"alternate-exchange": "x"}},
    {"name": "another", "vhost": "another"},
]
OTHER_LIMITS: list[Table] = [{"value": value} for value in (0, -1, "5", 1.5, None)]
JSON_VALUES: list[object] = ["text", 1, [1], {}, [], None, {"a": {"b": []}}]
USER = hashed(PASSWORD) | {"tags": "management"}
MESSAGE: Table = {"properties": {}, "routing_key": "k", "payload": "", "payload_encoding": "string"}
PROPERTIES: Table = {
    "content_type": "text/plain",
    "delivery_mode": 2,
    "priority": 1,
    "timestamp": 5,
    "message_id": "m",
    "headers": {"text": "é", "number": 1, "fraction": 1.5, "list": [True], "table": {"a": "b"}},
}
OTHER_MESSAGES: list[Table] = [
    {"routing_key": "unroutable"},
    {"payload": "AP8=", "payload_encoding": "base64"},
    {"payload": "!", "payload_encoding": "base64"},
    {"payload_encoding": "hex"},
    {"payload": 1},
    {"properties": []},
    {"properties": PROPERTIES},
    {"properties": {"unknown": 1}},
    {"properties": {"delivery_mode": "2"}},
    {"properties": {"expiration": "soon"}},
    {"properties": {"expiration": 60000}},
    {"properties": {"user_id": "somebody-else"}},
    {"properties": {"headers": []}},
    {"properties": {"headers": {"CC": ["k"]}}, "routing_key": "unroutable"},
    {"delivery_mode": "2", "headers": {"a": "b"}, "props": {}},
]
GET: Table = {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}
OTHER_GETS: list[Table] = [
    *({"ackmode": mode} for mode in ("ack_requeue_true", "reject_requeue_true")),
    *({"ackmode": mode} for mode in ("reject_requeue_false", "keep")),
    *({"count": count} for count in (0, 5, "2", -1)),
    *({"encoding": encoding} for encoding in ("base64", "hex")),
    *({"truncate": length} for length in (2, "2")),
]

PURGE = Prepare("DELETE", "/queues/:vhost/classic/contents")
PUBLISH = Prepare(
    "POST", "/exchanges/:vhost/x/publish", MESSAGE | {"payload": "body", "properties": PROPERTIES}
)
REFILL: list[Action] = [PURGE, PUBLISH, PUBLISH]
TAKE_ALL = Request("POST", "/queues/:vhost/classic/get", GET | {"count": 9})
COUNT = Count(("classic",))
CONNECT: list[Action] = [AwaitListing(LogIn(OWNER, keep_as=OWN_CONNECTION))]
REPLICAS: Table = {"queue_types": ("quorum",), "values": {":node": [MISSING_NODE]}}


def _binding_routes(kind: str, destination: str) -> list[Operation]:
    route = f"/bindings/:vhost/e/:source/{kind}/:destination"
    path = f"/bindings/:vhost/e/x/{kind}/{destination}"
    values = {":destination": [destination, "missing"], ":props": ["new", "missing"]}
    common: Table = {"values": values, "after": Request("GET", path)}
    body = {"routing_key": "new", "arguments": {}}
    others: list[Table] = [
        {"routing_key": 1},
        {"arguments": []},
        {"routing_key": "a/b ~é%"},
        {"arguments": {"a": 1, "b": "c"}},
    ]
    renew: list[Action] = [
        Prepare("DELETE", "/exchanges/:vhost/x"),
        Prepare("PUT", "/exchanges/:vhost/x", {"type": "topic"}),
    ]
    return [
        Operation("POST", route, body, others, before=renew, **common),
        Operation("DELETE", f"{route}/:props", before=[Prepare("POST", path, body)], **common),
    ]


def _import_route(route: str, entry: Table) -> Operation:
    queue = entry | {"name": "new", "durable": True, "auto_delete": False, "arguments": {}}
    return Operation(
        "POST",
        route,
        {"queues": [queue]},
        before=[Prepare("DELETE", "/queues/:vhost/new")],
        after=Request("GET", "/queues/:vhost/new?disable_stats=true"),
    )


ROUTES: list[Operation | Resource] = [
    Resource(
        "/queues/:vhost/:name",
        {"durable": True, "auto_delete": False, "arguments": {"x-max-length": 5}},
        [
            *({"durable": value} for value in ("true", "false", "yes", None)),
            {"auto_delete": True},
            {"exclusive": True},
            {"node": NODE},
            {"type": "quorum"},
            {"arguments": []},
            *({"arguments": {"x-max-length": value}} for value in (6, "5", 5.0, -1, None)),
            {"arguments": {"x-queue-type": "quorum"}},
        ],
        {":name": ["new", "amq.new"]},
    ),
    Resource(
        "/exchanges/:vhost/:name",
        {"type": "direct", "durable": True, "auto_delete": False, "internal": False},
        [
            *({"type": name} for name in ("fanout", "x-local-random", "x-consistent-hash", "ring")),
            {"durable": "false"},
            {"internal": "true"},
            {"arguments": {"alternate-exchange": "x"}},
            {"arguments": {"alternate-exchange": 1}},
        ],
        {":name": ["new", "amq.new", "amq.direct", "amq.default"]},
    ),
    Resource("/policies/:vhost/:name", POLICY, OTHER_POLICIES),
    Resource("/operator-policies/:vhost/:name", POLICY | {"apply-to": "queues"}, OTHER_POLICIES),
    Resource(
        "/parameters/vhost-limits/:vhost/limits",
        {"value": {"max-queues": 50}},
        [{"value": value} for value in ({"max-connections": 9}, {"unknown": 1}, {}, 1)],
    ),
    Resource(
        "/parameters/:component/:vhost/:name",
        {"value": POLICY},
        values={":component": ["policy", "operator_policy", "unknown"]},
    ),
    Resource(
        "/global-parameters/:name",
        {"value": {"a": 1}},
        [{"value": value} for value in JSON_VALUES],
        {":name": [GLOBAL_PARAMETER]},
    ),
    Resource(
        "/vhost-limits/:vhost/:name",
        {"value": 50},
        OTHER_LIMITS,
        {":name": ["max-queues", "max-connections", "unknown"]},
        shown_above=1,
    ),
    Resource(
        "/user-limits/:user/:name",
        {"value": 50},
        OTHER_LIMITS,
        {":name": ["max-channels", "max-connections", "unknown"]},
        shown_above=1,
    ),
    Resource(
        "/vhosts/:name",
        {"description": "text", "tags": "a,b", "default_queue_type": "quorum", "tracing": False},
        [
            *({"tags": tags} for tags in (["c"], "", " c , d")),
            *({"default_queue_type": name} for name in ("ring", "undefined")),
            {"defaultqueuetype": "stream"},
            {"protected_from_deletion": False},
        ],
        {":name": [NEW]},
    ),
    Resource("/users/:name", USER, values={":name": [NEW]}),
    Resource(
        "/permissions/:vhost/:user",
        rights("^a"),
        [{"read": value} for value in ("(", "", None, 1)],
        {":user": [OWNER.user, MISSING]},
    ),
    Resource(
        "/topic-permissions/:vhost/:user",
        {"exchange": "x", "write": "^a", "read": "^b"},
        [{"read": "("}, {"exchange": "missing"}, {"exchange": ""}],
    ),
    Operation(
        "DELETE",
        "/topic-permissions/:vhost/:user/:exchange",
        values={":user": [OWNER.user, MISSING]},
        before=[
            Prepare(
                "PUT", f"/topic-permissions/:vhost/{OWNER.user}", rights("^a") | {"exchange": name}
            )
            for name in ("x", "amq.topic")
        ],
        after=Request("GET", f"/topic-permissions/:vhost/{OWNER.user}"),
    ),
    *_binding_routes("q", "classic"),
    *_binding_routes("e", "amq.fanout"),
    Operation(
        "POST", "/exchanges/:vhost/:exchange/publish", MESSAGE, OTHER_MESSAGES, after=TAKE_ALL
    ),
    Operation("POST", "/queues/:vhost/:queue/get", GET, OTHER_GETS, before=REFILL, after=TAKE_ALL),
    Operation("POST", "/queues/:vhost/:queue/get", GET, queue_types=("quorum", "stream")),
    Operation("DELETE", "/queues/:vhost/:queue/contents", before=REFILL, after=COUNT),
    Operation("DELETE", "/queues/:vhost/:queue/contents", queue_types=("quorum", "stream")),
    Operation(
        "DELETE",
        "/queues/:vhost/:queue",
        values={":queue": ["classic?if-empty=true", "classic?if-unused=true"]},
        before=[
            Prepare("PUT", "/queues/:vhost/classic", {"durable": True}),
            Prepare("POST", "/bindings/:vhost/e/x/q/classic", {"routing_key": "k"}),
            *REFILL,
        ],
        after=COUNT,
    ),
    Operation(
        "DELETE",
        "/exchanges/:vhost/:exchange",
        values={":exchange": ["x?if-unused=true"]},
        after=Request("GET", "/exchanges/:vhost/x?disable_stats=true"),
    ),
    Operation("POST", "/queues/:vhost/:queue/actions", {"action": "sync"}),
    Operation(
        "DELETE",
        "/connections/:connection",
        values={":connection": [OWN_CONNECTION, MISSING]},
        before=CONNECT,
        after=IsConnected(OWN_CONNECTION, grace_seconds=0.2),
    ),
    Operation(
        "DELETE",
        "/connections/username/:user",
        values={":user": [OWNER.user, MISSING]},
        before=CONNECT,
        after=IsConnected(OWN_CONNECTION, grace_seconds=0.2),
    ),
    _import_route("/definitions/:vhost", {}),
    _import_route("/definitions", {"vhost": OWNER.vhost}),
    _import_route("/all-configuration", {"vhost": OWNER.vhost}),
    Operation(
        "POST",
        "/users/bulk-delete",
        {"users": [NEW]},
        [{"users": [MISSING, NEW]}, {"users": NEW}, {"users": []}],
        before=[Prepare("PUT", f"/users/{NEW}", USER)],
        after=Request("GET", f"/users/{NEW}"),
    ),
    *(
        Operation(
            method,
            "/vhosts/:vhost/deletion/protection",
            before=[Prepare(opposite, "/vhosts/:vhost/deletion/protection")],
            after=Request("GET", "/vhosts/:vhost?columns=name,metadata,protected_from_deletion"),
        )
        for method, opposite in (("POST", "DELETE"), ("DELETE", "POST"))
    ),
    Operation(
        "DELETE",
        "/vhosts/:vhost",
        before=[Prepare("POST", "/vhosts/:vhost/deletion/protection")],
        after=Request("GET", "/vhosts/:vhost?columns=name,tags"),
    ),
    Operation("POST", "/vhosts/:vhost/start/:node"),
    Operation("PUT", "/cluster-name", {"name": CLUSTER}),
    Operation("PUT", "/feature-flags/:name/enable", {}, values={":name": ["quorum_queue", "none"]}),
    Operation("POST", "/rebalance/queues"),
    Operation("POST", "/queues/quorum/:vhost/:queue/replicas/add", {"node": NODE}, **REPLICAS),
    Operation(
        "DELETE", "/queues/quorum/:vhost/:queue/replicas/delete", {"node": MISSING_NODE}, **REPLICAS
    ),
    Operation("POST", "/queues/quorum/replicas/on/:node/grow", {"strategy": "all"}, **REPLICAS),
    Operation("DELETE", "/queues/quorum/replicas/on/:node/shrink", **REPLICAS),
    Operation("POST", "/login"),
    Operation("DELETE", "/auth/attempts/:node"),
    Operation("DELETE", "/auth/attempts/:node/source"),
    Operation("DELETE", "/reset", must_run_alone=True),
    Operation("DELETE", "/reset/:node", must_run_alone=True),
]
