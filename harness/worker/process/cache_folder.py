"""The cache of compiled code that all workspaces share: its size, and keeping it under its cap.

It is laid out as KIND/ENTRY, and an entry is removed whole, the least recently read first. Every
running harness holds a shared lock on the cache, and only the last one to end removes anything.
"""

import fcntl
import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.paths import cache_folder

DEFAULT_CAP_GB = 5
# HARNESS_CACHE may name a folder that also holds the user's files. So only entries that are named
# by a hash, in these subfolders, are ever counted or removed.
KINDS = ("code", "hip", "hopper", "nvcc", "objects", "pch", "ptx-kernel", "ptx-runtime", "triton")
_HASHED_NAME = re.compile(r"[0-9a-f]{16}|[A-Z2-7]{52}")
_LOCK_FILE = ".in-use"
# Each entry's time of change and size, so that only new entries have to be measured.
_SIZES_FILE = ".sizes.json"


def cap_bytes() -> int:
    text = os.environ.get("HARNESS_CACHE_GB") or str(DEFAULT_CAP_GB)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 10**9)
    raise HarnessError(f"HARNESS_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 5.")


def cache_fault() -> str | None:
    """Why nothing can be stored in the cache, or None."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(b"x")
    except OSError as fault:
        return f"cannot be written ({fault.strerror}), in {folder}"
    return None


def describe_cache() -> str:
    folder = cache_folder()
    size = sum(size for _, size in _measure(folder).values())
    return f"{size / 10**9:.2f} GB of {cap_bytes() / 10**9:g} GB, in {folder}"


@contextmanager
def cache_in_use() -> Iterator[Path]:
    """Nothing is removed during the block. After it, the cache is cut back to its cap."""
    folder, cap = cache_folder(), cap_bytes()
    with ExitStack() as cleanup:
        with suppress(OSError):  # a job that needs the cache will report what is wrong with it
            folder.mkdir(parents=True, exist_ok=True)
            lock = cleanup.enter_context((folder / _LOCK_FILE).open("a+"))
            fcntl.flock(lock, fcntl.LOCK_SH)
            cleanup.callback(_trim, folder, cap, lock.fileno())
        yield folder


def _trim(folder: Path, cap: int, lock: int) -> None:
    with suppress(OSError):  # above all, another harness still holds the lock
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        entries = _measure(folder)
        excess = sum(size for _, size in entries.values()) - cap
        if excess > 0:
            for name in sorted(entries, key=lambda name: _last_read(folder / name)):
                excess -= entries.pop(name)[1]
                _remove(folder / name)
                if excess <= 0:
                    break
        (folder / _SIZES_FILE).write_text(json.dumps(entries))


def _measure(folder: Path) -> dict[str, tuple[int, int]]:
    """For each entry's relative path, its time of change and its size in bytes."""
    known = {}
    with suppress(OSError, ValueError):
        known = json.loads((folder / _SIZES_FILE).read_text())
    entries = {}
    for kind in KINDS:
        with suppress(OSError), os.scandir(folder / kind) as listing:
            for entry in listing:
                if _HASHED_NAME.search(entry.name):
                    name, changed_ns = f"{kind}/{entry.name}", entry.stat().st_mtime_ns
                    measured_ns, size = known.get(name, (0, 0))
                    if measured_ns != changed_ns:
                        size = sum(status.st_size for status in _file_statuses(Path(entry)))
                    entries[name] = changed_ns, size
    return entries


def _last_read(entry: Path) -> float:
    """Linux usually updates a file's time of access once a day, which is fine enough for this."""
    return max((max(each.st_atime, each.st_mtime) for each in _file_statuses(entry)), default=0)


def _file_statuses(entry: Path) -> list[os.stat_result]:
    return [path.lstat() for path in (entry, *entry.rglob("*")) if path.is_file()]


def _remove(entry: Path) -> None:
    if entry.is_dir():
        shutil.rmtree(entry, ignore_errors=True)
    else:
        entry.unlink(missing_ok=True)
