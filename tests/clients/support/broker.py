"""Starts, stops and connects to the broker under test."""

import base64
import contextlib
import os
import re
import signal
import subprocess
import threading
import urllib.parse
import urllib.request
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pika
import pika.exceptions
import pytest

from support.waiting import DEADLINE_SECONDS, wait_for

REPOSITORY = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("LEVERET_BINARY") or REPOSITORY / "target/release/leveret").resolve()
EXTERNAL_URL = os.environ.get("TEST_AMQP_URL")

HOST = "127.0.0.1"
FREE_PORT = f"{HOST}:0"
FREE_LISTENERS = [f"--{name}-listen={FREE_PORT}" for name in ("amqp", "http", "metrics")]

DISK_ALARM = f"[limits]\ndisk_free_limit = {1 << 60}\n"
MEMORY_ALARM = "[limits]\nmemory_high_watermark = 4096\n"


def clean_environment(**variables: str) -> dict[str, str]:
    """The environment, with `variables` in place of the developer's own broker settings."""
    ours = ("LEVERET_", "RABBITMQ_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    # This keeps the machine's /etc/rabbitmq out.
    return kept | {"SYS_PREFIX": "/nonexistent"} | variables


def basic_authorization(login: str) -> str:
    """The value of the Authorization header for `user:password`."""
    return "Basic " + base64.b64encode(login.encode()).decode()


class Endpoint:
    """Where a broker listens, and the pika connections that a test has opened to it."""

    host = HOST
    port = 0
    vhost = "/"
    user = "guest"
    password = "guest"

    def __init__(self) -> None:
        self._connections: list[pika.BlockingConnection] = []

    @property
    def url(self) -> str:
        user, password, vhost = (
            urllib.parse.quote(part, safe="") for part in (self.user, self.password, self.vhost)
        )
        return f"amqp://{user}:{password}@{self.host}:{self.port}/{vhost}"

    def connect(self, **pika_params: Any) -> pika.BlockingConnection:
        """Opens a connection that is closed when the test ends."""
        defaults: dict[str, Any] = {
            "host": self.host,
            "port": self.port,
            "virtual_host": self.vhost,
            "credentials": pika.PlainCredentials(self.user, self.password),
        }
        connection = pika.BlockingConnection(pika.ConnectionParameters(**defaults | pika_params))
        self._connections.append(connection)
        return connection

    def channel(self, confirm: bool = False) -> Any:
        """Opens a channel on a connection of its own."""
        channel = self.connect().channel()
        if confirm:
            channel.confirm_delivery()
        return channel

    def _close_connections(self) -> None:
        while self._connections:
            with contextlib.suppress(pika.exceptions.AMQPError):
                self._connections.pop().close()


class Broker(Endpoint):
    """A `leveret` process on loopback, whose files are all under `directory`.

    `config` is the text of its leveret.toml. `wrapper` is a command that executes the broker in
    its own place, such as `prlimit`. The AMQP port is picked once and kept across restarts.
    """

    def __init__(
        self,
        directory: Path,
        config: str | None = None,
        *,
        env: dict[str, str] | None = None,
        wrapper: Sequence[str] = (),
    ) -> None:
        super().__init__()
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.data_dir = directory / "data"
        self.config = config
        self._env = clean_environment(**(env or {}))
        self._wrapper = wrapper
        self._log_path = directory / "leveret.log"
        self._log_path.touch()
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._process, "the broker is stopped"
        return self._process.pid

    @property
    def log(self) -> str:
        """Standard output and error of every run so far."""
        self.await_logs()
        return self._log_path.read_text(errors="replace")

    def await_logs(self) -> None:
        """Returns once the threads that write the broker's logs have nothing left to do."""

        def is_writing(status: Path) -> bool:
            try:
                return bool(re.search(r"\(log\) [RD]", status.read_text()))
            except OSError:  # The thread has ended.
                return False

        if self._process:
            threads = Path(f"/proc/{self._process.pid}/task")
            wait_for(lambda: not any(map(is_writing, threads.glob("*/stat"))))

    def start(self, flags: Sequence[str | Path] | None = None) -> "Broker":
        """Returns once the broker serves. `flags` replace --data-dir and --amqp-listen."""
        assert not self._process, "the broker is already running"
        if flags is None:
            flags = ["--data-dir", self.data_dir, "--amqp-listen", f"{HOST}:{self.port}"]
        command: list[str | Path] = [*self._wrapper, BINARY, *flags]
        command += ["--http-listen", FREE_PORT, "--metrics-listen", FREE_PORT]
        if self.config is not None:
            config_path = self.directory / "leveret.toml"
            config_path.write_text(self.config)
            command += ["--config", config_path]

        earlier = len(self.log)
        with self._log_path.open("ab") as log:
            process = self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self._env
            )

        def started() -> bool:
            assert process.poll() is None, f"the broker did not start:\n{self.log[earlier:]}"
            return "Server startup complete" in self.log[earlier:]

        wait_for(started, timeout=30)
        listening = re.search(r'listening protocol="amqp" address=\S+:(\d+)', self.log[earlier:])
        assert listening, f"the AMQP port was not logged:\n{self.log[earlier:]}"
        self.port = int(listening[1])
        return self

    def kill(self) -> None:
        """Sends SIGKILL and waits for the process to go."""
        status = self._signal(signal.SIGKILL)
        assert status == -signal.SIGKILL, f"the broker had already exited with {status}"

    def stop(self) -> None:
        """Sends SIGTERM and expects a clean exit."""
        status = self._signal(signal.SIGTERM)
        assert status == 0, f"the broker exited with {status}"

    def restart(self, kill: bool = False) -> None:
        """Ends the process, if it runs, and starts another on the same data directory."""
        if self._process:
            self.kill() if kill else self.stop()
        self.start()

    def close(self) -> None:
        """Ends the test's use of the broker, and fails it if the broker crashed meanwhile."""
        try:
            if self._process:
                self.kill()
        finally:
            self._close_connections()
            print(self.log)  # pytest shows it beside a failure.
        assert "panicked" not in self.log

    def _signal(self, number: signal.Signals) -> int:
        assert self._process, "the broker is stopped"
        self._process.send_signal(number)
        status = self._process.wait(timeout=2 * DEADLINE_SECONDS)
        self._process = None
        return status


