"""Every route, tried by every kind of caller."""

import re

from .client import Api, path

CALLERS = {
    "untagged": "",
    "management": "management",
    "monitoring": "monitoring",
    "policymaker": "policymaker",
    "administrator": "administrator",
    # Has every tag but the last, in another vhost.
    "outsider": "management,monitoring,policymaker",
}
TAGGED = set(CALLERS) - {"untagged"}
ALLOWED = {
    "anyone": {None, *CALLERS},
    "tagged": TAGGED,
    "member": TAGGED - {"outsider"},
    "member-or-monitor": TAGGED,
    "monitor": {"monitoring", "administrator", "outsider"},
    "policymaker": {"policymaker", "administrator", "outsider"},
    "member-policymaker": {"policymaker", "administrator"},
    "administrator": {"administrator"},
    # The connection and the user in the path are someone else's.
    "monitor-or-owner": {"monitoring", "administrator", "outsider"},
    "administrator-or-owner": {"administrator"},
}
ROUTES = """
tagged GET /api
tagged GET overview whoami cluster-name queues queues/detailed exchanges bindings consumers
tagged GET connections channels vhosts vhost-limits user-limits policies operator-policies
tagged GET consumers/{any_vhost} healthchecks/node healthchecks/node/{node}
tagged GET feature-flags deprecated-features deprecated-features/used extensions
tagged GET health/checks/alarms health/checks/local-alarms health/checks/virtual-hosts
tagged GET health/checks/node-is-quorum-critical
tagged GET health/checks/certificate-expiration/{within}/{unit}
anyone GET health/checks/is-in-service health/checks/ready-to-serve-clients
anyone GET health/checks/below-node-connection-limit health/checks/reached-target-cluster-size
tagged GET health/checks/port-listener/{port} health/checks/protocol-listener/{protocols}
member GET queues/{vhost} exchanges/{vhost} bindings/{vhost}
member GET policies/{vhost} operator-policies/{vhost}
member GET vhosts/{vhost}/connections vhosts/{vhost}/channels
member-or-monitor GET vhost-limits/{any_vhost}
member GET aliveness-test/{vhost} queues/{vhost}/{queue}/bindings
member GET exchanges/{vhost}/{exchange}/bindings/source
member GET exchanges/{vhost}/{exchange}/bindings/destination
member POST queues/{vhost}/{queue}/get exchanges/{vhost}/{exchange}/publish
member DELETE queues/{vhost}/{queue}/contents
member GET,POST bindings/{vhost}/e/{exchange}/{kind}/{destination}
member GET,DELETE bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}
member GET,PUT,DELETE queues/{vhost}/{queue} exchanges/{vhost}/{exchange}
monitor GET nodes nodes/{node} /metrics /metrics/per-object /metrics/detailed
monitor GET shovels shovels/{name} federation-links federation-links/{name}
policymaker GET parameters parameters/{component}
policymaker GET global-parameters global-parameters/{name}
member-policymaker GET parameters/{component}/{vhost}
member-policymaker PUT,DELETE leveret/preview/policies/{vhost}/{name}
member-policymaker GET,PUT,DELETE policies/{vhost}/{name} parameters/{component}/{vhost}/{name}
monitor-or-owner GET connections/{connection} connections/{connection}/channels channels/{channel}
monitor-or-owner GET connections/username/{user}
administrator-or-owner GET user-limits/{user}
administrator-or-owner DELETE connections/{connection} connections/username/{user}
administrator GET users users/without-permissions permissions topic-permissions vhosts/{vhost}
administrator GET users/{user}/permissions users/{user}/topic-permissions
administrator GET vhosts/{vhost}/permissions vhosts/{vhost}/topic-permissions
administrator GET,POST definitions definitions/{vhost} all-configuration
administrator GET operator-policies/{vhost}/{name} auth/hash_password/{password}
administrator PUT cluster-name feature-flags/{name}/enable leveret/limits leveret/log-level
administrator POST users/bulk-delete rebalance/queues leveret/definitions/check
administrator POST,DELETE vhosts/{vhost}/deletion/protection
administrator POST leveret/preview/definitions leveret/preview/definitions/{vhost}
administrator PUT,DELETE leveret/preview/operator-policies/{vhost}/{name}
administrator PATCH leveret/users/{user} leveret/vhosts/{vhost}
administrator POST leveret/authenticate leveret/apply leveret/apply/{vhost}
tagged GET leveret/drops
member GET leveret/drops/{vhost} leveret/why/{vhost}/queues/{queue}
member POST leveret/why/{vhost}/exchanges/{exchange}
member POST leveret/messages/{vhost}/{kind}/{name}/browse
member POST leveret/messages/{vhost}/{kind}/{name}/delete
member POST leveret/messages/{vhost}/{kind}/{name}/move
member POST leveret/messages/{vhost}/{kind}/{name}/replay
member PATCH leveret/queues/{vhost}/{queue}
administrator PUT,DELETE vhost-limits/{vhost}/{limit} user-limits/{user}/{limit}
administrator PUT,DELETE operator-policies/{vhost}/{name} global-parameters/{name} vhosts/{name}
administrator DELETE topic-permissions/{vhost}/{user}/{exchange}
administrator GET,PUT,DELETE permissions/{vhost}/{user} topic-permissions/{vhost}/{user}
administrator GET,PUT,DELETE users/{user}
anyone GET,POST,DELETE leveret/session
anyone GET / /console/{file} /console/{folder}/{file}
"""


