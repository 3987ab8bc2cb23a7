"""What `leveret migrate` finds before it changes anything."""

import pika
import pytest

from migration.move import QUORUM, STREAM, Move
from support.api import EVERYTHING, Api
from support.broker import HOST
from support.messages import bodies, drain, get, numbered, publish_all
from support.queues import ready_count

pytestmark = pytest.mark.leveret_only


def put_policy(broker, name, definition, **rule):
    Api(broker).put(f"policies/%2F/{name}", {"pattern": "", "definition": definition} | rule)


def fill_behind_a_hash(move):
    move.old.confirm_delivery()
    move.old.exchange_declare("by-key", "x-consistent-hash", durable=True)
    move.old.exchange_declare("onward", "fanout", durable=True)
    move.old.exchange_bind("onward", "by-key", "1")
    for queue, exchange in (("left", "by-key"), ("right", "onward")):
        move.old.queue_declare(queue, durable=True)
        move.old.queue_bind(queue, exchange, "1")
    for key in numbered(20):
        move.old.basic_publish("by-key", key, key)


def test_a_backlog_behind_rabbitmqs_consistent_hash_stands_in_the_way(move):
    fill_behind_a_hash(move)
    with move.from_rabbitmq():
        assert '("left", "right"), so their order is lost' in move.refused()
        move.old.queue_purge("left")
        assert '("right")' in move.refused()
        move("--dry-run", "--ignore-key-order")
        move.old.queue_purge("right")
        move()


def test_order_per_key_holds_from_another_leveret(move):
    fill_behind_a_hash(move)
    move()
    move.new.confirm_delivery()
    for key in numbered(20):
        move.new.basic_publish("by-key", key, key)
    for queue in ("left", "right"):
        keys = bodies(drain(move.new, queue))
        assert keys[: len(keys) // 2] * 2 == keys


def test_a_tie_of_policies_that_the_source_settles_otherwise_stands_in_the_way(move):
    move.fill("orders", [])
    put_policy(move.source, "keep", {"dead-letter-exchange": "dead"})
    put_policy(move.source, "trim", {"max-length": 5})
    chosen = Api(move.source).get("queues/%2F/orders")["policy"]
    (other,) = {"keep", "trim"} - {chosen}

    def choose_the_other(path, answer):
        for queue in answer if path == "queues" else []:
            queue["policy"] = other

    with move.from_rabbitmq(choose_the_other):
        obstacle = move.refused()
    assert f'has policy "{other}"' in obstacle
    assert f'would have policy "{chosen}"' in obstacle


def test_a_policy_stripped_of_its_mirroring_governs_the_same_queues(move):
    move.fill("classic", numbered(3))
    move.fill("quorum", numbered(3), arguments=QUORUM)
    mirror = {"vhost": "/", "name": "mirror", "pattern": "", "priority": 9, "apply-to": "queues"}
    rest = mirror | {"name": "rest", "priority": 0, "definition": {"max-length": 10}}

    def as_version_3(path, answer):
        if path == "definitions":
            answer["policies"] = [mirror | {"definition": {"ha-mode": "all"}}, rest]
        for queue in answer if path == "queues" else []:
            queue["policy"] = {"classic": "mirror", "quorum": "rest"}[queue["name"]]

    with move.from_rabbitmq(as_version_3):
        move()
    governing = {queue["name"]: queue["policy"] for queue in Api(move.target).get("queues")}
    assert governing == {"classic": "mirror", "quorum": "rest"}


def test_a_policy_of_the_source_drops_nothing_that_the_target_holds(move):
    put_policy(move.source, "trim", {"max-length": 1})
    move.new.queue_declare("own", durable=True)
    publish_all(move.target.channel(confirm=True), "own", numbered(3))
    assert '"own" in "/" at the target would come under policy "trim"' in move.refused()
    assert ready_count(move.new, "own") == 3


def test_an_alternate_exchange_that_would_be_lost_stands_in_the_way(move):
    put_policy(move.source, "catch", {"alternate-exchange": "rest"}, pattern="^amq.direct")
    put_policy(move.target, "catch", {"alternate-exchange": "other"}, pattern="^amq.direct")
    assert 'exchange "amq.direct"' in move.refused()


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"durable": False}, "durable = false"),
        ({"arguments": QUORUM}, "of type quorum"),
        ({"arguments": {"x-max-priority": 3}}, "another x-max-priority"),
    ],
)
def test_a_queue_that_is_another_at_the_target_stands_in_the_way(move, declared, words):
    move.fill("orders", numbered(2))
    move.new.queue_declare("orders", **{"durable": True} | declared)
    assert words in move.refused()


