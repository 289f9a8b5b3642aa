"""The past versions of the files under a folder, read from git without changing anything there."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO

from harness.core.errors import HarnessError
from harness.core.variant import MAX_SOURCE_BYTES

_COMMIT_MARK = b"\x01"
# A partial clone must not go to the network for what it lacks, nor a signature start gpg.
_GIT = ("git", "-c", "protocol.allow=never", "-c", "log.showSignature=false")


@dataclass(frozen=True)
class Revision:
    # Relative to the folder, and after any later renaming.
    path: PurePosixPath
    commit: str
    subject: str
    # Git's names for its contents, and for those that it replaced.
    blob: str
    earlier_blob: str


def revisions(folder: Path, pattern: str) -> list[Revision]:
    """Each change of a file whose name fits `pattern`, oldest first."""
    options = ["--reverse", "--date-order", "--raw", "--no-abbrev", "--find-renames", "--relative"]
    options += ["--diff-merges=first-parent", "--root", "-z", "--format=%x01%H %s"]
    fields = iter(_git(folder, "log", *options, "--ignore-missing", "HEAD", "--", pattern))
    found: list[Revision] = []
    positions: dict[PurePosixPath, list[int]] = {}
    commit = subject = ""
    for field in fields:
        if field.startswith(_COMMIT_MARK):
            commit, _, subject = field[1:].decode(errors="replace").partition(" ")
        elif field.lstrip().startswith(b":"):
            _, mode, earlier_blob, blob, change = field.decode().split()
            path = PurePosixPath(os.fsdecode(next(fields)))
            if change.startswith("R"):
                old, path = path, PurePosixPath(os.fsdecode(next(fields)))
                positions.setdefault(path, []).extend(positions.pop(old, ()))
            if mode.startswith("100") and blob != earlier_blob:  # neither a link nor a deletion
                positions.setdefault(path, []).append(len(found))
                found.append(Revision(path, commit[:10], subject, blob, earlier_blob))
    for path, each in positions.items():
        for at in each:
            found[at] = replace(found[at], path=path)
    return found


class Blobs:
    def __init__(self, asking: IO[bytes], answers: IO[bytes]) -> None:
        self._asking, self._answers = asking, answers

    def read(self, blob: str) -> bytes | None:
        """At most one byte past the limit on a variant. None if the repository lacks it."""
        self._asking.write(f"{blob}\n".encode())
        self._asking.flush()
        *_, size = self._answers.readline().split() or [b""]
        if not size.isdigit():
            return None
        kept = self._answers.read(min(int(size), MAX_SOURCE_BYTES + 1))
        left = int(size) + 1 - len(kept)
        while left and (skipped := self._answers.read(min(left, MAX_SOURCE_BYTES))):
            left -= len(skipped)
        return kept


@contextmanager
def open_blobs(folder: Path) -> Iterator[Blobs]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*_GIT, "cat-file", "--batch"], cwd=folder, **pipes) as git:  # type: ignore[call-overload]
        yield Blobs(git.stdin, git.stdout)


def _git(folder: Path, *arguments: str) -> list[bytes]:
    finished = subprocess.run([*_GIT, *arguments], cwd=folder, capture_output=True)
    if finished.returncode:
        said = finished.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise HarnessError(
            f"git cannot read the history of {folder} ({said}). Leave out --history."
        )
    return finished.stdout.split(b"\0")
