"""Where jobs run: the interface that workflows see."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from harness.core.jobs import FoundGpu, Job, Outcome
from harness.core.problem import Ranking
from harness.core.progress import Progress


@dataclass(frozen=True)
class Comparison:
    """By variant name, a job for each round. The rounds are interleaved on one device."""

    jobs: Mapping[str, Sequence[Job]]
    ranking: Ranking


class Executor(Protocol):
    def gpu(self) -> FoundGpu | None:
        """The GPU that jobs would run on, or None if there is none."""

    def capacity(self, emulated: bool) -> int:
        """How many sweeps it is worth running at once."""

    def run_all(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Outcome]]:
        """Run independent jobs side by side, and yield each one's index and outcome as it ends."""

    def compare(self, comparison: Comparison, progress: Progress) -> dict[str, list[Outcome]]:
        """Each variant's outcomes, one a round. One that fails or is far behind stops early."""
