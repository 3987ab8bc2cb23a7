"""Runs the real commands against a test's broker."""

import json
import subprocess

from harness import BINARY, clean_environment

DISK_ALARM = f"[limits]\ndisk_free_limit = {1 << 60}\n"
MEMORY_ALARM = "[limits]\nmemory_high_watermark = 4096\n"


def start(broker, *arguments):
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
    with start(broker, *arguments) as process:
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


def restart_with(broker, config):
    broker.config = config
    broker.restart()
