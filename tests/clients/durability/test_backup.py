"""`leveret backup`."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.api import Api
from support.broker import BINARY
from support.commands import run
from support.messages import PERSISTENT, Consumer, bodies, drain, publish_all
from support.queues import ready_count
from support.waiting import wait_for

pytestmark = pytest.mark.leveret_only


# Large enough that the journal turns over, and segments come and go, while the backups are taken.
PADDING = b"." * 64_000


def back_up(broker, target, status=0):
    result = run(BINARY, "backup", "--data-dir", broker.data_dir, target)
    assert result.returncode == status, result
    return result.stderr


def number(body):
    return int(body.rstrip(b"."))


class Load:
    """Fills two queues, and empties `churn` at half that rate."""

    def __init__(self, broker):
        self.channel = broker.channel()
        for queue in ("kept", "churn"):
            self.channel.queue_declare(queue, durable=True)
        self.channel.tx_select()
        self.confirmed = self.taken = 0
        self.stop = threading.Event()

    def run(self):
        for start in itertools.takewhile(lambda _: not self.stop.is_set(), itertools.count(0, 10)):
            for index in range(start, start + 10):
                self.channel.basic_publish("", "kept", b"%d" % index, PERSISTENT)
                self.channel.basic_publish("", "churn", b"%d" % index + PADDING, PERSISTENT)
            self.channel.tx_commit()
            self.confirmed = start + 10
            self.taken += 5
            for _ in range(5):
                self.channel.basic_ack(self.channel.basic_get("churn")[0].delivery_tag)


def test_a_backup_under_load_holds_what_was_confirmed_and_stayed_unacked(broker, make_broker):
    held = broker.channel(confirm=True)
    held.queue_declare("held", durable=True)
    publish_all(held, "held", [b"delivered, never acked"])
    Consumer(held, "held").wait(1)

    load, copies = Load(broker), []
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(load.run)
        try:
            for enough in (10, 550, 1100):
                wait_for(lambda: load.confirmed >= enough or running.done(), 40)  # noqa: B023
                copy, confirmed = make_broker(), load.confirmed
                back_up(broker, copy.data_dir)
                copies.append((copy, load.taken, confirmed))
        finally:
            load.stop.set()
        running.result()

    for copy, taken, confirmed in copies:
        assert "no damage" in run(BINARY, "check", "--data-dir", copy.data_dir).stdout
        channel = copy.start().channel()
        kept, churn = (
            [number(got.body) for got in Consumer(channel, name).wait(count)]
            for name in ("kept", "churn")
            for count in [ready_count(channel, name)]
        )
        assert len(kept) >= confirmed
        assert kept == list(range(len(kept)))
        # One moment's state: a transaction is in both queues or in neither.
        assert churn == kept[churn[0] :]
        assert churn[0] <= taken
        assert bodies(drain(channel, "held")) == [b"delivered, never acked"]
    assert any((copies[-1][0].data_dir / "segments").iterdir())


@pytest.mark.parametrize("inside", ["", "segments/new", "../link/new"])
def test_a_target_in_the_data_directory_is_refused(broker, inside):
    (broker.directory / "link").symlink_to(broker.data_dir)
    before = sorted(broker.data_dir.rglob("*"))
    assert "inside the data directory" in back_up(broker, broker.data_dir / inside, status=1)
    assert sorted(broker.data_dir.rglob("*")) == before


def test_a_target_that_is_not_empty_is_refused(broker, tmp_path):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/notes").write_text("mine")
    assert "not empty" in back_up(broker, tmp_path / "used", status=1)
    assert [path.name for path in (tmp_path / "used").iterdir()] == ["notes"]


def test_a_backup_that_fails_leaves_nothing_behind(start_broker, tmp_path):
    broker = start_broker('[limits]\ndisk_free_limit = "1000TB"')
    assert "disk_free_limit" in back_up(broker, tmp_path / "new/copy", status=1)
    assert not (tmp_path / "new").exists()


def test_a_folder_that_is_another_for_the_broker_is_refused(broker, tmp_path, monkeypatch):
    # This path leads each process to its own working directory, as /tmp does under PrivateTmp.
    monkeypatch.chdir(tmp_path)
    for target in ("/proc/self/cwd/copy", "/proc/self/cwd/new/copy"):
        assert "sees another folder" in back_up(broker, target, status=1)
    for folder in (tmp_path, Path(f"/proc/{broker.pid}/cwd")):
        assert not (folder / "copy").exists()
        assert not (folder / "new").exists()


def test_no_login_on_the_network_can_ask_for_one(broker, tmp_path):
    response = Api(broker).request("POST", "leveret/backup", {"target": str(tmp_path / "copy")})
    assert response.status in (404, 405)
    assert not (tmp_path / "copy").exists()


def test_a_backup_that_was_cut_short_fails_the_check(broker, make_broker):
    copy = make_broker()
    back_up(broker, copy.data_dir)
    (copy.data_dir / "format").unlink()
    assert run(BINARY, "check", "--data-dir", copy.data_dir).returncode == 1
