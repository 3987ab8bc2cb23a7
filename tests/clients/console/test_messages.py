"""Building a topology, and following and mending what goes through it."""

import pika
import pytest
from playwright.sync_api import expect

from support.api import path
from support.messages import Consumer, bodies, drain, get
from support.queues import wait_until_ready

from .driver import awkward

pytestmark = pytest.mark.leveret_only


def test_a_topology_is_created_traced_published_to_and_browsed(console, api):
    queue, exchange, word = awkward("queue"), awkward("exchange"), "<b>订单/%"
    console.open("queues")
    console.button("New queue").click()
    console.submit("Create", {"Name": queue})
    console.expect_title(queue)

    console.follow("Exchanges")
    console.button("New exchange").click()
    console.field("Type").select_option("topic")
    console.submit("Create", {"Name": exchange})
    console.follow("Bindings")
    console.card("Routes to").get_by_role("button", name="Add binding").click()
    console.submit("Bind", {"Destination": queue, "Binding key": f"order.*.{word}"})

    console.follow("Routing")
    routing = console.card("Routing")
    routing.get_by_label("Routing key").fill(f"Order.new.{word}")
    expect(routing.get_by_role("status")).to_have_text("Reaches no queue")
    expect(routing.get_by_role("link", name=f"{queue}, nearly reached")).to_be_visible()
    expect(routing.get_by_role("listitem").first).to_contain_text("case")
    routing.get_by_label("Routing key").fill(f"order.new.{word}")
    expect(routing.get_by_role("status")).to_have_text("Reaches 1 queue")
    expect(routing.locator(".edge")).to_have_class(["edge taken"])
    assert api.get(path("queues", "/", queue))["messages"] == 0

    console.button("Publish").click()
    console.add_pair("Headers", awkward("header"), awkward("value"))
    console.submit("Publish", {"Body": '{"id":9007199254740993,"note":"<script>订单"}'})

    routing.get_by_role("link", name=f"{queue}, reached").click()
    console.follow("Messages")
    messages = console.card("Messages")
    messages.locator("summary").click()
    body = messages.get_by_label("Body")
    expect(body).to_have_text('{ "id": 9007199254740993, "note": "<script>订单" }')
    expect(messages).to_contain_text(awkward("header") + awkward("value"))
    console.button("Hex").click()
    expect(body).to_contain_text("000000 7b 22 69 64 22")
    expect(console.main.locator("img, script, b")).to_have_count(0)

    console.follow("Summary")
    console.button("Unbind").click()
    console.submit("Unbind")
    expect(console.card("Bindings")).to_contain_text("No bindings")
    console.button("Purge").click()
    console.page.keyboard.press("Enter")
    expect(console.dialog).to_have_count(0)
    assert api.get(path("queues", "/", queue))["messages"] == 1, "Cancel is the default"
    console.button("Purge").click()
    console.submit("Purge")
    assert api.get(path("queues", "/", queue))["messages"] == 0
    console.button("Delete").click()
    console.submit("Delete")
    expect(console.main).to_contain_text("No queues yet")


def test_dead_letters_are_noticed_filtered_replayed_moved_and_deleted(console, api):
    work, dead, channel = awkward("work"), awkward("dead"), api.broker.channel(confirm=True)
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    for name, arguments in [(dead, {}), (work, to_dead), ("parked", {})]:
        channel.queue_declare(name, durable=True, arguments=arguments)
    for body in (b'{"n": 1}', b'{"n": 2}', b"\xff\x00"):
        channel.basic_publish("", work, body)
        channel.basic_reject(get(channel, work).method.delivery_tag, requeue=False)
    wait_until_ready(channel, dead, 3)
    channel.basic_publish("amq.topic", "lost", b"")

    console.open()
    findings = console.card("Needs attention").get_by_role("listitem")
    expect(findings).to_contain_text([f"Dead letters{dead}", "No binding matched: 1 message"])
    console.follow("Browse")
    listed = console.card("Messages").get_by_role("listitem")
    expect(listed).to_have_count(3)

    expression = console.main.get_by_label("Filter")
    console.let_requests_fail_with("status of 400")
    expression.fill("body.n ==")
    expression.press("Enter")
    expect(console.main.get_by_role("alert")).to_contain_text("expected a value")
    expression.fill("body.n == 2")
    expression.press("Enter")
    expect(console.main).to_contain_text("could not be evaluated for 1 message")
    console.button("Replay matching").click()
    expect(console.dialog).to_contain_text(f"1 message will be replayed1 to {work}")
    console.submit("Replay")
    expect(console.main).to_contain_text("No message matches")
    assert bodies(drain(channel, work)) == [b'{"n": 2}']

    expression.fill("")
    expression.press("Enter")
    listed.filter(has_text="(binary)").get_by_role("checkbox").check()
    console.button("Move selected").click()
    console.submit("Move", {"To queue": "parked"})
    expect(listed).to_have_count(1)
    assert bodies(drain(channel, "parked")) == [b"\xff\x00"]
    console.button("Delete all").click()
    console.submit("Delete")
    expect(console.main).to_contain_text("No messages are waiting")


