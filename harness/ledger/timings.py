"""The table of timings."""

from collections.abc import Iterable

from pydantic import TypeAdapter

from harness.core.results import Timing
from harness.ledger.database import Ledger, transaction

_TIMING = TypeAdapter(Timing)


def add_timings(ledger: Ledger, timings: Iterable[Timing]) -> None:
    rows = [
        (t.variant, t.source_hash, t.problem_hash, t.environment.gpu, _TIMING.dump_json(t).decode())
        for t in timings
    ]
    with transaction(ledger):
        ledger.executemany(
            "INSERT INTO timings (variant, source_hash, problem_hash, gpu, body)"
            " VALUES (?, ?, ?, ?, ?)",
            rows,
        )


def find_timings(ledger: Ledger, problem_hash: str, gpu: str | None = None) -> list[Timing]:
    """The problem's timings on one GPU, or on all of them, oldest first."""
    where = "problem_hash = ? AND gpu = coalesce(?, gpu)"
    return [timing for _, timing in ledger.read("timings", _TIMING, where, (problem_hash, gpu))]
