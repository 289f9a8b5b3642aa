"""Timing cases as the ranked phase does: new inputs for each sample, and every output checked."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from harness.core.findings import Finding, Kind, Verdict, error, verdict_of
from harness.core.jobs import Job
from harness.core.problem import Flush, Spec, label
from harness.core.results import CaseResult, CaseTime
from harness.worker.bench import Bench, Stop
from harness.worker.diagnosis import complaint
from harness.worker.recycling import Reuse
from harness.worker.statement import reseeded
from harness.worker.stopwatch import Stopwatch
from harness.worker.tensors import clone

FEWEST_SAMPLES = 3
# A case with slow inputs or a slow kernel stops sampling after this long.
CASE_BUDGET_S = 3.0
# Real work cannot beat an empty kernel; the margin allows for the timer's jitter.
IMPOSSIBLE_SHARE = 0.9
_SEEDS_PER_ROUND = 10_000

_Measure: TypeAlias = Callable[[Callable[[], Any]], tuple[float | None, Any]]


def time_cases(bench: Bench) -> None:
    report = bench.journal.report
    bench.journal.stage("preparing the timer")
    stopwatch = Stopwatch(bench.job)
    empty_ns = stopwatch.empty_kernel_times()
    report.floor_ns = statistics.median(empty_ns)
    if bench.job.flush is not Flush.LARGE:
        # That floor includes a launch from Python, which a file can honestly beat.
        empty_ns = _device_stopwatch(bench.job).empty_kernel_times()
    for spec in bench.job.cases:
        verdict = Verdict.PASS
        try:
            times_ns = sample_case(bench, stopwatch, spec)
            for finding in _too_fast(spec, times_ns, empty_ns):
                raise Stop(finding)
            error_ns = statistics.stdev(times_ns) / math.sqrt(len(times_ns))
            report.times.append(CaseTime(spec, statistics.fmean(times_ns), error_ns, len(times_ns)))
        except Stop as stop:
            bench.journal.add(stop.finding)
            verdict = verdict_of([stop.finding])
        report.cases.append(CaseResult(spec, verdict, benchmark=True))


def impossible_time(bench: Bench, spec: Spec, values: Any) -> list[Finding]:
    """A quick look at whether the file seems to take less time than an empty kernel."""
    stopwatch = _device_stopwatch(bench.job)
    empty_ns = stopwatch.empty_kernel_times()
    times_ns: list[float] = []
    while len(times_ns) < FEWEST_SAMPLES:
        bench.inputs.issue(values, Reuse.NEVER)
        with bench.guard(f"timing {label(spec)}"):
            time_ns, _ = stopwatch.measure(partial(bench.kernel, bench.inputs.data))
        times_ns += [] if time_ns is None else [time_ns]
    return list(_too_fast(spec, times_ns, empty_ns))


def sample_case(bench: Bench, stopwatch: Stopwatch, spec: Spec) -> list[float]:
    first_step = bench.job.seed_offset * _SEEDS_PER_ROUND
    cases = (reseeded(spec, step) for step in itertools.count(first_step))
    times_ns: list[float] = []
    # The first call compiles, and the board does not time it either.
    with bench.guard(f"warming up on {label(spec)}"):
        wrong = _sample(bench, next(cases), lambda call: (None, call()), times_ns)
    deadline = time.monotonic() + CASE_BUDGET_S
    # One guard serves all the samples, since it costs as much as one of them.
    with bench.guard(f"timing {label(spec)}"):
        while not wrong and len(times_ns) < (
            bench.job.samples if time.monotonic() < deadline else FEWEST_SAMPLES
        ):
            wrong = _sample(bench, next(cases), stopwatch.measure, times_ns)
    if wrong:
        raise Stop(wrong)
    return times_ns


def _sample(bench: Bench, spec: Spec, measure: _Measure, times_ns: list[float]) -> Finding | None:
    """Add one call's time to `times_ns`, unless it has none. Returns a finding if it was wrong."""
    data = bench.statement.generate(spec)
    values = clone(data)
    time_ns, output = measure(partial(bench.kernel, data))
    if said := complaint(bench, values, output):
        message = f"{label(spec)}: wrong while being timed, at seed {spec.get('seed')}: {said}"
        return error(Kind.MISMATCH, message)
    if time_ns is not None:
        times_ns.append(time_ns)
    return None


def _device_stopwatch(job: Job) -> Stopwatch:
    """One that sees the GPU's work alone, whatever the board's evaluator does."""
    return Stopwatch(replace(job, flush=Flush.LARGE, official_flush=False))


def _too_fast(spec: Spec, times_ns: list[float], empty_ns: list[float]) -> Iterator[Finding]:
    typical_ns, floor_ns = statistics.median(times_ns), min(empty_ns)
    if typical_ns < IMPOSSIBLE_SHARE * floor_ns:
        yield error(
            Kind.IMPOSSIBLE_TIME,
            f"{label(spec)}: takes {typical_ns / 1e3:.2f} us, less than an empty kernel's "
            f"{floor_ns / 1e3:.2f} us, so its work is not being timed",
        )
