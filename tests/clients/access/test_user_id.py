"""The property `user_id` names the publisher."""

import pytest

from support.errors import channel_error
from support.messages import drain, publish
from support.queues import declare

pytestmark = pytest.mark.confirms


def test_user_id_must_be_the_logged_in_user(broker, channel):
    declare(channel, "q")
    publish(channel, "q", b"honest", user_id=broker.user)
    text = f"user_id property set to 'other' but authenticated user was '{broker.user}'"
    with channel_error(406, text):
        publish(channel, "q", b"forged", user_id="other")
    [message] = drain(broker.channel(), "q")
    assert (message.body, message.properties.user_id) == (b"honest", broker.user)
