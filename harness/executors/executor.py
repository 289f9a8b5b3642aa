"""The interface of an executor, which decides on which machine a job runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from harness.core.errors import NoVerdict
from harness.core.jobs import FoundGpu, Job, Outcome, Report, SoftwareJob
from harness.core.problem import Ranking
from harness.core.progress import Progress

# Called often, in the caller's thread, with a running job's index and its report so far. An
# exception from it stops all the jobs.
Observer: TypeAlias = Callable[[int, Report], None]


@dataclass
class Rental:
    """What an executor that rents its machine asks for. It is read when the first job arrives."""

    # It changes if the command's files turn out to be written for another of the board's GPUs.
    gpu: str
    limit_s: int


@dataclass(frozen=True)
class ExecutorOptions:
    """What any executor is opened with, besides its address."""

    progress: Progress
    # How many workers may run at once. None leaves it to the executor.
    workers: int | None
    rental: Rental


@dataclass(frozen=True)
class Comparison:
    """For each variant's name, one job per round. The rounds are interleaved on one device."""

    jobs: Mapping[str, Sequence[Job]]
    ranking: Ranking


class Executor(Protocol):
    def gpu(self) -> FoundGpu | None:
        """The GPU that jobs would run on, or None if there is none."""

    def capacity(self, emulated: bool) -> int:
        """How many tuning jobs it is worth running at once."""

    def warm_up(self, emulated: bool) -> None:
        """Import now what every worker would import, because many short jobs will follow."""

    def forget_lost_connection(self) -> None:
        """If the connection to the machine was lost, let the next job try to make a new one.

        Call this only while no results wait to be stored, since a failure to connect raises.
        """

    def run_all(
        self, jobs: Sequence[Job], observe: Observer = lambda *_: None
    ) -> Iterator[tuple[int, Outcome]]:
        """Run independent jobs side by side, and yield each one's index and outcome as it ends."""

    def compare(self, comparison: Comparison, progress: Progress) -> dict[str, list[Outcome]]:
        """Each variant's outcomes, one per round. One that fails or is far behind stops early."""


def software_of(executor: Executor) -> dict[str, str]:
    """What is installed on the executor's machine: each library's version, each program's path."""
    [(_, outcome)] = executor.run_all([SoftwareJob()])
    if findings := outcome.report.findings:
        raise NoVerdict(f"cannot run a worker: {findings[0].message}.")
    return outcome.report.software
