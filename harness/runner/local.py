"""Running jobs in subprocesses of this machine. Each takes its own turn at the GPU."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from queue import Empty, SimpleQueue

from harness.core.errors import NoVerdict
from harness.core.jobs import WAITING_FOR_GPU, DescribeJob, FoundGpu, Job, Outcome, Report, SweepJob
from harness.core.progress import Progress
from harness.runner.executor import Comparison, Observer
from harness.runner.fork_server import warm_up
from harness.runner.process import POLL_S, run_job
from harness.runner.rounds import run_rounds

# NVIDIA, AMD, and either one under WSL.
GPU_DEVICE_NODES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
# Workers that share a GPU each hold a case's tensors in its memory.
GPU_WORKERS = 4
# Sweeps mostly compile, so every core gets one; but each takes some of the GPU's memory.
MOST_SWEEPS = 16


class LocalExecutor:
    def __init__(self, cache: Path, workers: int | None, progress: Progress) -> None:
        self._cache = cache
        self._workers = workers
        self._progress = progress
        self._has_waited = False

    def gpu(self) -> FoundGpu | None:
        return self._gpu

    def capacity(self, emulated: bool) -> int:
        return self._workers or min(_cores(), MOST_SWEEPS)

    def warm_up(self, emulated: bool) -> None:
        warm_up(emulated, self._cache)

    def run_all(
        self, jobs: Sequence[Job], observe: Observer = lambda *_: None
    ) -> Iterator[tuple[int, Outcome]]:
        on_gpu = any(not job.setup.emulated for job in jobs)
        workers = self._workers or _cores()
        if on_gpu and not self._workers and not all(isinstance(job, SweepJob) for job in jobs):
            workers = min(workers, GPU_WORKERS)
        cancel = threading.Event()
        running: dict[int, Report] = {}
        ended: SimpleQueue[Future[Outcome]] = SimpleQueue()
        with ThreadPoolExecutor(workers) as pool:
            try:
                futures = {}
                for at, job in enumerate(jobs):
                    future = pool.submit(self._run, job, cancel, partial(running.__setitem__, at))
                    futures[future] = at
                    future.add_done_callback(ended.put)
                while futures:
                    for at, report in sorted(running.copy().items()):
                        observe(at, report)
                    try:
                        future = ended.get(timeout=POLL_S)
                    except Empty:
                        continue
                    running.pop(futures[future], None)
                    yield futures.pop(future), future.result()
            finally:
                cancel.set()
                pool.shutdown(cancel_futures=True)

    def compare(self, comparison: Comparison, progress: Progress) -> dict[str, list[Outcome]]:
        return run_rounds(comparison, self._run, progress)

    def _run(
        self,
        job: Job,
        cancel: threading.Event | None = None,
        on_stage: Callable[[Report], None] = lambda _: None,
    ) -> Outcome:
        def notice(report: Report) -> None:
            on_stage(report)
            if report.stage.text == WAITING_FOR_GPU and not self._has_waited:
                self._has_waited = True
                self._progress.note("Another harness is using this GPU; waiting for it.")

        return run_job(job, self._cache, cancel, notice)

    @cached_property
    def _gpu(self) -> FoundGpu | None:
        if not any(Path(node).exists() for node in GPU_DEVICE_NODES):
            return None
        self._progress.step("looking for a GPU")
        report = self._run(DescribeJob()).report
        if report.findings:
            raise NoVerdict(
                f"cannot use the GPU: {report.findings[0].message}. "
                "Repair torch or the driver, or use `--on emulator`."
            )
        return report.gpu


def _cores() -> int:
    return len(os.sched_getaffinity(0))
