"""`leveret browse`: reading, deleting and moving messages where they are."""

import pytest

from support.broker import DISK_ALARM, MEMORY_ALARM, restart_with
from support.commands import as_json, browse, leveret, payloads, rows
from support.messages import Consumer, bodies, drain, get, numbered, publish, publish_backlog, take
from support.queues import declare, ready_count
from support.waiting import HOUR_MS

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


MESSAGES = "leveret/messages/%2F/queues/orders"


@pytest.fixture
def orders(channel):
    """The queue `orders`, holding the bodies 0 to 9."""
    declare(channel, "orders")
    publish(channel, "orders", *numbered(10))


def test_a_backlog_on_disk_is_read_without_flagging_or_reordering(broker, channel):
    declare(channel, "orders")
    backlog = numbered(1500, size=8192)
    publish_backlog(broker, "orders", backlog)
    broker.restart()
    assert any(broker.data_dir.rglob("*.seg"))

    deep = browse(broker, "orders", "--filter", "body >= 1400", "-n", 3)
    assert payloads(deep) == [body.decode() for body in backlog[1400:1403]]
    assert browse(broker, "orders", "--from", deep[1]["id"], "-n", 2) == deep[1:]
    assert len(browse(broker, "orders", "--all", "--from", "0-400")) > 1000
    assert browse(broker, "orders", "--id", deep[2]["id"]) == deep[2:]
    messages = Consumer(broker.channel(), "orders", auto_ack=True).wait(len(backlog))
    assert bodies(messages) == backlog
    assert not any(message.method.redelivered for message in messages)


def test_pages_join_up_across_priorities(channel, api):
    declare(channel, "orders", max_priority=3)
    for number in range(12):
        publish(channel, "orders", str(number), priority=number % 3)
    seen, request = [], {"count": 2}
    while True:
        page = api.do("POST", f"{MESSAGES}/browse", request).json
        seen += payloads(page["messages"])
        if not page["next"]:
            break
        request |= {"from": page["next"], "until": page["until"]}
        publish(channel, "orders", "late")
    assert seen == [message.body.decode() for message in drain(channel, "orders")][:12]


def test_what_a_publisher_wrote_is_shown_as_text(broker, channel):
    declare(channel, "orders")
    publish(channel, "orders", "\x1b[2Ja" + "é" * 400, headers={"note\n": "\x07"}, app_id="shop")
    publish(channel, "orders", b"\xff\x00")
    shown = leveret(broker, "browse", "orders")
    assert not set(shown) & {"\x1b", "\x07"}
    assert {r"header note\n \u{7}", "app_id shop", "body in base64 /wA="} <= set(rows(shown))
    assert "é... (805 bytes; --full shows all)" in shown
    assert "é" * 400 in leveret(broker, "browse", "orders", "--full")


def test_chosen_messages_are_deleted_and_moved_for_good(broker, channel, orders):
    declare(channel, "parked")
    ids = [message["id"] for message in browse(broker, "orders")]
    rehearsal = leveret(broker, "browse", "orders", "--delete", "--all", "--dry-run")
    assert "10 messages would be deleted" in rehearsal
    assert (
        as_json(broker, "browse", "orders", "--delete", "--id", f"{ids[8]},{ids[0]}")["done"] == 2
    )
    moved = as_json(broker, "browse", "orders", "--move-to", "parked", "-f", "body > 5")
    assert moved["by_queue"] == {"parked": 3}
    broker.restart(kill=True)
    channel = broker.channel()
    assert b"".join(bodies(drain(channel, "orders"))) == b"12345"
    assert b"".join(bodies(drain(channel, "parked"))) == b"679"


def test_a_message_that_a_consumer_holds_is_left_alone(broker, channel, orders):
    first = browse(broker, "orders")[0]["id"]
    held = get(channel, "orders")
    shown = leveret(broker, "browse", "orders", "--delete", "--id", f"{first},0-9999", status=1)
    assert "2 not among the ready messages" in rows(shown)
    channel.basic_nack(held.method.delivery_tag)
    assert ready_count(channel, "orders") == 10


