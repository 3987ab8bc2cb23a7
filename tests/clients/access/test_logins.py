"""Logging in over AMQP."""

import pika
import pika.exceptions
import pytest
from pika import spec

from support.wire import short_string, sized


def amqplain(user, password):
    fields = {b"LOGIN": user, b"PASSWORD": password}
    return b"".join(
        short_string(name) + b"S" + sized(value.encode()) for name, value in fields.items()
    )


def test_amqplain_logs_in(broker, dial):
    wire = dial(broker)
    wire.log_in("AMQPLAIN", amqplain(broker.user, broker.password))
    wire.tune()
    wire.call(spec.Connection.Open(broker.vhost), 0)


@pytest.mark.parametrize("mechanism", ["PLAIN", "AMQPLAIN"])
@pytest.mark.parametrize(("user", "password"), [("guest", "wrong"), ("nobody", "guest")])
def test_bad_login_is_refused(broker, dial, mechanism, user, password):
    wire = dial(broker)
    plain = f"\0{user}\0{password}".encode()
    wire.log_in(mechanism, plain if mechanism == "PLAIN" else amqplain(user, password))
    close = wire.expect_connection_close(403)
    assert close.reply_text == (
        f"ACCESS_REFUSED - Login was refused using authentication mechanism {mechanism}. "
        "For details see the broker logfile."
    )
    assert (close.class_id, close.method_id) == (0, 0)


def test_pika_reports_a_bad_password(broker):
    with pytest.raises(pika.exceptions.ProbableAuthenticationError, match="403"):
        broker.connect(credentials=pika.PlainCredentials("guest", "wrong"))


@pytest.mark.leveret_only
def test_guest_logs_in_from_loopback_only(broker, dial, non_loopback_address):
    wire = dial(broker, source=non_loopback_address)
    wire.log_in()
    wire.expect_connection_close(403)


def test_configured_user_logs_in_from_any_address(start_broker, dial, non_loopback_address):
    broker = start_broker('[user]\nname = "shop"\npassword = "s3cret"\n')
    broker.user, broker.password = "shop", "s3cret"
    dial(broker, source=non_loopback_address).open()


def test_missing_vhost_is_refused(broker, dial):
    wire = dial(broker)
    wire.log_in()
    wire.tune()
    wire.send(spec.Connection.Open("nowhere"), 0)
    close = wire.expect_connection_close(530)
    assert close.reply_text == "NOT_ALLOWED - vhost nowhere not found"
    assert (close.class_id, close.method_id) == (10, 40)