def test_an_exchange_that_is_another_at_the_target_stands_in_the_way(move):
    move.old.exchange_declare("events", "topic")
    move.new.exchange_declare("events", "direct")
    assert 'type = "direct"' in move.refused()


def test_a_queue_keeps_its_type_under_another_default(move):
    move.fill("orders", numbered(2))

    def without_a_stated_type(path, answer):
        if path == "definitions":
            answer["queues"][0]["arguments"] = {}
            answer["vhosts"] = [{"name": "/", "default_queue_type": "stream"}]

    with move.from_rabbitmq(without_a_stated_type):
        move()
    assert Api(move.target).get("queues/%2F/orders")["type"] == "classic"


def test_a_dead_letter_exchange_that_is_left_behind_stands_in_the_way(move):
    move.old.exchange_declare("dice", "fanout")
    move.fill("orders", [], arguments={"x-dead-letter-exchange": "dice"})

    def of_a_plugin(path, answer):
        if path in ("exchanges", "definitions"):
            exchanges = answer if path == "exchanges" else answer["exchanges"]
            next(own for own in exchanges if own["name"] == "dice")["type"] = "x-random"

    with move.from_rabbitmq(of_a_plugin):
        assert 'dead-letters to exchange "dice"' in move.refused()


@pytest.mark.parametrize("arguments", [{}, QUORUM])
def test_a_message_that_a_client_holds_stands_in_the_way(move, arguments):
    move.fill("orders", numbered(1), arguments=arguments)
    get(move.old, "orders")
    assert "1 unacknowledged message that a client holds" in move.refused()
    assert "Left at the source, as the report says: 1 message." in move("--except", "orders")


def test_a_message_that_is_being_delayed_stands_in_the_way(move):
    move.old.confirm_delivery()
    move.old.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    move.old.basic_publish("later", "", b"", pika.BasicProperties(headers={"x-delay": 600_000}))
    assert "still delaying 1 message" in move.refused()
    assert "still delaying" in move("--except", "later")


def without_statistics(path, answer):
    if path == "overview":
        answer["disable_stats"] = True
        del answer["listeners"]
    for queue in answer if path == "queues" else []:
        for field in [field for field in queue if "bytes" in field or "effective" in field]:
            del queue[field]


def test_a_source_without_statistics(move):
    move.fill("orders", numbered(3))
    move.fill("events", [b"x" * (1 << 20)] * 3, arguments=STREAM)
    with move.from_rabbitmq(without_statistics):
        assert "statistics switched off" in move(status=1)
        report = move("--from-amqp", f"{HOST}:{move.source.port}")
    assert "messages: 6, with bodies of about 3.0 MiB, not counting 1 queue" in report
    assert ready_count(move.new, "orders") == ready_count(move.new, "events") == 3


@pytest.mark.parametrize("arguments", [{}, STREAM])
def test_messages_that_are_too_large_stand_in_the_way(start_broker, arguments):
    move = Move(start_broker(), start_broker('[limits]\nmax_message_size = "1KiB"'))
    move.fill("orders", [b"x" * 2000], arguments=arguments)
    assert "raise its max_message_size" in move.refused()


