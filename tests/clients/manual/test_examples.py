"""The manual's programs run as they are written, and its commands print what it shows."""

import re

import pika
import pytest

from support.messages import bodies, drain

from .pages import PAGES, texts
from .reader import Reader

pytestmark = pytest.mark.leveret_only

PROGRAMS = {
    f"{name}-{number}": (name, code)
    for name, page in PAGES.items()
    for number, code in enumerate(texts(page, "python"))
}
PAGES_WITH_COMMANDS = [name for name, page in PAGES.items() if texts(page, "console")]
# The variables with which a page starts its broker.
VARIABLES = {
    "getting-started.md": {"RABBITMQ_DEFAULT_USER": "shop", "RABBITMQ_DEFAULT_PASS": "s3cret"},
}
DIFFERS_BETWEEN_RUNS = [
    r"\d{4}-\d\d-\d\dT[\d:.]+Z",
    r'"time":\d+',
    r"127\.0\.0\.1:\d+",
    r"rabbit@[\w.-]*\w",
    # These depend on whether a checkpoint came first.
    r"backed up [\d.]+ KiB",
    r"and \d+ segments?",
]


def comparable(output):
    return re.sub("|".join(DIFFERS_BETWEEN_RUNS), "…", output).strip()


@pytest.fixture
def reader_of(start_broker, monkeypatch):
    """Starts the broker that a page needs, and makes that pika's default address."""

    def start(name):
        broker = start_broker(env=VARIABLES.get(name))
        monkeypatch.setattr(pika.connection.Parameters, "DEFAULT_HOST", broker.host)
        monkeypatch.setattr(pika.connection.Parameters, "DEFAULT_PORT", broker.port)
        return Reader(broker)

    return start


@pytest.mark.parametrize("program", PROGRAMS)
def test_python_example_runs(reader_of, program):
    name, code = PROGRAMS[program]
    reader_of(name).run_python(code)


@pytest.mark.parametrize("name", PAGES_WITH_COMMANDS)
def test_commands_print_what_the_page_shows(reader_of, name):
    for command, shown, result in reader_of(name).follow(PAGES[name]):
        assert comparable(result.stdout) == comparable(shown), command
        # Only troubleshooting shows commands that fail.
        assert result.returncode == 0 or name == "troubleshooting.md", command


def test_the_repair_commands_leave_the_replayed_order(reader_of):
    reader = reader_of("repair.md")
    list(reader.follow(PAGES["repair.md"]))
    assert bodies(drain(reader.broker.channel(), "orders")) == [b'{"amount": 5000}']
