"""Runs the broker's commands, and reaches its other ports."""

import base64
import http.client
import json
import re
import subprocess

import pika

from harness import BINARY, DEADLINE_SECONDS, FREE_PORT, HOST, clean_environment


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


def port(broker, protocol):
    """The port that was last logged for `protocol`."""
    return int(re.findall(rf'listening protocol="{protocol}" address=\S+:(\d+)', broker.log)[-1])


def http_get(number, path, login="guest:guest", tls=None):
    """The status and body of a GET."""
    if tls:
        connection = http.client.HTTPSConnection(HOST, number, context=tls)
    else:
        connection = http.client.HTTPConnection(HOST, number)
    headers = {"authorization": "Basic " + base64.b64encode(login.encode()).decode()}
    try:
        connection.request("GET", path, headers=headers if login else {})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def log_in(broker, user, password, vhost="/"):
    return broker.connect(credentials=pika.PlainCredentials(user, password), virtual_host=vhost)


def refusal(directory, *flags, **variables):
    """The one line with which a start fails."""
    listeners = [f"--{name}-listen={FREE_PORT}" for name in ("amqp", "http", "metrics")]
    given = {str(flag).split("=")[0] for flag in flags}
    listeners = [flag for flag in listeners if flag.split("=")[0] not in given]
    result = run(BINARY, "--data-dir", directory / "data", *listeners, *flags, **variables)
    assert result.returncode == 1, result
    assert "Server startup complete" not in result.stdout
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr
