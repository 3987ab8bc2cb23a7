"""The socket in the data directory, which only the broker's owner may use."""

import stat

import pytest

from support.broker import Broker
from support.commands import Ctl

pytestmark = pytest.mark.leveret_only


def test_socket_is_private_at_any_depth_and_after_a_kill(tmp_path):
    broker = Broker(tmp_path / ("deep" * 40))
    try:
        broker.start().restart(kill=True)
        assert "Ping succeeded" in Ctl(broker)("ping")
        assert stat.S_IMODE((broker.data_dir / "leveret.sock").stat().st_mode) == 0o600
        assert stat.S_IMODE(broker.data_dir.stat().st_mode) == 0o700
    finally:
        broker.close()


def test_shared_data_directory_gets_a_warning(broker):
    assert "chmod 700" not in broker.log
    broker.data_dir.chmod(0o755)
    broker.restart()
    assert "chmod 700" in broker.log
