"""Queues whose policy in version 0.1.0 is one that RabbitMQ passes over for another.

`LEVERET_BINARY=… python -m stored.overtaken` writes the archives. The binary must be version 0.1.0.
"""

from support.api import Api

from .archive import FIXTURES, recording

# Each has 20 messages in the queue `orders`, and this as the definition of the policy `low`.
BY_TTL = FIXTURES / "format-1-overtaken-by-ttl.tar.gz"
BY_LENGTH = FIXTURES / "format-1-overtaken-by-length.tar.gz"
DEFINITIONS = {BY_TTL: {"message-ttl": 1}, BY_LENGTH: {"max-length": 2}}

if __name__ == "__main__":
    for archive, definition in DEFINITIONS.items():
        with recording(archive) as broker:
            api = Api(broker)
            api.put(
                "policies/%2F/high",
                {"pattern": "", "priority": 5, "definition": {"delivery-limit": 5}},
            )
            api.put("policies/%2F/low", {"pattern": "", "definition": definition})
            api.put("queues/%2F/orders", {"durable": True})
            for number in range(20):
                api.publish("orders", str(number), properties={"delivery_mode": 2})
            broker.stop()
