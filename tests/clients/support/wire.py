"""A raw AMQP socket, for sending what a client library will not and seeing what it hides."""

import socket
import struct
from typing import Any, NamedTuple, Self

import pika.frame
from pika import spec

from support.broker import Endpoint
from support.messages import Message
from support.waiting import DEADLINE_SECONDS

PROTOCOL_HEADER = b"AMQP\x00\x00\x09\x01"
METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_OVERHEAD = 8
FRAME_MAX = 131072
CAPABILITIES = {
    "authentication_failure_close": True,
    "connection.blocked": True,
    "consumer_cancel_notify": True,
}

NO_PROPERTIES = b"\x00\x00"
PERSISTENT_PROPERTIES = b"\x10\x00\x02"


def short_string(text: bytes) -> bytes:
    return bytes([len(text)]) + text


def sized(content: bytes) -> bytes:
    """A long string, table or array around `content`."""
    return struct.pack(">I", len(content)) + content


def headers_property(entries: bytes) -> bytes:
    """Properties that consist of a headers table with these encoded entries."""
    return b"\x20\x00" + sized(entries)


def frame(kind: int, channel: int, payload: bytes = b"") -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method_frame(method: Any, channel: int = 1) -> bytes:
    return pika.frame.Method(channel, method).marshal()


def header_frame(body_size: int, properties: bytes = NO_PROPERTIES, channel: int = 1) -> bytes:
    return frame(HEADER, channel, struct.pack(">HHQ", 60, 0, body_size) + properties)


def publish_start(
    queue: str, body_size: int, properties: bytes = NO_PROPERTIES, channel: int = 1, **options: Any
) -> bytes:
    """The method and header frames of a publish, without the body."""
    method = spec.Basic.Publish(routing_key=queue, **options)
    return method_frame(method, channel) + header_frame(body_size, properties, channel)


class Frame(NamedTuple):
    kind: int
    channel: int
    payload: bytes

    def method(self) -> Any:
        assert self.kind == METHOD, self
        return pika.frame.decode_frame(frame(*self))[1].method


class Wire:
    """Every frame that it receives is checked against the negotiated `frame_max`."""

    def __init__(self, broker: Endpoint, source: str | None = None) -> None:
        self.broker = broker
        self.frame_max = FRAME_MAX
        self.socket = socket.create_connection(
            (broker.host, broker.port), DEADLINE_SECONDS, (source, 0) if source else None
        )
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()

    def cut(self) -> None:
        self.socket.close()

    def write(self, *chunks: bytes) -> None:
        self.socket.sendall(b"".join(chunks))

    def send(self, method: Any, channel: int = 1) -> None:
        self.write(method_frame(method, channel))

    def publish(
        self,
        queue: str,
        body: bytes,
        properties: bytes = NO_PROPERTIES,
        channel: int = 1,
        **options: Any,
    ) -> None:
        step = self.frame_max - FRAME_OVERHEAD
        self.write(
            publish_start(queue, len(body), properties, channel, **options),
            *(frame(BODY, channel, body[at : at + step]) for at in range(0, len(body), step)),
        )

    def read_frame(self) -> Frame:
        kind, channel, size = struct.unpack(">BHI", self._read(7))
        assert size + FRAME_OVERHEAD <= self.frame_max
        payload = self._read(size)
        assert self._read(1) == b"\xce"
        return Frame(kind, channel, payload)

    def read_method(self) -> Any:
        return self._read_past_heartbeats().method()

    def expect(self, kind: type, channel: int | None = None) -> Any:
        received = self._read_past_heartbeats()
        method = received.method()
        assert isinstance(method, kind), method
        assert channel in (None, received.channel)
        return method

    def call(self, method: Any, channel: int = 1) -> Any:
        """Sends a method and expects its `-ok` as the very next method."""
        self.send(method, channel)
        class_name, method_name = method.NAME.split(".")
        return self.expect(getattr(getattr(spec, class_name), f"{method_name}Ok"), channel)

    def read_content(self) -> tuple[bytes, bytes]:
        """Returns the encoded properties and the body that follow a method."""
        header = self._read_past_heartbeats()
        assert header.kind == HEADER, header
        (size,) = struct.unpack_from(">Q", header.payload, 4)
        body = bytearray()
        while len(body) < size:
            part = self._read_past_heartbeats()
            assert (part.kind, part.channel) == (BODY, header.channel)
            body += part.payload
        assert len(body) == size
        return header.payload[12:], bytes(body)

    def read_delivery(self) -> Message:
        return Message(self.expect(spec.Basic.Deliver), *self.read_content())

    def read_to_end(self) -> bytes:
        """Waits for the broker to drop the socket, and returns what it sent first."""
        try:
            while chunk := self.socket.recv(65536):
                self._received += chunk
        except ConnectionResetError:
            pass
        return bytes(self._received)

    def greet(self) -> Any:
        self.write(PROTOCOL_HEADER)
        return self.expect(spec.Connection.Start, 0)

    def log_in(
        self,
        mechanism: str = "PLAIN",
        response: bytes | None = None,
        capabilities: dict[str, bool] = CAPABILITIES,
    ) -> None:
        """Goes as far as sending connection.start-ok."""
        self.greet()
        if response is None:
            response = f"\0{self.broker.user}\0{self.broker.password}".encode()
        properties = {"capabilities": capabilities}
        self.send(spec.Connection.StartOk(properties, mechanism, response, "en_US"), 0)

    def tune(
        self, channel_max: int | None = None, frame_max: int | None = None, heartbeat: int = 0
    ) -> Any:
        """Answers the broker's offer, accepting the limits not given, and returns the offer."""
        offer = self.expect(spec.Connection.Tune, 0)
        channel_max = offer.channel_max if channel_max is None else channel_max
        self.frame_max = offer.frame_max if frame_max is None else frame_max
        self.send(spec.Connection.TuneOk(channel_max, self.frame_max, heartbeat), 0)
        return offer

    def open(self, capabilities: dict[str, bool] = CAPABILITIES, **tuning: int) -> Self:
        """Does the whole handshake and opens channel 1."""
        self.log_in(capabilities=capabilities)
        self.tune(**tuning)
        self.call(spec.Connection.Open(self.broker.vhost), 0)
        self.call(spec.Channel.Open())
        return self

    def expect_connection_close(self, *codes: int) -> Any:
        close = self.expect(spec.Connection.Close, 0)
        assert close.reply_code in codes, close
        return close

    def expect_channel_close(self, code: int, channel: int = 1) -> Any:
        close = self.expect(spec.Channel.Close, channel)
        assert close.reply_code == code, close
        return close

    def _read_past_heartbeats(self) -> Frame:
        while (received := self.read_frame()).kind == HEARTBEAT:
            pass
        return received

    def _read(self, size: int) -> bytes:
        while len(self._received) < size:
            chunk = self.socket.recv(65536)
            if not chunk:
                raise ConnectionError("the broker closed the socket")
            self._received += chunk
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken
