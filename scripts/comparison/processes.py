"""Starts and ends process trees, and reads what they use from /proc."""

import contextlib
import os
import shutil
import signal
import time
from pathlib import Path


class Failure(Exception):
    """Something could not be run or measured. The text is one line for the user."""


def find_program(name: str) -> str:
    path = shutil.which(os.path.expanduser(name))
    if path is None:
        raise Failure(f"cannot find the program '{name}'")
    return os.path.abspath(path)


def on_core(core: int, pinned: bool) -> list[str]:
    """The start of a command line."""
    return [find_program("taskset"), "-c", str(core)] if pinned else []


def _stat(pid: int) -> list[str]:
    """The fields from the state on, or none if the process has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return []


def tree(root: int) -> list[int]:
    """A process and its descendants. Erlang's helpers leave the process group, so this follows parents instead."""
    children: dict[int, list[int]] = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        if fields := _stat(pid):
            children.setdefault(int(fields[1]), []).append(pid)
    members = [root]
    for pid in members:
        members.extend(children.get(pid, []))
    return members


def cpu_seconds(pids: list[int]) -> float:
    """User and system time of all threads, and of children that have ended."""
    return sum(int(ticks) for pid in pids for ticks in _stat(pid)[11:15]) / os.sysconf("SC_CLK_TCK")


def memory_kib(pids: list[int], field: str) -> int:
    """`field` is VmRSS for resident memory now, and VmHWM for its peak."""
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{pid}/status").read_text().splitlines()
            total += sum(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))
    return total


def written_bytes(pids: list[int]) -> int:
    """What these processes have caused to be sent to a disk."""
    lines = (line.split() for pid in pids for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return sum(int(count) for field, count in lines if field == "write_bytes:")


def drop_from_cache(directory: Path) -> None:
    """The next read of any file under it goes to the disk."""
    for path in filter(Path.is_file, directory.rglob("*")):
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def reset_peak_memory(pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            Path(f"/proc/{pid}/clear_refs").write_text("5")


def kill_tree(root: int) -> None:
    """Returns once they have all let go of their files and ports."""
    members = tree(root)
    for pid in members:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    # A process shows as a zombie while its other threads are still on their way out.
    while any(fields and (fields[0] != "Z" or int(fields[17]) > 1) for fields in map(_stat, members)):
        time.sleep(0.001)
