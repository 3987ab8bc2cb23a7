"""The brokers under test. Each runs on loopback, with ports and a data directory of its own."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from . import processes
from .processes import Failure

HOST = "127.0.0.1"
BROKER_CORE = 0
START_SECONDS = 300


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class Broker(ABC):
    name: ClassVar[str]
    # Whether starting is so quick that each scenario can have a new broker.
    starts_quickly: ClassVar[bool]

    def __init__(self, program: str, directory: Path, pinned: bool) -> None:
        self.program = processes.find_program(program)
        self.directory = directory / self.name
        self.pinned = pinned
        self.port = self.tls_port = self.http_port = self.metrics_port = 0
        self.certificate, self.key = self.directory / "certificate.pem", self.directory / "key.pem"
        # Whether it also listens for TLS.
        self.secure = False
        # RabbitMQ's management plugins slow it down, so they are on only where they are measured.
        self.managed = False
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{HOST}:{self.port}"

    @property
    def tls_url(self) -> str:
        return f"amqps://guest:guest@{HOST}:{self.tls_port}"

    @abstractmethod
    def prepare(self) -> None:
        """Chooses ports and fills the new directory."""

    @abstractmethod
    def launch(self) -> None:
        """Starts the process on whatever data there is, and does not wait for it."""

    @abstractmethod
    def control(self, *arguments: str) -> None:
        """Runs a command of rabbitmqctl."""

    def start_fresh(self) -> None:
        self.stop()
        self.directory.mkdir()
        if self.secure:
            self._make_certificate()
        self.prepare()
        self.launch()
        deadline = time.monotonic() + START_SECONDS
        while not self._answers():
            if not self.running() or time.monotonic() > deadline:
                last_words = (self.directory / "output.log").read_text(errors="replace").strip()[-1000:]
                raise Failure(f"{self.name} did not start: {last_words}")
            time.sleep(0.05)

    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def pids(self) -> list[int]:
        return processes.tree(self.process.pid) if self.process else []

    def kill(self) -> None:
        if self.process and self.running():
            processes.kill_tree(self.process.pid)
            self.process.wait()
        self.process = None

    def stop(self) -> None:
        """The data is thrown away, so there is no clean shutdown to wait for."""
        self.kill()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _make_certificate(self) -> None:
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=compare"
        request += f" -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{HOST}"
        subprocess.run(
            [*request.split(), "-keyout", self.key, "-out", self.certificate], check=True, capture_output=True
        )

    def _spawn(self, command: list[str], environment: dict[str, str] | None = None) -> subprocess.Popen[bytes]:
        with (self.directory / "output.log").open("ab") as log:
            return subprocess.Popen(
                [*processes.on_core(BROKER_CORE, self.pinned), *command],
                env=environment,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _answers(self) -> bool:
        try:
            with socket.create_connection((HOST, self.port), timeout=5) as probe:
                probe.sendall(b"AMQP\x00\x00\x09\x01")
                return probe.recv(4096).startswith(b"\x01")
        except OSError:
            return False


class Leveret(Broker):
    name = "leveret"
    starts_quickly = True

    def prepare(self) -> None:
        self.port, self.tls_port, self.http_port, self.metrics_port = free_ports(4)
        tls = (
            f'amqps_listen = "{HOST}:{self.tls_port}"\n[tls]\ncertificate = "{self.certificate}"\nkey = "{self.key}"\n'
        )
        (self.directory / "leveret.toml").write_text(tls if self.secure else "")

    def launch(self) -> None:
        command = [self.program, "--data-dir", str(self.directory / "data"), "--amqp-listen", f"{HOST}:{self.port}"]
        command += ["--http-listen", f"{HOST}:{self.http_port}", "--metrics-listen", f"{HOST}:{self.metrics_port}"]
        self.process = self._spawn([*command, "--config", str(self.directory / "leveret.toml")])

    def control(self, *arguments: str) -> None:
        environment = {"LEVERET_DATA_DIR": str(self.directory / "data")}
        subprocess.run([self.program, "ctl", *arguments], env=environment, stdout=subprocess.DEVNULL, check=True)


class RabbitMQ(Broker):
    name = "rabbitmq"
    starts_quickly = False

    def __init__(self, program: str, directory: Path, pinned: bool) -> None:
        super().__init__(program, directory, pinned)
        self.environment: dict[str, str] = {}
        self.port_mapper: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        self.port, self.tls_port, self.http_port, self.metrics_port, distribution_port, mapper_port = free_ports(6)
        config, plugins = self.directory / "rabbitmq.conf", self.directory / "plugins"
        settings = [f"listeners.tcp.default = {HOST}:{self.port}", f"distribution.listener.interface = {HOST}"]
        if self.secure:
            settings += [f"listeners.ssl.default = {HOST}:{self.tls_port}", "ssl_options.verify = verify_none"]
            settings += [f"ssl_options.certfile = {self.certificate}", f"ssl_options.keyfile = {self.key}"]
        enabled = ["rabbitmq_consistent_hash_exchange"]
        for plugin, port in [("management", self.http_port), ("prometheus", self.metrics_port)] if self.managed else []:
            settings += [f"{plugin}.tcp.ip = {HOST}", f"{plugin}.tcp.port = {port}"]
            enabled.append(f"rabbitmq_{plugin}")
        config.write_text("\n".join([*settings, ""]))
        plugins.write_text(f"[{','.join(enabled)}].\n")
        # An Erlang that was installed together with RabbitMQ lies beside it.
        path = os.pathsep.join([os.path.dirname(self.program), os.environ.get("PATH", os.defpath)])
        self.environment = {
            "PATH": path,
            "HOME": str(self.directory),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": "compare@localhost",
            "RABBITMQ_DIST_PORT": str(distribution_port),
            "RABBITMQ_CONFIG_FILE": str(config),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(plugins),
            "RABBITMQ_MNESIA_BASE": str(self.directory / "data"),
            "RABBITMQ_LOG_BASE": str(self.directory / "logs"),
            # These two do not exist, which keeps out the settings of a RabbitMQ installed on this machine.
            "RABBITMQ_CONF_ENV_FILE": str(self.directory / "rabbitmq-env.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.directory / "advanced.config"),
        }
        # Left to itself Erlang would start its port mapper as a daemon, which would outlive us.
        epmd = shutil.which("epmd", path=path)
        if epmd is None:
            raise Failure(f"cannot find Erlang's epmd beside {self.program} or on PATH")
        self.port_mapper = self._spawn([epmd], self.environment)

    def launch(self) -> None:
        self.process = self._spawn([self.program], self.environment)

    def control(self, *arguments: str) -> None:
        program = os.path.join(os.path.dirname(self.program), "rabbitmqctl")
        subprocess.run([program, *arguments], env=self.environment, stdout=subprocess.DEVNULL, check=True)

    def stop(self) -> None:
        super().stop()
        if self.port_mapper:
            self.port_mapper.kill()
            self.port_mapper.wait()
            self.port_mapper = None
