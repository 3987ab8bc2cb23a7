"""Runs the broker's commands, and reads what they print."""

import json
import subprocess

from support.broker import BINARY, FREE_LISTENERS, clean_environment
from support.waiting import DEADLINE_SECONDS


def run(*command, stdin="", **variables):
    return subprocess.run(
        command,
        env=clean_environment(**variables),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=2 * DEADLINE_SECONDS,
    )


class Ctl:
    """`leveret ctl` for one broker. Calling it expects `status`, and gives what was printed."""

    def __init__(self, broker):
        self.data_dir = broker.data_dir

    def __call__(self, *arguments, status=0, stdin=""):
        result = run(BINARY, "ctl", "--data-dir", self.data_dir, *arguments, stdin=stdin)
        assert result.returncode == status, result
        return result.stderr if status else result.stdout

    def json(self, *arguments):
        return json.loads(self(*arguments, "--formatter", "json"))

    def rows(self, *arguments):
        return [line.split("\t") for line in self("-s", *arguments).splitlines()]


def start_command(broker, *arguments):
    return subprocess.Popen(
        [BINARY, *map(str, arguments)],
        env=clean_environment(LEVERET_DATA_DIR=str(broker.data_dir)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def leveret(broker, *arguments, status=0):
    """Returns standard output, followed by standard error if the command is to fail."""
    with start_command(broker, *arguments) as process:
        output, errors = process.communicate(timeout=30)
    assert process.returncode == status, output + errors
    return output + errors if status else output


def as_json(broker, *arguments, status=0):
    return json.JSONDecoder().raw_decode(leveret(broker, *arguments, "--json", status=status))[0]


def browse(broker, *arguments):
    lines = leveret(broker, "browse", *arguments, "--json").splitlines()
    return [json.loads(line) for line in lines]


def payloads(messages):
    return [message["payload"] for message in messages]


def rows(output):
    """Each line, with single spaces between its cells."""
    return [" ".join(line.split()) for line in output.splitlines()]


def failure(result):
    """The one line with which a start failed."""
    assert result.returncode > 0
    assert "Server startup complete" not in result.stdout
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def refusal(directory, *flags, **variables):
    """Starts a broker that must exit with 1, and gives the one line that says why."""
    given = {str(flag).split("=")[0] for flag in flags}
    listeners = [flag for flag in FREE_LISTENERS if flag.split("=")[0] not in given]
    result = run(BINARY, "--data-dir", directory / "data", *listeners, *flags, **variables)
    assert result.returncode == 1, result
    return failure(result)
