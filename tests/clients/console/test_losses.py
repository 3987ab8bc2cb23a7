"""The console asks before new settings remove messages."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.leveret_only


@pytest.fixture(autouse=True)
def _backlog(api):
    api.put("queues/%2F/orders", {"durable": True, "arguments": {"x-max-length": 9}})
    for _ in range(3):
        api.publish("orders")


def decline_and_then_agree(console, api):
    question = console.page.get_by_role("dialog", name="Remove 2 messages?")
    for answer, left in [("Cancel", 3), ("Remove them", 1)]:
        console.dialog.get_by_role("button", name="Save").click()
        expect(question).to_contain_text("orders in /: 2 messages destroyed")
        question.get_by_role("button", name=answer).click()
        if answer == "Cancel":
            expect(console.dialog).to_contain_text("Nothing was changed.")
        else:
            expect(console.dialog).to_have_count(0)
        assert api.get("queues/%2F/orders")["messages"] == left


def test_editing_arguments(console, api):
    console.open("queues", "/", "orders", "settings")
    console.button("Edit arguments").click()
    console.field("Value").fill("1")
    decline_and_then_agree(console, api)


def test_editing_a_policy(console, api):
    api.put("policies/%2F/cap", {"pattern": "", "definition": {"max-length": 5}})
    console.open("policies")
    console.row("cap").get_by_role("button", name="Edit").click()
    console.field("Value").fill("1")
    decline_and_then_agree(console, api)
