import pytest

from harness import EXTERNAL_URL


@pytest.fixture(autouse=True)
def _own_process():
    if EXTERNAL_URL:
        pytest.skip("needs to control the broker's process")
