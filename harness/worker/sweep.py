"""Trying many versions of one file in one process, which costs far less than a process each."""

import functools
import linecache
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import triton

from harness.core.jobs import Swept
from harness.core.problem import SUBMISSION_FILE, Spec, label
from harness.worker import conduct
from harness.worker.bench import Bench, Stop
from harness.worker.counts import count
from harness.worker.diagnosis import complaint, plain_mismatch
from harness.worker.recycling import Reuse
from harness.worker.stopwatch import Stopwatch
from harness.worker.timing import sample_case

# The share of a case's samples left out at each end: with so few, one outlier would decide.
TRIMMED_SHARE = 0.2


def sweep(bench: Bench) -> None:
    """Report on each candidate's cases in turn, until time is up or the GPU has faulted."""
    job, report = bench.job, bench.journal.report
    examine: Callable[[Spec], Swept] = functools.partial(_check, bench)
    if job.samples:
        bench.journal.stage("preparing the timer")
        examine = functools.partial(_time, bench, Stopwatch(job))
    work = [(candidate.source, spec) for candidate in job.candidates for spec in candidate.cases]
    uses = Counter(source for source, _ in work)
    kernels: dict[str, Callable[[Any], Any]] = {}
    report.sweeping = True
    for source, spec in work:
        started = time.monotonic()
        try:
            if source not in kernels:
                kernels[source] = _load(bench, source)
            bench.kernel = kernels[source]
            swept = examine(spec)
        except Stop as stop:
            swept = Swept(stop.finding, at_import=source not in kernels)
        report.swept.append(replace(swept, spent_s=time.monotonic() - started))
        uses[source] -= 1
        if not uses[source]:
            kernels.pop(source, None)
        if (job.stop_at and time.time() > job.stop_at) or _has_faulted():
            return


def _load(bench: Bench, source: str) -> Callable[[Any], Any]:
    Path(SUBMISSION_FILE).write_bytes(source.encode())
    linecache.clearcache()  # Triton reads a kernel's source through it
    return bench.load()


def _check(bench: Bench, spec: Spec) -> Swept:
    bench.journal.stage(f"making inputs for {label(spec)}")
    values = bench.statement.poison_padding(bench.statement.generate(spec))
    bench.inputs.issue(values, Reuse.NEVER)
    with _triton_spills() as spills:
        call = bench.call(spec, values, f"calling it on {label(spec)}")
    if said := complaint(bench, values, call.output):
        raise Stop(plain_mismatch(bench, call, said))
    for finding in conduct.input_findings(bench, call):
        raise Stop(finding)
    if bench.machine:
        counts = count(call)
        return Swept(spills=counts.spills, counts=counts)
    return Swept(spills=max(spills, default=0))


def _time(bench: Bench, stopwatch: Stopwatch, spec: Spec) -> Swept:
    times_ns = sorted(sample_case(bench, stopwatch, spec))
    trimmed = int(len(times_ns) * TRIMMED_SHARE)
    return Swept(time_ns=statistics.fmean(times_ns[trimmed : len(times_ns) - trimmed]))


@contextmanager
def _triton_spills() -> Iterator[list[int]]:
    """The spilled registers of each Triton kernel that is launched inside the block."""
    spills: list[int] = []
    launch = triton.JITFunction.run

    @functools.wraps(launch)
    def run(*args: Any, **options: Any) -> Any:
        compiled = launch(*args, **options)
        spills.append(getattr(compiled, "n_spills", 0))  # set only once the kernel is loaded
        return compiled

    triton.JITFunction.run = run
    try:
        yield spills
    finally:
        triton.JITFunction.run = launch


def _has_faulted() -> bool:
    """After a fault on a real GPU, every later call of this process would fail too."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False
