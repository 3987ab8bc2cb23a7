"""stop_app and start_app, signals, and the file with the process's id."""

import os
import signal
import socket

import pytest

from support.broker import HOST, port
from support.commands import Ctl, refusal
from support.messages import bodies, drain, publish_all
from support.queues import queue_exists

pytestmark = pytest.mark.leveret_only


def test_stop_app_is_a_clean_stop_that_keeps_the_process(broker, ctl, wire):
    channel = broker.channel(confirm=True)
    channel.queue_declare("kept", durable=True)
    channel.queue_declare("transient")
    publish_all(channel, "kept", [b"persistent"])
    channel.basic_publish("", "kept", b"transient")

    ctl("stop_app")
    wire.expect_connection_close(320)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((HOST, broker.port))
    ctl("ping")
    ctl("stop_app")
    assert "start_app" in ctl("check_running", status=69)
    assert "in use" in refusal(broker.directory)

    ctl("start_app")
    ctl("start_app")
    assert ctl.json("status")["pid"] == broker.pid
    broker.port = port(broker, "amqp")
    messages = drain(broker.channel(), "kept")
    assert bodies(messages) == [b"persistent"]
    assert not messages[0].method.redelivered
    assert not queue_exists(broker.connect(), "transient")


def test_failed_start_app_says_why_and_can_be_tried_again(start_broker):
    broker = start_broker("")
    ctl, config = Ctl(broker), broker.directory / "leveret.toml"
    ctl("stop_app")
    config.write_text("sideways = 1")
    assert "sideways" in ctl("start_app", status=70)
    config.write_text('vhosts = ["new"]')
    ctl("start_app")
    assert ["new"] in ctl.rows("list_vhosts")


def test_hangup_ends_neither_a_running_broker_nor_a_stopped_one(broker, ctl, channel):
    os.kill(broker.pid, signal.SIGHUP)
    channel.queue_declare("q")
    ctl("stop_app")
    os.kill(broker.pid, signal.SIGHUP)
    ctl("start_app")
    broker.stop()


def test_pid_file_lasts_as_long_as_the_process(start_broker, tmp_path):
    path = tmp_path / "run/broker.pid"
    broker = start_broker(env={"RABBITMQ_PID_FILE": str(path)})
    assert "in use" in refusal(broker.directory, RABBITMQ_PID_FILE=str(path))
    Ctl(broker)("stop_app")
    assert int(path.read_text()) == broker.pid
    broker.stop()
    assert not path.exists()


def test_stopped_broker_ends_on_a_signal(broker, ctl):
    ctl("stop_app")
    broker.stop()
    assert str(broker.data_dir) in ctl("ping", status=69)
    ctl("await_startup", "-t", "0", status=75)