def test_definitions_that_would_be_refused_stand_in_the_way(move):
    move.fill("orders", [])

    def with_a_wrong_argument(path, answer):
        if path == "definitions":
            answer["queues"][0]["arguments"]["x-consumer-timeout"] = "soon"

    with move.from_rabbitmq(with_a_wrong_argument):
        assert "x-consumer-timeout" in move.refused()


def test_a_wrong_port_of_the_target_stands_in_the_way(move):
    move.fill("orders", numbered(1))
    assert "--to-amqp" in move.refused("--to-amqp", f"{HOST}:{move.source.port}")


def test_a_queue_that_the_user_may_not_read_stands_in_the_way(move):
    move.fill("orders", numbered(1))
    Api(move.source).put("permissions/%2F/guest", EVERYTHING | {"read": "^amq"})
    assert 'may not read queue "orders"' in move.refused()


@pytest.mark.parametrize("limit", ["max-queues", "max-connections"])
def test_a_vhosts_limit_that_leaves_no_room_stands_in_the_way(move, limit):
    move.fill("orders", numbered(1))
    Api(move.target).put(f"vhost-limits/%2F/{limit}", {"value": 1})
    assert f"{limit} = 1 at the target, and the run needs 2" in move.refused()
    Api(move.target).put(f"vhost-limits/%2F/{limit}", {"value": 2})
    move()


def test_a_namesake_at_the_target_gains_no_permission(move):
    Api(move.source).put("vhosts/payments")
    Api(move.source).add_user("shop", vhost="payments")
    Api(move.target).put("users/shop", {"password": "someone else's", "tags": ""})
    assert 'user "shop" has a password of its own' in move.refused()


def test_one_vhost_brings_only_its_own_users(move):
    for vhost, user, tags in (("ours", "shop", ""), ("theirs", "root", "administrator")):
        Api(move.source).put(f"vhosts/{vhost}")
        Api(move.source).add_user(user, tags, vhost)
    move("--vhost", "ours")
    assert move.target_users() == ["guest", "shop"]


def test_a_vhost_of_the_target_keeps_its_protections(move):
    Api(move.target).do("POST", "vhosts/%2F/deletion/protection")
    Api(move.target).put("vhost-limits/%2F/max-queues", {"value": 9})

    def with_neither(path, answer):
        if path == "definitions":
            answer["vhosts"][0]["limits"] = {"max-queues": -1}
            answer["vhosts"][0]["metadata"]["protected_from_deletion"] = False

    with move.from_rabbitmq(with_neither):
        move()
    assert Api(move.target).get("vhosts/%2F")["protected_from_deletion"]
    assert Api(move.target).get("vhost-limits")[0]["value"] == {"max-queues": 9}


def test_the_user_of_the_targets_url_gains_no_permission(move):
    Api(move.source).put("vhosts/payments")
    move.source.connect(virtual_host="payments").channel().queue_declare("orders", durable=True)
    Api(move.target).add_user("ops", "administrator")
    move("--url", f"http://ops:ops@{HOST}:{Api(move.target).port}")
    assert [own["vhost"] for own in Api(move.target).get("users/ops/permissions")] == ["/"]


def test_what_the_targets_settings_give_a_new_vhost_is_seen(start_broker, tmp_path):
    (tmp_path / "etc/rabbitmq").mkdir(parents=True)
    (tmp_path / "etc/rabbitmq/rabbitmq.conf").write_text("""
        default_policies.operator.a.vhost_pattern = ^shop
        default_policies.operator.a.queue_pattern = .*
        default_policies.operator.a.max_length = 1000
        default_users.audit.vhost_pattern = .*
    """)
    move = Move(start_broker(), start_broker(env={"SYS_PREFIX": str(tmp_path)}))
    Api(move.source).put("vhosts/shop", {})
    Api(move.source).put("queues/shop/orders", {"durable": True})
    assert "would have" in move.refused()
    assert 'user "audit" has permissions in "shop"' in move("--dry-run", status=1)
