"""A real Celery worker, in a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest

from support.queues import ready_count
from support.waiting import wait_for

from . import celery_app

pytestmark = pytest.mark.confirms


TIMEOUT_SECONDS = 30
WORKER_NAME = "worker@test"


class Jobs:
    """A Celery client, and at most one worker."""

    def __init__(self, broker, queue_type, directory):
        self.app = celery_app.make_app(broker.url, queue_type)
        self.log = directory / "worker.log"
        self._environment = os.environ | {"JOBS_URL": broker.url, "JOBS_QUEUE_TYPE": queue_type}
        self._worker = None

    def start_worker(self):
        command = [sys.executable, celery_app.__file__, "worker", "--hostname", WORKER_NAME]
        command += ["--concurrency", "1", "--loglevel", "INFO", "--without-mingle"]
        with self.log.open("w") as log:
            self._worker = subprocess.Popen(
                command, env=self._environment, stdout=log, stderr=log, start_new_session=True
            )

        def ready():
            assert self._worker.poll() is None, "the worker exited"
            return f"{WORKER_NAME} ready" in self.log.read_text()

        wait_for(ready, TIMEOUT_SECONDS)

    def kill_worker(self):
        """Kills the worker together with its pool."""
        if self._worker:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._worker.pid, signal.SIGKILL)
            self._worker.wait()
            self._worker = None
            print(self.log.read_text())

    def send(self, task, *arguments, **options):
        return self.app.tasks[task].apply_async(arguments, **options)

    def run(self, task, *arguments, **options):
        return self.send(task, *arguments, **options).get(TIMEOUT_SECONDS)

    def close(self):
        self.kill_worker()
        self.app.backend.result_consumer.stop()
        self.app.close()


@pytest.fixture
def queue_type():
    return "classic"


@pytest.fixture
def jobs(broker, queue_type, tmp_path):
    with contextlib.closing(Jobs(broker, queue_type, tmp_path)) as jobs:
        yield jobs


def test_tasks_results_retry_and_countdown(jobs):
    jobs.start_worker()
    results = [jobs.send("add", number, 1) for number in range(20)]
    assert [result.get(TIMEOUT_SECONDS) for result in results] == list(range(1, 21))
    with pytest.raises(ValueError, match="on purpose"):
        jobs.run("fail")
    assert jobs.run("succeed_on_retry", 2, 0.05) == 2

    sent = time.time()
    assert jobs.run("clock", countdown=0.5)["time"] - sent >= 0.5


def test_higher_priorities_run_first(jobs):
    results = {priority: jobs.send("clock", priority=priority) for priority in (1, 9, 0, 5)}
    jobs.start_worker()
    ran = {priority: result.get(TIMEOUT_SECONDS)["time"] for priority, result in results.items()}
    assert sorted(ran, key=ran.get) == [9, 5, 1, 0]


def test_remote_control(jobs, channel):
    jobs.start_worker()
    control = jobs.app.control
    addressed = {"destination": [WORKER_NAME], "timeout": TIMEOUT_SECONDS}
    assert control.ping(**addressed) == [{WORKER_NAME: {"ok": "pong"}}]
    assert "add" in control.inspect(**addressed).registered()[WORKER_NAME]

    control.cancel_consumer("jobs", reply=True, **addressed)
    wait_for(lambda: channel.queue_declare("jobs", passive=True).method.consumer_count == 0)
    result = jobs.send("add", 1, 2)
    assert ready_count(channel, "jobs") == 1
    control.add_consumer("jobs", reply=True, **addressed)
    assert result.get(TIMEOUT_SECONDS) == 3


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_task_of_a_killed_worker_is_redelivered(jobs, channel, tmp_path):
    marker = tmp_path / "started"
    jobs.start_worker()
    result = jobs.send("hang_once", str(marker))
    wait_for(marker.exists)
    jobs.kill_worker()
    wait_for(lambda: ready_count(channel, "jobs") == 1)
    jobs.start_worker()
    assert result.get(TIMEOUT_SECONDS) is True


@pytest.mark.parametrize("queue_type", ["quorum"])
def test_delays_on_quorum_queues_wait_in_the_broker(jobs, channel):
    jobs.start_worker()
    jobs.send("add", 0, 0, countdown=2**27)
    sent = time.time()
    # Three seconds are a stay in the queue for two, and then in the queue for one.
    ran = jobs.run("clock", countdown=3)
    assert ran["time"] - sent >= 2.99
    assert ran["key"] == "0." * 26 + "1.1.jobs"
    assert jobs.run("succeed_on_retry", 1, 1) == 1
    assert ready_count(channel, "celery_delayed_27") == 1
