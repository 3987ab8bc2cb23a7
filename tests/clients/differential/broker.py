"""Where a broker is, and who logs in to it."""

from dataclasses import dataclass
from typing import Any

import pika

# Both brokers' default ports are this far apart.
HTTP_PORT_OFFSET = 10000


@dataclass(frozen=True)
class Login:
    user: str
    password: str
    # Only AMQP has these.
    vhost: str = "/"
    mechanism: str = "PLAIN"


@dataclass(frozen=True)
class Broker:
    host: str
    amqp_port: int
    http_port: int
    administrator: Login

    @staticmethod
    def from_url(url: str, http_port: int | None) -> "Broker":
        parsed: Any = pika.URLParameters(url)
        login = Login(parsed.credentials.username, parsed.credentials.password, parsed.virtual_host)
        return Broker(parsed.host, parsed.port, http_port or parsed.port + HTTP_PORT_OFFSET, login)


# RabbitMQ, and then Leveret.
Brokers = tuple[Broker, Broker]
