"""Fixtures that give each test a broker of its own.

With TEST_AMQP_URL set, each test gets a scratch vhost on that running broker instead. This is
how the tests themselves are checked against RabbitMQ.
"""

import contextlib
import itertools

import pytest

pytest.register_assert_rewrite("harness", "wire")

from harness import EXTERNAL_URL, Broker, ExternalBroker  # noqa: E402
from wire import Wire  # noqa: E402


def pytest_runtest_setup(item):
    if EXTERNAL_URL and item.get_closest_marker("leveret_only"):
        pytest.skip("holds only for a Leveret process that the test starts")


@pytest.fixture
def make_broker(tmp_path):
    """Makes brokers that are not started yet, from the arguments of `Broker`."""
    if EXTERNAL_URL:
        pytest.skip("needs to control the broker's process")
    numbers = itertools.count()
    with contextlib.ExitStack() as cleanup:

        def make(config=None, **options):
            broker = Broker(tmp_path / f"broker-{next(numbers)}", config, **options)
            cleanup.callback(broker.close)
            return broker

        yield make


@pytest.fixture
def start_broker(make_broker):
    """Starts a broker from the text of a leveret.toml."""
    return lambda config=None, **options: make_broker(config, **options).start()


@pytest.fixture
def broker(request):
    """A broker with default settings and no queues. Its vhost is `broker.vhost`."""
    if EXTERNAL_URL:
        with contextlib.closing(ExternalBroker(EXTERNAL_URL)) as external:
            yield external
    else:
        yield request.getfixturevalue("start_broker")()


@pytest.fixture
def channel(broker):
    return broker.channel()


@pytest.fixture
def queue(channel):
    """The name of an empty durable queue."""
    return channel.queue_declare("orders", durable=True).method.queue


@pytest.fixture
def dial():
    """Opens raw sockets to a broker, which are closed when the test ends."""
    with contextlib.ExitStack() as cleanup:
        yield lambda broker, **options: cleanup.enter_context(Wire(broker, **options))


@pytest.fixture
def wire(broker, dial):
    """A raw connection with channel 1 open."""
    return dial(broker).open()
