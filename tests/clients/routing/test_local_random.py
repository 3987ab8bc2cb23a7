"""The x-local-random exchange."""

import pytest

from support.errors import channel_error
from support.messages import bodies, drain, numbered, publish
from support.queues import declare, declare_bound

pytestmark = pytest.mark.confirms


def test_a_random_exchange_gives_each_message_to_one_classic_queue(broker, channel):
    channel.exchange_declare("random", "x-local-random")
    for name in "ab":
        declare_bound(channel, name, "random", "")
    publish(channel, "any", *numbered(60), exchange="random")
    shares = [bodies(drain(channel, name)) for name in "ab"]
    assert all(shares)
    assert sorted(shares[0] + shares[1]) == sorted(numbered(60))

    declare(channel, "replicated", "quorum")
    for name, key, text in [("a", "key", "Non empty binding"), ("replicated", "", "not valid")]:
        with channel_error(406, text):
            broker.channel().queue_bind(name, "random", key)
