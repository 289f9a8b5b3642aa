"""Kernels as NVIDIA's compilers build them for a file's real GPU, and their launches."""

from dataclasses import dataclass

from harness.core.problem import Spec


@dataclass(frozen=True)
class TargetKernel:
    name: str
    # Such as `sm_90a`.
    architecture: str
    # These three are for each thread. The stack holds the spills, and arrays indexed at run time.
    registers: int
    spill_bytes: int
    stack_bytes: int
    # For each block. A launch may ask for more.
    static_shared_bytes: int
    ptx: str


@dataclass(frozen=True)
class TargetLaunch:
    spec: Spec
    kernel: TargetKernel
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int
    # How many blocks fit on one multiprocessor at a time, and their share of its warps.
    resident_blocks: int
    occupancy: float
    # How many times one call made this very launch.
    repeats: int
