"""rabbitmq.conf, advanced.config and the RABBITMQ_* variables."""

import pytest

from support.api import http_get
from support.broker import HOST, log_in, port
from support.commands import Ctl, refusal
from support.errors import channel_error

pytestmark = pytest.mark.leveret_only


CONF = "default_user = shop\ndefault_pass = s3cret\ndefault_vhost = store\nchannel_max = 7\n"


@pytest.mark.parametrize(
    "content",
    [
        CONF,
        "\ufeff" + CONF.replace("\n", "\r\n"),
        CONF.encode("utf-16"),
        "  # Ours\n\nchannel_max=1\n" + CONF.replace("\n", "\t# a = b\n").rstrip(),
        CONF.replace("= ", "= '").replace("\n", "' # quoted\n"),
        CONF.replace("= ", '= "').replace("\n", '"\n'),
        CONF.replace("s3cret", "s3$(REST)"),
    ],
    ids=["clean", "BOM and CRLF", "UTF-16", "comments", "single", "double", "variable"],
)
def test_conf_as_people_save_it(start_broker, etc, content):
    broker = start_broker(env=etc({"rabbitmq.conf": content}) | {"REST": "cret"})
    log_in(broker, "shop", "s3cret", "store")
    assert Ctl(broker).rows("list_connections", "channel_max") == [["7"]]
    assert "s3cret" not in broker.log


def test_later_sources_win(start_broker, etc):
    files = {
        "rabbitmq.conf": CONF + "cluster_name = main\nheartbeat = 1\nmax_message_size = 1",
        "conf.d/20-b.conf": "cluster_name = b",
        "conf.d/10-a.conf": "cluster_name = a\nheartbeat = 2",
        "conf.d/30-c.conf.off": "cluster_name = c",
        "advanced.config": "% Ours\n[{rabbit, [{heartbeat, 3}, {consumer_timeout, undefined}]}].\n",
    }
    variables = {
        "RABBITMQ_DEFAULT_PASS": "a#b",
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 2:2 -kernel net_ticktime 9 "
        '-rabbit channel_max 9 default_user <<"ops">> -rabbit disk_free_limit {mem_relative, 0.0}',
    }
    broker = start_broker(env=etc(files) | variables)
    log_in(broker, "ops", "a#b", "store")
    ctl = Ctl(broker)
    assert ctl.rows("list_connections", "channel_max", "timeout") == [["9", "3"]]
    assert ctl.json("cluster_status")["cluster_name"] == "b"
    assert ctl.json("status")["disk_free_limit"] == 0


def test_named_file_with_limits_and_a_prefix(start_broker, tmp_path):
    (tmp_path / "own.conf").write_text(
        "vm_memory_high_watermark.absolute = 2GiB\ndisk_free_limit.absolute = 50MB\n"
        "management.path_prefix = /mq/\ndefault_queue_type = quorum\n"
        "default_permissions.configure = ^own\ndefault_user_tags.monitoring = true\n"
    )
    broker = start_broker(env={"RABBITMQ_CONFIG_FILE": str(tmp_path / "own")})
    ctl, channel = Ctl(broker), broker.channel()
    status = ctl.json("status")
    assert (status["vm_memory_high_watermark_limit"], status["disk_free_limit"]) == (2**31, 5e7)
    assert http_get(port(broker, "http"), "/mq/api/overview")[0] == 200
    channel.queue_declare("own", durable=True)
    assert ctl.rows("list_queues", "type") == [["quorum"]]
    assert ctl.rows("list_users") == [["guest", "[monitoring]"]]
    with channel_error(403):
        channel.queue_declare("other", durable=True)


def test_listeners_come_from_the_files(make_broker, etc):
    broker = make_broker(env=etc({"rabbitmq.conf": f"listeners.tcp.1 = {HOST}:0"}))
    broker.start(["--data-dir", broker.data_dir])
    assert f'protocol="amqp" address={HOST}:{broker.port}' in broker.log


