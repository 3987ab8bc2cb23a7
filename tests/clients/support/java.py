"""Where the Java client is, and how to compile and run programs with it."""

import os
import subprocess

from support.broker import REPOSITORY

# Debian's client is version 5.0, whose NIO mode cannot do TLS 1.3, not with RabbitMQ either.
# This variable names the jar of a later one.
NEWER_CLIENT = os.environ.get("TEST_JAVA_CLIENT")
CLIENT = NEWER_CLIENT or "/usr/share/java/amqp-client.jar"
JARS = [CLIENT, "/usr/share/java/slf4j-api.jar", "/usr/share/java/slf4j-nop.jar"]
SOURCES = sorted((REPOSITORY / "tests/clients/libraries/java").glob("*.java"))
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def compile_scenarios(classes):
    """Compiles the Java scenarios into the folder `classes`, and gives their class path."""
    jars = os.pathsep.join(JARS)
    strictness = [] if NEWER_CLIENT else ["-Xlint:all", "-Werror"]
    subprocess.run(["javac", *strictness, "-cp", jars, "-d", classes, *SOURCES], check=True)
    return f"{classes}{os.pathsep}{jars}"
