"""Paths as people type them."""

import os
from pathlib import Path


def expand_home(path: str | Path) -> Path:
    """Expand `~` as a shell does: `~name` stays as it is if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - pathlib's raises instead
