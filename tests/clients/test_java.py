"""Runs the scenarios in java/, which use the stock Java client, each against a fresh broker."""

import os
import subprocess
from pathlib import Path

import pytest

JARS = [f"/usr/share/java/{name}.jar" for name in ("amqp-client", "slf4j-api", "slf4j-nop")]
SOURCES = sorted((Path(__file__).parent / "java").glob("*.java"))
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


@pytest.fixture(scope="session")
def classpath(tmp_path_factory):
    classes = tmp_path_factory.mktemp("classes")
    jars = os.pathsep.join(JARS)
    subprocess.run(
        ["javac", "-Xlint:all", "-Werror", "-cp", jars, "-d", classes, *SOURCES], check=True
    )
    return f"{classes}{os.pathsep}{jars}"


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
