"""What every place offers. Commands and the tuner know a place by nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from harness.core.findings import Finding
from harness.core.jobs import Candidate, TileResult
from harness.core.results import Check, Environment, Timing
from harness.core.uploads import PlannedUpload
from harness.core.variant import Variant

ROUNDS = 8
SAMPLES = 30


@dataclass(frozen=True)
class Effort:
    # None leaves it to the place.
    rounds: int | None = None
    # For each case in each round.
    samples: int = SAMPLES
    official_flush: bool = False


@dataclass(frozen=True)
class TileLimits:
    # For each case. With none, tiles are only checked.
    samples: int
    # A call that takes longer counts as hung.
    patience_s: float
    # After its first case, a share begins none later than this (Unix time).
    stop_at: float


class Place(Protocol):
    @property
    def environment(self) -> Environment:
        """What it is."""

    @property
    def method(self) -> str:
        """Changes whenever its way of checking does."""

    @property
    def measures_time(self) -> bool: ...

    @property
    def screener(self) -> "Place | None":
        """If its own runs are rationed, the place that tries files first at no cost."""

    @property
    def workers(self) -> int:
        """How many shares of tiles it can try at once."""

    @property
    def plan(self) -> Sequence[PlannedUpload] | None:
        """In a dry run, the uploads that it has left unsent."""

    def obstacle(self, variant: Variant) -> Finding | None:
        """Why it cannot run the variant, if that is plain beforehand."""

    def tile_obstacle(self, variant: Variant) -> Finding | None:
        """Why it cannot compare the variant's tiles."""

    def check(self, variants: Sequence[Variant], fresh: bool = False) -> list[Check]:
        """One check for each variant. Unless `fresh`, earlier answers serve where they hold."""

    def time(
        self, variants: Sequence[Variant], effort: Effort, fresh: bool = False
    ) -> tuple[list[Check], list[Timing]]:
        """One check for each variant, and the times by which to compare those that did not fail."""

    def try_tiles(
        self, variant: Variant, shares: Sequence[Sequence[Candidate]], limits: TileLimits
    ) -> Iterator[tuple[int, list[TileResult]]]:
        """Each share's position, with a result for each of its candidates' cases that was reached.

        Raises if none reaches any.
        """