def test_listener_from_rabbitmq_env_conf(make_broker, etc):
    files = {"rabbitmq-env.conf": f"# Local only\nNODE_IP_ADDRESS={HOST}\nNODENAME=\n"}
    broker = make_broker(env=etc(files) | {"RABBITMQ_NODE_PORT": "0"})
    broker.start(["--data-dir", broker.data_dir])
    assert f'protocol="amqp" address={HOST}:{broker.port}' in broker.log


def test_meaningless_settings_are_logged_once(start_broker, etc):
    files = {
        "rabbitmq.conf": "cluster_partition_handling = autoheal\n" * 2
        + "auth_backends.1 = internal",
        "enabled_plugins": "[rabbitmq_management,rabbitmq_mqtt].",
    }
    log = start_broker(env=etc(files) | {"RABBITMQ_ERLANG_COOKIE": "hunter2"}).log
    for name in ("cluster_partition_handling", "rabbitmq_mqtt", "RABBITMQ_ERLANG_COOKIE"):
        assert log.count(name) == 1
    assert log.count("has no effect") == 3
    assert "hunter2" not in log


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("rabbitmq.conf", "\nauth_backends.1 = ldap", "line 2 (auth_backends.1)"),
        ("rabbitmq.conf", "ssl_options.crl_check = true", "crl_check"),
        ("rabbitmq.conf", "credential_validator.min_length = 30", "credential_validator"),
        ("rabbitmq.conf", "http_dispatch.auth_backends.1 = ldap", "http_dispatch.auth_backends"),
        ("rabbitmq.conf", "stream.data_dir = /srv/streams", "stream.data_dir"),
        ("rabbitmq.conf", "heartbeats = 5", "did you mean heartbeat?"),
        ("rabbitmq-env.conf", "\n. /etc/hunter2", "line 2"),
        ("rabbitmq.conf", "heartbeat = soon", "line 1 (heartbeat)"),
        ("rabbitmq.conf", "cluster_name = # none", "empty"),
        ("rabbitmq.conf", "default_pass hunter2", "line 1"),
        ("rabbitmq.conf", "default_pass = 'hunter2", "quote"),
        ("rabbitmq.conf", "default_user = shop", "without a password"),
        ("rabbitmq.conf", "load_definitions = /nonexistent.json", "/nonexistent.json"),
        ("rabbitmq.conf", b"\ndefault_pass = hunter2\xe9", "line 2"),
        ("advanced.config", "[{rabbit,[{auth_backends,[{ldap,internal}]}]}].", "auth_backends"),
        ("advanced.config", "[{rabbit,\n[{a, fun() -> hunter2 end}]}].", "line 2"),
        ("advanced.config", "[" * 100_000, "line 1"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_file_that_stops_the_start(tmp_path, etc, name, content, cause):
    line = refusal(tmp_path, **etc({name: content}))
    assert cause in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("DEFAULT_USER", "shop", "RABBITMQ_DEFAULT_PASS"),
        ("DEFAULT_PASS_FILE", "/run/secret", "RABBITMQ_DEFAULT_PASS_FILE"),
        ("SSL_CERTFILE", "/cert.pem", "ssl_options"),
        ("VM_MEMORY_HIGH_WATERMARK", "0.4", "vm_memory_high_watermark"),
        ("MNESIA_BASE", "/srv/elsewhere", "RABBITMQ_MNESIA_BASE"),
        ("QUORUM_DIR", "/srv/quorum", "RABBITMQ_QUORUM_DIR"),
        ("SERVER_START_ARGS", '-mnesia dir "/srv/db"', "mnesia.dir"),
        ("CONFIG_FILE", "/nonexistent", "/nonexistent"),
        ("SERVER_ADDITIONAL_ERL_ARGS", "-rabbit auth_backends [ldap]", "auth_backends"),
    ],
)
def test_variable_that_stops_the_start(tmp_path, name, value, cause):
    assert cause in refusal(tmp_path, **{f"RABBITMQ_{name}": value})