def rows():
    for line in ROUTES.strip().splitlines():
        who, methods, *routes = line.split()
        for route in routes:
            for method in methods.split(","):
                yield method, route if route.startswith("/") else f"/api/{route}", ALLOWED[who]


def test_every_route_has_a_row(api):
    served = [(route["method"], route["path"]) for route in api.get("/api")]
    assert sorted(served) == sorted((method, route) for method, route, _ in rows())


def test_each_route_admits_just_whom_it_should(api):
    api.put("vhosts/other")
    callers = {None: Api(api.broker, None)} | {
        name: api.add_user(name, tags, "other" if name == "outsider" else "/")
        for name, tags in CALLERS.items()
    }
    api.add_user("owner")
    api.connect_as("owner").channel()
    [channel] = api.get("channels")
    values = {
        "vhost": "/",
        "any_vhost": "/",
        "user": "owner",
        "kind": "q",
        "connection": channel["connection_details"]["name"],
        "channel": channel["name"],
    }

    wrong = []
    for method, route, allowed in rows():
        target = re.sub(r"\{(\w+)\}", lambda name: path(values.get(name[1], "thing")), route)
        # Those who must be refused go first, while there is still something to delete.
        for name in sorted(callers, key=allowed.__contains__):
            response = callers[name].request(method, target, {})
            is_admitted = response.status != 401
            if is_admitted != (name in allowed) or response.status in (403, 405, 500):
                wrong.append((method, route, name, response.status, response.text))
    assert not wrong


def test_lists_hold_only_what_the_caller_may_see(api):
    api.put("vhosts/other")
    outsider = api.add_user("outsider", "policymaker", "other")
    channel = api.broker.channel()
    channel.queue_declare("secret")
    channel.basic_consume("secret", print)
    api.put("policies/%2F/p", {"pattern": "", "definition": {"max-length": 1}})
    api.put("operator-policies/%2F/p", {"pattern": "", "definition": {"max-length": 1}})
    api.put("vhost-limits/%2F/max-queues", {"value": 9})
    api.put("user-limits/guest/max-channels", {"value": 9})

    lists = "queues bindings consumers connections channels policies operator-policies parameters"
    for target in [*lists.split(), "vhost-limits", "user-limits"]:
        assert api.get(target), target
        assert outsider.get(target) == [], target
    assert [vhost["name"] for vhost in outsider.get("vhosts")] == ["other"]
    assert {exchange["vhost"] for exchange in outsider.get("exchanges")} == {"other"}
    assert outsider.get("overview")["object_totals"]["queues"] == 0
