import pytest

pytest.register_assert_rewrite("migration.move")

from migration.move import Move  # noqa: E402


@pytest.fixture
def move(start_broker):
    return Move(start_broker(), start_broker())
