"""A start where RabbitMQ's data is."""

import pytest

from support.commands import refusal

pytestmark = pytest.mark.leveret_only


@pytest.mark.parametrize("folder", ["", "mnesia", "data", "data/mnesia"])
def test_rabbitmqs_data_stops_the_start_and_is_left_alone(tmp_path, folder):
    (tmp_path / folder / "rabbit@old/msg_stores").mkdir(parents=True)
    before = sorted(tmp_path.rglob("*"))
    assert "leveret migrate" in refusal(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


def test_our_own_data_beside_it_starts(broker):
    (broker.data_dir / "mnesia/rabbit@old/msg_stores").mkdir(parents=True)
    broker.restart()
    assert broker.channel().is_open
