"""TLS for AMQP and HTTP: the forms of keys and certificates, the handshake, and renewal."""

import functools
import http.server
import itertools
import json
import os
import shutil
import signal
import socket
import ssl
import threading

import pytest

from support.api import http_get
from support.broker import BINARY, FREE_PORT, HOST, port
from support.commands import Ctl, refusal, run
from support.messages import Consumer, bodies, get, numbered, publish_all
from support.pki import AUTHORITY, DAY, EXPIRED, FUTURE, REFUSED, Pki, connect
from support.queues import wait_until_ready
from support.waiting import DEADLINE_SECONDS, wait_for

pytestmark = pytest.mark.leveret_only


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    pki = Pki(tmp_path_factory.mktemp("pki"))
    pki.issue("ca", extensions=AUTHORITY)
    pki.issue("middle", "ca", AUTHORITY)
    for name in ("server", "renewed", "client"):
        pki.issue(name, "ca")
    pki.issue("stranger")
    pki.issue("chained", "middle")
    pki.issue("expired", "ca", dates=EXPIRED)
    pki.issue("early", "ca", dates=FUTURE)
    return pki


def config(folder, more=""):
    return (
        f'amqps_listen = "{FREE_PORT}"\nhttps_listen = "{FREE_PORT}"\n[tls]\n'
        f'certificate = "{folder}/server.pem"\nkey = "{folder}/server.key"\n{more}'
    )


def test_amqp_and_http_over_tls(start_broker, pki):
    broker = start_broker(config(pki))
    assert f"started TLS (SSL) listener on {HOST}:{port(broker, 'amqps')}" in broker.log
    channel, body = connect(broker, pki.context()).channel(), bytes(range(256)) * 20_000
    channel.queue_declare("q")
    channel.basic_publish("", "q", body)
    assert get(channel, "q").body == body
    assert http_get(port(broker, "https"), "/api/overview", tls=pki.context())[0] == 200

    ctl, url = Ctl(broker), f"https://{HOST}:{port(broker, 'https')}"
    listed = ctl.rows("list_connections", "ssl", "--url", url, "--ca-file", pki / "ca.pem")
    assert listed == [["true"]]
    assert "certificate" in ctl("ping", "--url", url, status=69)


def test_https_from_rabbitmq_conf(start_broker, etc, pki):
    conf = f"""
        management.ssl.ip = {HOST}
        management.ssl.port = 0
        management.ssl.certfile = {pki}/server.pem
        management.ssl.keyfile = {pki}/server.key
    """
    broker = start_broker(env=etc({"rabbitmq.conf": conf}))
    assert http_get(port(broker, "https"), "/api/overview", tls=pki.context())[0] == 200


def served(broker, context, protocol="amqps"):
    """The common name in the certificate that a listener shows."""
    with secured(broker, context, protocol) as client:
        return client.getpeercert()["subject"][-1][0][1]


def secured(broker, context, protocol="amqps"):
    plain = socket.create_connection((HOST, port(broker, protocol)), DEADLINE_SECONDS)
    return context.wrap_socket(plain, server_hostname=HOST)


@pytest.fixture
def install(pki, tmp_path):
    """Copies a certificate, its key, or both, to where `config(tmp_path)` looks for them."""

    def install(name, kinds=("pem", "key")):
        for kind in kinds:
            shutil.copy(pki / f"{name}.{kind}", tmp_path / f"server.{kind}")

    install("server")
    return install


def test_renewal_and_a_bad_renewal(start_broker, pki, tmp_path, install):
    broker, context = start_broker(config(tmp_path)), pki.context()
    earlier = connect(broker, context)
    install("renewed", ["pem"])
    wait_for(lambda: "TLS not reloaded" in broker.log)
    assert served(broker, context) == "server"
    install("renewed", ["key"])
    wait_for(lambda: served(broker, context) == served(broker, context, "https") == "renewed")
    assert earlier.channel().is_open


