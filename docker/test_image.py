"""The image, as its users run it. `docker/test` builds it and runs these."""

import contextlib
import os
import shutil
import socket
import subprocess
import uuid

import pika.exceptions
import pytest

from support.broker import HOST, REPOSITORY, Endpoint
from support.java import QUICK_START, compile_scenarios
from support.messages import bodies, drain, numbered, publish_all
from support.waiting import wait_for

IMAGE = os.environ["LEVERET_IMAGE"]
VOLUME = "/var/lib/rabbitmq"
LOGIN = ["-e", "RABBITMQ_DEFAULT_USER=shop", "-e", "RABBITMQ_DEFAULT_PASS=s3cret"]


def docker(*arguments, status=0):
    result = subprocess.run(
        ["docker", *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == status, result
    return result.stdout.strip()


def unique_name():
    return f"leveret-test-{uuid.uuid4().hex[:12]}"


class Container(Endpoint):
    """Each start makes a new container, with a new host name and the same published port."""

    user, password = "shop", "s3cret"

    def __init__(self, *options):
        super().__init__()
        self.options, self.name = options, None
        with socket.create_server((HOST, 0)) as free:
            self.port = free.getsockname()[1]

    @property
    def log(self):
        return docker("logs", self.name)

    def state(self, field):
        return docker("inspect", "--format", f"{{{{.State.{field}}}}}", self.name)

    def execute(self, *command):
        return docker("exec", self.name, *command)

    def start(self):
        self.remove()
        self.name = unique_name()
        published = f"{HOST}:{self.port}:5672"
        docker("run", "-d", "--name", self.name, "-p", published, *self.options, IMAGE)

        def started():
            assert self.state("Running") == "true", self.log
            return "Server startup complete" in self.log

        wait_for(started, timeout=30)
        return self

    def remove(self):
        """With SIGKILL. Named volumes stay."""
        if self.name:
            docker("rm", "--force", "--volumes", self.name)


@pytest.fixture
def volume():
    yield docker("volume", "create", name := unique_name())
    docker("volume", "rm", name)


@pytest.fixture
def start(volume):
    """Depends on `volume`, so that its containers are gone before that is."""
    with contextlib.ExitStack() as cleanup:

        def start(*options):
            container = Container(*options)
            cleanup.callback(container.remove)
            return container.start()

        yield start


def keeps_messages_across_a_kill(container):
    channel = container.channel(confirm=True)
    channel.queue_declare("orders", durable=True)
    publish_all(channel, "orders", numbered(50))
    container.start()
    assert bodies(drain(container.channel(), "orders")) == numbered(50)


def broker_uid(container):
    return container.execute("awk", "/^Uid/ { print $2 }", "/proc/1/status")


@pytest.mark.parametrize("mount", [VOLUME, f"{VOLUME}/mnesia"])
def test_confirmed_messages_outlive_the_container(start, volume, mount):
    keeps_messages_across_a_kill(start(*LOGIN, "-v", f"{volume}:{mount}"))


def test_the_java_client_finds_its_messages_in_a_new_container(start, volume, tmp_path):
    classpath = compile_scenarios(tmp_path)
    container = start(*LOGIN, "-v", f"{volume}:{VOLUME}")
    command = ["java", *QUICK_START, "-cp", classpath, "ItemEvents", container.url, "crash"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as java:
        try:
            assert java.stdout.readline() == "SIGKILL\n"
            container.start()
            java.communicate("restarted\n", timeout=30)
            assert java.returncode == 0
        finally:
            java.kill()


def test_it_is_healthy_and_unprivileged_and_stops_cleanly(start):
    container = start(*LOGIN, "-e", "RABBITMQ_DEFAULT_VHOST=eu", "--health-interval", "200ms")
    wait_for(lambda: container.state("Health.Status") == "healthy")
    assert broker_uid(container) == "999"
    assert container.execute("sh", "-c", "rabbitmqctl -s list_vhosts") == "eu"
    container.execute("rabbitmq-plugins", "enable", "rabbitmq_management")
    container.execute("leveret", "backup", f"{VOLUME}/backup")
    docker("stop", container.name)
    assert container.state("ExitCode") == "0"
    assert container.log.endswith("stopped")
    assert "WARN" not in container.log


def test_any_user(start, volume):
    container = start(*LOGIN, "--user", "4321:4321", "-v", f"{volume}:{VOLUME}")
    keeps_messages_across_a_kill(container)
    assert broker_uid(container) == "4321"
    container.execute("rabbitmq-diagnostics", "-q", "ping")


def test_a_read_only_root(start, volume):
    keeps_messages_across_a_kill(start(*LOGIN, "--read-only", "-v", f"{volume}:{VOLUME}"))


def test_a_bind_mount_that_root_owns(start, tmp_path):
    # The engine creates a folder that is missing, as root.
    mount = ["-v", f"{tmp_path}/data:{VOLUME}"]
    docker("run", "--rm", *mount, IMAGE, "chmod", "700", VOLUME)
    container = start(*LOGIN, *mount)
    keeps_messages_across_a_kill(container)
    assert broker_uid(container) == "999"


def test_files_in_etc_rabbitmq(start, tmp_path):
    (tmp_path / "rabbitmq.conf").write_text("default_user = shop\ndefault_pass = s3cret\n")
    container = start("-v", f"{tmp_path}/rabbitmq.conf:/etc/rabbitmq/rabbitmq.conf:ro")
    assert container.channel().is_open


def test_mnesia_base_moves_the_data_to_another_volume(start, volume):
    container = start(*LOGIN, "-e", "RABBITMQ_MNESIA_BASE=/data", "-v", f"{volume}:/data")
    keeps_messages_across_a_kill(container)
    assert "format" in docker("run", "--rm", "-v", f"{volume}:/data", IMAGE, "ls", "/data/leveret")


def test_guest_from_outside_is_told_what_to_set(start):
    container = start()
    container.user = container.password = "guest"
    advice = "RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS"
    with pytest.raises(pika.exceptions.AMQPConnectionError, match=advice):
        container.connect()
    wait_for(lambda: advice in container.log)


def test_a_named_guest_may_come_from_outside_but_needs_a_password(start):
    named = ["-e", "RABBITMQ_DEFAULT_USER=guest"]
    assert "RABBITMQ_DEFAULT_PASS" in docker("run", "--rm", *named, IMAGE, status=1)
    container = start(*named, "-e", "RABBITMQ_DEFAULT_PASS=guest")
    container.user = container.password = "guest"
    assert container.channel().is_open


@pytest.mark.parametrize("user", ["0", "999"])
def test_a_volume_of_rabbitmqs_is_refused_and_untouched(volume, user):
    run = ["run", "--rm", "-v", f"{volume}:{VOLUME}"]
    node = f"{VOLUME}/mnesia/rabbit@old"
    docker(*run, IMAGE, "sh", "-c", f"mkdir -p {node}/msg_stores && chown -R 100 {VOLUME}")
    listing = [*run, IMAGE, "find", VOLUME, "-exec", "stat", "-c", "%n %u %a %y", "{}", "+"]
    before = docker(*listing)
    assert "leveret migrate" in docker(*run, "--user", user, IMAGE, status=1)
    assert docker(*listing) == before


def test_the_compose_file():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    compose += ["-p", unique_name(), "-f", REPOSITORY / "config/compose.yaml"]
    variables = os.environ | {"BROKER_PASSWORD": "s3cret", "AMQP_PORT": "", "HTTP_PORT": ""}
    try:
        subprocess.run([*compose, "run", "--rm", "-T", "consumer"], env=variables, check=True)
    finally:
        subprocess.run([*compose, "down", "--volumes"], env=variables, check=True)


@pytest.mark.skipif(os.environ.get("LEVERET_PROFILE") != "release", reason="needs --release")
def test_the_image_is_under_30_mb():
    assert int(docker("image", "inspect", "--format", "{{.Size}}", IMAGE)) < 30_000_000
