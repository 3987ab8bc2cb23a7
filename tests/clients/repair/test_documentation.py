"""Every Python example in the manual runs as it is written."""

import re

import pika
import pytest

from harness import REPOSITORY

PAGES = sorted([*REPOSITORY.glob("README.md"), *REPOSITORY.glob("docs/*.md")])
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))
}


def test_examples_are_found():
    assert len(EXAMPLES) >= 3


@pytest.mark.parametrize("name", EXAMPLES)
def test_python_example_runs(broker, monkeypatch, name):
    connect = pika.BlockingConnection

    def connect_to_the_test_broker(parameters=None):
        parameters = parameters or pika.ConnectionParameters()
        assert parameters.port == parameters.DEFAULT_PORT
        parameters.host, parameters.port = broker.host, broker.port
        return connect(parameters)

    monkeypatch.setattr(pika, "BlockingConnection", connect_to_the_test_broker)
    exec(compile(EXAMPLES[name], name, "exec"), {"__name__": "__main__"})
