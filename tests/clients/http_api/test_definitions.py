"""Exporting and importing definitions."""

import base64
import hashlib

from support.api import EVERYTHING, Api

IN_SHOP = {"vhost": "shop"}
SHA_HASH = base64.b64encode(b"salt" + hashlib.sha256(b"saltapp").digest()).decode()
BINDING = IN_SHOP | {"source": "x", "destination": "q", "destination_type": "queue"}
LIMITS = IN_SHOP | {"component": "vhost-limits", "name": "limits", "value": {"max-queues": 2}}
DEFINITIONS = {
    "users": [{"name": "app", "password_hash": SHA_HASH, "tags": ["management"]}],
    "vhosts": [{"name": "shop", "metadata": {"default_queue_type": "quorum"}}],
    "permissions": [IN_SHOP | {"user": "app"} | EVERYTHING],
    "topic_permissions": [IN_SHOP | {"user": "app", "exchange": "x", "write": "a", "read": "b"}],
    "global_parameters": [{"name": "cluster_name", "value": "mall"}],
    "parameters": [LIMITS],
    "policies": [IN_SHOP | {"name": "p", "pattern": "q", "definition": {"max-length": 5}}],
    "exchanges": [IN_SHOP | {"name": "x", "type": "headers", "durable": True}],
    "queues": [IN_SHOP | {"name": "q", "durable": True}],
    "bindings": [BINDING | {"arguments": {"a": 1}}, BINDING | {"source": "amq.topic"}],
}
FAULTS = [
    ("users", [{"name": "u", "password_hash": "not base64"}]),
    ("vhosts", [{"name": ""}]),
    ("permissions", [IN_SHOP | {"user": "nobody"} | EVERYTHING]),
    ("topic_permissions", [IN_SHOP | {"user": "app", "exchange": "x", "write": "(", "read": ""}]),
    ("parameters", [LIMITS | {"component": "shovel"}]),
    (
        "policies",
        [IN_SHOP | {"name": "f", "pattern": "", "definition": {"federation-upstream": "u"}}],
    ),
    ("exchanges", [IN_SHOP | {"name": "y", "type": "x-delayed-message"}]),
    ("queues", [{"vhost": "none", "name": "r"}]),
    ("queues", [IN_SHOP | {"name": "r", "durable": True, "arguments": {"x-max-priority": 3}}]),
    ("queues", [IN_SHOP | {"name": "second"}, IN_SHOP | {"name": "over the limit"}]),
    ("bindings", [BINDING | {"destination": "none"}]),
    ("bindings", [IN_SHOP | {"destination": "q", "destination_type": "queue"}]),
    ("bindings", [BINDING | {"arguments": {"x-match": "most"}}]),
]


def test_an_export_imports_into_a_blank_broker_unchanged(api, start_broker):
    api.do("POST", "definitions", DEFINITIONS)
    api.put("users/slow", {"password": "slow", "tags": "management"})
    exported = api.get("definitions")
    assert {name: len(exported[name]) for name in DEFINITIONS} == {
        name: len(items) for name, items in DEFINITIONS.items()
    } | {"users": 3, "vhosts": 2, "permissions": 3}

    other = Api(start_broker())
    for _ in range(2):
        other.do("POST", "definitions", exported)
    other.broker.restart(kill=True)
    assert Api(other.broker).get("definitions") == exported
    assert Api(other.broker, "app").get("queues/shop/q")["type"] == "quorum"
    assert Api(other.broker, "slow").get("whoami")["name"] == "slow"


def test_one_fault_stops_the_whole_import(api):
    before = api.get("definitions")
    for name, items in FAULTS:
        faulty = DEFINITIONS[name] + items
        response = api.request("POST", "definitions", DEFINITIONS | {name: faulty})
        assert response.status == 400
        assert f"{name}[{len(faulty) - 1}]" in response.json["reason"]
        assert api.get("definitions") == before


def test_an_imported_guest_stays_on_loopback(api):
    hashed = base64.b64encode(b"salt" + hashlib.sha256(b"saltguest").digest()).decode()
    api.do(
        "POST",
        "definitions",
        {"users": [{"name": "guest", "password_hash": hashed, "tags": "administrator"}]},
    )
    assert api.get("whoami")["name"] == "guest"
    remote = api.request("GET", "whoami", origin="http://other.example")
    assert remote.json["reason"].startswith("User can only log in via localhost")


def test_what_a_file_leaves_out_is_durable_and_what_a_put_leaves_out_is_not(api):
    named = {"vhost": "/", "name": "filed"}
    route = {"vhost": "/", "source": "filed", "destination": "filed", "destination_type": "queue"}
    file = {"queues": [named], "exchanges": [named | {"type": "fanout"}], "bindings": [route]}
    api.do("POST", "definitions", file)
    api.put("queues/%2F/put", {})
    api.put("exchanges/%2F/put", {"type": "fanout"})
    api.publish("", "kept", exchange="filed", properties={"delivery_mode": 2})
    api.broker.restart(kill=True)
    api = Api(api.broker)
    exported = api.get("definitions")
    assert [item["name"] for item in exported["queues"] + exported["exchanges"]] == ["filed"] * 2
    assert [message["payload"] for message in api.take("filed").json] == ["kept"]


def test_a_file_can_be_uploaded_as_a_form(api):
    def upload(**fields):
        parts = [
            f'--edge\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{text}\r\n'
            for name, text in fields.items()
        ]
        body = "".join(parts) + "--edge--\r\n"
        return api.request(
            "POST", "definitions/%2F", body, content_type="multipart/form-data; boundary=edge"
        )

    assert upload(file='{"queues": [{"name": "q"}]}').status == 204
    assert api.get("queues/%2F/q")["durable"]
    redirected = upload(redirect="../#/done", file="{}")
    assert (redirected.status, redirected.headers["location"]) == (303, "../#/done")
    assert "no field called 'file'" in upload(other="{}").json["reason"]


def test_a_files_vhost_is_what_its_metadata_says(api):
    outer = {"description": "outer", "default_queue_type": "quorum"}
    vhosts = [outer | {"name": "a"}, outer | {"name": "b", "metadata": {"description": "inner"}}]
    api.do("POST", "definitions", {"vhosts": vhosts})
    shown = [api.get(f"vhosts/{name}") for name in "ab"]
    assert [(vhost["description"], vhost["default_queue_type"]) for vhost in shown] == [
        ("outer", "classic"),
        ("inner", "classic"),
    ]
    assert api.get("permissions/a/guest")["configure"] == ".*"
