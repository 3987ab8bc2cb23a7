"""The manual's examples run as they are written."""

import os
import re
import subprocess

import pika
import pytest

from harness import BINARY, REPOSITORY, bodies, clean_environment, drain

PAGES = sorted([*REPOSITORY.glob("README.md"), *REPOSITORY.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(blocks(page, "python"))
}


@pytest.fixture
def run_python(broker, monkeypatch):
    """Runs an example, with the test's broker in place of pika's default address."""
    monkeypatch.setattr(pika.connection.Parameters, "DEFAULT_HOST", broker.host)
    monkeypatch.setattr(pika.connection.Parameters, "DEFAULT_PORT", broker.port)

    def run(name):
        code = re.sub(r"\b5672\b", str(broker.port), EXAMPLES[name])
        exec(compile(code, name, "exec"), {"__name__": "__main__"})

    return run


@pytest.mark.parametrize("name", EXAMPLES)
def test_python_example_runs(run_python, name):
    run_python(name)


def test_the_troubleshooting_commands_run_in_order(broker, run_python, tmp_path):
    run_python("troubleshooting.md-0")
    script = "".join(blocks(REPOSITORY / "docs/troubleshooting.md", "sh"))
    search_path = f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"
    environment = clean_environment(LEVERET_DATA_DIR=str(broker.data_dir), PATH=search_path)
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=environment, check=True)
    assert bodies(drain(broker.channel(), "orders")) == [b'{"amount": 5000}']
