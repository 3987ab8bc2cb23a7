"""Keeps apart the names of scripts that run at the same time."""

import uuid

# Starts every name that scripts could share. It is swapped on the wire for a unique text of the
# same length, and back in each answer, so that the answers of two brokers still compare equal.
PREFIX = "@" * 12


def unique_prefix() -> str:
    return "d" + uuid.uuid4().hex[: len(PREFIX) - 1]


def shorten(value: object) -> str:
    """The value as text for a report, with `@` for the prefix."""
    return str(value).replace(PREFIX, "@")
