"""What bounds a kernel's time, judged from its counters, and the line that is most to blame."""

from dataclasses import dataclass
from enum import StrEnum

from harness.nsight.counters import LaunchCounters, LineCounters

# Nsight Compute's own rules take a unit below this percentage of its peak to be waiting on latency.
BUSY_PERCENT = 60
# A plain copy keeps DRAM at about 90% of its peak. From here on, waste nearer to the threads is
# hidden behind DRAM, and removing it would gain little.
FULL_DRAM_PERCENT = 85
# A launch costs about this much however little it does.
SHORTEST_KERNEL_NS = 4_000
# Fewer blocks than this, for each multiprocessor, leave a large part of the GPU idle.
FEWEST_BLOCKS = 0.75
# Of all global sectors, the share of excess ones at which their waste matters.
WASTED_SECTORS = 0.4
# Of a multiprocessor's cycles, the share spent on repeated passes through shared memory.
CONFLICT_CYCLES = 0.2


class Bound(StrEnum):
    LAUNCH = "launch-overhead"
    TOO_FEW_BLOCKS = "too-few-blocks"
    BANK_CONFLICTS = "bank-conflicts"
    UNCOALESCED = "uncoalesced-access"
    DRAM = "memory-bandwidth"
    CACHE = "cache-bandwidth"
    COMPUTE = "compute"
    LATENCY = "latency"


@dataclass(frozen=True)
class Diagnosis:
    bound: Bound
    explanation: str
    # The access that wastes most, where waste is the bound. Otherwise the line that stalls most.
    line: LineCounters | None


def diagnose(launch: LaunchCounters) -> Diagnosis:
    stalling = max(launch.lines, key=lambda line: line.stalls.total(), default=None)
    busiest = max(launch.memory_percent, launch.compute_percent)
    if launch.time_ns < SHORTEST_KERNEL_NS:
        advice = "it is so short that starting it is most of its time. Fuse it with another kernel"
        return Diagnosis(Bound.LAUNCH, advice, None)
    if launch.blocks < FEWEST_BLOCKS * launch.multiprocessors and busiest < BUSY_PERCENT:
        advice = (
            f"its {launch.blocks} blocks leave {launch.multiprocessors - launch.blocks} of the "
            f"{launch.multiprocessors} multiprocessors idle. Split the work into more blocks"
        )
        return Diagnosis(Bound.TOO_FEW_BLOCKS, advice, stalling)
    if waste := _bank_conflicts(launch) or _uncoalesced(launch):
        return waste
    return Diagnosis(*_busiest_unit(launch), stalling)


def _bank_conflicts(launch: LaunchCounters) -> Diagnosis | None:
    excess = sum(line.excess_wavefronts for line in launch.lines)
    if excess <= CONFLICT_CYCLES * launch.cycles * launch.multiprocessors:
        return None
    if launch.dram_percent >= FULL_DRAM_PERCENT:
        return None
    times = launch.wavefronts / max(launch.wavefronts - excess, 1)
    advice = (
        f"its shared memory accesses take {times:.1f} times the passes that they need. Pad or "
        "swizzle the rows, so that a warp's threads use different banks"
    )
    worst = max(launch.lines, key=lambda line: line.excess_wavefronts)
    return Diagnosis(Bound.BANK_CONFLICTS, advice, worst)


def _uncoalesced(launch: LaunchCounters) -> Diagnosis | None:
    excess = sum(line.excess_sectors for line in launch.lines)
    if excess <= WASTED_SECTORS * launch.sectors or launch.compute_percent > launch.memory_percent:
        return None
    needed = launch.sectors - excess
    # One load may fetch a part of each sector, and the next ones the rest from a cache.
    dram_moves_waste = launch.dram_sectors - needed > WASTED_SECTORS * launch.dram_sectors
    if launch.dram_percent >= FULL_DRAM_PERCENT and not dram_moves_waste:
        return None
    times = launch.sectors / max(needed, 1)
    advice = (
        f"its global memory accesses touch {times:.1f} times the 32-byte sectors that they need. "
        "Have neighbouring threads use neighbouring addresses"
    )
    worst = max(launch.lines, key=lambda line: line.excess_sectors)
    return Diagnosis(Bound.UNCOALESCED, advice, worst)


def _busiest_unit(launch: LaunchCounters) -> tuple[Bound, str]:
    if launch.compute_percent >= max(launch.memory_percent, BUSY_PERCENT):
        return Bound.COMPUTE, "its instructions keep the multiprocessors busy. Run fewer of them"
    if launch.dram_percent >= BUSY_PERCENT:
        return Bound.DRAM, "its busiest unit is DRAM. Only moving fewer bytes would gain much"
    if launch.memory_percent >= BUSY_PERCENT:
        return Bound.CACHE, "its busiest unit is L1, shared memory or L2. Reuse more in registers"
    advice = "no unit is near its peak. Keep more warps, or more loads in each thread, in flight"
    return Bound.LATENCY, advice
