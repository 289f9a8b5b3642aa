"""The libraries that a worker needs. On another machine, pip has not checked their versions."""

import re

# As in pyproject.toml.
OLDEST_RELEASES = {"torch": (2, 10), "triton": (3, 6)}


def upgrade_advice(library: str, version: str) -> str:
    """What to do if this version is older than the harness supports. Otherwise empty."""
    oldest, release = OLDEST_RELEASES.get(library), re.match(r"(\d+)\.(\d+)", version)
    if not (oldest and release) or (int(release[1]), int(release[2])) >= oldest:
        return ""
    wanted = f"{oldest[0]}.{oldest[1]}"
    return f"The harness needs {wanted} or newer: pip install '{library}>={wanted}'"
