"""Dead letters that `at-least-once` has kept can be set on their way again."""

import pytest

from support.commands import leveret
from support.errors import channel_error
from support.messages import publish
from support.queues import declare
from support.waiting import wait_for

pytestmark = [pytest.mark.confirms, pytest.mark.leveret_only]


def test_kept_letters_follow_a_corrected_exchange(broker, channel):
    declare(channel, "dead")
    route = {"dead_letter_exchange": "typo", "dead_letter_routing_key": "dead"}
    declare(channel, "q", message_ttl=0, dead_letter_strategy="at-least-once", **route)
    publish(channel, "q", b"kept")
    wait_for(lambda: "dead letters are kept" in leveret(broker, "why", "q"))
    with channel_error(406):
        broker.channel().queue_delete("q", if_empty=True)

    leveret(broker, "update", "q", "x-dead-letter-exchange=")
    assert wait_for(lambda: channel.basic_get("dead")[2]) == b"kept"