@pytest.mark.parametrize(("name", "fault"), [("expired", "expired"), ("early", "is not valid")])
def test_certificate_out_of_date_replaces_no_good_one(
    start_broker, pki, tmp_path, install, name, fault
):
    broker = start_broker(config(tmp_path))
    install(name)
    os.kill(broker.pid, signal.SIGHUP)
    wait_for(lambda: broker.log.count(f"CN={name},O=Shop {fault}") >= 2)
    assert served(broker, pki.context()) == served(broker, pki.context(), "https") == "server"


def test_early_certificate_is_served_once_it_is_valid(start_broker, pki, tmp_path, install):
    broker = start_broker(config(tmp_path))
    pki.issue("soon", "ca", dates=(2, DAY))
    install("soon")
    wait_for(lambda: served(broker, pki.context()) == "soon")


def test_expiry_is_known_to_the_health_check_and_follows_a_renewal(
    start_broker, pki, tmp_path, install
):
    def status():
        path = "/api/health/checks/certificate-expiration/1/weeks"
        return http_get(port(broker, "http"), path)[0]

    install("expired")
    broker = start_broker(config(tmp_path))
    assert "CN=expired,O=Shop expired at" in broker.log
    assert status() == 503
    pki.issue("lasting", "ca", dates=(-DAY, 30 * DAY))
    install("lasting")
    wait_for(lambda: status() == 200)


def test_hangup_reloads_and_ends_nothing(start_broker, pki):
    broker = start_broker(config(pki))
    channel = connect(broker, pki.context()).channel()
    os.kill(broker.pid, signal.SIGHUP)
    wait_for(lambda: broker.log.count("TLS reloaded") == 2)
    channel.queue_declare("q")
    broker.stop()


def rabbitmq_conf(pki, name, more=""):
    return f"""
        listeners.ssl.default = {FREE_PORT}
        ssl_options.certfile = {pki}/{name}.pem
        ssl_options.keyfile = {pki}/{name}.key
        {more}
    """


def test_server_certificate_of_version_1(start_broker, etc, pki):
    pki.issue("old", "ca", extensions=())
    broker = start_broker(env=etc({"rabbitmq.conf": rabbitmq_conf(pki, "old")}))
    context = pki.context()
    context.check_hostname = False
    with secured(broker, context) as client:
        assert client.getpeercert()["version"] == 1
    assert connect(broker, context).is_open


def test_ca_file_completes_the_chain(start_broker, etc, pki):
    more = f"ssl_options.cacertfile = {pki.bundle('ca', 'middle')}"
    broker = start_broker(env=etc({"rabbitmq.conf": rabbitmq_conf(pki, "chained", more)}))
    assert served(broker, pki.context()) == "chained"


@pytest.mark.parametrize(
    "encrypt",
    [
        "pkcs8 -topk8",
        "pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1",
        "pkey -traditional -aes128",
        "pkey -traditional -aes256",
        "pkey -traditional -des3",
    ],
)
def test_encrypted_key(start_broker, etc, pki, tmp_path, encrypt):
    pki.openssl(f"{encrypt} -in server.key -passout pass:hunter2 -out {tmp_path}/locked.key")
    conf = rabbitmq_conf(pki, "server", f"ssl_options.keyfile = {tmp_path}/locked.key\n")
    assert "no password is set" in refusal(tmp_path, **etc({"rabbitmq.conf": conf}))
    line = refusal(tmp_path, **etc({"rabbitmq.conf": conf + "ssl_options.password = hunter3"}))
    assert "the password does not open" in line
    assert "hunter" not in line
    broker = start_broker(env=etc({"rabbitmq.conf": conf + "ssl_options.password = hunter2"}))
    assert served(broker, pki.context()) == "server"


def test_only_the_listed_ciphers_are_used(start_broker, etc, pki, tmp_path):
    def cipher(offered):
        context = pki.context()
        context.set_ciphers(offered)
        with secured(broker, context) as client:
            return client.cipher()[0]

    weak, strong = "ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-AES256-GCM-SHA384"
    conf = rabbitmq_conf(pki, "server", "ssl_options.ciphers.1 = DHE-DSS-AES256-SHA256\n")
    assert "none of the ciphers" in refusal(tmp_path, **etc({"rabbitmq.conf": conf}))
    broker = start_broker(env=etc({"rabbitmq.conf": f"{conf}ssl_options.ciphers.2 = {strong}"}))
    assert cipher(f"{weak}:{strong}") == strong
    with pytest.raises(ssl.SSLError):
        cipher(weak)


