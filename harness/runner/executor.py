"""Where jobs run: the interface that workflows see."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from harness.core.jobs import FoundGpu, Job, Outcome, Report
from harness.core.problem import Ranking
from harness.core.progress import Progress

# Called often, in the caller's thread, with the index and the report so far of each running job
# that can be seen. An exception from it ends all the jobs.
Observer: TypeAlias = Callable[[int, Report], None]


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

    def warm_up(self, emulated: bool) -> None:
        """Start loading now what every worker would load, as many short jobs are to come."""

    def run_all(
        self, jobs: Sequence[Job], observe: Observer = lambda *_: None
    ) -> Iterator[tuple[int, Outcome]]:
        """Run independent jobs side by side, and yield each one's index and outcome as it ends."""

    def compare(self, comparison: Comparison, progress: Progress) -> dict[str, list[Outcome]]:
        """Each variant's outcomes, one a round. One that fails or is far behind stops early."""
