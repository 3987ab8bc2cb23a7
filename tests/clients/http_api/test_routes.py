"""Every route, tried by every kind of caller."""

import re

from support.api import Api, path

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
tagged GET health/checks/metadata-store/initialized
tagged GET health/checks/metadata-store/initialized/with-data
tagged GET health/checks/quorum-queues-without-elected-leaders/all-vhosts
tagged GET health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}
tagged GET health/checks/quorum-queues-without-elected-leaders/vhost/{name}
tagged GET health/checks/quorum-queues-without-elected-leaders/vhost/{name}/pattern/{pattern}
anyone GET version auth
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
monitor GET,DELETE auth/attempts/{node} auth/attempts/{node}/source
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
administrator POST queues/{vhost}/{queue}/actions vhosts/{name}/start/{node}
administrator DELETE reset reset/{node}
administrator PUT permissions/{any_vhost}/{user} topic-permissions/{any_vhost}/{user}
administrator PUT topic-permissions/{any_vhost}/{user}/{exchange}
administrator GET,DELETE topic-permissions/{vhost}/{user}/{exchange}
administrator GET,DELETE permissions/{vhost}/{user} topic-permissions/{vhost}/{user}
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


def test_monitoring_lists_its_own_policies_and_everyones_consumers(api):
    api.put("vhosts/other")
    monitor = api.add_user("monitor", "monitoring", "other")
    member = api.add_user("member")
    for vhost in ("/", "other"):
        api.put(path("policies", vhost, "p"), {"pattern": "", "definition": {"max-length": 1}})
    api.put("queues/%2F/q")
    tag = api.broker.channel().basic_consume("q", print)

    assert [policy["vhost"] for policy in monitor.get("policies")] == ["other"]
    for target in ("consumers", "consumers/%2F"):
        assert [consumer["consumer_tag"] for consumer in monitor.get(target)] == [tag]
        assert member.get(target) == []


def test_the_header_x_vhost_narrows_a_list_or_an_import(api):
    api.put("vhosts/other")
    api.put("queues/%2F/here")
    imported = api.request("POST", "definitions", {"queues": [{"name": "there"}]}, x_vhost="other")
    assert imported.status == 204
    listed = api.request("GET", "queues?columns=vhost,name", x_vhost="other").json
    assert listed == [{"vhost": "other", "name": "there"}]
    assert api.add_user("member").request("GET", "queues", x_vhost="other").status == 401


def test_options_and_the_version_need_no_login_and_the_rest_names_rabbitmqs_realm(api):
    stranger = Api(api.broker, None)
    assert stranger.do("OPTIONS", "queues/%2F/q").headers["allow"] == "DELETE, GET, PUT"
    assert stranger.request("OPTIONS", "nothing").status == 404
    assert stranger.get("version") == api.get("overview")["rabbitmq_version"]
    assert stranger.get("auth") == {"oauth_enabled": False}
    prompt = stranger.request("GET", "overview").headers["www-authenticate"]
    assert prompt == 'Basic realm="RabbitMQ Management"'


def test_what_is_missing_is_answered_as_rabbitmq_does(api):
    node = path(api.get("overview")["node"])
    rights = {"configure": "", "write": "", "read": "", "exchange": "amq.topic"}
    get = {"count": 1, "ackmode": "ack_requeue_true"}
    policy = {"pattern": "", "apply-to": "all", "definition": {"max-length": 1}}
    powerless = api.add_user("powerless", configure="", write="", read="")
    api.put("queues/%2F/q")
    wrong = []
    for caller, status, method, target, body in [
        (powerless, 404, "DELETE", "queues/%2F/none", None),
        (powerless, 404, "DELETE", "queues/%2F/none/contents", None),
        (powerless, 404, "DELETE", "exchanges/%2F/none", None),
        (powerless, 404, "POST", "queues/%2F/none/get", get),
        (powerless, 404, "POST", "exchanges/%2F/none/publish", {"routing_key": "", "payload": ""}),
        (powerless, 401, "DELETE", "queues/%2F/q", None),
        (powerless, 401, "POST", "queues/%2F/q/get", get),
        (api, 400, "PUT", "parameters/policy/%2F/p", {"value": policy}),
        (api, 200, "GET", "queues/%2F/none/bindings", None),
        (api, 200, "GET", "exchanges/%2F/none/bindings/source", None),
        (api, 200, "GET", "exchanges/%2F/none/bindings/destination", None),
        (api, 400, "PUT", "permissions/none/guest", rights),
        (api, 400, "PUT", "permissions/%2F/none", rights),
        (api, 400, "PUT", "topic-permissions/%2F/none", rights),
        (api, 400, "PUT", "user-limits/none/max-channels", {"value": 1}),
        (api, 400, "PUT", "vhost-limits/%2F/none", {"value": 1}),
        (api, 204, "DELETE", "vhost-limits/%2F/none", None),
        (api, 204, "DELETE", "user-limits/guest/none", None),
        (api, 404, "DELETE", "user-limits/none/max-channels", None),
        (api, 404, "POST", "queues/%2F/none/actions", {"action": "sync"}),
        (api, 400, "POST", "queues/%2F/q/actions", {"action": "sync"}),
        (api, 204, "POST", f"vhosts/%2F/start/{node}", None),
        (api, 400, "POST", f"vhosts/none/start/{node}", None),
        (api, 400, "POST", "vhosts/%2F/start/none", None),
        (api, 404, "GET", "auth/attempts/none", None),
        (api, 404, "DELETE", "reset/none", None),
    ]:
        response = caller.request(method, target, body)
        if response.status != status:
            wrong.append((method, target, response.status, response.text))
    assert not wrong
    assert api.request("DELETE", "vhosts/none").json["error"] == "Object Not Found"


def test_only_a_named_origin_may_use_the_api_from_its_pages(start_broker):
    origin = "https://dashboard.example"
    api = Api(start_broker(f'[http]\ncors_origins = ["{origin}"]')).add_user("app")
    asked = api.request("OPTIONS", "queues/%2F/q", origin=origin)
    assert asked.headers["access-control-allow-origin"] == origin
    assert "access-control-allow-credentials" not in asked.headers
    assert api.request("PUT", "queues/%2F/q", origin=origin).status == 201
    assert api.request("DELETE", "queues/%2F/q", origin="https://other.example").status == 403
    get, target = {"count": 1, "ackmode": "ack_requeue_true"}, "queues/%2F/q/get"
    for content_type, status in [("application/json", 200), ("text/plain", 403)]:
        response = api.request("POST", target, get, origin=origin, content_type=content_type)
        assert response.status == status
