"""The table of what the server last said of a board, for the commands that do not ask it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from pydantic import TypeAdapter

from harness.core.problem import Problem
from harness.ledger.database import Ledger


@dataclass(frozen=True)
class Rank:
    place: int
    entrants: int
    # 0.1 means that our score is 10% above the leader's.
    gap_to_first: float | None
    seen: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True)
class Sighting:
    deadline: datetime
    # The account's, on the workspace's GPU.
    rank: Rank | None = None


_SIGHTING = TypeAdapter(Sighting)


def set_sighting(
    ledger: Ledger, server: str, problem: Problem, account: str, sighting: Sighting
) -> None:
    ledger.execute(
        "INSERT OR REPLACE INTO sightings (server, board, gpu, account, body)"
        " VALUES (?, ?, ?, ?, ?)",
        (server, problem.board, problem.gpu, account, _SIGHTING.dump_json(sighting).decode()),
    )


def find_sighting(ledger: Ledger, server: str, problem: Problem, account: str) -> Sighting | None:
    where = "(server, board, gpu, account) = (?, ?, ?, ?)"
    rows = ledger.read("sightings", _SIGHTING, where, (server, problem.board, problem.gpu, account))
    return next((sighting for _, sighting in rows), None)
