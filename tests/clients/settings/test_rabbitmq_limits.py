"""The keys of rabbitmq.conf that protect or limit, as clients meet them."""

import http.client

import pytest
from pika import spec

from support.broker import HOST, log_in, port
from support.commands import Ctl, refusal
from support.errors import connection_error
from support.messages import Consumer, get, numbered, publish_all
from support.queues import ready_count
from support.wire import BODY, frame, publish_start

pytestmark = pytest.mark.leveret_only


@pytest.fixture
def start(start_broker, etc):
    return lambda conf, name="rabbitmq.conf": start_broker(env=etc({name: conf}))


def test_channels_are_limited_across_connections(start):
    broker = start("channel_max_per_node = 2")
    broker.channel()
    broker.channel()
    with connection_error(530):
        broker.channel()


def test_new_vhost_is_given_its_defaults(start):
    broker = start("""
        default_limits.vhosts.1.pattern = ^dev
        default_limits.vhosts.1.max_queues = 1
        default_policies.operator.cap.vhost_pattern = ^dev
        default_policies.operator.cap.max_length = 2
        default_users.probe.vhost_pattern = ^dev
        default_users.probe.password = s3cret
    """)
    ctl = Ctl(broker)
    assert ctl.rows("list_operator_policies") == []
    ctl("add_vhost", "dev-1")
    channel = log_in(broker, "probe", "s3cret", "dev-1").channel()
    channel.confirm_delivery()
    channel.queue_declare("q", durable=True)
    publish_all(channel, "q", numbered(5))
    assert ready_count(channel, "q") == 2
    with pytest.raises(Exception, match="limit"):
        channel.queue_declare("second", durable=True)


def test_rule_for_passwords(start, etc, tmp_path):
    rule = """
        credential_validator.validation_backend = rabbit_credential_validator_password_regexp
        credential_validator.regexp = ^[a-z]{8,}$
    """
    ctl = Ctl(start(rule))
    assert "validator" in ctl("add_user", "shop", "short", status=65)
    ctl("add_user", "shop", "longenough")
    conf = f"{rule}\ndefault_user = shop\ndefault_pass = short"
    assert "validator" in refusal(tmp_path, **etc({"rabbitmq.conf": conf}))


def test_default_prefetch(start):
    broker = start("[{rabbit, [{default_consumer_prefetch, {false, 3}}]}].", "advanced.config")
    channel = broker.channel(confirm=True)
    channel.queue_declare("q")
    publish_all(channel, "q", numbered(5))
    Consumer(broker.channel(), "q").wait(3)
    assert ready_count(channel, "q") == 2


def test_frame_max_of_zero_leaves_only_the_limit_on_messages(start, dial):
    broker = start("frame_max = 0")
    channel, body = broker.channel(), bytes(range(256)) * 4000
    channel.queue_declare("q")
    wire = dial(broker)
    wire.log_in()
    assert wire.tune().frame_max == 0
    wire.frame_max = 1 << 24
    wire.call(spec.Connection.Open("/"), 0)
    wire.call(spec.Channel.Open())
    for _ in range(2):
        wire.write(publish_start("q", len(body)), frame(BODY, 1, body))
    assert get(channel, "q").body == body
    wire.call(spec.Basic.Get(queue="q"))
    assert wire.read_content()[1] == body
    wire.write(bytes([BODY, 0, 1]) + (1 << 30).to_bytes(4))
    wire.expect_connection_close(501)


def test_anonymous_login_and_product_name(start, broker, dial):
    assert b"ANONYMOUS" not in dial(broker).greet().mechanisms
    own = start("anonymous_login_user = guest\nproduct.name = Shop")
    assert dial(own).greet().server_properties["product"] == "Shop"
    wire = dial(own)
    wire.log_in("ANONYMOUS", b"")
    wire.expect(spec.Connection.Tune, 0)
    wire = dial(start("anonymous_login_user = guest\nanonymous_login_pass = wrong"))
    wire.log_in("ANONYMOUS", b"")
    wire.expect_connection_close(403)


def test_headers_of_answers_and_the_access_log(start, tmp_path):
    broker = start(f"""
        management.hsts.policy = max-age=31536000; includeSubDomains
        management.http_log_dir = {tmp_path}/http
    """)
    connection = http.client.HTTPConnection(HOST, port(broker, "http"))
    for login in ("Z3Vlc3Q6Z3Vlc3Q=", "aHVudGVyMjpndWVzdA=="):
        connection.request("GET", "/api/whoami", headers={"authorization": f"Basic {login}"})
        response = connection.getresponse()
        response.read()
        assert response.headers["strict-transport-security"].startswith("max-age=31536000; incl")
    connection.close()
    broker.await_logs()
    lines = (tmp_path / "http/access.log").read_text().splitlines()
    assert [line.split(" ", 1)[1] for line in lines] == [
        f'{HOST} "guest" "GET /api/whoami" 200',
        f'{HOST} "-" "GET /api/whoami" 401',
    ]
