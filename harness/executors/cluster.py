"""Running jobs as tasks of a Ray cluster. Each task starts ordinary workers on its node."""

import hashlib
import logging
import pickle
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, redirect_stdout
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import harness
from harness.core.errors import HarnessError, NoVerdict
from harness.core.jobs import (
    CHECKS_PER_GPU,
    DescribeJob,
    FoundGpu,
    Job,
    Outcome,
    ProfileJob,
    SweepJob,
    TimeJob,
)
from harness.core.outside_values import one_line
from harness.core.paths import pip_install
from harness.core.progress import Progress, Silent
from harness.executors.executor import Comparison, ExecutorOptions, Observer
from harness.executors.local import run_job
from harness.executors.rounds import run_rounds
from harness.worker.process.cache_folder import cache_in_use

# Sweeps that only compile and check hardly use the GPU, so many can share one.
SWEEPS_PER_GPU = 16
# How often a job is run again after its node or its Ray worker is lost.
RETRIES = 3
CONNECT_TIMEOUT_S = 5
# How often to ask, while waiting, whether any node is left that could do the work.
WATCH_S = 10

_Result = TypeVar("_Result")
# The function that a Ray task calls, and the options that choose its node.
_Task = tuple[Callable[[], _Result], dict[str, Any]]


@contextmanager
def open_executor(address: str, options: ExecutorOptions) -> Iterator["RayExecutor"]:
    options.progress.step(f"joining the Ray cluster at {address}")
    # Ray announces a lost node on standard output, where only results belong.
    with redirect_stdout(sys.stderr), closing(RayExecutor(address, options.workers)) as executor:
        yield executor


class RayExecutor:
    def __init__(self, address: str, workers: int | None = None) -> None:
        """Connect, and make sure that every node has the same version of the harness."""
        self._ray = _connect(address)
        self._workers = workers
        # Without max_calls, Ray replaces its worker after each GPU task, and torch is loaded anew.
        self._task = self._ray.remote(max_retries=RETRIES, max_calls=0)(_portable_entry())
        self._on_each_node("CPU", harness_version)

    def close(self) -> None:
        self._ray.shutdown()

    def capacity(self, emulated: bool) -> int:
        if self._workers:
            return self._workers
        resources = self._ray.cluster_resources()
        cores, gpus = (int(resources.get(name, 0)) for name in ("CPU", "GPU"))
        return max(1, cores if emulated else min(cores, gpus * SWEEPS_PER_GPU))

    def gpu(self) -> FoundGpu | None:
        return self._gpu

    def warm_up(self, emulated: bool) -> None:
        """Ray chooses the process that a job starts from, so there is none to prepare."""

    def forget_lost_connection(self) -> None:
        """Ray itself runs a lost node's jobs again."""

    def run_all(
        self, jobs: Sequence[Job], observe: Observer = lambda *_: None
    ) -> Iterator[tuple[int, Outcome]]:
        return self._run(
            [(partial(_run_here, job), {"num_gpus": _gpu_fraction(job)}) for job in jobs]
        )

    def compare(self, comparison: Comparison, progress: Progress) -> dict[str, list[Outcome]]:
        progress.step(f"timing {', '.join(comparison.jobs)} on one GPU of the cluster")
        rounds = partial(run_rounds, comparison, _run_here, Silent())
        ((_, outcomes),) = self._run([(rounds, {"num_gpus": 1})])
        return outcomes

    @cached_property
    def _gpu(self) -> FoundGpu | None:
        describe = partial(_run_here, DescribeJob())
        outcomes = self._on_each_node("GPU", describe, num_gpus=1 / SWEEPS_PER_GPU)
        kinds = {}
        for node, outcome in outcomes:
            if not (found := outcome.report.gpu):
                said = [finding.message for finding in outcome.report.findings]
                why = said[0] if said else "torch sees none"
                raise NoVerdict(
                    f"cannot use the GPU of the Ray node {node}: {why}. "
                    "Repair torch or the driver there, or use `--on emulator`."
                )
            kinds[replace(found, device_id="")] = node
        if len(kinds) > 1:
            listed = " and ".join(f"{node} has {kind.details}" for kind, node in kinds.items())
            raise HarnessError(
                f"the cluster's GPUs differ, so their results cannot be mixed: {listed}. "
                "Start the nodes that differ with `--num-gpus 0`."
            )
        return next(iter(kinds), None)

    def _on_each_node(
        self, resource: str, call: Callable[[], _Result], **options: float
    ) -> list[tuple[str, _Result]]:
        """Run `call` on each node that has the resource. Return (node name, result) pairs."""
        pin = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        nodes = [n for n in self._ray.nodes() if n["Alive"] and resource in n["Resources"]]
        # The pin is soft, so that losing a node just now does not end the command.
        places = [{"scheduling_strategy": pin(node["NodeID"], soft=True)} for node in nodes]
        results = self._run([(call, {"num_cpus": 0, **options, **place}) for place in places])
        return [(nodes[at]["NodeManagerHostname"], result) for at, result in results]

    def _run(self, tasks: Sequence[_Task[_Result]]) -> Iterator[tuple[int, _Result]]:
        waiting = deque(enumerate(tasks))
        running: dict[Future[Any], tuple[int, Any]] = {}
        try:
            while waiting or running:
                while waiting and len(running) < (self._workers or len(tasks)):
                    at, (call, options) = waiting.popleft()
                    task = self._task.options(**options)
                    reference = task.remote(harness_version(), pickle.dumps(call))
                    running[reference.future()] = at, reference
                done, _ = wait(running, WATCH_S, FIRST_COMPLETED)
                for future in done:
                    yield running.pop(future)[0], self._result(future)
                if not done:
                    for at, _ in running.values():
                        self._require("GPU" if tasks[at][1].get("num_gpus") else "CPU")
        finally:
            for _, reference in running.values():
                self._ray.cancel(reference)

    def _result(self, future: Future[Any]) -> Any:
        try:
            node, result = future.result()
        except self._ray.exceptions.RayError as fault:
            cause = _one_line(getattr(fault, "cause", None) or fault)
            raise NoVerdict(f"the Ray cluster could not run a job: {cause}") from fault
        if result is None:
            raise HarnessError(
                f"the Ray node {node} has another version of the harness, or none. "
                "Install this one in the Python that runs Ray there, and restart the node."
            )
        return pickle.loads(result)

    def _require(self, resource: str) -> None:
        if not self._ray.cluster_resources().get(resource):
            raise NoVerdict(f"the Ray cluster has no node with a {resource} left. Add one.")


