"""The figures in the API's answers, and their history."""

import datetime

import pika

from support.messages import Consumer, get, numbered, publish_all
from support.queues import declare
from support.waiting import wait_for

QUEUE = "queues/%2F/q"


def counts(stats):
    return {name: count for name, count in stats.items() if not name.endswith("_details")}


def test_a_queue_counts_each_way_out(api):
    channel = api.broker.channel(confirm=True)
    channel.queue_declare("q")
    assert "message_stats" not in api.get(QUEUE)
    channel.basic_get("q")
    publish_all(channel, "q", numbered(10))
    channel.basic_get("q", auto_ack=True)
    channel.basic_ack(get(channel, "q").method.delivery_tag)
    channel.basic_reject(get(channel, "q").method.delivery_tag)
    channel.basic_qos(prefetch_count=3)
    Consumer(channel, "q").wait(3)
    Consumer(channel, "q", auto_ack=True).wait(5)
    stats = api.get(QUEUE)["message_stats"]
    assert counts(stats) == {
        "publish": 10,
        "deliver": 3,
        "deliver_no_ack": 5,
        "get": 2,
        "get_no_ack": 1,
        "get_empty": 1,
        "deliver_get": 11,
        "redeliver": 1,
        "ack": 1,
    }
    assert "rate" in stats["deliver_details"]


def test_the_head_timestamp_is_that_of_the_first_unfinished_message(api):
    channel = api.broker.channel(confirm=True)
    channel.queue_declare("q")
    assert api.get(QUEUE)["head_message_timestamp"] is None
    for timestamp in (100, 200):
        channel.basic_publish("", "q", b"x" * 1000, pika.BasicProperties(timestamp=timestamp))
    assert api.get(QUEUE)["memory"] >= 2000
    first = get(channel, "q")
    assert api.get(QUEUE)["head_message_timestamp"] == 100
    channel.basic_ack(first.method.delivery_tag)
    wait_for(lambda: api.get(QUEUE)["head_message_timestamp"] == 200)
    channel.queue_purge("q")
    assert api.get(f"{QUEUE}?columns=memory,head_message_timestamp") == {
        "memory": 0,
        "head_message_timestamp": None,
    }


def test_capacity_falls_behind_a_stuck_consumer_and_the_queue_goes_idle(api):
    channel = api.broker.channel(confirm=True)
    channel.queue_declare("q")
    assert api.get(QUEUE)["consumer_capacity"] == 0
    channel.basic_qos(prefetch_count=1)
    Consumer(channel, "q")
    assert api.get(QUEUE)["consumer_utilisation"] == 1
    before = datetime.datetime.now(datetime.UTC) - datetime.timedelta(milliseconds=1)
    publish_all(channel, "q", numbered(2))
    idle_since = wait_for(lambda: api.get(QUEUE).get("idle_since"))
    assert datetime.datetime.fromisoformat(idle_since) >= before
    assert api.get(QUEUE)["consumer_capacity"] <= 0.5


def test_a_quorum_queue_describes_its_members_and_ready_messages(api):
    channel, node = api.broker.channel(confirm=True), api.get("overview")["node"]
    declare(channel, "q", "quorum")
    for priority in (9, 9, 9, 0):
        channel.basic_publish("", "q", b"four", pika.BasicProperties(priority=priority))
    channel.basic_reject(get(channel, "q").method.delivery_tag)
    expected = {
        "leader": node,
        "members": [node],
        "online": [node],
        "messages_ready_high": 2,
        "messages_ready_normal": 1,
        "messages_ready_returned": 1,
        "messages_persistent": 4,
        "message_bytes_persistent": 16,
    }
    wait_for(lambda: expected.items() <= api.get(QUEUE).items())


def test_a_stream_counts_its_readers(api):
    channel, node = api.broker.channel(), api.get("overview")["node"]
    declare(channel, "q", "stream")
    channel.basic_qos(prefetch_count=1)
    Consumer(channel, "q")
    stream = api.get(QUEUE)
    assert (stream["readers"], stream["leader"], stream["segments"]) == ({node: 1}, node, 0)
    assert "consumer_capacity" not in stream


def test_a_channel_shows_its_open_transaction(api):
    def uncommitted():
        [listed] = api.get("channels")
        return listed["messages_uncommitted"], listed["acks_uncommitted"]

    channel = api.broker.channel()
    channel.queue_declare("q")
    api.publish("q")
    channel.tx_select()
    publish_all(channel, "q", numbered(2))
    channel.basic_ack(get(channel, "q").method.delivery_tag)
    wait_for(lambda: uncommitted() == (2, 1))
    wait_for(lambda: api.get("channels")[0]["messages_unacknowledged"] == 0)
    channel.tx_commit()
    assert uncommitted() == (0, 0)


def test_a_vhost_keeps_the_bytes_of_closed_connections(api):
    channel = api.broker.channel(confirm=True)
    channel.basic_publish("", "nowhere", b"x" * 100_000)
    assert api.get("connections")[0]["ssl_protocol"] is None
    channel.connection.close()
    wait_for(lambda: not api.get("connections"))
    wait_for(lambda: 100_000 < api.get("vhosts/%2F")["recv_oct"] < 110_000)


def test_the_node_and_its_listeners_are_described(api):
    overview, [node] = api.get("overview"), api.get("nodes")
    assert all(kind["description"] for kind in overview["exchange_types"])
    assert node["exchange_types"] == overview["exchange_types"]
    assert not any(listener["tls"] for listener in overview["listeners"])
    ports = {context["description"]: context["port"] for context in overview["contexts"]}
    assert ports["RabbitMQ Management"] == str(api.port)
    assert node["mem_used"] > 0 < node["fd_used"]
    assert "rate" in node["disk_free_details"]
    hidden = api.add_user("member").get("overview")
    assert hidden["listeners"] == hidden["contexts"] == []


def test_rates_follow_traffic_in_objects_and_in_whole_lists(api):
    api.put(QUEUE)

    def rate():
        api.publish("q")
        return api.get(QUEUE)["message_stats"]["publish_details"]["rate"]

    wait_for(rate, timeout=20)
    history = "lengths_age=60&lengths_incr=5&msg_rates_age=60&msg_rates_incr=5"
    [queue], [vhost] = api.get(f"queues?{history}"), api.get(f"vhosts?{history}")
    for details in [
        api.get("overview?lengths_age=60")["queue_totals"]["messages_details"],
        queue["messages_details"],
        queue["message_stats"]["publish_details"],
        vhost["messages_ready_details"],
        api.get(f"exchanges?{history}")[0]["message_stats"]["publish_in_details"],
    ]:
        newest, *_, oldest = details["samples"]
        assert newest["sample"] >= details["avg"] > oldest["sample"]
        assert details["avg_rate"] > 0

    api.do("DELETE", "reset")
    queue = api.get(QUEUE)
    assert queue["messages_details"]["rate"] == 0 < queue["messages"]