def test_settings_show_their_origin_and_a_refresh_keeps_what_is_typed(console, api):
    api.put("queues/%2F/orders", {"durable": True, "arguments": {"x-max-length": 5}})
    console.open("policies")
    console.button("New policy").click()
    fields = {"Name": awkward("policy"), "Pattern": "^ord", "Key": "message-ttl", "Value": "60000"}
    console.submit("Save", fields)

    console.open("queues", "/", "orders", "settings")
    expect(console.row("message-ttl")).to_contain_text(f"60000Policy {awkward('policy')}")
    console.button("Edit arguments").click()
    console.field("Value").fill("1")
    api.publish("orders")
    console.refresh()
    expect(console.page.get_by_text("1 ready")).to_be_attached()
    console.page.keyboard.type("2")
    console.submit("Save")
    expect(console.row("max-length")).to_contain_text("12Edited argument")


def test_the_queue_list_is_paged_sorted_and_searched_by_the_broker(console, api):
    queues = [{"vhost": "/", "name": f"q{number:03}", "durable": True} for number in range(120)]
    api.do("POST", "definitions", {"queues": queues})
    api.publish("q077")
    console.open("queues")
    names = console.main.get_by_role("table").get_by_role("link")
    expect(names).to_have_count(50)
    console.button("Next").click()
    expect(names.first).to_have_text("q050")
    console.button("Ready").click()
    expect(names.first).to_have_text("q077")

    console.page.keyboard.press("/")
    console.page.keyboard.type("Q11")
    expect(names).to_have_count(10)
    console.page.reload()
    expect(console.main).to_contain_text("of 10")


def test_a_connection_is_found_by_its_name_and_closed_on_a_phone(console, api):
    client, page = awkward("client"), console.page
    channel = api.broker.connect(client_properties={"connection_name": client}).channel()
    channel.queue_declare("orders", durable=True)
    channel.basic_qos(prefetch_count=1)
    channel.basic_publish("", "orders", b"")
    Consumer(channel, "orders").wait(1)
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.basic_publish("later", "", b"soon", pika.BasicProperties(headers={"x-delay": 600_000}))
    api.broker.connect()

    page.set_viewport_size({"width": 375, "height": 700})
    console.open("queues", "/", "orders")
    expect(console.card("Consumers")).to_contain_text("1 / 1At prefetch")
    expect(console.card("Consumers").get_by_role("link")).to_have_text(client)
    console.open("exchanges", "/", "later", "delayed")
    expect(console.card("Messages").get_by_role("listitem")).to_contain_text("soon")

    page.get_by_role("button", name="Menu").click()
    console.follow("Connections")
    console.main.get_by_role("searchbox").fill("订单")
    expect(console.main.get_by_role("table").get_by_role("link")).to_have_text([client])
    console.follow(client)
    expect(console.card("Channels").get_by_role("link")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    console.button("Close").click()
    console.submit("Close connection", {"Reason": "maintenance"})
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="maintenance"):
        channel.queue_declare("orders", passive=True)


def test_an_alarm_is_on_the_overview_and_the_theme_is_remembered(console, api):
    console.open()
    expect(console.card("Needs attention")).to_contain_text("Nothing needs attention")
    api.put("leveret/limits", {"memory_limit": 1})
    expect(console.main.get_by_role("alert")).to_contain_text("Publishers are blocked.")

    console.page.get_by_role("button", name="Switch theme").click()
    console.page.reload()
    expect(console.page.locator("html")).to_have_attribute("data-theme", "dark")
