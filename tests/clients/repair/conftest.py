import json

import pytest

from management.client import Api

pytest.register_assert_rewrite("repair.commands")


@pytest.fixture
def broker(start_broker):
    """Always a Leveret process: RabbitMQ has none of these features."""
    return start_broker()


@pytest.fixture
def channel(broker):
    """A channel in confirm mode, so that a publish has taken effect when it returns."""
    return broker.channel(confirm=True)


@pytest.fixture
def api(broker):
    return Api(broker)


@pytest.fixture
def file(tmp_path):
    """Writes a definitions file."""

    def write(definitions, encoding="utf-8"):
        path = tmp_path / "definitions.json"
        path.write_text(json.dumps(definitions), encoding)
        return path

    return write
