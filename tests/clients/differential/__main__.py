"""The command line: shares the scripts among processes and reports their differences."""

import argparse
import contextlib
import functools
import multiprocessing
import sys
import time

from .broker import Broker
from .kinds import SHARES, Job, jobs
from .lockstep import Lockstep
from .methods import comparison
from .report import Report, Result
from .scripts.routes.scene import shared_scene


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m differential", description="Compares Leveret with RabbitMQ."
    )
    parser.add_argument("rabbitmq_url", help="such as amqp://guest:guest@127.0.0.1:5672/%%2F")
    parser.add_argument("leveret_url")
    for broker in ("rabbitmq", "leveret"):
        parser.add_argument(
            f"--{broker}-http-port", type=int, metavar="PORT", help="default: its AMQP port + 10000"
        )
    parser.add_argument("--scripts", type=int, default=2000, help="how many scripts to play")
    parser.add_argument("--kind", action="append", choices=SHARES, help="play only this kind")
    parser.add_argument("--seed", type=int, default=1, help="the first seed of each kind")
    parser.add_argument("--jobs", type=int, default=8, help="how many scripts to play at once")
    parser.add_argument("--examples", type=int, default=1, help="scripts to print per difference")
    parser.add_argument(
        "--shrink", action="store_true", help="leave out the steps that a difference does not need"
    )
    return parser.parse_args()


def play(lockstep: Lockstep, should_shrink: bool, job: Job) -> tuple[Job, Result]:
    script = job.script
    if script is None:
        return job, comparison.check(lockstep.brokers, job.seed)
    return job, lockstep.check(script, should_shrink)


def main() -> int:
    options = parse_arguments()
    brokers = (
        Broker.from_url(options.rabbitmq_url, options.rabbitmq_http_port),
        Broker.from_url(options.leveret_url, options.leveret_http_port),
    )
    together: list[Job] = []
    alone: list[Job] = []
    needs_scene = False
    for job in jobs(options.kind or list(SHARES), options.seed, options.scripts):
        script = job.script
        (alone if script and script.must_run_alone else together).append(job)
        needs_scene |= bool(script and script.reads_shared_scene)

    report = Report(options.examples)
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        # The processes start first, so that they do not inherit the scene's connections.
        pool = stack.enter_context(multiprocessing.Pool(options.jobs))
        scene = stack.enter_context(shared_scene(brokers)) if needs_scene else None
        play_job = functools.partial(play, Lockstep(brokers, scene), options.shrink)
        for results in (pool.imap(play_job, together), map(play_job, alone)):
            for job, result in results:
                report.add(job.kind, job.seed, result)
    report.finish(time.monotonic() - started)
    return 1 if report.different_scripts else 0


if __name__ == "__main__":
    sys.exit(main())
