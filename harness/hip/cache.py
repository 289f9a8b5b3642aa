"""Build products, kept by the hash of what went into them and shared between processes."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


def digest(*ingredients: object) -> str:
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()[:24]


def built(folder: Path, build: Callable[[Path], object]) -> Path:
    """`folder`, once `build` has filled it. A second process waits instead of building too.

    It is built in place, because a precompiled header records where its parts lie.
    """
    done = folder / ".done"
    if not done.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                done.touch()
    return folder
