"""Moves 1 KiB messages through a queue with stock pika, and reports as `leveret bench --json` does.

Arguments: the broker's URL, the seconds to run for, and `confirmed` to wait for each persistent message's confirm.
"""

import json
import os
import sys
import time

import pika

QUEUE, ROUND, BODY = "leveret-bench-pika", 200, os.urandom(1024)


def main(url: str, seconds: float, confirmed: bool) -> None:
    connections = [pika.BlockingConnection(pika.URLParameters(url)) for _ in range(2)]
    publisher, consumer = (connection.channel() for connection in connections)
    publisher.queue_declare(QUEUE, durable=True)
    if confirmed:
        publisher.confirm_delivery()
    properties = pika.BasicProperties(delivery_mode=2 if confirmed else 1)
    consumer.basic_qos(prefetch_count=ROUND)
    deliveries = consumer.consume(QUEUE, inactivity_timeout=30)

    def run_for(duration: float) -> tuple[int, float]:
        count, started = 0, time.monotonic()
        while time.monotonic() < started + duration:
            for _ in range(ROUND):
                publisher.basic_publish("", QUEUE, BODY, properties)
            for _ in range(ROUND):
                method, _, body = next(deliveries)
                if not method or not method.delivery_tag or body != BODY:
                    sys.exit("a message is missing or has changed")
                consumer.basic_ack(method.delivery_tag)
            count += ROUND
        return count, time.monotonic() - started

    run_for(1)
    print("timing started", file=sys.stderr, flush=True)
    count, seconds = run_for(seconds)
    print("timing ended", file=sys.stderr, flush=True)
    publisher.queue_delete(QUEUE)
    for connection in connections:
        connection.close()
    print(json.dumps({"count": count, "seconds": seconds}))


main(sys.argv[1], float(sys.argv[2]), "confirmed" in sys.argv[3:])
