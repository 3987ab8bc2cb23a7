"""The commands that start, stop, reset and watch the broker's process."""

import os
import re
import subprocess

import pika.exceptions
import pytest

from support.broker import BINARY, FREE_LISTENERS, clean_environment
from support.commands import Ctl, run
from support.messages import publish_all
from support.queues import ready_count
from support.waiting import wait_for

pytestmark = pytest.mark.leveret_only


@pytest.fixture
def detached(make_broker, link):
    """The commands of a broker that `rabbitmq-server -detached` has started."""
    ctl, server = Ctl(make_broker()), link("rabbitmq-server")
    ctl.start = lambda: run(server, "-detached", "--data-dir", ctl.data_dir, *FREE_LISTENERS)
    assert ctl.start().returncode == 0
    yield ctl
    ctl("stop", "--idempotent")


def test_a_detached_broker_serves_in_a_session_of_its_own(detached):
    pid = detached.json("status")["pid"]
    assert os.getsid(pid) == pid
    second = detached.start()
    assert (second.returncode, "in use" in second.stderr) == (1, True)
    detached("stop")
    assert "no longer running" in detached("stop", "--idempotent")
    detached("stop", status=69)
    detached("is_running", status=69)


def test_a_detached_start_that_fails_says_why(tmp_path):
    (tmp_path / "leveret.toml").write_text("sideways = true")
    flags = ["--data-dir", tmp_path / "data", *FREE_LISTENERS]
    result = run(BINARY, "-detached", *flags, LEVERET_CONFIG=str(tmp_path / "leveret.toml"))
    assert (result.returncode, "sideways" in result.stderr) == (1, True)


def test_the_log_is_found_and_followed(detached):
    assert detached("-q", "log_location") == f"{detached.data_dir}/leveret.log\n"
    assert "Server startup complete" in detached("log_tail")
    assert len(detached("-q", "log_tail", "-N", "2").splitlines()) == 2

    command = [BINARY, "ctl", "--data-dir", detached.data_dir, "-q", "log_tail_stream"]
    with subprocess.Popen(command, env=clean_environment(), stdout=subprocess.PIPE) as process:
        os.set_blocking(process.stdout.fileno(), False)

        def heard():
            with (detached.data_dir / "leveret.log").open("a") as log:
                log.write("a later line\n")
            return process.stdout.readline()

        try:
            assert wait_for(heard) == b"a later line\n"
        finally:
            process.kill()


def test_set_log_level(broker, ctl):
    ctl("set_log_level", "critical")
    ctl("add_vhost", "unheard-of")
    ctl("set_log_level", "info")
    ctl("add_vhost", "heard-of")
    wait_for(lambda: re.search(r"\bheard-of", broker.log))
    assert "unheard-of" not in broker.log
    assert "not supported" in ctl("set_log_level", "loud", status=69)
    assert "standard output" in ctl("log_location", status=69)


def test_is_running_and_is_booting(ctl):
    assert "is fully booted and running" in ctl("-q", "is_running")
    assert [ctl.json(name)["result"] for name in ("is_running", "is_booting")] == [True, False]
    ctl("stop_app")
    assert [ctl.json(name)["result"] for name in ("is_running", "is_booting")] == [False, False]


def test_await_online_nodes(ctl):
    ctl("await_online_nodes", "1")
    ctl("await_online_nodes", "2", "-t", "1", status=70)
    ctl("await_online_nodes", "many", status=64)


def test_wait_fails_when_the_process_has_ended(broker, ctl, tmp_path):
    ctl("wait", "-P", str(broker.pid))
    (tmp_path / "pid").write_text(f"{broker.pid}\n")
    broker.stop()
    assert "not running" in ctl("wait", tmp_path / "pid", status=70)


def test_reset_needs_a_stop_and_deletes_only_the_brokers_data(broker, ctl):
    channel = broker.channel(confirm=True)
    channel.queue_declare("orders", durable=True)
    publish_all(channel, "orders", [b"one"])
    ctl("add_user", "shop", "pw")
    (broker.data_dir / "notes").write_text("mine")
    assert "stop_app" in ctl("reset", status=64)
    assert ready_count(channel, "orders") == 1

    for command in ("stop_app", "reset", "start_app"):
        ctl(command)
    assert (ctl.rows("list_queues"), ctl.rows("list_users")) == ([], [["guest", "[administrator]"]])
    assert (broker.data_dir / "notes").exists()


def test_suspended_listeners_keep_their_connections(broker, ctl, channel, queue):
    ctl("suspend_listeners")
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        broker.connect()
    assert ready_count(channel, queue) == 0
    ctl("resume_listeners")
    assert broker.connect().is_open


def test_disk_monitoring_can_be_switched_off(ctl):
    ctl("set_disk_free_limit", "1000000GB")
    ctl("deactivate_free_disk_space_monitoring")
    assert "reported no alarms" in ctl("check_alarms")
    ctl("activate_free_disk_space_monitoring")
    ctl("check_alarms", status=69)
