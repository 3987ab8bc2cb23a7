"""A bare AMQP connection on pika's codec, which hides nothing that the broker sends."""

import socket
import struct
from collections.abc import Iterator
from typing import Any

import pika.data
import pika.frame
import pika.spec

from .broker import Broker, Login
from .names import PREFIX

REPLY_TIMEOUT_SECONDS = 20
FRAME_HEADER = struct.Struct(">BHI")
FRAME_MAX = 131072


class LoginRefusedError(ConnectionError):
    def __init__(self, close: Any) -> None:
        super().__init__(f"the handshake failed: {close}")
        self.reply_code: int = close.reply_code


class Client:
    """Sends and receives methods, with `PREFIX` standing for `prefix` in both directions."""

    def __init__(self, broker: Broker, login: Login, prefix: str) -> None:
        assert len(prefix) == len(PREFIX)
        self.vhost = login.vhost
        self._prefix = prefix.encode()
        self._output = bytearray(b"AMQP\0\0\x09\x01")
        address = (broker.host, broker.amqp_port)
        self._socket = socket.create_connection(address, REPLY_TIMEOUT_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        try:
            self._shake_hands(login)
        except OSError:
            self.close()
            raise

    @property
    def name(self) -> str:
        """What the HTTP API calls this connection."""
        ends = (self._socket.getsockname(), self._socket.getpeername())
        return " -> ".join(f"{end[0]}:{end[1]}" for end in ends)

    def send(self, channel: int, method: Any, properties: Any = None, body: bytes = b"") -> None:
        """Buffers a method until the next `receive`."""
        frames: list[Any] = [pika.frame.Method(channel, method)]
        if properties is not None:
            frames += [pika.frame.Header(channel, len(body), properties)]
            frames += [pika.frame.Body(channel, body)] if body else []
        for frame in frames:
            self._output += frame.marshal().replace(PREFIX.encode(), self._prefix)

    def receive(self) -> tuple[int, Any, Any, bytes]:
        """Returns the next channel number, method, properties and body."""
        if self._output:
            self._socket.sendall(self._output)
            self._output.clear()
        frames = self._frames()
        first = next(frames)
        if not pika.spec.has_content(first.method.INDEX):
            return first.channel_number, first.method, None, b""
        header, body = next(frames), b""
        while len(body) < header.body_size:
            body += next(frames).fragment
        return first.channel_number, first.method, header.properties, body

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def _shake_hands(self, login: Login) -> None:
        connection = pika.spec.Connection
        capabilities = {"consumer_cancel_notify": True, "authentication_failure_close": True}
        properties = {"capabilities": capabilities}
        self._expect(connection.Start)
        self.send(0, connection.StartOk(properties, login.mechanism, _response(login), "en_US"))
        tune = self._expect(connection.Tune)
        self.send(0, connection.TuneOk(tune.channel_max, min(tune.frame_max, FRAME_MAX), 0))
        self.send(0, connection.Open(self.vhost))
        self._expect(connection.OpenOk)

    def _frames(self) -> Iterator[Any]:
        while True:
            head = self._read(FRAME_HEADER.size)
            rest = self._read(FRAME_HEADER.unpack(head)[2] + 1)
            yield pika.frame.decode_frame(head + rest.replace(self._prefix, PREFIX.encode()))[1]

    def _read(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            raise ConnectionError("the broker dropped the connection")
        return data

    def _expect(self, kind: type) -> Any:
        method = self.receive()[1]
        if not isinstance(method, kind):
            raise LoginRefusedError(method)
        return method


def _response(login: Login) -> bytes:
    if login.mechanism == "PLAIN":
        return f"\0{login.user}\0{login.password}".encode()
    pieces: list[bytes] = []
    pika.data.encode_table(pieces, {"LOGIN": login.user, "PASSWORD": login.password})
    # AMQPLAIN sends a table without its length.
    return b"".join(pieces)[4:]
