"""One run of a compiled kernel by the C runtime, and what it leaves behind."""

import ctypes
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_char, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from enum import IntEnum

from harness.machine.memory import Array, Region
from harness.ptx.module import Extent

NO_BUDGET = 2**64 - 1
NO_SITE = 2**32 - 1


class Outcome(IntEnum):
    """How a launch ends. native/runtime.h has the same list."""

    FINISHED = 0
    FAULTED = 1
    UNSUPPORTED = 2
    OVER_BUDGET = 3
    OUT_OF_MEMORY = 4


class Scope(IntEnum):
    """For two unordered accesses, the smallest group with both threads. As in native/runtime.h."""

    NONE = 0
    WARP = 1
    BLOCK = 2
    CLUSTER = 3
    GRID = 4


def _fields(c_type: type, names: str) -> list[tuple[str, type]]:
    return [(name, c_type) for name in names.split()]


class _Region(ctypes.Structure):
    _fields_ = [
        *_fields(c_uint64, "address size"),
        *_fields(c_uint32, "read written"),
        *_fields(c_void_p, "before written_bytes writes"),
        ("has_cells", c_uint32),
    ]


class _Report(ctypes.Structure):
    _fields_ = [
        *[("kind", c_char * 24), ("text", c_char * 400)],
        *_fields(c_uint32, "site other_site scope"),
        *_fields(c_uint32 * 3, "thread block"),
    ]


class Run(ctypes.Structure):
    """`struct Run` of native/ptx.h, which describes the fields."""

    _fields_ = [
        *_fields(c_void_p, "program parameters symbols"),
        ("site_flags", ctypes.c_char_p),
        ("regions", POINTER(_Region)),
        ("heartbeat", c_void_p),
        *_fields(c_uint64, "grid_workspace budget sample_budget seed resident_clusters"),
        *_fields(c_uint32 * 3, "grid block cluster"),
        *_fields(c_uint32, "parameter_bytes region_count shared_bytes dynamic_shared_bytes"),
        *_fields(c_uint32, "multiprocessors workers thorough polls interleaved"),
        *_fields(c_uint32, "stays_thorough reversed shared_fill absent_value shared_start"),
        *_fields(c_uint32, "outcome report_count"),
        *_fields(c_uint64, "work clusters_run printed_bytes"),
        ("printed", c_void_p),
        ("reports", POINTER(_Report)),
        ("failure", _Report),
        *_fields(c_void_p, "schedule order"),
        *_fields(c_uint64, "shared_accesses first_writes"),
        ("tracks_writes", c_uint32),
    ]


@dataclass(frozen=True)
class Report:
    """What the runtime says of a thread at an instruction."""

    kind: str
    text: str
    site: int
    other_site: int
    scope: Scope
    thread: Extent
    block: Extent


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    failure: Report
    reports: list[Report]
    work: int  # In thread instructions.
    clusters_run: int
    printed: str
    read: list[Region]
    written: list[Region]
    before: dict[
        Region, Array
    ]  # What the written regions held, if that may be needed for a replay.
    written_bytes: dict[int, Array]


def outermost(regions: Iterable[Region]) -> list[Region]:
    """The regions sorted by address, without those that are empty or lie inside another."""
    kept: list[Region] = []
    for region in sorted(regions, key=lambda region: (region.address, -region.size)):
        if region.size and (not kept or region.end > kept[-1].end):
            kept.append(region)
    return kept


def execute(library: ctypes.CDLL, settings: Run, regions: Sequence[Region]) -> Result:
    """Run a launch. `regions` must come from `outermost`. `settings` is not changed."""
    run = Run.from_buffer_copy(settings)
    states = (_Region * len(regions))(*(_Region(region.address, region.size) for region in regions))
    run.regions, run.region_count = states, len(regions)
    library.ptx_launch(ctypes.byref(run))
    try:
        pairs = list(zip(regions, states, strict=True))
        is_sample = run.tracks_writes and run.outcome == Outcome.FINISHED
        return Result(
            outcome=Outcome(run.outcome),
            failure=_report(run.failure),
            reports=[_report(run.reports[index]) for index in range(run.report_count)],
            work=run.work,
            clusters_run=run.clusters_run,
            printed=ctypes.string_at(run.printed or 0, run.printed_bytes).decode(errors="replace"),
            read=[region for region, state in pairs if state.read],
            written=[region for region, state in pairs if state.written],
            before={
                region: Region(state.before, region.size).view().copy()
                for region, state in pairs
                if state.before and run.report_count
            },
            written_bytes={
                region.address: Region(state.written_bytes, region.size).view().astype(bool)
                for region, state in pairs
                if state.written_bytes and is_sample
            },
        )
    finally:
        library.ptx_free_results(ctypes.byref(run))


def _report(report: _Report) -> Report:
    kind, text = report.kind.decode(), report.text.decode(errors="replace")
    thread, block = tuple(report.thread), tuple(report.block)
    return Report(kind, text, report.site, report.other_site, Scope(report.scope), thread, block)
