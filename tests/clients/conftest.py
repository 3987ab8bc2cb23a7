"""Fixtures that give each test a broker of its own.

With TEST_AMQP_URL set, each test gets a scratch vhost on that running broker instead. This is
how the tests themselves are checked against RabbitMQ.
"""

import contextlib
import fcntl
import itertools
import json
import socket

import pytest

pytest.register_assert_rewrite("support")

from support.api import Api  # noqa: E402
from support.broker import BINARY, EXTERNAL_URL, Broker, ExternalBroker  # noqa: E402
from support.commands import Ctl  # noqa: E402
from support.wire import Wire  # noqa: E402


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
def channel(request, broker):
    """A channel, which is in confirm mode if the test has the marker `confirms`."""
    return broker.channel(confirm=bool(request.node.get_closest_marker("confirms")))


@pytest.fixture(params=["classic", "quorum"])
def queue_type(request):
    return request.param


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


@pytest.fixture
def non_loopback_address():
    """An address of this machine, used only as the source of a connection to loopback."""
    get_interface_address = 0x8915  # SIOCGIFADDR
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            try:
                reply = fcntl.ioctl(probe, get_interface_address, name.encode().ljust(40, b"\0"))
            except OSError:
                continue
            if reply[20] != 127:
                return socket.inet_ntoa(reply[20:24])
    pytest.skip("this machine has only loopback addresses")


@pytest.fixture
def api(broker):
    """The broker's HTTP API, as its administrator."""
    return Api(broker)


@pytest.fixture
def ctl(broker):
    return Ctl(broker)


@pytest.fixture
def link(tmp_path):
    """Links the binary under a name."""

    def link(name):
        (tmp_path / name).symlink_to(BINARY)
        return tmp_path / name

    return link


@pytest.fixture
def etc(tmp_path):
    """Writes files to a stand-in for /etc/rabbitmq, and gives the variables that point to it."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / "etc/rabbitmq" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return {"SYS_PREFIX": str(tmp_path)}

    return write


@pytest.fixture
def definitions_file(tmp_path):
    """Writes a definitions file."""

    def write(definitions, encoding="utf-8"):
        path = tmp_path / "definitions.json"
        path.write_text(json.dumps(definitions), encoding)
        return path

    return write