@pytest.mark.parametrize(
    ("suite", "hash_bytes"),
    [("AES_128_GCM_SHA256", 32), ("AES_256_GCM_SHA384", 48), ("CHACHA20_POLY1305_SHA256", 32)],
)
def test_finished_has_a_record_of_its_own(start_broker, pki, tmp_path, install, suite, hash_bytes):
    """The chain is long enough to fill more than one record."""
    names = ",".join(f"DNS:host-{number}.example.test" for number in range(1000))
    pki.issue("large", "ca", [f"subjectAltName=IP:{HOST},{names}"])
    install("large")
    broker = start_broker(config(tmp_path, f'ciphers = ["TLS_{suite}"]'))
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = pki.context().wrap_bio(incoming, outgoing, server_hostname=HOST)
    with socket.create_connection((HOST, port(broker, "amqps")), DEADLINE_SECONDS) as plain:
        records = plain.makefile("rb")
        while True:
            try:
                client.do_handshake()
                break
            except ssl.SSLWantReadError:
                plain.sendall(outgoing.read())
                header = records.read(5)
                last = records.read(int.from_bytes(header[3:]))
                incoming.write(header + last)
    message_header, content_type, tag = 4, 1, 16
    assert len(last) == message_header + hash_bytes + content_type + tag


def test_client_that_must_try_another_key_exchange(start_broker, pki):
    broker = start_broker(config(pki, 'groups = ["secp384r1"]'))
    assert connect(broker, pki.context(version=ssl.TLSVersion.TLSv1_3)).is_open
    context = pki.context()
    context.set_ecdh_curve("prime256v1")
    with pytest.raises(REFUSED):
        connect(broker, context)


def test_definitions_are_downloaded_from_a_server_that_is_verified(
    start_broker, etc, pki, tmp_path
):
    (tmp_path / "all.json").write_text('{"vhosts": [{"name": "store"}]}')
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / "server.pem", pki / "server.key")
    with http.server.HTTPServer((HOST, 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def variables(authority):
            conf = f"""
                definitions.import_backend = https
                definitions.https.url = https://{HOST}:{server.server_port}/all.json?key=hunter2
                definitions.tls.cacertfile = {pki}/{authority}.pem
            """
            return etc({"rabbitmq.conf": conf})

        line = refusal(tmp_path, **variables("stranger"))
        broker = start_broker(env=variables("ca"))
        server.shutdown()
    assert "certificate" in line
    assert Ctl(broker).rows("list_vhosts") == [["store"]]
    assert Ctl(broker).rows("list_users") == []
    assert "hunter2" not in line + broker.log


def test_metrics_over_tls_behind_a_login(start_broker, etc, pki):
    conf = f"""
        prometheus.ssl.ip = {HOST}
        prometheus.ssl.port = 0
        prometheus.ssl.certfile = {pki}/server.pem
        prometheus.ssl.keyfile = {pki}/server.key
        prometheus.authentication.enabled = true
        prometheus.path = /own
    """
    number = port(start_broker(env=etc({"rabbitmq.conf": conf})), "metrics/tls")
    assert http_get(number, "/own", tls=pki.context())[0] == 200
    assert http_get(number, "/own", login="", tls=pki.context())[0] == 401


def test_slow_handshake_and_old_version_are_refused(start_broker, pki):
    broker = start_broker(config(pki, 'versions = ["1.3"]\n[limits]\nhandshake_timeout_ms = 300'))
    with socket.create_connection((HOST, port(broker, "amqps")), DEADLINE_SECONDS) as client:
        client.sendall(b"\x16\x03")
        assert client.recv(1) == b""
    old = pki.context()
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
