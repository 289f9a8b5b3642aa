"""Where jobs run: the interface that workflows see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from harness.core.jobs import Job, Outcome
from harness.core.problem import Ranking
from harness.core.progress import Progress
from harness.core.results import Environment


@dataclass(frozen=True)
class Comparison:
    """TIME jobs, by variant name, to be run in interleaved rounds on one device."""

    jobs: Mapping[str, Job]
    ranking: Ranking
    rounds: int


class Executor(Protocol):
    def gpu(self) -> Environment | None:
        """The GPU that jobs would run on, or None if there is none."""

    def run_all(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Outcome]]:
        """Run independent jobs side by side, and yield each one's index and outcome as it ends."""

    def compare(self, comparison: Comparison, progress: Progress) -> dict[str, list[Outcome]]:
        """Each variant's outcomes, one a round. One that fails or is far behind stops early."""
