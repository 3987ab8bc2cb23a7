"""Expecting the broker to close a channel or a connection."""

import contextlib
from collections.abc import Iterator

import pika
import pika.exceptions
import pytest


@contextlib.contextmanager
def channel_error(code: int, text: str = "") -> Iterator[None]:
    """Expects the broker to close the channel with `code` and a reply that contains `text`."""
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as raised:
        yield
    assert raised.value.reply_code == code, raised.value
    assert text in raised.value.reply_text


@contextlib.contextmanager
def connection_error(code: int, text: str = "") -> Iterator[None]:
    """Expects the broker to close the connection with `code` and a reply that contains `text`."""
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker) as raised:
        yield
    assert raised.value.reply_code == code, raised.value
    assert text in raised.value.reply_text
