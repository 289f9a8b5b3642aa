"""Timing one call as the board's evaluator does: its flush, then the call between two events.

No evaluator waits for its flush, so the flush's length decides how much of the host's work counts.
A small one, or none, is done just as there. A large one fills 62.5 GiB with random numbers, which
empties the cache and keeps the GPU busy while Python launches the kernels; a small fill and a spin
do both in a fraction of the time.
"""

import time
from collections.abc import Callable
from typing import Any

import torch

from harness.core.jobs import Sampling
from harness.core.problem import Flush

SMALL_FLUSH_WORDS = (256 << 20) // 8
OFFICIAL_FLUSH_FLOATS = 16_000 * 1024 * 1024
# Several times the last cache: 50 MB on an H100, 256 MB on an MI355X.
NVIDIA_FLUSH_BYTES = 256 << 20
AMD_FLUSH_BYTES = 1 << 30
SHORTEST_SPIN_S = 0.0005
# The official flush takes this long on an H100, and hides no more than that.
LONGEST_SPIN_S = 0.037
_CALIBRATION_CYCLES = 1_000_000


class Stopwatch:
    def __init__(self, sampling: Sampling) -> None:
        self._flush = sampling.flush
        self._official = sampling.flush is Flush.LARGE and sampling.official_flush
        self._spins = sampling.flush is Flush.LARGE and not sampling.official_flush
        flush_bytes = AMD_FLUSH_BYTES if torch.version.hip else NVIDIA_FLUSH_BYTES
        floats = OFFICIAL_FLUSH_FLOATS if self._official else flush_bytes // 4
        floats = floats if sampling.flush is Flush.LARGE else 0
        self._filler = torch.empty(floats, dtype=torch.float32, device="cuda")
        self._spin_s = SHORTEST_SPIN_S
        self._cycles_per_s = _cycles_per_second()

    def measure(self, call: Callable[[], Any]) -> tuple[float | None, Any]:
        """The call's time in nanoseconds, and its result.

        The time is None if the spin ran out before the host was done; the next spin is longer.
        """
        torch.cuda.synchronize()
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        if self._flush is Flush.LARGE:
            self._filler.normal_()
        elif self._flush is Flush.SMALL:
            # Allocated and freed for each sample, so that the call finds the allocator as there.
            torch.empty(SMALL_FLUSH_WORDS, dtype=torch.int64, device="cuda").fill_(1)
        if self._spins:
            torch.cuda._sleep(int(self._spin_s * self._cycles_per_s))
        began = time.perf_counter()
        start.record()
        result = call()
        end.record()
        host_s, hidden = time.perf_counter() - began, not start.query()
        torch.cuda.synchronize()
        valid = hidden or not self._spins or self._spin_s == LONGEST_SPIN_S
        needed_s = 2 * (host_s if hidden else max(host_s, self._spin_s))
        self._spin_s = min(max(needed_s, SHORTEST_SPIN_S), LONGEST_SPIN_S)
        return start.elapsed_time(end) * 1e6 if valid else None, result

    def times(self, call: Callable[[], Any], samples: int) -> list[float]:
        times_ns: list[float] = []
        while len(times_ns) < samples:
            if (time_ns := self.measure(call)[0]) is not None:
                times_ns.append(time_ns)
        return times_ns

    def empty_kernel_times(self) -> list[float]:
        return self.times(lambda: torch.cuda._sleep(0), 3 if self._official else 15)


def _cycles_per_second() -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda._sleep(_CALIBRATION_CYCLES)  # loads the kernel, and covers the launches below
    start.record()
    torch.cuda._sleep(_CALIBRATION_CYCLES)
    end.record()
    end.synchronize()
    return float(_CALIBRATION_CYCLES / (start.elapsed_time(end) / 1e3))
