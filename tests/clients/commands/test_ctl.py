"""rabbitmqctl's commands, flags and output."""

import json
import os
import signal
import subprocess
import termios

import pika.exceptions
import pytest

from support.broker import BINARY, HOST, clean_environment, log_in, port
from support.commands import run
from support.errors import channel_error
from support.messages import get, publish_all
from support.queues import ready_count
from support.waiting import DEADLINE_SECONDS, wait_for

pytestmark = pytest.mark.leveret_only


def test_users(broker, ctl):
    assert ctl("add_user", "shop", stdin="s3cret\n") == 'Adding user "shop" ...\n'
    assert "already exists" in ctl("add_user", "shop", "other", status=70)
    ctl("set_user_tags", "shop", "monitoring", "billing")
    ctl("authenticate_user", "shop", "s3cret")
    listed = "user\ttags\nguest\t[administrator]\nshop\t[monitoring, billing]\n"
    assert ctl("-q", "-n", "rabbit", "list_users") == listed

    ctl("change_password", "shop", "--", "-new")
    ctl("authenticate_user", "shop", "s3cret", status=65)
    ctl("authenticate_user", "shop", stdin="-new\n")
    assert ctl.json("list_users")[1] == {"user": "shop", "tags": ["monitoring", "billing"]}
    ctl("clear_password", "shop")
    ctl("authenticate_user", "shop", stdin="-new\n", status=65)
    ctl("delete_user", "shop")
    assert "does not exist" in ctl("set_user_tags", "shop", "administrator", status=69)

    ctl("add_user", "hashed", ctl("hash_password", "pw").strip(), "--pre-hashed-password")
    ctl("authenticate_user", "hashed", "pw")
    assert "s3cret" not in broker.log


def test_a_password_typed_at_the_prompt_is_not_shown(broker, ctl):
    keyboard, terminal = os.openpty()
    command = [BINARY, "ctl", "--data-dir", broker.data_dir, "-q", "add_user", "shop"]
    streams = {"stdin": terminal, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=clean_environment(), **streams) as process:
        assert process.stderr.read(len("Password: ")) == b"Password: "
        os.write(keyboard, b"s3cret\n")
    shown, local_modes = os.read(keyboard, 100), termios.tcgetattr(terminal)[3]
    os.close(keyboard)
    os.close(terminal)
    assert shown == b"\r\n"
    assert local_modes & termios.ECHO
    ctl("authenticate_user", "shop", "s3cret")


def test_ctrl_c_at_the_prompt_leaves_echo_on():
    keyboard, terminal = os.openpty()
    streams = {"stdin": terminal, "stderr": subprocess.PIPE}
    # A shell's background job ignores SIGINT, and so would everything that it starts.
    command = ["env", "--default-signal=INT", "setsid", "--ctty", BINARY, "ctl", "hash_password"]
    with subprocess.Popen(command, env=clean_environment(), **streams) as process:
        assert process.stderr.read(len("Password: ")) == b"Password: "
        os.write(keyboard, b"half\x03")
        assert process.wait(DEADLINE_SECONDS) == -signal.SIGINT
    local_modes = termios.tcgetattr(terminal)[3]
    os.close(keyboard)
    os.close(terminal)
    assert local_modes & termios.ECHO
    assert local_modes & termios.ISIG


def test_permissions(broker, ctl):
    vhost = "a/b ?#%"
    ctl("add_vhost", vhost)
    ctl("add_user", "shop", "pw")
    ctl("set_permissions", "-p", vhost, "shop", "^own", "", ".*")
    granted = {"vhost": vhost, "configure": "^own", "write": "", "read": ".*"}
    assert ctl.json("list_user_permissions", "shop") == [granted]
    channel = log_in(broker, "shop", "pw", vhost).channel()
    channel.queue_declare("own")
    with channel_error(403):
        channel.queue_declare("other")

    for exchange in ("one", "two"):
        ctl("-p", vhost, "set_topic_permissions", "shop", exchange, "^{username}", "")
    ctl("-p", vhost, "clear_topic_permissions", "shop", "one")
    assert ctl.rows("list_topic_permissions", "-p", vhost) == [["shop", "two", "^{username}", ""]]
    ctl("-p", vhost, "clear_topic_permissions", "shop")
    assert ctl.json("list_user_topic_permissions", "shop") == []
    ctl("-p", vhost, "clear_permissions", "shop")
    assert ctl.rows("list_permissions", "-p", vhost) == []
    ctl("set_permissions_globally", "shop", "", "", "")
    assert len(ctl.rows("list_user_permissions", "shop")) == 2
    assert "does not exist" in ctl("set_permissions", "nobody", "", "", "", status=69)


