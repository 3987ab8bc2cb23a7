"""Runs the scenarios in java/, which use the stock Java client, each against a fresh broker."""

import subprocess

import pytest

from support.broker import FREE_PORT, port
from support.java import NEWER_CLIENT, QUICK_START, compile_scenarios
from support.pki import AUTHORITY, Pki


@pytest.fixture(scope="session")
def classpath(tmp_path_factory):
    return compile_scenarios(tmp_path_factory.mktemp("classes"))


@pytest.mark.parametrize(
    "scenario",
    [
        "Topology",
        "Publishing",
        "Consuming",
        "Errors",
        "ItemEvents reconnect",
        pytest.param("ItemEvents crash", marks=pytest.mark.leveret_only),
        pytest.param("Recovery", marks=pytest.mark.leveret_only),
    ],
)
def test_java_client(broker, classpath, scenario):
    main, *arguments = scenario.split()
    command = ["java", *QUICK_START, "-cp", classpath, main, broker.url, *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as java:
        try:
            # Scenario.restartBroker writes a signal's name and waits for a line in return.
            for request in java.stdout:
                broker.restart(kill={"SIGKILL": True, "SIGTERM": False}[request.strip()])
                print("restarted", file=java.stdin, flush=True)
            assert java.wait() == 0
        finally:
            java.kill()


@pytest.mark.parametrize(
    "scenario",
    [
        "Tls TLSv1.2 nio",
        "Tls TLSv1.3 blocking",
        "TlsEngine",
        pytest.param(
            "Tls TLSv1.3 nio",
            marks=pytest.mark.skipif(not NEWER_CLIENT, reason="needs TEST_JAVA_CLIENT"),
        ),
    ],
)
def test_java_client_over_tls(start_broker, classpath, tmp_path, scenario):
    pki = Pki(tmp_path)
    pki.issue("ca", extensions=AUTHORITY)
    pki.issue("server", "ca")
    broker = start_broker(f"""
        amqps_listen = "{FREE_PORT}"
        [tls]
        certificate = "{pki}/server.pem"
        key = "{pki}/server.key"
    """)
    broker.port = port(broker, "amqps")
    main, *arguments = scenario.split()
    command = ["java", *QUICK_START, "-cp", classpath, main, broker.url, *arguments]
    subprocess.run([*command, pki / "ca.pem"], check=True, timeout=60)
