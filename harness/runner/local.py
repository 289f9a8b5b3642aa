"""Running jobs in subprocesses of this machine, under one lock for each GPU."""

import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

from harness.core.errors import NoVerdict
from harness.core.jobs import DescribeJob, FoundGpu, Job, Outcome, SweepJob
from harness.core.progress import Progress
from harness.runner.executor import Comparison
from harness.runner.process import run_job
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

    def gpu(self) -> FoundGpu | None:
        return self._gpu

    def capacity(self, emulated: bool) -> int:
        return self._workers or min(_cores(), MOST_SWEEPS)

    def run_all(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Outcome]]:
        on_gpu = any(not job.setup.emulated for job in jobs)
        workers = self._workers or _cores()
        if on_gpu and not self._workers and not all(isinstance(job, SweepJob) for job in jobs):
            workers = min(workers, GPU_WORKERS)
        cancel = threading.Event()
        with self._hold_gpu() if on_gpu else nullcontext(), ThreadPoolExecutor(workers) as pool:
            try:
                futures = {pool.submit(self._run, job, cancel): at for at, job in enumerate(jobs)}
                for future in as_completed(futures):
                    yield futures[future], future.result()
            finally:
                cancel.set()
                pool.shutdown(cancel_futures=True)

    def compare(self, comparison: Comparison, progress: Progress) -> dict[str, list[Outcome]]:
        with self._hold_gpu():
            return run_rounds(comparison, self._run, progress)

    def _run(self, job: Job, cancel: threading.Event | None = None) -> Outcome:
        return run_job(job, self._cache, cancel)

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

    @contextmanager
    def _hold_gpu(self) -> Iterator[None]:
        from filelock import FileLock, Timeout  # it loads asyncio, which only a GPU run should pay

        name = f"popcorn-harness-gpu-{self._gpu and self._gpu.device_id}.lock"
        lock = FileLock(Path(tempfile.gettempdir()) / name, mode=0o666)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            self._progress.note("Another harness is using this GPU; waiting for it.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _cores() -> int:
    return len(os.sched_getaffinity(0))
