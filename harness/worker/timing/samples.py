"""The three ways in which evaluators take samples: single calls, batches, and a graph's replays.

Each is an endless series, in which every call's output comes with the inputs to check it against.

Between two samples nothing may be done that the evaluator does not do. The CPU's caches go cold
meanwhile, so any delay slows the next launch, which counts where the flush does not hide it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import gcd
from typing import Any

from harness.core.jobs import Sampling
from harness.core.problem import Clock, Flush, Spec
from harness.worker.checks.loaded_file import LoadedFile
from harness.worker.checks.reference import reseeded
from harness.worker.checks.tensors import clone, tensors_in
from harness.worker.timing.stopwatch import CapturedCall, Stopwatch

# The evaluators' warm-up ends at either limit.
WARM_UP_CALLS = 100
WARM_UP_NS = 10e6
BATCH_SEED_STEP = 42
GOLDEN_SECTION = 0.618


@dataclass(frozen=True)
class Sample:
    # For one call. None if the sample does not count.
    time_ns: float | None
    # Each call's case, its inputs as they were before it, and its output.
    calls: list[tuple[Spec, Any, Any]]
    # Whether later samples have these very inputs, so that the task's check must get a copy.
    shares_inputs: bool = False


def take_samples(
    loaded: LoadedFile, stopwatch: Stopwatch, spec: Spec, sampling: Sampling
) -> Iterator[Sample]:
    """Yield samples without end. The first one compiles, and has no time."""
    # Each round has seeds of its own, but near the evaluator's: a seed's size can change a time,
    # as where a task adds it to the values to be sorted.
    spec = _with_seed_offset(spec, sampling.round)
    if sampling.timer.clock is Clock.GRAPH:
        return _replays(loaded, spec)
    if sampling.timer.calls > 1:
        return _batches(loaded, stopwatch, spec, sampling)
    return _single_calls(loaded, stopwatch, spec, sampling)


def seed_steps(samples: int) -> Iterator[int]:
    """The seed's steps in a ranked phase of `samples`, ordered so that any few spread evenly."""
    # A stride that has no factor in common with `samples` visits every step before it repeats.
    stride = next(each for each in count(int(GOLDEN_SECTION * samples)) if gcd(each, samples) == 1)
    for number in count():
        laps, within = divmod(number, samples)
        yield 1 + laps * samples + within * stride % samples


def _single_calls(
    loaded: LoadedFile, stopwatch: Stopwatch, spec: Spec, sampling: Sampling
) -> Iterator[Sample]:
    """Each sample is one call on new inputs."""
    data = loaded.reference.generate(spec)
    yield Sample(None, [(spec, clone(data), loaded.kernel(data))])
    _warm_up(stopwatch, partial(loaded.kernel, data), sampling)
    for step in seed_steps(loaded.ranked_loop.samples):
        case = reseeded(spec, step)
        data = loaded.reference.generate(case)
        values = clone(data)
        time_ns, output = stopwatch.measure(partial(loaded.kernel, data))
        yield Sample(time_ns, [(case, values, output)])
        del output


def _batches(
    loaded: LoadedFile, stopwatch: Stopwatch, spec: Spec, sampling: Sampling
) -> Iterator[Sample]:
    """Each sample is the mean of a batch of calls, always on the same inputs."""
    batch = [loaded.reference.generate(spec)]
    calls = sampling.timer.calls
    size = sum(tensor.nbytes for tensor in tensors_in(batch))
    if sampling.timer.input_bytes and size:
        calls = min(calls, max(1, sampling.timer.input_bytes // size))
    cases = [_with_seed_offset(spec, BATCH_SEED_STEP * step) for step in range(calls)]
    batch += map(loaded.reference.generate, cases[1:])
    values = clone(batch)

    def call_all() -> list[Any]:
        return [loaded.kernel(data) for data in batch]

    def sample(time_ns: float | None, outputs: list[Any]) -> Sample:
        checked = list(zip(cases, values, outputs, strict=True))
        return Sample(time_ns and time_ns / calls, checked, shares_inputs=True)

    yield sample(None, [loaded.kernel(clone(data)) for data in batch])
    _warm_up(stopwatch, call_all, sampling)
    while True:
        yield sample(*stopwatch.measure(call_all))


def _replays(loaded: LoadedFile, spec: Spec) -> Iterator[Sample]:
    """Each sample is one replay of a captured graph, on new values."""
    data = loaded.reference.generate(spec)
    yield Sample(None, [(spec, data, loaded.kernel(clone(data)))], shares_inputs=True)
    captured = CapturedCall(partial(loaded.kernel, data))
    captured.replay()  # the first replay uploads the graph
    for step in count(1):
        case = reseeded(spec, step)
        values = loaded.reference.generate(case)
        for tensor, new in zip(tensors_in(data), tensors_in(values), strict=True):
            tensor.detach().copy_(new)
        yield Sample(captured.replay(), [(case, values, captured.result)])


def _warm_up(stopwatch: Stopwatch, call: Callable[[], Any], sampling: Sampling) -> None:
    """Warm up the host, whose first calls are slow, unless the flush hides the host's time."""
    if sampling.flush is Flush.LARGE and sampling.timer.calls == 1:
        return
    spent_ns = 0.0
    for _ in range(WARM_UP_CALLS):
        spent_ns += stopwatch.measure(call)[0] or 0
        if spent_ns > WARM_UP_NS:
            break


def _with_seed_offset(spec: Spec, by: int) -> Spec:
    seed = spec.get("seed")
    return {**spec, "seed": seed + by} if isinstance(seed, int) else spec
