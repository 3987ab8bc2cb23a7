"""The Celery application that test_celery.py runs, both as worker and as client."""

import os
import sys
import threading
import time
from pathlib import Path

from celery import Celery
from kombu import Exchange, Queue


def make_app(url, queue_type):
    app = Celery("jobs", broker=url, backend="rpc://", set_as_current=False)
    # Celery's delays on quorum queues need a topic exchange.
    arguments = {"x-queue-type": "quorum"} if queue_type == "quorum" else {"x-max-priority": 9}
    app.conf.update(
        task_queues=[Queue("jobs", Exchange("jobs", "topic"), "jobs", queue_arguments=arguments)],
        task_default_queue="jobs",
        task_default_exchange="jobs",
        task_default_exchange_type="topic",
        task_default_routing_key="jobs",
        task_acks_late=True,
        worker_prefetch_multiplier=1,
        broker_transport_options={"confirm_publish": True},
    )

    @app.task(name="add", shared=False)
    def add(a, b):
        return a + b

    @app.task(name="fail", shared=False)
    def fail():
        raise ValueError("on purpose")

    @app.task(name="clock", bind=True, shared=False)
    def clock(self):
        return {"time": time.time(), "key": self.request.delivery_info["routing_key"]}

    @app.task(name="succeed_on_retry", bind=True, shared=False)
    def succeed_on_retry(self, retries, countdown):
        if self.request.retries < retries:
            raise self.retry(countdown=countdown)
        return self.request.retries

    @app.task(name="hang_once", bind=True, shared=False)
    def hang_once(self, marker):
        if not Path(marker).exists():
            Path(marker).touch()
            threading.Event().wait()
        return self.request.delivery_info["redelivered"]

    return app


if __name__ == "__main__":
    make_app(os.environ["JOBS_URL"], os.environ["JOBS_QUEUE_TYPE"]).worker_main(sys.argv[1:])
