"""Packing and unpacking data directories."""

import contextlib
import tarfile
import tempfile
from pathlib import Path

from support.broker import REPOSITORY, Broker

FIXTURES = REPOSITORY / "tests/fixtures"


@contextlib.contextmanager
def recording(archive, settings=None):
    """Gives a broker, and packs its data once the caller has stopped it."""

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tempfile.TemporaryDirectory() as directory:
        broker = Broker(Path(directory), settings).start()
        assert (broker.data_dir / "format").read_text().split()[-1] == "1", (
            "this needs the binary of version 0.1.0"
        )
        yield broker
        with tarfile.open(archive, "w:gz") as packed:
            for name in ("format", "catalog", "journal-0", "journal-1", "segments"):
                packed.add(broker.data_dir / name, name, filter=anonymous)


def unpack(archive, broker):
    broker.data_dir.mkdir(mode=0o700)
    with tarfile.open(archive) as packed:
        packed.extractall(broker.data_dir, filter="data")
    return broker
