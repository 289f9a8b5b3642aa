"""What an estimate needs to know of a launch: one workgroup in full, and totals for the rest."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from harness.gfx950.arrays import Array

LINE_BYTES = 128
# Workgroups go to the dies in turn. Each die has its own L2 cache.
DIES = 8


class Space(Enum):
    GLOBAL = auto()
    SCALAR = auto()  # Global memory, through the scalar cache.
    LDS = auto()


class Access(NamedTuple):
    space: Space
    # The address of the allocation that it falls in; 0 for LDS.
    region: int
    # Axes (wave of the stretch, lane), from the region's start. -1 for a lane that takes no part.
    offsets: Array
    size: int


@dataclass
class Stretch:
    """Instructions that some waves of a workgroup ran one after another."""

    waves: tuple[int, ...]
    # Positions among the kernel's lines.
    path: list[int] = field(default_factory=list)
    # By position in `path`. Of an LDS instruction, only the first execution is kept.
    accesses: dict[int, list[Access]] = field(default_factory=dict)


class Footprint(NamedTuple):
    """The distinct lines of one allocation that a launch touched."""

    read: int
    # Summed over the dies, each of which has to fetch its own copy.
    read_by_dies: int
    written: int


@dataclass(frozen=True)
class Recording:
    # The text of each line of the kernel.
    lines: tuple[str, ...]
    # The longest-running of the workgroups that were followed, up to a limit.
    sample: tuple[Stretch, ...]
    # The sample's wave instructions, those past the limit included.
    sample_instructions: int
    # Wave instructions of each workgroup, in the order of dispatch.
    group_instructions: Array
    # By the allocation's address.
    footprints: dict[int, Footprint]
    # The address of the kernel's arguments.
    arguments: int
    # The most atomic instructions of the launch that fell on one line.
    atomics_on_a_line: int

    @property
    def followed_instructions(self) -> int:
        return sum(len(stretch.path) * len(stretch.waves) for stretch in self.sample)
