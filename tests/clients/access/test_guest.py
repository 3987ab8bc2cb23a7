"""From where `guest` may log in, and how the PROXY protocol bears on that."""

import socket
import struct

import pytest
from pika import spec

from support.broker import HOST
from support.commands import Ctl
from support.waiting import wait_for
from support.wire import PROTOCOL_HEADER

pytestmark = pytest.mark.leveret_only


GUEST_VARIABLES = {"RABBITMQ_DEFAULT_USER": "guest", "RABBITMQ_DEFAULT_PASS": "guest"}
OPENED = "guest may log in from any address"


def is_admitted(wire):
    wire.log_in()
    return isinstance(wire.read_method(), spec.Connection.Tune)


def test_refused_guest_is_told_what_to_set(broker, dial, non_loopback_address):
    wire = dial(broker, source=non_loopback_address)
    wire.log_in()
    advice = "RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS"
    wire.expect_connection_close(403, advice)
    assert advice in broker.log


@pytest.mark.parametrize(
    ("conf", "variables", "is_open"),
    [
        ("loopback_users.guest = false", {}, True),
        ("loopback_users = none", {}, True),
        ("", GUEST_VARIABLES, True),
        ("loopback_users.other = true", GUEST_VARIABLES, True),
        ("", {"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-rabbit loopback_users []"}, True),
        ("loopback_users.guest = true", GUEST_VARIABLES, False),
        ("", {"RABBITMQ_DEFAULT_PASS": "guest"}, False),
        ("", {"RABBITMQ_SERVER_START_ARGS": '-rabbit default_user <<"guest">>'}, False),
        ("default_user = guest\ndefault_pass = guest", {}, False),
        ("default_user = guest", {}, False),
        ("loopback_users.other = true", {}, False),
        ("loopback_users.shop = shop", {}, False),
        ("loopback_users.guest = guest", {}, False),
        ("default_user_tags.monitoring = true", {}, False),
    ],
)
def test_guest_from_another_host(
    start_broker, etc, dial, non_loopback_address, conf, variables, is_open
):
    broker = start_broker(env=etc({"rabbitmq.conf": conf}) | variables)
    assert is_admitted(dial(broker, source=non_loopback_address)) == is_open
    assert (OPENED in broker.log) == is_open
    assert is_admitted(dial(broker))


def test_guest_stays_on_loopback_whatever_its_password(start_broker, dial, non_loopback_address):
    broker = start_broker('[user]\nname = "guest"\npassword = "first"')
    for password in ("first", "second"):
        broker.password = password
        assert is_admitted(dial(broker))
        assert not is_admitted(dial(broker, source=non_loopback_address))
        Ctl(broker)("change_password", "guest", "second")


def test_guest_is_open_for_as_long_as_the_variable_is_set(make_broker, dial, non_loopback_address):
    opened, closed = make_broker(env=GUEST_VARIABLES).start(), make_broker()
    opened.restart()
    assert opened.log.count(OPENED) == 2
    opened.stop()
    closed.data_dir = opened.data_dir
    closed.start()
    assert is_admitted(dial(closed))
    assert not is_admitted(dial(closed, source=non_loopback_address))


def text_header(source):
    return f"PROXY TCP4 {source} 192.0.2.2 4000 5672\r\n".encode()


def binary_header(source):
    addresses = socket.inet_aton(source) + socket.inet_aton("192.0.2.2")
    body = addresses + struct.pack(">HH", 4000, 5672) + b"\x04\x00\x01x"
    return b"\r\n\r\n\0\r\nQUIT\n\x21\x11" + struct.pack(">H", len(body)) + body


@pytest.mark.parametrize("header", [text_header, binary_header])
def test_load_balancer_says_who_the_client_is(start_broker, dial, non_loopback_address, header):
    def through_proxy(client, **options):
        wire = dial(broker, **options)
        wire.write(header(client))
        return wire

    broker = start_broker('proxy_protocol = true\n[login]\nloopback_users = ["guest"]')
    assert is_admitted(through_proxy(HOST))
    assert not is_admitted(through_proxy("192.0.2.1"))
    assert not is_admitted(through_proxy(HOST, source=non_loopback_address))

    ctl = Ctl(broker)
    ctl("add_user", "shop", "guest")
    ctl("set_permissions", "shop", "", "", "")
    broker.user = "shop"
    through_proxy("192.0.2.1").open()
    assert ctl.rows("list_connections", "peer_host", "peer_port") == [["192.0.2.1", "4000"]]

    direct = dial(broker)
    direct.write(PROTOCOL_HEADER)
    assert direct.read_to_end() == b""
    wait_for(lambda: "does not begin with a PROXY header" in broker.log)