def test_moving_a_long_queue_onto_itself_ends(broker, channel):
    declare(channel, "orders")
    publish_backlog(broker, "orders", numbered(17_000), delivery_mode=1)
    assert as_json(broker, "browse", "orders", "--move-to", "orders", "--all")["done"] == 17_000
    assert ready_count(channel, "orders") == 17_000
    assert bodies(take(channel, "orders", 2)) == [b"0", b"1"]


def test_delayed_messages_are_listed_and_cancelled(broker, channel):
    channel.exchange_declare(
        "later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"}
    )
    declare(channel, "orders")
    for hours in (3, 1, 48):
        publish(channel, "", str(hours), exchange="later", headers={"x-delay": hours * HOUR_MS})
    listed = browse(broker, "later", "--delayed")
    assert {m["payload"]: (m["due"] - m["arrived_at"]) / HOUR_MS for m in listed} == {
        "1": 1,
        "3": 3,
        "48": 48,
    }
    leveret(broker, "browse", "later", "--delayed", "--cancel", "-f", "body == 3")
    broker.restart(kill=True)
    assert payloads(browse(broker, "later", "--delayed")) == ["1", "48"]
    leveret(broker, "browse", "later", "--delayed", "--move-to", "orders", "-f", "body == 48")
    assert bodies(drain(broker.channel(), "orders")) == [b"48"]


def test_mistakes_are_named_and_change_nothing(broker, channel, orders, api):
    declare(channel, "events", "stream")
    for arguments, status, cause in [
        (["orders", "--delete"], 2, "--all"),
        (["orders", "--delete", "--all", "-n", "1"], 2, "cannot be used with"),
        (["orders", "--delete", "-f", "body >"], 1, "invalid filter at position 7"),
        (["orders", "--delete", "--id", "seven"], 1, "'seven' is not a message id"),
        (["orders", "--move-to", "absent", "--all"], 1, "no queue 'absent'"),
        (["events", "--delete", "--all"], 1, "is a stream"),
        (["amq.topic", "--delayed"], 1, "does not delay messages"),
    ]:
        assert cause in leveret(broker, "browse", *arguments, status=status)
    for body in [{}, {"all": False}, {"all": True, "ids": []}, {"all": True, "until": "x"}]:
        assert api.request("POST", f"{MESSAGES}/delete", body).status == 400
    assert api.do("POST", f"{MESSAGES}/delete", {"ids": []}).json["done"] == 0
    assert as_json(broker, "browse", "orders", "--delete", "-f", "headers.x")["filter_errors"] == 10
    assert ready_count(channel, "orders") == 10


def test_it_takes_the_rights_of_a_consumer_and_moving_those_of_a_publisher(orders, api):
    users = {"blind": {"read": "^$"}, "reader": {"write": "^$", "configure": "^$"}}
    actions = {"browse": {}, "move": {"to": "orders"}, "replay": {}, "delete": {}}
    statuses = {}
    for name, rights in users.items():
        user = api.add_user(name, **rights)
        statuses[name] = [
            user.request("POST", f"{MESSAGES}/{action}", {"all": True} | body).status
            for action, body in actions.items()
        ]
    assert statuses == {"blind": [401] * 4, "reader": [200, 401, 401, 200]}


def test_only_moving_on_a_full_disk_is_refused(broker, orders):
    move = ("browse", "orders", "--move-to", "orders", "--all")
    restart_with(broker, MEMORY_ALARM)
    assert as_json(broker, *move)["done"] == 10
    restart_with(broker, DISK_ALARM)
    assert "low on disk" in leveret(broker, *move, status=1)
    assert as_json(broker, "browse", "orders", "--delete", "--all")["done"] == 10
