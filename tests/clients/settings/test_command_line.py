"""Flags, variables and leveret.toml, and how a start fails."""

import re
import socket
import subprocess

import pika
import pika.exceptions
import pytest

from support.broker import BINARY, FREE_PORT, HOST, REPOSITORY, clean_environment
from support.commands import failure
from support.messages import get
from support.waiting import DEADLINE_SECONDS

pytestmark = pytest.mark.leveret_only


@pytest.fixture
def run(tmp_path):
    """Runs the binary to its end. `flags` replace or add to flags that would start a broker."""

    def run(*arguments, **flags):
        flags = {
            "data_dir": tmp_path / "data",
            "amqp_listen": FREE_PORT,
            "http_listen": FREE_PORT,
            "metrics_listen": FREE_PORT,
        } | flags
        options = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        return subprocess.run(
            [BINARY, *options, *arguments],
            env=clean_environment(),
            capture_output=True,
            text=True,
            timeout=DEADLINE_SECONDS,
        )

    return run


@pytest.fixture
def taken_address():
    with socket.create_server((HOST, 0)) as listener:
        yield f"{HOST}:{listener.getsockname()[1]}"


def test_help_names_each_flag(run):
    result = run("--help")
    assert result.returncode == 0
    for flag in ("--data-dir", "--amqp-listen", "--http-listen", "--metrics-listen", "--config"):
        assert flag in result.stdout


def test_version(run):
    result = run("--version")
    assert (result.returncode, result.stdout.split()[0]) == (0, "leveret")


def test_unknown_flag(run):
    assert "--sideways" in failure(run("--sideways"))


def test_bad_address(run):
    assert "127.0.0.1:port" in failure(run(amqp_listen="127.0.0.1:port"))


def test_taken_port(run, taken_address):
    assert taken_address in failure(run(amqp_listen=taken_address))


def test_unwritable_data_directory(run, tmp_path):
    # Permissions would not stop root, but nobody can make a directory inside a file.
    (tmp_path / "file").touch()
    assert str(tmp_path / "file") in failure(run(data_dir=tmp_path / "file" / "data"))


def test_data_directory_in_use(run, broker, channel, queue):
    assert str(broker.data_dir) in failure(run(data_dir=broker.data_dir))
    channel.basic_publish("", queue, b"undisturbed")
    assert get(channel, queue).body == b"undisturbed"


def test_missing_config_file(run, tmp_path):
    assert "absent.toml" in failure(run(config=tmp_path / "absent.toml"))


@pytest.mark.parametrize(
    "mistake",
    [
        "# Unknown at the top level.\nmax_mesage_size = 1",
        "[limits]\nmax_mesage_size = 1",
        '[limits]\nmax_message_size = "huge"',
        "[limits]\nchannel_max = -1",
        "[limits]\nframe_max = = 1",
    ],
)
def test_mistake_in_the_config_file_names_its_line(run, tmp_path, mistake):
    config = tmp_path / "leveret.toml"
    config.write_text("\n" * 40 + mistake + "\n")
    line = failure(run(config=config))
    assert str(config) in line
    assert "42" in line.replace(str(config), "")


def test_message_size_limit_stops_at_512_mib(run, tmp_path):
    config = tmp_path / "leveret.toml"
    config.write_text('[limits]\nmax_message_size = "513MiB"\n')
    assert "max_message_size" in failure(run(config=config))


@pytest.mark.parametrize("winner", ["file", "variable", "flag"])
def test_flags_beat_variables_and_variables_beat_the_file(
    make_broker, tmp_path, taken_address, winner
):
    def address(source):
        return FREE_PORT if source == winner else taken_address

    config = f'data_dir = "{tmp_path / "file"}"\namqp_listen = "{address("file")}"\n'
    variables = {
        "LEVERET_DATA_DIR": str(tmp_path / "variable"),
        "LEVERET_AMQP_LISTEN": address("variable"),
    }
    flags = ["--data-dir", tmp_path / "flag", "--amqp-listen", address("flag")]

    broker = make_broker(config, env=None if winner == "file" else variables)
    broker.start(flags if winner == "flag" else [])
    assert broker.channel().is_open
    assert [name for name in ("file", "variable", "flag") if (tmp_path / name).exists()] == [winner]


def test_variable_names_the_config_file(start_broker, tmp_path):
    config = tmp_path / "elsewhere.toml"
    config.write_text('vhosts = ["staging"]\n')
    broker = start_broker(env={"LEVERET_CONFIG": str(config)})
    assert broker.connect(virtual_host="staging").is_open


def test_example_config_file_is_valid(start_broker):
    broker = start_broker((REPOSITORY / "config/leveret.toml").read_text())
    assert broker.channel().is_open


def test_every_key_in_the_example_config_file_is_understood(tmp_path):
    example = (REPOSITORY / "config/leveret.toml").read_text()
    text = re.sub(r"^#(?=\S)", "", example, flags=re.M).replace("/var/log/leveret", str(tmp_path))
    (tmp_path / "leveret.toml").write_text(text)
    # With a data directory that cannot be made, the start ends once the settings are read.
    command = [BINARY, "--config", tmp_path / "leveret.toml", "--data-dir", "/dev/null/data"]
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert "/dev/null/data" in result.stderr


def test_first_user_replaces_guest(start_broker):
    broker = start_broker('vhosts = ["staging"]\n[user]\nname = "shop"\npassword = "s3cret"\n')
    for _ in range(2):
        for vhost in ("/", "staging"):
            login = pika.PlainCredentials("shop", "s3cret")
            assert broker.connect(virtual_host=vhost, credentials=login).is_open
        for user, password in (("guest", "guest"), ("shop", "guest")):
            with pytest.raises(pika.exceptions.ProbableAuthenticationError):
                broker.connect(credentials=pika.PlainCredentials(user, password))
        broker.restart(kill=True)
    assert "s3cret" not in broker.log
