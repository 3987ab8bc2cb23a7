import pytest

from .client import Api


@pytest.fixture
def api(start_broker):
    """The API of a fresh broker, as its administrator."""
    return Api(start_broker())
