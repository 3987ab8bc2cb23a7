import pytest

pytest.register_assert_rewrite("extensions.steps")


@pytest.fixture
def channel(broker):
    """A channel in confirm mode, so that a publish has taken effect when it returns."""
    return broker.channel(confirm=True)


@pytest.fixture(params=["classic", "quorum"])
def queue_type(request):
    return request.param
