"""Opening the ledger. Every write is one transaction, so a killed harness leaves it whole."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeAlias

from harness.core.errors import HarnessError
from harness.ledger.schema import MIGRATIONS

Ledger: TypeAlias = sqlite3.Connection

# How long to wait for another harness that is writing.
BUSY_TIMEOUT_S = 60


@contextmanager
def open_ledger(path: Path) -> Iterator[Ledger]:
    """Open the ledger at `path`, creating or migrating it first if it needs that."""
    try:
        with closing(sqlite3.connect(path, BUSY_TIMEOUT_S, isolation_level=None)) as ledger:
            if _version(ledger, path) < len(MIGRATIONS):
                _migrate(ledger, path)
            yield ledger
    except sqlite3.DatabaseError as problem:
        raise HarnessError(
            f"cannot use the ledger {path}: {problem}. Check the disk and the permissions; "
            "if the file is damaged, move it aside to start a new one."
        ) from problem


@contextmanager
def transaction(ledger: Ledger) -> Iterator[None]:
    """Make several statements one write. A single statement needs no transaction."""
    ledger.execute("BEGIN IMMEDIATE")
    with ledger:
        yield


def _version(ledger: Ledger, path: Path) -> int:
    version: int = ledger.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise HarnessError(
            f"{path} has format {version}, and this harness knows up to {len(MIGRATIONS)}. "
            "Upgrade the harness."
        )
    return version


def _migrate(ledger: Ledger, path: Path) -> None:
    with transaction(ledger):
        # Read again under the lock: another harness may have got here first.
        for migration in MIGRATIONS[_version(ledger, path) :]:
            for statement in migration:
                ledger.execute(statement)
        ledger.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
