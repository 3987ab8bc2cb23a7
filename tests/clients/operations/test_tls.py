"""TLS for AMQP and HTTP, client certificates, EXTERNAL, and renewal."""

import itertools
import json
import shutil
import socket
import ssl
import subprocess

import pika
import pika.exceptions
import pytest
from pika.credentials import ExternalCredentials

from harness import (
    BINARY,
    DEADLINE_SECONDS,
    FREE_PORT,
    HOST,
    Consumer,
    bodies,
    get,
    numbered,
    publish_all,
    wait_for,
    wait_until_ready,
)
from operations.tools import Ctl, http_get, port, refusal, run

REFUSED = (pika.exceptions.AMQPConnectionError, ssl.SSLError, ConnectionError)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A folder with NAME.pem and NAME.key for each certificate."""
    folder = tmp_path_factory.mktemp("pki")

    def issue(name, issuer=None, is_authority=False):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        command += f" -subj /O=Shop/CN={name} -keyout {name}.key -out {name}.pem"
        command += f" -addext basicConstraints=critical,CA:{str(is_authority).upper()}"
        command += f" -addext keyUsage={'keyCertSign' if is_authority else 'digitalSignature'}"
        command += f" -addext subjectAltName=IP:{HOST},DNS:{name}.test"
        if issuer:
            command += f" -CA {issuer}.pem -CAkey {issuer}.key"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    issue("ca", is_authority=True)
    issue("middle", "ca", is_authority=True)
    for name in ("server", "renewed", "client"):
        issue(name, "ca")
    issue("stranger")
    issue("chained", "middle")
    with (folder / "chained.pem").open("a") as chain:
        chain.write((folder / "middle.pem").read_text())
    return folder


def context(pki, name=None):
    result = ssl.create_default_context(cafile=pki / "ca.pem")
    if name:
        result.load_cert_chain(pki / f"{name}.pem", pki / f"{name}.key")
    return result


def connect(broker, tls, **options):
    return broker.connect(port=port(broker, "amqps"), ssl_options=pika.SSLOptions(tls), **options)


def config(folder, more=""):
    return (
        f'amqps_listen = "{FREE_PORT}"\nhttps_listen = "{FREE_PORT}"\n[tls]\n'
        f'certificate = "{folder}/server.pem"\nkey = "{folder}/server.key"\n{more}'
    )


def test_amqp_and_http_over_tls(start_broker, pki):
    broker = start_broker(config(pki))
    assert f"started TLS (SSL) listener on {HOST}:{port(broker, 'amqps')}" in broker.log
    channel, body = connect(broker, context(pki)).channel(), bytes(range(256)) * 20_000
    channel.queue_declare("q")
    channel.basic_publish("", "q", body)
    assert get(channel, "q").body == body
    assert http_get(port(broker, "https"), "/api/overview", tls=context(pki))[0] == 200

    ctl, url = Ctl(broker), f"https://{HOST}:{port(broker, 'https')}"
    listed = ctl.rows("list_connections", "ssl", "--url", url, "--ca-file", pki / "ca.pem")
    assert listed == [["true"]]
    assert "certificate" in ctl("ping", "--url", url, status=69)


def test_required_client_certificate(start_broker, pki):
    broker = start_broker(config(pki, f'client_ca = "{pki}/ca.pem"'))
    for name in ("client", "chained"):
        assert connect(broker, context(pki, name)).is_open
    for name in (None, "stranger"):
        with pytest.raises(REFUSED):
            connect(broker, context(pki, name))
        with pytest.raises(REFUSED):
            http_get(port(broker, "https"), "/api/overview", tls=context(pki, name))
    with pytest.raises(pika.exceptions.AuthenticationError):
        connect(broker, context(pki, "client"), credentials=ExternalCredentials())


@pytest.mark.parametrize(
    ("source", "user"),
    [
        ("distinguished_name", "CN=client,O=Shop"),
        ("common_name", "client"),
        ("subject_alternative_name", "client.test"),
    ],
)
def test_external_from_rabbitmq_conf(start_broker, etc, pki, source, user):
    conf = f"""
        listeners.ssl.default = {FREE_PORT}
        ssl_options.cacertfile = {pki}/ca.pem
        ssl_options.certfile = {pki}/server.pem
        ssl_options.keyfile = {pki}/server.key
        ssl_options.verify = verify_peer
        ssl_options.fail_if_no_peer_cert = false
        ssl_options.depth = 0
        auth_mechanisms.1 = PLAIN
        auth_mechanisms.2 = EXTERNAL
        ssl_cert_login_from = {source}
    """
    broker = start_broker(env=etc({"rabbitmq.conf": conf}))
    ctl, external = Ctl(broker), ExternalCredentials()
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(broker, context(pki, "client"), credentials=external)
    ctl("add_user", user, "unused")
    ctl("set_permissions", user, "", "", "")
    connect(broker, context(pki, "client"), credentials=external)
    assert ctl.rows("list_connections", "user", "auth_mechanism") == [[user, "EXTERNAL"]]

    assert connect(broker, context(pki)).is_open
    with pytest.raises(pika.exceptions.AuthenticationError):
        connect(broker, context(pki), credentials=external)
    with pytest.raises(REFUSED):
        connect(broker, context(pki, "chained"))


def test_https_from_rabbitmq_conf(start_broker, etc, pki):
    conf = f"""
        management.ssl.ip = {HOST}
        management.ssl.port = 0
        management.ssl.certfile = {pki}/server.pem
        management.ssl.keyfile = {pki}/server.key
    """
    broker = start_broker(env=etc({"rabbitmq.conf": conf}))
    assert http_get(port(broker, "https"), "/api/overview", tls=context(pki))[0] == 200


def test_renewal_and_a_bad_renewal(start_broker, pki, tmp_path):
    def install(name, *kinds):
        for kind in kinds:
            shutil.copy(pki / f"{name}.{kind}", tmp_path / f"server.{kind}")

    def served(protocol):
        plain = socket.create_connection((HOST, port(broker, protocol)))
        with context(pki).wrap_socket(plain, server_hostname=HOST) as client:
            return client.getpeercert()["subject"][-1][0][1]

    install("server", "pem", "key")
    broker = start_broker(config(tmp_path))
    earlier = connect(broker, context(pki))
    install("renewed", "pem")
    wait_for(lambda: "TLS not reloaded" in broker.log)
    assert served("amqps") == "server"
    install("renewed", "key")
    wait_for(lambda: served("amqps") == served("https") == "renewed")
    assert earlier.channel().is_open


def test_slow_handshake_and_old_version_are_refused(start_broker, pki):
    broker = start_broker(config(pki, 'versions = ["1.3"]\n[limits]\nhandshake_timeout_ms = 300'))
    with socket.create_connection((HOST, port(broker, "amqps")), DEADLINE_SECONDS) as client:
        client.sendall(b"\x16\x03")
        assert client.recv(1) == b""
    old = context(pki)
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(REFUSED):
        connect(broker, old)


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("server.key", "client.key", "client.key"),
        ("server.key", "server.pem", "no PEM private key"),
        ("server.pem", "absent.pem", "absent.pem"),
        ("[tls]", '[tls]\nclient_certificates = "required"', "no CA file"),
    ],
)
def test_bad_tls_settings_stop_the_start(pki, tmp_path, right, wrong, cause):
    (tmp_path / "leveret.toml").write_text(config(pki).replace(right, wrong))
    assert cause in refusal(tmp_path, "--config", tmp_path / "leveret.toml")


@pytest.mark.parametrize("load", ["work", "large", "request-reply --size 300000"])
def test_the_load_generator_speaks_tls(start_broker, pki, load):
    url = f"amqps://guest:guest@{HOST}:{port(start_broker(config(pki)), 'amqps')}"
    command = [BINARY, "bench", *load.split(), "--messages", "20", "--json", "--url", url]
    assert json.loads(run(*command, "--ca-file", pki / "ca.pem").stdout)["count"] == 20
    refused = run(*command, "--ca-file", pki / "stranger.pem")
    assert refused.returncode == 1
    assert "invalid peer certificate" in refused.stderr


def test_migrate_moves_messages_over_tls(start_broker, pki):
    source, target = start_broker(config(pki)), start_broker(config(pki))
    sent = [*numbered(2000), b"large" * 200_000]
    source.channel().queue_declare("orders", durable=True)
    publish_all(source.channel(), "orders", sent)
    wait_until_ready(source.channel(), "orders", len(sent))
    flags = {
        "--from": f"https://guest:guest@{HOST}:{port(source, 'https')}",
        "--from-amqp": f"amqps://{HOST}:{port(source, 'amqps')}",
        "--from-ca-file": pki / "ca.pem",
        "--to-amqp": f"amqps://{HOST}:{port(target, 'amqps')}",
        "--ca-file": pki / "ca.pem",
        "--data-dir": target.data_dir,
    }
    moved = run(BINARY, "migrate", *itertools.chain(*flags.items()))
    assert moved.returncode == 0, moved
    assert bodies(Consumer(target.channel(), "orders").wait(len(sent))) == sent
