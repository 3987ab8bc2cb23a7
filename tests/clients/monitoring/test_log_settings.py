"""Where the log goes, and how much it says."""

import pytest

from support.api import Api
from support.waiting import wait_for

pytestmark = pytest.mark.leveret_only


def set_level(broker, level):
    return Api(broker).request("PUT", "leveret/log-level", {"level": level}).status


def connect_as(broker, name):
    """Returns once the broker is past the line that it would log."""
    broker.connect(client_properties={"connection_name": name}).channel()


def test_level_can_be_changed_while_the_broker_runs(start_broker, etc):
    broker = start_broker(env=etc({"rabbitmq.conf": "log.connection.level = warning"}))
    connect_as(broker, "first")
    assert set_level(broker, "info") == 204
    connect_as(broker, "second")
    assert set_level(broker, "critical") == 204
    connect_as(broker, "third")
    assert set_level(broker, "loud") == 400
    assert [name for name in ("first", "second", "third") if f'"{name}"' in broker.log] == [
        "second"
    ]


def test_log_also_goes_to_a_file_that_is_rotated(start_broker, etc, tmp_path):
    conf = "log.file.rotation.size = 2000\nlog.file.rotation.count = 1"
    variables = {"RABBITMQ_LOG_BASE": str(tmp_path / "log"), "RABBITMQ_NODENAME": "a@b"}
    broker = start_broker(env=etc({"rabbitmq.conf": conf}) | variables)
    for number in range(40):
        connect_as(broker, f"client-{number}")
    wait_for(lambda: "client-39" in (tmp_path / "log/a@b.log").read_text())
    files = sorted((tmp_path / "log").iterdir())
    assert [file.name for file in files] == ["a@b.log", "a@b.log.0"]
    assert all(file.stat().st_size <= 2000 for file in files)
