"""Health checks, and the counts of logins."""

import pytest

from support.api import Api, path
from support.waiting import wait_for

OK = {"status": "ok"}


def check(api, name):
    response = api.request("GET", f"health/checks/{name}")
    assert response.status == (200 if response.json["status"] == "ok" else 503)
    return response.json


def test_readiness_needs_no_login(api):
    stranger = Api(api.broker, None)
    for name in [
        "is-in-service",
        "ready-to-serve-clients",
        "reached-target-cluster-size",
        "below-node-connection-limit",
    ]:
        assert check(stranger, name) == OK
    assert stranger.request("GET", "health/checks/alarms").status == 401


def test_a_full_broker_is_not_ready_until_a_client_leaves(start_broker):
    api = Api(start_broker("[limits]\nmax_connections = 1"), None)
    connection = api.broker.connect()
    for name in ("below-node-connection-limit", "ready-to-serve-clients"):
        assert check(api, name)["reason"] == "node connection limit is reached"
    assert check(api, "is-in-service") == OK
    connection.close()
    wait_for(lambda: check(api, "below-node-connection-limit") == OK)


def test_the_node_check_fails_during_an_alarm(api):
    assert api.get("healthchecks/node") == OK
    assert api.get(path("healthchecks", "node", api.get("overview")["node"])) == OK
    assert api.request("GET", "healthchecks/node/other").status == 404
    api.put("leveret/limits", {"disk_free_limit": 2**62})
    failed = api.request("GET", "healthchecks/node")
    assert (failed.status, failed.json["status"]) == (503, "failed")
    api.put("leveret/limits", {"monitors_disk": False})
    assert api.get("healthchecks/node") == OK
    api.put("leveret/limits", {"monitors_disk": True})
    assert check(api, "alarms")["alarms"][0]["resource"] == "disk"


def test_listener_checks_say_what_listens(api):
    port = api.broker.port
    assert check(api, f"port-listener/{port}") == OK | {"port": port}
    assert port in check(api, "port-listener/1")["ports"]
    protocols = ["amqp", "http", "http/prometheus"]
    assert check(api, "protocol-listener/AMQP091,ui") == OK | {"protocols": protocols}
    assert check(api, "protocol-listener/amqp,mqtt")["missing"] == ["mqtt"]


@pytest.mark.parametrize(
    ("period", "status"), [("1/years", 200), ("soon/days", 400), ("1/fortnights", 400)]
)
def test_the_certificate_check_reads_its_period(api, period, status):
    assert api.request("GET", f"health/checks/certificate-expiration/{period}").status == status


def test_logins_are_counted_until_they_are_reset(api):
    target = path("auth", "attempts", api.get("overview")["node"])
    api.broker.connect()
    Api(api.broker, "nobody").request("GET", "overview")
    amqp, http = api.get(target)
    assert (amqp["protocol"], amqp["auth_attempts_succeeded"]) == ("amqp091", 1)
    assert http == {
        "protocol": "http",
        "auth_attempts": 3,
        "auth_attempts_succeeded": 2,
        "auth_attempts_failed": 1,
    }
    assert api.get(f"{target}/source") == []
    api.do("DELETE", target)
    assert [(row["protocol"], row["auth_attempts"]) for row in api.get(target)] == [("http", 1)]