class ExternalBroker(Endpoint):
    """A scratch vhost on the running broker that TEST_AMQP_URL names.

    The vhost is made and deleted through the management API, at TEST_MANAGEMENT_URL or else on
    the AMQP port plus 10000. Asking for anything about the process skips the test.
    """

    def __init__(self, url: str) -> None:
        super().__init__()
        parts = urllib.parse.urlsplit(url)
        self.host = parts.hostname or HOST
        self.port = parts.port or 5672
        self.user = urllib.parse.unquote(parts.username or self.user)
        self.password = urllib.parse.unquote(parts.password or self.password)
        self.vhost = f"test-{uuid.uuid4().hex[:12]}"
        self._manage_vhost("PUT")

    def __getattr__(self, name: str) -> Any:
        if name in {"start", "kill", "stop", "restart", "pid", "log", "data_dir"}:
            pytest.skip("needs to control the broker's process")
        raise AttributeError(name)

    def close(self) -> None:
        # This order ends the connections from the broker's side, so a stuck one cannot hang us.
        self._manage_vhost("DELETE")
        self._close_connections()

    def _manage_vhost(self, method: str) -> None:
        base = os.environ.get("TEST_MANAGEMENT_URL", f"http://{self.host}:{self.port + 10000}")
        login = basic_authorization(f"{self.user}:{self.password}")
        request = urllib.request.Request(
            f"{base}/api/vhosts/{self.vhost}",
            method=method,
            headers={"authorization": login, "content-type": "application/json"},
        )
        without_proxies = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        without_proxies.open(request, timeout=DEADLINE_SECONDS).close()


def port(broker, protocol):
    """The port that was last logged for `protocol`."""
    return int(re.findall(rf'listening protocol="{protocol}" address=\S+:(\d+)', broker.log)[-1])


def log_in(broker, user, password, vhost="/"):
    return broker.connect(credentials=pika.PlainCredentials(user, password), virtual_host=vhost)


def restart_with(broker, config):
    broker.config = config
    broker.restart()


def kill_during(broker, action, rounds):
    """Kills the broker while `action` repeats, after `rounds` calls, and starts it again.

    Returns how many calls finished.
    """
    finished = 0

    def repeat():
        nonlocal finished
        with contextlib.suppress(pika.exceptions.AMQPError):
            while True:
                action()
                finished += 1

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    wait_for(lambda: finished >= rounds)
    broker.kill()
    thread.join()
    broker.start()
    return finished
