"""The commands that look into the broker, and the options that scripts give them."""

import json

import pika
import pika.exceptions
import pytest

from support.broker import log_in
from support.messages import numbered, publish_all
from support.queues import ready_count, wait_until_ready

pytestmark = pytest.mark.leveret_only


HOSTILE = "=a\u009b2J\u202eb"


def test_names_stay_text(ctl, channel):
    channel.queue_declare(HOSTILE, arguments={"note": HOSTILE})
    ctl("set_policy", HOSTILE, ".", json.dumps({"dead-letter-exchange": HOSTILE}))
    outputs = [
        ctl(*command, "--formatter", formatter)
        for command in (
            ["list_queues", "name", "arguments"],
            ["list_policies"],
            ["list_policies_that_match", HOSTILE],
            ["export_definitions", "-"],
            ["report"],
        )
        for formatter in ("table", "pretty_table", "json", "csv")
    ]
    outputs.append(ctl("purge_queue", HOSTILE + "?", status=69))
    outputs.append(ctl(HOSTILE, status=64))
    assert all(output.isascii() for output in outputs)
    assert ctl.json("list_queues", "name") == [{"name": HOSTILE}]
    assert json.loads(ctl("export_definitions", "-"))["queues"][0]["name"] == HOSTILE
    assert ctl("-s", "list_queues", "name", "--formatter", "csv").startswith("\"'=a")


def test_peek(broker, ctl):
    channel = broker.channel(confirm=True)
    channel.queue_declare("jobs", durable=True, arguments={"x-queue-type": "quorum"})
    publish_all(broker.channel(), "jobs", numbered(1100))
    wait_until_ready(channel, "jobs", 1100)
    channel.basic_publish("", "jobs", b"x" * 100, pika.BasicProperties(headers={"a": 1}))
    assert ["payload (max 64 bytes)", "1"] in ctl.rows("peek", "jobs", "2")
    last = ctl.json("peek", "jobs", "1101")["message"]
    assert (last["payload (max 64 bytes)"], last["header.a"]) == ("x" * 64, 1)
    assert "does not have a message" in ctl("peek", "jobs", "1102", status=69)
    ctl("peek", "jobs", "0", status=64)
    ctl("peek", "none", "1", status=65)
    assert ready_count(channel, "jobs") == 1101


def test_status_of_quorum_queues_and_streams(ctl, channel):
    for kind in ("quorum", "stream"):
        channel.queue_declare(kind, durable=True, arguments={"x-queue-type": kind})
    node = ctl.json("cluster_status")["running_nodes"][0]
    assert ctl.rows("quorum_status", "quorum") == [[node, "leader", "voter"]]
    assert ctl.rows("stream_status", "stream") == [["writer", node, "0", "0"]]
    assert "of a stream queue" in ctl("quorum_status", "stream", status=69)
    assert ctl.rows("list_queues", "leader", "members", "online")[0] == [node, *[f"[{node}]"] * 2]
    assert ctl.rows("list_queues", "--offline") == ctl.rows("list_unresponsive_queues") == []


def test_list_policies_that_match(ctl, queue):
    ctl("set_policy", "low", ".", '{"max-length":1}')
    ctl("set_policy", "high", ".", '{"max-length":2}', "--priority", "5", "--apply-to", "queues")
    ctl("set_policy", "for-streams", ".", '{"max-age":"1D"}', "--priority", "9")
    assert [row[1] for row in ctl.rows("list_policies_that_match", queue)] == ["high", "low"]
    matching = ctl.json("list_policies_that_match", "amq.topic", "--object-type", "exchange")
    assert [policy["name"] for policy in matching["policies"]] == ["for-streams", "low"]
    ctl("list_policies_that_match", "none", status=65)


def test_login_attempts(broker, ctl):
    def failed():
        attempts = ctl.json("list_node_auth_attempt_stats")["attempts"]
        return sum(own["auth_attempts_failed"] for own in attempts)

    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        log_in(broker, "guest", "wrong")
    assert failed() == 1
    ctl("reset_node_auth_attempt_metrics")
    assert failed() == 0


def test_vhost_metadata(ctl):
    def described():
        return ctl.rows("list_vhosts", "description", "tags", "protected_from_deletion")[1]

    ctl("add_vhost", "v", "-d", "Staging")
    ctl("add_vhost", "v", "-d", "Ignored, as it exists")
    ctl("enable_vhost_deletion_protection", "v")
    ctl("set_vhost_tags", "v", "a", "b")
    assert described() == ["Staging", "[a, b]", "true"]
    assert "protected" in ctl("delete_vhost", "v", status=65)
    ctl("update_vhost_metadata", "v", "--no-protected-from-deletion")
    assert described()[2] == "false"
    ctl("update_vhost_metadata", "v", "--protected-from-deletion")
    ctl("disable_vhost_deletion_protection", "v")
    assert "already running" in ctl("restart_vhost", "-p", "v")
    ctl("delete_vhost", "v", "--dry-run")
    ctl("delete_vhost", "v")
    ctl("set_vhost_tags", "v", "a", status=69)


def test_import_can_skip_what_it_has_seen(ctl):
    definitions = '{"vhosts": [{"name": "v"}]}'
    ctl("import_definitions", "--skip-if-unchanged", "--format", "json", stdin=definitions)
    ctl("delete_vhost", "v")
    assert "unchanged" in ctl("import_definitions", "--skip-if-unchanged", stdin=definitions)
    assert ctl.rows("list_vhosts") == [["/"]]
    ctl("import_definitions", "--skip-if-unchanged", stdin=definitions + "\n")
    assert ctl.rows("list_vhosts") == [["/"], ["v"]]
    ctl("export_definitions", "-", "--format", "erlang", status=64)


def test_delete_queue_says_what_it_deleted(broker, ctl, queue):
    publish_all(broker.channel(confirm=True), queue, numbered(2))
    ctl("delete_queue", queue, "-e", status=65)
    assert "deleted with 2 ready messages" in ctl("delete_queue", queue, "-u", "--force")


def test_reports(ctl, queue):
    assert queue in ctl("report")
    assert " mb\n" in ctl("status", "--unit", "mb")
    memory = ctl.json("memory_breakdown")
    assert memory["other_system"]["bytes"] > memory["definitions"]["bytes"] > 0
    assert ctl.json("status")["memory"]["definitions"] == memory["definitions"]["bytes"]
    assert "\ndefinitions: " in ctl("status")
    assert ctl.rows("resolve_hostname", "localhost") == [["127.0.0.1"]]
    assert ["tlsv1.3"] in ctl.rows("tls_versions")
    assert ["ECDHE-RSA-AES128-GCM-SHA256"] in ctl.rows("cipher_suites")
    assert ctl.rows("list_deprecated_features", "--used") == []
