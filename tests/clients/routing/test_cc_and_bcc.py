"""The headers CC and BCC, which add routing keys."""

import pytest

from support.errors import channel_error
from support.messages import bodies, drain, publish
from support.queues import declare, declare_bound, ready_count

pytestmark = pytest.mark.confirms


@pytest.mark.parametrize("exchange", ["", "amq.direct", "amq.topic"])
def test_cc_and_bcc_route_and_bcc_is_stripped(channel, exchange):
    for queue in ("to", "cc", "bcc", "other"):
        declare(channel, queue)
        if exchange:
            channel.queue_bind(queue, exchange, queue)
    headers = {"CC": ["cc", "to"], "BCC": ["bcc", "cc"], "kept": 1}
    publish(channel, "to", b"m", exchange=exchange, headers=headers)
    for queue in ("to", "cc", "bcc"):
        [message] = drain(channel, queue)
        assert message.method.routing_key == "to"
        assert message.properties.headers == {"CC": ["cc", "to"], "kept": 1}
    assert ready_count(channel, "other") == 0


@pytest.mark.parametrize("name", ["CC", "BCC"])
def test_cc_must_be_an_array(channel, name):
    with channel_error(406, f'{{unacceptable_type_in_header,"{name}",longstr}}'):
        publish(channel, "q", b"m", headers={name: "q"})


def test_a_copy_key_of_any_length_is_routed(channel):
    declare_bound(channel, "copies", "amq.topic", "copy.#")
    publish(channel, "other", "long", exchange="amq.topic", headers={"CC": ["copy." + "x" * 300]})
    assert bodies(drain(channel, "copies")) == [b"long"]
