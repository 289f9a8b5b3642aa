"""The counters of each launch in a `.ncu-rep` file, summed over the lines of its source."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.core.errors import NoVerdict

# From a file's path and a line in it, the submission's line. None for the code of a library.
LineMap = Callable[[str, int], int | None]

_STALLS = "smsp__pcsamp_warps_issue_stalled_"
# Warps in these states are ready to run, or running.
_NOT_STALLS = ("selected", "not_selected")
_OCCUPANCY_LIMITS = {
    "warps": "threads per block",
    "registers": "registers",
    "shared_mem": "bytes of shared memory",
    "blocks": "small blocks",
    "barriers": "barriers",
}


@dataclass
class LineCounters:
    # `line` is the submission's if `library_file` is None, and 0 without line information.
    line: int
    library_file: str | None
    # Samples of stalled warps, by Nsight Compute's name for the reason.
    stalls: Counter[str] = field(default_factory=Counter)
    # 32-byte sectors of global memory, and passes through shared memory, beyond the fewest needed.
    excess_sectors: int = 0
    excess_wavefronts: int = 0


@dataclass(frozen=True)
class LaunchCounters:
    kernel: str
    time_ns: float
    cycles: float
    blocks: int
    threads: int
    multiprocessors: int
    registers: int
    shared_bytes: int
    # Percentages of the peak. `memory` is that of the busiest level: L1, L2 or DRAM.
    memory_percent: float
    dram_percent: float
    compute_percent: float
    # Percentages of the warps that a multiprocessor can hold.
    occupancy_percent: float
    most_occupancy_percent: float
    occupancy_limit: str
    # The 32-byte sectors that its loads and stores ask for, and those that DRAM moves.
    sectors: int
    dram_sectors: int
    wavefronts: int
    lines: tuple[LineCounters, ...]


def read_report(path: Path, line_map: LineMap) -> list[LaunchCounters]:
    try:
        import ncu_report

        report = ncu_report.load_report(str(path))
        return [_launch(action, line_map) for launches in report for action in launches]
    except (ImportError, KeyError, OSError, ValueError) as fault:
        raise NoVerdict(f"{path.name} cannot be read ({type(fault).__name__}: {fault})") from None


def _launch(action: Any, line_map: LineMap) -> LaunchCounters:
    def value(metric: str) -> float:
        number = float(action[metric].value())
        if math.isnan(number):
            raise ValueError(f"{metric} is NaN; another release of Nsight Compute may measure it")
        return number

    def percent(unit: str) -> float:
        return value(f"{unit}.avg.pct_of_peak_sustained_elapsed")

    def blocks_allowed(resource: str) -> float:
        metric = action.metric_by_name(f"launch__occupancy_limit_{resource}")
        return float(metric.value()) if metric is not None else math.inf

    return LaunchCounters(
        kernel=action.name(),
        time_ns=value("gpu__time_duration.sum"),
        cycles=value("gpc__cycles_elapsed.max"),
        blocks=int(value("launch__grid_size")),
        threads=int(value("launch__block_size")),
        multiprocessors=int(value("device__attribute_multiprocessor_count")),
        registers=int(value("launch__registers_per_thread")),
        shared_bytes=int(
            value("launch__shared_mem_per_block_static")
            + value("launch__shared_mem_per_block_dynamic")
        ),
        memory_percent=percent("gpu__compute_memory_throughput"),
        dram_percent=percent("gpu__dram_throughput"),
        compute_percent=percent("sm__throughput"),
        occupancy_percent=value("sm__warps_active.avg.pct_of_peak_sustained_active"),
        most_occupancy_percent=value("sm__maximum_warps_per_active_cycle_pct"),
        occupancy_limit=_OCCUPANCY_LIMITS[min(_OCCUPANCY_LIMITS, key=blocks_allowed)],
        sectors=int(value("memory_l2_theoretical_sectors_global")),
        dram_sectors=int(value("dram__sectors_read.sum") + value("dram__sectors_write.sum")),
        wavefronts=int(value("memory_l1_wavefronts_shared")),
        lines=_lines(action, line_map),
    )


def _lines(action: Any, line_map: LineMap) -> tuple[LineCounters, ...]:
    owners = _line_of_each_instruction(action, line_map)
    for metric in action.metric_names():
        reason = metric.removeprefix(_STALLS)
        if reason != metric and reason not in _NOT_STALLS and not reason.endswith("_not_issued"):
            for address, samples in _by_instruction(action, metric):
                owners[address].stalls[reason] += samples
    excess = "derived__memory_l2_theoretical_sectors_global_excessive"
    for address, sectors in _by_instruction(action, excess):
        owners[address].excess_sectors += sectors
    excess = "derived__memory_l1_wavefronts_shared_excessive"
    for address, wavefronts in _by_instruction(action, excess):
        owners[address].excess_wavefronts += wavefronts
    return tuple({id(line): line for line in owners.values()}.values())


def _line_of_each_instruction(action: Any, line_map: LineMap) -> dict[int, LineCounters]:
    """Code that was inlined from a header counts for the submission's last line before it."""
    unknown = LineCounters(0, None)
    lines: dict[tuple[int, str | None], LineCounters] = {}
    owners: dict[int, LineCounters] = defaultdict(lambda: unknown)
    own_line = None
    metrics = "inst_executed", "smsp__pcsamp_sample_count"
    addresses = {address for name in metrics for address, _ in _by_instruction(action, name)}
    place = None
    for address in sorted(addresses):
        if info := action.source_info(address):
            own_line = line_map(info.file_name(), info.line()) or own_line
            place = (own_line, None) if own_line else (info.line(), Path(info.file_name()).name)
        if place:
            owners[address] = lines.setdefault(place, LineCounters(*place))
    return owners


def _by_instruction(action: Any, name: str) -> Iterator[tuple[int, int]]:
    metric = action.metric_by_name(name)
    if metric is not None and metric.has_correlation_ids():
        addresses = metric.correlation_ids()
        for at in range(metric.num_instances()):
            yield int(addresses.value(at)), int(metric.value(at))
