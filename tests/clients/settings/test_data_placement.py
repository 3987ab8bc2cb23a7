"""RabbitMQ's settings that say where data is kept."""

import shutil

import pytest

from support.broker import BINARY, FREE_LISTENERS, FREE_PORT
from support.commands import refusal, run
from support.queues import queue_exists

pytestmark = pytest.mark.leveret_only


@pytest.fixture
def start_unplaced(make_broker, tmp_path):
    """Starts a broker that has no data directory among its own settings."""

    def start(variables):
        variables = variables | {"XDG_DATA_HOME": str(tmp_path / "home")}
        return make_broker(env=variables).start(["--amqp-listen", FREE_PORT])

    return start


@pytest.mark.parametrize("name", ["MNESIA_BASE", "MNESIA_DIR"])
@pytest.mark.parametrize("is_in_file", [False, True])
def test_variable_places_the_data_for_broker_and_commands(
    start_unplaced, etc, tmp_path, name, is_in_file
):
    volume = tmp_path / "volume/db"
    variables = {f"RABBITMQ_{name}": str(volume), "RABBITMQ_STREAM_DIR": f"{volume}/streams"}
    if is_in_file:
        variables = etc({"rabbitmq-env.conf": f'TOP={tmp_path}\nexport {name}="$TOP/volume/db"'})
    start_unplaced(variables).channel().queue_declare("orders", durable=True)
    assert (volume / "leveret/format").exists()
    assert not (tmp_path / "home").exists()
    assert "orders" in run(BINARY, "ctl", "list_queues", **variables).stdout


def test_own_data_directory_may_be_inside_the_place(start_broker, etc, tmp_path):
    variables = etc({"rabbitmq.conf": f"stream.data_dir = {tmp_path}"})
    broker = start_broker(env=variables | {"RABBITMQ_MNESIA_BASE": str(tmp_path)})
    assert (broker.data_dir / "format").exists()


def test_data_in_the_usual_place_is_not_left_behind(start_unplaced, tmp_path):
    broker = start_unplaced({})
    broker.channel().queue_declare("orders", durable=True)
    broker.stop()
    variables = {"RABBITMQ_MNESIA_BASE": str(tmp_path / "volume")}
    refused = run(BINARY, *FREE_LISTENERS, XDG_DATA_HOME=str(tmp_path / "home"), **variables)
    assert refused.returncode == 1
    assert f"{tmp_path}/home/leveret has a broker's data" in refused.stderr

    shutil.move(tmp_path / "home", tmp_path / "volume")
    assert queue_exists(start_unplaced(variables).connect(), "orders")


def test_node_folder_of_rabbitmq_is_not_started_on(tmp_path):
    (tmp_path / "node/msg_stores").mkdir(parents=True)
    variables = {"RABBITMQ_MNESIA_DIR": str(tmp_path / "node"), "XDG_DATA_HOME": str(tmp_path)}
    assert "holds RabbitMQ's data" in run(BINARY, *FREE_LISTENERS, **variables).stderr


def test_start_is_prevented_after_a_reset(start_broker, etc):
    variables = etc({"rabbitmq.conf": "prevent_startup_if_node_was_reset = true"})
    broker = start_broker(env=variables)
    broker.restart()
    broker.stop()
    for path in broker.data_dir.iterdir():
        if path.suffix != ".marker":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "prevent_startup_if_node_was_reset" in refusal(broker.directory, **variables)
