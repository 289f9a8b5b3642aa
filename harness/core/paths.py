"""Paths as people type and read them."""

import os
import shlex
import sys
from pathlib import Path


def expand_home(path: str | Path) -> Path:
    """Expand `~` as a shell does: `~name` stays as it is if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib's raises instead


def short_path(path: Path) -> str:
    """The path relative to the current folder, or as given if that is shorter."""
    return min(os.path.relpath(path), str(path), key=len)


def cache_folder() -> Path:
    """Where compiled code is kept, for all workspaces."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("HARNESS_CACHE") or Path(caches, "popcorn-harness")).resolve()


def pip_install(package: str) -> str:
    """The command that adds a package to this Python. Under `make`, plain `pip` is another's."""
    return shlex.join([sys.executable, "-m", "pip", "install", package])
