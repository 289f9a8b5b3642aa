"""The default executor: worker processes on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from harness.core.errors import HarnessError
from harness.core.jobs import FoundGpu, Job, Outcome
from harness.core.progress import Progress
from harness.executors.executor import ExecutorOptions
from harness.executors.fork_server import warm_up
from harness.executors.pool import PoolExecutor
from harness.executors.process import Worker, WorkerProcess, has_gpu_driver, usable_cores
from harness.executors.supervision import supervise
from harness.worker.process.cache_folder import cache_in_use


@contextmanager
def open_executor(address: str, options: ExecutorOptions) -> Iterator["LocalExecutor"]:
    if address:
        raise HarnessError(f"`local` takes no address. Leave out `:{address}`.")
    with cache_in_use() as cache:
        yield LocalExecutor(cache, options.workers, options.progress)


def run_job(job: Job, cache: Path) -> Outcome:
    """Run one job in a new worker on this machine."""
    return supervise(job, WorkerProcess(job, cache))


class LocalExecutor(PoolExecutor):
    def __init__(self, cache: Path, workers: int | None, progress: Progress) -> None:
        super().__init__(workers, progress)
        self._cache = cache

    def gpu(self) -> FoundGpu | None:
        return self._gpu

    def warm_up(self, emulated: bool) -> None:
        warm_up(emulated, self._cache)

    def forget_lost_connection(self) -> None:
        """There is no connection to lose."""

    def _start(self, job: Job) -> Worker:
        return WorkerProcess(job, self._cache)

    def _cores(self) -> int:
        return usable_cores()

    @cached_property
    def _gpu(self) -> FoundGpu | None:
        return self._describe_gpu() if has_gpu_driver() else None
