"""Reading from an evaluator's text how it takes a sample, going by what the official ones say."""

import math
import re
from collections.abc import Mapping

from harness.core.problem import MOST_CALLS, Clock, Flush, Timer

_FLUSH_CALL = re.compile(r"^[ \t]+(\w*l2\w*)\(\)", re.MULTILINE)


def read_flush(evaluator: str, files: Mapping[str, str]) -> Flush:
    if _read_clock(evaluator) is Clock.GRAPH:
        return Flush.SMALL  # in the graph
    if "l2_cache_large" in evaluator:
        return Flush.LARGE
    if not (call := _FLUSH_CALL.search(evaluator)):
        return Flush.NONE
    # The small flush writes a constant. The large ones draw random numbers.
    body = re.search(
        rf"^def {call[1]}\(.*\n((?:[ \t].*\n|\n)*)", "\n".join([*files.values(), ""]), re.MULTILINE
    )
    return Flush.LARGE if body and "randn" in body[1] else Flush.SMALL


def read_timer(evaluator: str) -> Timer:
    clock = _read_clock(evaluator)
    calls = _constant(evaluator, "(?:NUM|MAX)_ITERATIONS_PER_BENCHMARK")
    if clock is Clock.GRAPH or not calls:
        return Timer(clock)
    input_bytes = _constant(evaluator, "BENCHMARK_INPUT_BYTES_TARGET")
    return Timer(clock, min(calls, MOST_CALLS), input_bytes or None)


def _read_clock(evaluator: str) -> Clock:
    if "CUDAGraph(" in evaluator:
        return Clock.GRAPH
    # Those that use events also read the host's clock, to limit their own running time.
    if "perf_counter" in evaluator and "elapsed_time(" not in evaluator:
        return Clock.HOST
    return Clock.EVENTS


def _constant(evaluator: str, name: str) -> int | None:
    """The value of a line such as `NAME = 256 * 1024`."""
    product = r"\d{1,12}(?: *\* *\d{1,12}){0,3}"
    line = re.search(rf"^{name} *= *({product}) *(?:#.*)?$", evaluator, re.MULTILINE)
    return math.prod(map(int, line[1].split("*"))) if line else None
