import pytest

from harness import BINARY, EXTERNAL_URL

pytest.register_assert_rewrite("operations.pki", "operations.tools")

from operations.tools import Ctl  # noqa: E402


@pytest.fixture(autouse=True)
def _own_process():
    if EXTERNAL_URL:
        pytest.skip("needs to control the broker's process")


@pytest.fixture
def ctl(broker):
    return Ctl(broker)


@pytest.fixture
def link(tmp_path):
    """Links the binary under a name."""

    def link(name):
        (tmp_path / name).symlink_to(BINARY)
        return tmp_path / name

    return link


@pytest.fixture
def etc(tmp_path):
    """Writes files to a stand-in for /etc/rabbitmq, and gives the variables that point to it."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / "etc/rabbitmq" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return {"SYS_PREFIX": str(tmp_path)}

    return write