def test_vhosts_and_limits(ctl):
    ctl("add_vhost", "v", "--description", "Staging", "--tags", "a,b")
    ctl("update_vhost_metadata", "v", "--default-queue-type", "quorum")
    ctl("trace_on", "-p", "v")
    columns = ("name", "tracing", "description", "tags", "default_queue_type")
    assert ctl.rows("list_vhosts", *columns)[1] == ["v", "true", "Staging", "[a, b]", "quorum"]

    ctl("set_vhost_limits", "-p", "v", '{"max-queues":5}')
    ctl("set_vhost_limits", "-p", "v", '{"max-connections":7}')
    assert ctl("-q", "list_vhost_limits", "-p", "v") == '{"max-connections":7}\n'
    ctl("clear_vhost_limits", "-p", "v")
    assert ctl.json("list_vhost_limits", "-p", "v") == {}
    ctl("set_user_limits", "guest", '{"max-channels":4,"max-connections":2}')
    ctl("clear_user_limits", "guest", "max-connections")
    assert ctl.rows("list_user_limits", "--global") == [["guest", '{"max-channels":4}']]
    ctl("set_vhost_limits", '{"max-rabbits":1}', status=65)

    ctl("delete_vhost", "v")
    for command in ("trace_on", "list_queues", "list_policies"):
        assert "does not exist" in ctl(command, "-p", "v", status=69)


def test_policies_and_parameters(ctl, channel, queue):
    ctl("set_policy", "--priority", "-1", "short", "^ord", '{"max-length":1}')
    assert ctl.rows("list_policies") == [["/", "short", "^ord", "all", '{"max-length":1}', "-1"]]
    publish_all(channel, queue, [b"dropped", b"kept"])
    assert ready_count(channel, queue) == 1
    ctl("clear_policy", "short")
    ctl("clear_policy", "short", status=69)
    ctl("set_policy", "broken", ".*", "{", status=65)
    ctl("set_operator_policy", "cap", ".*", '{"max-length":9}')
    assert ctl.rows("list_queues", "operator_policy") == [["cap"]]
    ctl("set_global_parameter", "colour", '"red"')
    assert ["colour", '"red"'] in ctl.rows("list_global_parameters")
    ctl("clear_operator_policy", "cap")
    ctl("set_vhost_limits", '{"max-queues":5}')
    assert ctl.rows("list_parameters") == [["vhost-limits", "limits", '{"max-queues":5}']]
    ctl("set_parameter", "vhost-limits", "limits", '{"max-queues":6}')
    assert ctl.json("list_vhost_limits") == {"max-queues": 6}
    assert "shovel" in ctl("set_parameter", "shovel", "s", "{}", status=65)
    assert "does not exist" in ctl("clear_parameter", "shovel", "s", status=69)


def test_listings(broker, ctl):
    channel = broker.channel(confirm=True)
    channel.queue_declare("a\tb", arguments={"x-max-length": 5})
    channel.queue_bind("a\tb", "amq.direct", "key")
    channel.basic_publish("", "a\tb", b"")
    banner = "Timeout: 60.0 seconds ...\nListing queues for vhost / ...\n"
    assert ctl("list_queues") == banner + "name\tmessages\na\\tb\t1\n"
    assert ctl.json("list_queues", "name", "durable") == [{"name": "a\tb", "durable": False}]
    assert '{"x-max-length",5}' in ctl("list_queues", "arguments")
    assert ctl("list_queues", "messages", "--formatter", "csv") == '"messages"\n"1"\n'
    assert ["amq.direct", "exchange", "a\\tb", "queue", "key", "[]"] in ctl.rows("list_bindings")
    assert ["amq.topic", "topic"] in ctl.rows("list_exchanges")
    assert "messages_ready" in ctl("list_queues", "colour", status=64)

    ctl("delete_queue", "a\tb", "--if-empty", status=65)
    ctl("purge_queue", "a\tb")
    channel.basic_consume("a\tb", print, consumer_tag="tag")
    assert ctl.rows("list_consumers", "queue_name,consumer_tag") == [["a\\tb", "tag"]]
    assert ctl.rows("list_channels", "consumer_count", "confirm") == [["1", "true"]]
    ctl("delete_queue", "a\tb", "--if-empty")
    assert ctl.rows("list_queues") == []


def test_closing_connections(broker, ctl, dial):
    first, second = dial(broker).open(), dial(broker).open()
    pids = {number: pid for pid, number in ctl.rows("list_connections", "pid", "peer_port")}
    ctl("close_connection", pids[str(first.socket.getsockname()[1])], "Go away")
    first.expect_connection_close(320, "Go away")
    first.cut()
    wait_for(lambda: len(ctl.rows("list_connections")) == 1)
    ctl("close_all_user_connections", "guest", "All of you")
    second.expect_connection_close(320, "All of you")
    third = dial(broker).open()
    ctl("close_all_connections", "Everyone")
    third.expect_connection_close(320, "Everyone")


def test_trace_on_feeds_the_firehose(ctl, channel, queue):
    channel.queue_bind(queue, "amq.rabbitmq.trace", "publish.amq.fanout")
    ctl("trace_on")
    channel.basic_publish("amq.fanout", "", b"seen")
    assert get(channel, queue).body == b"seen"


