"""An AMQP connection that does one thing at a time, on a channel that reopens after an error."""

import contextlib
from typing import Any

import pika.spec

from .client import Client

spec: Any = pika.spec


class RefusedError(Exception):
    """The broker closed the channel or the connection."""

    def __init__(self, close: Any) -> None:
        super().__init__(close.reply_text)
        self.reply_code: int = close.reply_code


class Session:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.is_connected = True
        self._channel = 0
        self._is_channel_open = False

    def send(self, method: Any, properties: Any = None, body: bytes = b"") -> None:
        if not self._is_channel_open:
            self._channel += 1
            self._is_channel_open = True
            self.call(spec.Channel.Open())
            self.call(spec.Confirm.Select())
        self.client.send(self._channel, method, properties, body)

    def receive(self) -> tuple[Any, Any, bytes]:
        """Returns the next method, properties and body."""
        _, method, properties, body = self.client.receive()
        if method.NAME == "Channel.Close":
            self._is_channel_open = False
            self.client.send(self._channel, spec.Channel.CloseOk())
            raise RefusedError(method)
        if method.NAME == "Connection.Close":
            self.is_connected = False
            raise RefusedError(method)
        return method, properties, body

    def call(self, method: Any) -> Any:
        self.send(method)
        return self.receive()[0]

    def publish(self, exchange: str, key: str, body: bytes, **properties: Any) -> str:
        """Returns `ack` or `nack`, after `returned, ` if the message had nowhere to go."""
        method = spec.Basic.Publish(exchange=exchange, routing_key=key, mandatory=True)
        self.send(method, spec.BasicProperties(delivery_mode=2, **properties), body)
        answer = ""
        while (reply := self.receive()[0]).NAME == "Basic.Return":
            answer = "returned, "
        return answer + reply.NAME.removeprefix("Basic.").lower()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self.is_connected:
                self.client.send(0, spec.Connection.Close(200, "", 0, 0))
                while not self.client.receive()[1].NAME.startswith("Connection.Close"):
                    pass
        self.client.close()
