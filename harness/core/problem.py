"""A leaderboard problem: its cases, its limits and the files that stand beside a submission."""

import hashlib
import json
import statistics
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import TypeAlias

# The arguments of one call to `generate_input`.
Spec: TypeAlias = dict[str, bool | int | str | tuple[int, ...]]

SUBMISSION_FILE = "submission.py"
# The most calls in one timed sample.
MOST_CALLS = 1000


class Ranking(StrEnum):
    LAST = "last"
    MEAN = "mean"
    GEOM = "geom"

    def score(self, means_ns: Sequence[float]) -> float:
        """Combine the benchmark cases' mean times as the board does."""
        match self:
            case Ranking.LAST:
                return means_ns[-1]
            case Ranking.MEAN:
                return statistics.fmean(means_ns)
            case Ranking.GEOM:
                return statistics.geometric_mean(means_ns)


class Flush(StrEnum):
    """How the board's evaluator flushes the L2 cache before each timed call."""

    LARGE = "large"  # gigabytes: the cache is cold, and the host's work hides behind the fill
    SMALL = "small"  # 256 MiB: the cache is cold, and all but the start of the host's work counts
    NONE = "none"  # the inputs may be in the cache, and all of the host's work counts


class Clock(StrEnum):
    """The clock that the board's evaluator times a call with."""

    EVENTS = "events"  # two events on the GPU, around the call
    HOST = "host"  # the host's clock, from before the call until the GPU is idle
    GRAPH = "graph"  # the replay of a captured graph, minus the replay of its flushes alone


@dataclass(frozen=True)
class Timer:
    """How the board's evaluator takes one sample, after its flush."""

    clock: Clock = Clock.EVENTS
    # Above 1, a sample is the mean of this many calls, and every sample has the same inputs.
    calls: int = 1
    # Fewer calls are made where their inputs together would take more than this.
    input_bytes: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.calls <= MOST_CALLS:
            raise ValueError(f"`calls` must be from 1 to {MOST_CALLS}")
        if self.input_bytes is not None and self.input_bytes < 1:
            raise ValueError("`input_bytes` must be above 0")
        if self.clock is Clock.GRAPH and self.calls > 1:
            raise ValueError("a graph is timed with one call, so `calls` must be 1")


@dataclass(frozen=True)
class Problem:
    board: str
    # The GPU that this command works for: leaderboard.yaml's, unless `core.targets` replaced it.
    gpu: str
    tests: tuple[Spec, ...]
    benchmarks: tuple[Spec, ...]
    # Name to text of each file that the runner puts beside the submission.
    files: dict[str, str]
    ranking: Ranking = Ranking.LAST
    deadline: datetime | None = None
    test_timeout_s: int = 180
    benchmark_timeout_s: int = 180
    ranked_timeout_s: int = 180
    # The task's own evaluator, if it is among `files`.
    main: str | None = None
    language: str = "py"
    multi_gpu: bool = False
    # The text of the module with this problem's edge inputs and known mistakes.
    probes: str | None = None
    # Modules that the board's runner has, beyond the standard library and `files`.
    runner_modules: frozenset[str] = field(default_factory=frozenset)
    flush: Flush = Flush.LARGE
    timer: Timer = Timer()
    # The `gpu` and `gpus` of leaderboard.yaml. The list may be missing; the server has its own.
    default_gpu: str = ""
    board_gpus: tuple[str, ...] = ()
    # Whether `gpu` comes from `--gpu`, which overrides every file's `#!POPCORN gpu` line.
    gpu_is_chosen: bool = False

    @property
    def timed_cases(self) -> tuple[Spec, ...]:
        """The benchmark cases that the board runs: with `last` ranking, only the final one."""
        return self.benchmarks[-1:] if self.ranking is Ranking.LAST else self.benchmarks

    @cached_property
    def digest(self) -> str:
        """A hash of everything that affects a verdict or a time. The deadline is not included."""
        parts = [self.board, self.tests, self.benchmarks, self.files, self.ranking]
        # Defaults are left out, so that a new setting does not orphan the results of old problems.
        if self.flush is not Flush.LARGE:
            parts.append(self.flush)
        if self.timer != Timer():
            parts.append(astuple(self.timer))
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def shape_of(spec: Spec) -> tuple[bool | int | str | tuple[int, ...], ...]:
    """A case's arguments without its seed, in the order written."""
    return tuple(value for key, value in spec.items() if key != "seed")


def label(spec: Spec) -> str:
    """A case's name in messages, such as `4x2880x512` or `size=1023`."""
    return _arguments(spec) if len(shape_of(spec)) == 1 else bare_label(spec)


def bare_label(spec: Spec) -> str:
    """A case's name in JSON and CSV, where a single size stands without its name."""
    shape = shape_of(spec)
    if shape and all(type(value) is int for value in shape):
        return "x".join(map(str, shape))
    return _arguments(spec)


def _arguments(spec: Spec) -> str:
    return " ".join(f"{key}={value}" for key, value in spec.items() if key != "seed") or "case"
