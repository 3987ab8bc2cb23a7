"""The load generator, against the broker."""

import json

import pytest

from support.broker import BINARY
from support.commands import Ctl, run

pytestmark = pytest.mark.leveret_only


def bench(broker, arguments):
    result = run(BINARY, "bench", *arguments.split(), "--json", "--url", broker.url)
    assert result.returncode == 0, result
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("load", "count"),
    [
        ("small", 50),
        ("durable --transaction 7", 50),
        ("work --get", 50),
        ("fanout-durable", 1000),
        ("topic-10 --rate 500 --rebinds 200", 50),
        ("request-reply --requests 7", 50),
        ("churn", 50),
    ],
)
def test_a_run_counts_what_it_was_asked_for_and_cleans_up(broker, load, count):
    assert bench(broker, f"{load} --messages 50")["count"] == count
    assert Ctl(broker).rows("list_queues", "name") == []


@pytest.mark.parametrize("ending", ["backlog-drain", "backlog-purge"])
def test_a_backlog_stays_for_the_next_run(broker, ending):
    bench(broker, "backlog-fill --messages 300 --queues 3")
    assert Ctl(broker).rows("list_queues", "messages") == [["100"]] * 3
    assert bench(broker, f"{ending} --queues 3")["count"] == 300
    assert Ctl(broker).rows("list_queues", "name") == []
