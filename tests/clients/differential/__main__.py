"""The command line: shares the scripts among processes and reports their differences."""

import argparse
import collections
import functools
import multiprocessing
import sys
import time

from .comparison import Difference, check


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m differential", description="Compares Leveret with RabbitMQ."
    )
    parser.add_argument("rabbitmq_url", help="such as amqp://guest:guest@127.0.0.1:5672/%%2F")
    parser.add_argument("leveret_url")
    parser.add_argument("--scripts", type=int, default=2000, help="how many scripts to play")
    parser.add_argument("--seed", type=int, default=1, help="the seed of the first script")
    parser.add_argument("--jobs", type=int, default=6, help="how many scripts to play at once")
    parser.add_argument("--examples", type=int, default=1, help="scripts to print for each kind")
    return parser.parse_args()


def show(seed: int, difference: Difference) -> None:
    print(f"seed {seed}: {difference.kind}")
    for step in difference.steps:
        print(f"    {step}")
    print(f"  RabbitMQ {difference.rabbitmq}\n  Leveret  {difference.leveret}\n", flush=True)


def tabulate(kinds: dict[str, list[int]]) -> None:
    for kind, found in sorted(kinds.items(), key=lambda item: -len(item[1])):
        print(f"{len(found):5}  {kind}  (seeds {', '.join(map(str, found[:5]))})")


def main() -> int:
    options = parse_arguments()
    seeds = range(options.seed, options.seed + options.scripts)
    play = functools.partial(check, (options.rabbitmq_url, options.leveret_url))
    kinds: dict[str, list[int]] = collections.defaultdict(list)
    excused: dict[str, list[int]] = collections.defaultdict(list)
    passing: list[int] = []
    started = time.monotonic()

    with multiprocessing.Pool(options.jobs) as pool:
        for result in pool.imap(play, seeds):
            if result.difference and result.difference.excuse:
                excused[result.difference.excuse].append(result.seed)
            elif result.difference:
                kinds[result.difference.kind].append(result.seed)
                if len(kinds[result.difference.kind]) <= options.examples:
                    show(result.seed, result.difference)
            elif result.passing_difference:
                passing.append(result.seed)

    different = sum(len(found) for found in kinds.values())
    print(f"{len(seeds)} scripts in {time.monotonic() - started:.0f} s, {different} differ")
    tabulate(kinds)
    if excused:
        print("These ended early, at a deliberate difference:")
        tabulate(excused)
    if passing:
        print(f"{len(passing)} more agreed only when played again slowly (seeds {passing[:10]})")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
