"""Waiting for a condition, with a deadline in place of a sleep."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")
DEADLINE_SECONDS = 10.0

HOUR_MS = 3_600_000
SIXTY_DAYS_MS = 60 * 24 * HOUR_MS


def wait_for(condition: Callable[[], T | None], timeout: float = DEADLINE_SECONDS) -> T:
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.005)
    return value


def pump_until(connection: Any, condition: Callable[[], T | None]) -> T:
    """Like `wait_for`, while running the connection's callbacks."""

    def pumped() -> T | None:
        connection.process_data_events(0)
        return condition()

    return wait_for(pumped)
