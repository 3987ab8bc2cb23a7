import pytest

from harness import EXTERNAL_URL

pytest.register_assert_rewrite("moving.move")

from moving.move import Move  # noqa: E402


@pytest.fixture(autouse=True)
def _own_process():
    if EXTERNAL_URL:
        pytest.skip("needs to control the broker's process")


@pytest.fixture
def move(start_broker):
    return Move(start_broker(), start_broker())
