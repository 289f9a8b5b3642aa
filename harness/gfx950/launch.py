"""What one kernel launch did, as plain values."""

from dataclasses import dataclass, field
from enum import StrEnum

from harness.core.errors import Unsupported
from harness.gfx950.estimate.recording import Recording


class HazardKind(StrEnum):
    OUT_OF_BOUNDS_READ = "out-of-bounds-read"
    OUT_OF_BOUNDS_WRITE = "out-of-bounds-write"
    MISSING_WAIT = "missing-wait"
    UNINITIALISED_LDS = "uninitialised-lds"
    RACE = "race"
    POSSIBLE_RACE = "possible-race"
    MISSING_FENCE = "missing-fence"
    DEADLOCK = "deadlock"
    BUFFER_RANGE = "buffer-range"


@dataclass(frozen=True)
class Hazard:
    """Something that may go wrong on the hardware. Without debug lines, `line` is 0."""

    kind: HazardKind
    kernel: str
    file: str
    line: int
    message: str


@dataclass(frozen=True)
class Launch:
    kernel: str
    source_file: str
    grid: tuple[int, int, int]
    waves_per_group: int
    wave_instructions: int
    bytes_read: int  # Global memory, summed over lanes, as if there were no cache.
    bytes_written: int
    vgprs: int
    agprs: int
    sgprs: int
    lds_bytes: int
    spills: int
    code_bytes: int
    occupancy: int  # Waves per SIMD.
    read: frozenset[int]  # Base addresses of the storages read.
    written: frozenset[int]  # Base addresses of the storages written.
    hazards: tuple[Hazard, ...]
    assembly: str
    executed: tuple[tuple[str, int], ...]  # (instruction, waves that ran it), in program order.
    recording: Recording = field(compare=False, repr=False)  # For estimates of its time.


class KernelFault(RuntimeError):
    """The kernel did something that ends the process on the hardware, such as a trap."""


class MemoryFault(KernelFault):
    """The kernel wrote outside every allocation."""


class Deadlock(KernelFault):
    """The kernel would never end on the hardware."""


class OverBudget(Unsupported):
    """The launch needs more wave instructions than `Machine.budget` has left."""
