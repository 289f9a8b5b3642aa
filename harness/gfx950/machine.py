"""The emulated MI355X: it runs launches and keeps a record of each."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from harness.core.chips import MI355X
from harness.core.errors import Unsupported
from harness.gfx950 import abi, lds
from harness.gfx950.abi import Dispatch, Extent
from harness.gfx950.isa.decode import decode
from harness.gfx950.kernel import Kernel
from harness.gfx950.launch import HazardKind, KernelFault, Launch
from harness.gfx950.memory import Memory, Region
from harness.gfx950.races import Races
from harness.gfx950.scheduler import Scheduler
from harness.gfx950.spacing import too_close
from harness.gfx950.trace import Trace
from harness.gfx950.waves import Waves

COMPUTE_UNITS = MI355X.compute_units
SIMDS_PER_UNIT = 4
WAVES_PER_SIMD = 8
_VGPRS_PER_SIMD = 512

# Enough waves to hide numpy's cost for each call, and few enough to keep a register in cache.
_BATCH_WAVES = 256


class Machine:
    def __init__(self) -> None:
        self.launches: list[Launch] = []
        self.busy_s = 0.0  # Wall time spent emulating, which says nothing of the GPU's.
        self.batches_done = 0  # While this grows, a long launch is slow and not stuck.
        # While a graph is captured: is told how to repeat each launch, and what memory it has.
        self.before_launch: Callable[[Callable[[], object], list[Region]], None] | None = None

    def launch(
        self,
        kernel: Kernel,
        arguments: bytes,
        grid: Sequence[int],
        block: Sequence[int],
        *,
        dynamic_lds: int = 0,
        memory: Iterable[Any] = (),
    ) -> Launch:
        """Run a kernel to its end, on host memory and in place.

        `arguments` are the explicit kernel arguments, packed; hidden ones are filled in. `grid`
        counts workgroups and `block` threads. `memory` is what the kernel may touch: Regions, or
        torch tensors, each of which stands for its whole storage.
        """
        _keep_freed_memory()
        started = time.perf_counter()
        dispatch = Dispatch(kernel, _extent(grid), _extent(block), dynamic_lds)
        _validate(dispatch)
        segment = abi.argument_segment(dispatch, arguments)
        given = [region_of(entry) for entry in memory]
        if self.before_launch:
            again = partial(self.launch, kernel, arguments, grid, block, dynamic_lds=dynamic_lds)
            self.before_launch(partial(again, memory=given), given)
        regions = [segment, *given, *filter(None, [kernel.image])]
        trace = Trace(kernel)
        global_memory = Memory(regions, trace.report)
        try:
            with np.errstate(all="ignore"):
                for _ in _run(dispatch, segment, global_memory, trace):
                    self.batches_done += 1
            _check_spacing(trace)
        except KernelFault as fault:
            line = trace.line
            place = f" ({line.file}:{line.number})" if line.number else ""
            raise type(fault)(f"kernel {kernel.name}{place} {fault}") from None
        except Unsupported:
            raise
        except Exception as error:
            # A fault of ours must not pass for one of the kernel's.
            cause = f"{type(error).__name__}: {error}"
            raise Unsupported(f"the emulator broke on `{trace.line.text}` ({cause})") from error
        finally:
            self.launches.append(_record(dispatch, trace, global_memory, segment))
            self.busy_s += time.perf_counter() - started
        return self.launches[-1]


def region_of(memory: Any, name: str = "a tensor") -> Region:
    if isinstance(memory, Region):
        return memory
    storage = memory.untyped_storage()
    return Region(storage.data_ptr(), storage.nbytes(), name, storage)


@cache
def _keep_freed_memory() -> None:
    """Spare a page fault for each 4 KiB of every temporary array.

    glibc hands freed memory back to the system only in blocks larger than the largest it has seen
    freed, up to 32 MiB. The block is never touched, so it costs nothing.
    """
    np.empty(31 << 20, np.uint8)


def _extent(sizes: Sequence[int]) -> Extent:
    x, y, z = (*map(int, sizes), *[1] * (3 - len(sizes)))
    return x, y, z


def _validate(dispatch: Dispatch) -> None:
    """Refuse what the HIP runtime refuses."""
    kernel, grid, block = dispatch.kernel, dispatch.grid, dispatch.block
    if min(*grid, *block) < 1 or any(g * b >= 2**32 for g, b in zip(grid, block, strict=True)):
        raise KernelFault(f"kernel {kernel.name} has an invalid grid {grid} or block {block}")
    if math.prod(block) > kernel.max_threads:
        raise KernelFault(f"kernel {kernel.name} allows {kernel.max_threads} threads, not {block}")
    if dispatch.lds_bytes > lds.CAPACITY:
        asked = f"{dispatch.lds_bytes} bytes of LDS"
        raise KernelFault(f"kernel {kernel.name} asks for {asked}; there are {lds.CAPACITY}")


def _run(dispatch: Dispatch, segment: Region, memory: Memory, trace: Trace) -> Iterable[None]:
    """One batch after another, unless a batch polls memory: it may be waiting for a later one."""
    polling: list[Scheduler] = []
    for groups in _batches(dispatch):
        shared = lds.Lds(len(groups), dispatch.lds_bytes, trace.report)
        shape = len(groups), dispatch.waves_per_group
        waves = Waves(*shape, dispatch.scratch_bytes, memory, shared, trace)
        if groups[0] == 0 and dispatch.waves_per_group > 1:
            waves.races = Races(dispatch.lds_bytes, trace.report)
        abi.initialise(waves, dispatch, segment, groups)
        if not (batch := Scheduler(waves)).run():
            polling.append(batch)
        yield
        while len(polling) * _BATCH_WAVES > COMPUTE_UNITS * SIMDS_PER_UNIT * WAVES_PER_SIMD:
            polling = [batch for batch in polling if not batch.run()]
    while polling:
        polling = [batch for batch in polling if not batch.run()]


def _check_spacing(trace: Trace) -> None:
    lines = trace.kernel.lines
    ran = zip(lines, trace.executed, strict=True)
    for writer, user, states in too_close(
        decode(line.text).timing if n else None for line, n in ran
    ):
        trace.index = user
        message = f"must come {states} wait states after `{lines[writer].text}`: add an s_nop"
        trace.report(HazardKind.MISSING_WAIT, message)


def _batches(dispatch: Dispatch) -> Iterable[range]:
    total = math.prod(dispatch.grid)
    count = -(-total * dispatch.waves_per_group // _BATCH_WAVES)
    size = -(-total // count)
    return (range(first, min(first + size, total)) for first in range(0, total, size))


def _occupancy(dispatch: Dispatch) -> int:
    metadata = dispatch.kernel.metadata
    vgprs = -(-max(metadata.get(".vgpr_count", 0), 1) // 8) * 8
    limits = [WAVES_PER_SIMD - (metadata.get(".sgpr_count", 0) > 100), _VGPRS_PER_SIMD // vgprs]
    if dispatch.lds_bytes:
        groups = lds.CAPACITY // lds.GRANULE // -(-dispatch.lds_bytes // lds.GRANULE)
        limits.append(-(-groups * dispatch.waves_per_group // SIMDS_PER_UNIT))
    return int(min(limits))


def _record(dispatch: Dispatch, trace: Trace, memory: Memory, segment: Region) -> Launch:
    kernel = dispatch.kernel
    own = {region.address for region in (segment, kernel.image) if region}
    agprs = kernel.metadata.get(".agpr_count", 0)
    ran = [index for index, count in enumerate(trace.executed) if count] or [kernel.entry]
    span = slice(ran[0], ran[-1] + 1)
    texts = (line.text for line in kernel.lines[span])
    return Launch(
        kernel=kernel.name,
        source_file=next((line.file for line in kernel.lines[kernel.entry :] if line.file), ""),
        grid=dispatch.grid,
        waves_per_group=dispatch.waves_per_group,
        wave_instructions=sum(trace.executed),
        bytes_read=trace.bytes_read,
        bytes_written=trace.bytes_written,
        vgprs=kernel.metadata.get(".vgpr_count", 0) - agprs,
        agprs=agprs,
        sgprs=kernel.metadata.get(".sgpr_count", 0),
        lds_bytes=dispatch.lds_bytes,
        spills=kernel.spills,
        code_bytes=kernel.code_bytes,
        occupancy=_occupancy(dispatch),
        read=frozenset(memory.read - own),
        written=frozenset(memory.written - own),
        hazards=tuple(trace.hazards.values()),
        assembly=kernel.assembly,
        executed=tuple(zip(texts, trace.executed[span], strict=True)),
    )