@cache
def harness_version() -> str:
    """A hash of the code, since a checkout's version number says little."""
    package = Path(harness.__file__).parent
    # Only an installed harness has home/, the files that `init` copies.
    sources = sorted(set(package.rglob("*.py")) - set(package.glob("home/**/*.py")))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _portable_entry() -> Callable[[str, bytes], tuple[str, bytes | None]]:
    """The task's entry point. It is nested so that Ray sends its code, whatever the node has."""

    def harness_job(version: str, call: bytes) -> tuple[str, bytes | None]:
        try:
            from harness.executors.cluster import harness_version as installed
        except ImportError:
            return socket.gethostname(), None
        result = pickle.dumps(pickle.loads(call)()) if installed() == version else None
        return socket.gethostname(), result

    return harness_job


def _run_here(job: Job) -> Outcome:
    with cache_in_use() as cache:
        return run_job(job, cache)


def _gpu_fraction(job: Job) -> float:
    """The share of a GPU that a job reserves. A job that measures time takes a whole one."""
    if job.setup.emulated:
        return 0
    if isinstance(job, SweepJob):
        return 1 if job.sampling else 1 / SWEEPS_PER_GPU
    return 1 if isinstance(job, TimeJob | ProfileJob) else 1 / CHECKS_PER_GPU


def _connect(address: str) -> Any:
    try:
        import ray
    except ImportError as missing:
        raise HarnessError(
            f"`--on ray` needs Ray. Install it with `{pip_install('ray')}`."
        ) from missing
    address = address.strip()
    if address != "auto":
        _require_listener(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ImportError, ray.exceptions.RayError) as fault:
        raise NoVerdict(
            f"cannot join the Ray cluster at {address}: {_one_line(fault)} "
            "Run this on one of its nodes, or from outside use ray://HOST:10001. "
            "A cluster that has a token also needs RAY_AUTH_MODE=token here."
        ) from fault
    return ray


def _require_listener(address: str) -> None:
    """Fail quickly if nothing listens at the address. Ray itself would retry for minutes."""
    try:
        parts = urlsplit(address if address.startswith("ray://") else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), CONNECT_TIMEOUT_S).close()
    except ValueError as malformed:
        raise HarnessError(
            f"{address!r} is not a Ray address. Give HOST:PORT, ray://HOST:PORT or auto."
        ) from malformed
    except OSError as fault:
        raise NoVerdict(
            f"no Ray cluster answers at {address}: {fault.strerror or fault}. "
            "Check the address, or start one with `ray start --head`."
        ) from fault


def _one_line(fault: BaseException) -> str:
    return one_line(f"{type(fault).__name__}: {fault}").rstrip(".") + "."
