"""From the runtime's reports to hazards, each with the user's source line.

A race is an error only if the launch gives other values in another order. A read of uninitialised
shared memory is reported only if the launch gives other values when that memory holds something
else: CUB and Triton read such memory and drop what they get.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import PurePosixPath

from harness.core.findings import Kind
from harness.machine.launch import Hazard
from harness.machine.memory import POISON, Region
from harness.machine.races.judge import results_differ
from harness.ptx.dataflow import SiteFlag
from harness.ptx.missing_barriers import one_for_each_barrier
from harness.ptx.module import Extent, Kernel
from harness.ptx.runtime import NO_SITE, Outcome, Report, Result, Scope

# Runs the launch again, with these fields of its `Run` changed.
Replay = Callable[[dict[str, int]], Result]

_FLOAT_ATOMIC = re.compile(r"(?:atom|red)\..*\badd\b.*\.(bf16|f16|f32|f64)")
_TRUSTED_LIBRARY = re.compile(r"/(cub|thrust|cooperative_groups)/")
_ABSENT_LANE = "absent-lane"  # Becomes a WARP_MASK if the value matters.
# For each kind of report that may be harmless, the replays that show whether it is.
_REPLAYS: dict[str, list[dict[str, int]]] = {
    Kind.RACE: [{"reversed": 1, "interleaved": 1}],
    Kind.UNINITIALISED_LDS: [{"shared_fill": 0}, {"shared_fill": POISON}],
    _ABSENT_LANE: [{"absent_value": 0x7F4B4B4B}],
}
# The kind to report for two unordered accesses, unless a replay shows that the order matters.
_UNORDERED: dict[str, Kind] = {
    Kind.RACE: Kind.POSSIBLE_RACE,
    Kind.POSSIBLE_RACE: Kind.POSSIBLE_RACE,
    Kind.MISSING_SYNCWARP: Kind.MISSING_SYNCWARP,
    Kind.MISSING_FENCE: Kind.MISSING_FENCE,
}


@dataclass(frozen=True)
class Reporter:
    kernel: Kernel
    site_flags: bytes
    regions: Sequence[Region]
    grid: Extent
    block: Extent

    def hazards(self, result: Result, replay: Replay) -> tuple[Hazard, ...]:
        reports: list[Report] = []
        if result.reports:
            reports = one_for_each_barrier(self.kernel, list(self._judged(result, replay)))
        if result.outcome is Outcome.FAULTED and result.failure.kind:
            reports.append(result.failure)
        first: dict[tuple[str, tuple[str, int]], Hazard] = {}
        for report in reports:
            place = self.kernel.source_line(report.site)
            hazard = Hazard(Kind(report.kind), self.kernel.name, *place, self._sentence(report))
            first.setdefault((report.kind, place), hazard)
        return tuple(first.values())

    def message(self, report: Report) -> str:
        """The message of the exception that ends a launch."""
        file, line = self.kernel.source_line(report.site)
        place = f" ({file}:{line})" if line else ""
        return f"kernel {self.kernel.name}{place}: {self._sentence(report)}"

    def _judged(self, result: Result, replay: Replay) -> Iterator[Report]:
        is_whole = result.outcome is Outcome.FINISHED and not result.written_bytes
        can_replay = is_whole and len(result.before) == len(result.written)

        @cache
        def matters(kind: str) -> bool:
            if not can_replay or (kind == Kind.RACE and self._may_depend_on_order()):
                return False
            return any(self._differs(result, replay, changes) for changes in _REPLAYS[kind])

        has_error = False
        for report in result.reports:
            if report.kind == Kind.RACE and matters(report.kind) and not has_error:
                has_error = True
                yield report
            elif report.kind == _ABSENT_LANE:
                if matters(report.kind):
                    yield replace(report, kind=Kind.WARP_MASK)
            elif report.kind == Kind.UNINITIALISED_LDS:
                if matters(report.kind) or not (can_replay or self._is_a_librarys_own(report)):
                    yield report
            elif report.kind in _UNORDERED:
                if not self._is_a_librarys_own(report):
                    yield replace(report, kind=_UNORDERED[report.kind])
            # The compiler may have made two barriers of one, as by unrolling a loop.
            elif report.kind != Kind.DIVERGENT_BARRIER or not self._is_one_line(report):
                yield report

    def _may_depend_on_order(self) -> bool:
        """Whether right code may give other values too, as when atomics hand out slots."""
        return any(
            flags & SiteFlag.USED and instruction.opcode.startswith("atom.")
            for flags, instruction in zip(
                self.site_flags, self.kernel.program.instructions, strict=True
            )
        )

    def _differs(self, result: Result, replay: Replay, changes: dict[str, int]) -> bool:
        """Whether a replay with `changes` gives other values. Memory is restored afterwards."""
        opcodes = (instruction.opcode for instruction in self.kernel.program.instructions)
        summed_as = next((found[1] for found in map(_FLOAT_ATOMIC.match, opcodes) if found), None)
        after = {region: region.view().copy() for region in result.before}
        for region, data in result.before.items():
            region.view()[:] = data
        again = replay(changes)
        differs = again.outcome is Outcome.FAULTED or (
            again.outcome is Outcome.FINISHED
            and any(
                results_differ(data, region.view(), summed_as) for region, data in after.items()
            )
        )
        for region, data in (again.before | after).items():
            region.view()[:] = data
        return differs

    def _is_a_librarys_own(self, report: Report) -> bool:
        """Whether the accesses are all in one call of CUB's, or in one Triton program.

        Triton lets several threads load the same element, and drops all but one of the values.
        """
        sites = [site for site in (report.site, report.other_site) if site != NO_SITE]
        files = [[file for file, _ in self.kernel.frames(site)] for site in sites]
        if files[0] and files[0][-1].endswith(".py"):
            return report.scope is not Scope.GRID
        in_library = all(any(map(_TRUSTED_LIBRARY.search, chain)) for chain in files)
        return in_library and (
            len({self.kernel.source_line(site) for site in sites}) == 1
            or bool(_TRUSTED_LIBRARY.search(files[0][-1]))
        )

    def _is_one_line(self, report: Report) -> bool:
        frames = self.kernel.frames(report.site)
        return bool(frames) and frames == self.kernel.frames(report.other_site)

    def _sentence(self, report: Report) -> str:
        text = re.sub(
            r"\{region (\d+)\}", lambda found: self.regions[int(found[1])].name, report.text
        )
        if report.other_site != NO_SITE:
            text = text.replace("{other}", self._other_place(report))
        if report.kind == Kind.RACE:
            text += ". In another order the launch gives other values"
        thread, block = _index(report.thread, self.block), _index(report.block, self.grid)
        return f"thread {thread} of block {block} {text}"

    def _other_place(self, report: Report) -> str:
        file, line = self.kernel.source_line(report.other_site)
        if not line:
            return f"`{self.kernel.program.instructions[report.other_site].opcode}`"
        is_same_file = file == self.kernel.source_line(report.site)[0]
        return f"line {line}" if is_same_file else f"{PurePosixPath(file).name}:{line}"


def _index(index: Extent, sizes: Extent) -> str:
    """Format a thread or block index, leaving out trailing axes of size 1."""
    if sizes[1:] == (1, 1):
        return str(index[0])
    return str(index[:2] if sizes[2] == 1 else index)
