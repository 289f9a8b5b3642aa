"""Reduces the reports that one missing barrier causes to the one that names the right barrier.

Without a `__syncthreads()`, each write before its place conflicts with each read after it: in both
orders, between warps, and between the lanes of a warp. Reads also find shared memory unwritten.
Conflicts belong together if one barrier would separate the two accesses of each.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.core.findings import Kind
from harness.ptx.module import Kernel
from harness.ptx.program import Program
from harness.ptx.runtime import Report, Scope
from harness.ptx.syntax import Instruction, Symbol

# A source line and the calls that it was inlined into. Unrolled copies of an instruction share it.
# Without debug lines, it is the instruction's site.
Statement = tuple[tuple[str, int], ...] | int

_CONFLICTS = (Kind.RACE, Kind.POSSIBLE_RACE, Kind.MISSING_SYNCWARP)
_ACCESSES = ("ld", "st", "atom", "red.", "cp.")


def one_for_each_barrier(kernel: Kernel, reports: Sequence[Report]) -> list[Report]:
    """The reports in their order, without those that another one's remedy would mend too."""
    conflicts = _conflicts(kernel, [report for report in reports if report.kind in _CONFLICTS])
    barriers: list[_Barrier] = []
    # The widest come first, since a __syncthreads() also does what a __syncwarp() would.
    for conflict in sorted(conflicts, key=lambda each: (-each.scope, not each.is_error)):
        same_lines = (each for each in barriers if conflict.lines in each.lines)
        same_gap = (each for each in barriers if each.could_separate(conflict))
        if not (barrier := next(same_lines, None) or next(same_gap, None)):
            barriers.append(barrier := _Barrier(conflict, conflict.gap))
        barrier.add(conflict)
    named = {each.first.report: each.report for each in barriers}
    racing = {end for each in barriers if each.first.scope > Scope.WARP for end in each.ends}

    def is_explained(report: Report) -> bool:
        if report.kind == Kind.UNINITIALISED_LDS:
            return _statement(kernel, report.site) in racing
        return report.kind in _CONFLICTS and report not in named

    return [named.get(report, report) for report in reports if not is_explained(report)]


@dataclass(frozen=True)
class _Conflict:
    """All the reports of one scope about one pair of statements."""

    report: Report  # The error, or else the first.
    ends: frozenset[Statement]
    lines: frozenset[object]  # The same pair, as the user reads it in a finding.
    gap: frozenset[Statement]  # The statements after which a barrier would separate the two.

    @property
    def scope(self) -> Scope:
        return self.report.scope

    @property
    def is_error(self) -> bool:
        return self.report.kind == Kind.RACE


@dataclass
class _Barrier:
    """A missing barrier, with the conflicts that it would separate."""

    first: _Conflict
    gap: frozenset[Statement]
    ends: set[Statement] = field(default_factory=set)
    lines: set[frozenset[object]] = field(default_factory=set)
    is_error: bool = False

    @property
    def report(self) -> Report:
        return replace(self.first.report, kind=Kind.RACE) if self.is_error else self.first.report

    def could_separate(self, conflict: _Conflict) -> bool:
        # Races between blocks are seldom mended by a barrier, so each pair of lines is named.
        if self.first.scope is Scope.GRID or not self.gap & conflict.gap:
            return False
        if self.gap <= conflict.gap or any(conflict.lines & lines for lines in self.lines):
            return True
        # A warp's own exchange, or a line that races with itself, may just happen to lie here.
        return conflict.scope is self.first.scope and len(conflict.ends) == len(self.first.ends) > 1

    def add(self, conflict: _Conflict) -> None:
        self.gap = self.gap & conflict.gap or self.gap
        self.ends |= conflict.ends
        self.lines.add(conflict.lines)
        self.is_error |= conflict.is_error


def _conflicts(kernel: Kernel, reports: Sequence[Report]) -> list[_Conflict]:
    if not reports:
        return []
    statements = {site: _statement(kernel, site) for each in reports for site in _sites(each)}
    flow, reported = _ControlFlow(kernel.program), set(statements.values())
    # Their unrolled copies, which may have no report of their own.
    for site, instruction in enumerate(kernel.program.instructions):
        if instruction.opcode.startswith(_ACCESSES) and _statement(kernel, site) in reported:
            statements[site] = _statement(kernel, site)
    alike: dict[tuple[Scope, frozenset[Statement]], list[Report]] = defaultdict(list)
    for report in reports:
        alike[report.scope, frozenset(statements[site] for site in _sites(report))].append(report)

    def gap(report: Report) -> set[Statement]:
        if report.site == report.other_site:  # No barrier fits inside one instruction.
            return set()
        start, end, spans = flow.path(*sorted(_sites(report)))
        passed = {statements[site] for site in statements if any(site in span for span in spans)}
        return passed - {statements[end]} | {statements[start]}

    conflicts = []
    for (_, ends), members in alike.items():
        report = next((each for each in members if each.kind == Kind.RACE), members[0])
        lines = frozenset(_line(kernel, site) for site in _sites(report))
        conflicts.append(_Conflict(report, ends, lines, frozenset().union(*map(gap, members))))
    return conflicts


class _ControlFlow:
    """Where a program's barriers and loops are, going by the order of its instructions."""

    def __init__(self, program: Program) -> None:
        sites = list(enumerate(program.instructions))
        self.barriers = [site for site, instruction in sites if _is_barrier(instruction)]
        self.loops = [
            range(program.labels[target.name], site + 1)
            for site, instruction in sites
            if instruction.opcode.startswith("bra")
            and isinstance(target := instruction.operands[0], Symbol)
            and program.labels.get(target.name, site) < site
        ]

    def path(self, first: int, second: int) -> tuple[int, int, list[range]]:
        """The start, the end and the sites of the way from one access to the other.

        If a barrier lies between them, the way without one leads back round their loop.
        """
        loops = [loop for loop in self.loops if first in loop and second in loop]
        if loops and any(first < barrier < second for barrier in self.barriers):
            loop = min(loops, key=len)
            return second, first, [range(second, loop.stop), range(loop.start, first)]
        return first, second, [range(first, second)]


def _is_barrier(instruction: Instruction) -> bool:
    name, *modifiers = instruction.opcode.split(".")
    return name in ("bar", "barrier") and "warp" not in modifiers


def _sites(report: Report) -> tuple[int, int]:
    return report.site, report.other_site


def _statement(kernel: Kernel, site: int) -> Statement:
    return tuple(kernel.frames(site)) or site


def _line(kernel: Kernel, site: int) -> object:
    file, line = kernel.source_line(site)
    return (file, line) if line else site
