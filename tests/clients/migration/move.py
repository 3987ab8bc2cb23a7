"""Two brokers for `leveret migrate`, the first of which can pass for RabbitMQ."""

import contextlib
import http.server
import json
import subprocess
import threading

from migration.relay import stalling_relay
from support.api import Api
from support.broker import BINARY, HOST, clean_environment, port
from support.commands import run
from support.messages import Consumer, publish_all
from support.queues import ready_count, wait_until_ready
from support.waiting import wait_for

QUORUM = {"x-queue-type": "quorum"}
STREAM = {"x-queue-type": "stream"}


class Move:
    """Two brokers, with a channel to each. Calling it runs the command, and gives its output."""

    def __init__(self, source, target):
        self.brokers = self.source, self.target = source, target
        self.old, self.new = source.channel(), target.channel()
        self.url = f"http://guest:guest@{HOST}:{port(source, 'http')}"

    @property
    def command(self):
        return [BINARY, "migrate", "--from", self.url, "--data-dir", self.target.data_dir]

    def fill(self, queue, contents, **options):
        self.old.queue_declare(queue, **{"durable": True} | options)
        publish_all(self.old, queue, contents)
        wait_until_ready(self.old, queue, len(contents))

    def __call__(self, *flags, status=0):
        result = run(*self.command, *flags)
        assert result.returncode == status, result
        return result.stdout + result.stderr

    def refused(self, *flags):
        """Expects the dry run and the run to be stopped alike, with the target left as it was."""
        before = Api(self.target).get("definitions")
        self(*flags, "--dry-run", status=1)
        report = self(*flags, status=1)
        assert Api(self.target).get("definitions") == before
        return report.partition("Stands in the way:")[2]

    def target_users(self):
        return [user["name"] for user in Api(self.target).get("users")]

    @contextlib.contextmanager
    def begun(self, queue, *flags):
        """Gives the process of a run that has moved some of `queue`, and waits for its end."""
        Api(self.target).do("POST", "definitions", Api(self.source).get("definitions"))
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [*self.command, *flags]
        with subprocess.Popen(command, env=clean_environment(), **streams) as process:
            try:
                wait_for(lambda: ready_count(self.new, queue))
                yield process
            finally:
                process.kill()

    def kill_once_begun(self, queue, spared=0):
        """`spared` is how many of the connections that read much are left to finish."""
        with (
            stalling_relay(self.source.port, 200_000, spared) as relay,
            self.begun(queue, "--from-amqp", relay.address),
        ):
            pass
        wait_for(lambda: all(len(Api(end).get("connections")) == 1 for end in self.brokers))

    @contextlib.contextmanager
    def from_rabbitmq(self, edit=lambda path, answer: None):
        """Makes the source pass for RabbitMQ. `edit` may change each answer of its API."""
        api = Api(self.source)

        class Disguise(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                response = api.request("GET", self.path)
                answer = response.json
                if response.status == 200:
                    if self.path == "/api/overview":
                        del answer["leveret_version"]
                    edit(self.path.partition("?")[0].removeprefix("/api/"), answer)
                self.send_response(response.status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, *_):
                pass

        with http.server.ThreadingHTTPServer((HOST, 0), Disguise) as server:
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            own_url, self.url = self.url, f"http://guest:guest@{HOST}:{server.server_port}"
            try:
                yield
            finally:
                self.url = own_url
                server.shutdown()


def read_stream(broker, name):
    channel = broker.channel()
    channel.basic_qos(prefetch_count=60_000)
    consumer = Consumer(channel, name, arguments={"x-stream-offset": "first"})
    return consumer.wait(ready_count(channel, name))