@pytest.mark.parametrize(
    ("command", "raising", "clearing", "kind"),
    [
        ("set_vm_memory_high_watermark", ["0.000000001"], ["absolute", "100G"], "memory"),
        ("set_disk_free_limit", ["1000000GB"], ["mem_relative", "0.0"], "disk"),
    ],
)
def test_limits_raise_and_clear_alarms(ctl, command, raising, clearing, kind):
    ctl(command, *raising)
    assert kind in ctl("check_local_alarms", status=69)
    ctl(command, *clearing)
    ctl("node_health_check")


def test_definitions_round_trip(ctl, channel, queue, tmp_path):
    ctl("export_definitions", tmp_path / "all.json")
    assert (tmp_path / "all.json").stat().st_mode & 0o077 == 0
    channel.queue_delete(queue)
    ctl("import_definitions", tmp_path / "all.json")
    assert json.loads(ctl("export_definitions", "-"))["queues"][0]["name"] == queue
    ctl("import_definitions", stdin="{", status=65)


def test_health_checks_under_their_own_names(broker, link):
    checks = {
        "rabbitmq-diagnostics": [
            "-q ping",
            "check_running",
            "check_port_connectivity",
            f"check_port_connectivity --address {HOST}",
            "check_certificate_expiration --within 2 --unit days",
            "check_for_quorum_queues_without_an_elected_leader .*",
            "check_if_any_deprecated_features_are_used",
            "check_if_cluster_has_classic_queue_mirroring_policy",
            "check_if_metadata_store_is_initialized",
            "check_if_metadata_store_is_initialized_with_data",
            f"check_port_listener {broker.port}",
            "check_protocol_listener amqp",
        ],
        "rabbitmqctl": ["await_startup", "enable_feature_flag all", "cluster_status", "status"],
        "rabbitmq-queues": [
            "rebalance all",
            "check_if_node_is_quorum_critical",
            "check_if_node_is_mirror_sync_critical",
            "check_if_new_quorum_queue_replicas_have_finished_initial_sync",
        ],
        "rabbitmq-streams": ["ping"],
        "rabbitmq-upgrade": [
            "await_online_quorum_plus_one -t 604800",
            "has_reached_target_cluster_size",
            "post_upgrade",
            "drain",
            "revive",
        ],
    }
    for name, commands in checks.items():
        program = link(name)
        for command in commands:
            result = run(program, *command.split(), LEVERET_DATA_DIR=str(broker.data_dir))
            assert result.returncode == 0, result


def test_status(ctl):
    assert "\nRabbitMQ version: 4.2.5\n" in ctl("status")
    assert ctl.json("status")["rabbitmq_version"] == "4.2.5"
    ctl("check_protocol_listener", "mqtt", status=69)


def test_url_reaches_the_api_with_a_login(broker, ctl):
    ctl("add_user", "ops", "p@ss/word")
    ctl("set_user_tags", "ops", "administrator")
    address = f"{HOST}:{port(broker, 'http')}"
    url = f"http://ops:p%40ss%2Fword@{address}"
    assert ctl.rows("list_vhosts", "--url", url) == [["/"]]
    assert "hunter2" not in ctl("list_users", "--url", f"http://ops:hunter2@{address}", status=77)
    assert "hunter2" not in ctl("list_users", "--url", f"ftp://ops:hunter2@{address}", status=64)
    ctl("stop_app", "--url", url, status=64)
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError):
        log_in(broker, "ops", "p@ss/word")


def test_command_for_another_host_or_with_no_name_does_nothing(ctl):
    assert "--url" in ctl("-n", "rabbit@elsewhere.invalid", "delete_vhost", "/", status=64)
    ctl("delete_vhost", "", status=64)
    assert ctl.rows("list_vhosts") == [["/"]]


def test_usage_and_completions(link):
    rabbitmqctl = link("rabbitmqctl")
    bare = run(rabbitmqctl)
    assert (bare.returncode, "set_topic_permissions" in bare.stderr) == (64, True)
    assert run(rabbitmqctl, "add_user").returncode == 64
    assert run(rabbitmqctl, "--version").stdout == "4.2.5\n"
    for wrong in (["nope"], ["add_user"], ["status", "--nope"], []):
        assert run(BINARY, "--data-dir", "any", "ctl", *wrong).returncode == 64
    for name in ("status", "list_queues"):
        result = run(BINARY, name)
        assert (result.returncode, f"`leveret ctl {name}`" in result.stderr) == (64, True)
    assert "--apply-to" in run(rabbitmqctl, "help", "set_policy").stdout
    assert "list_queues" in run(BINARY, "completions", "bash").stdout
    assert "#compdef rabbitmqctl" in run(BINARY, "completions", "zsh", "--for=rabbitmqctl").stdout
