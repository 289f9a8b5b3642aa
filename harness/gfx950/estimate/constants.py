"""Every constant of the model, with its source.

guide     the CDNA4 ISA guide
specs     AMD's published specifications of the MI355X
reported  published figures, taken at second hand and never tried on kernels this short
assumed   a plausible value for which no source was found
chosen    the same, and the best of a few values on the logged times
logged    a competitor's log of the board
fitted    by `python -m benchmarks.estimate_fit`, to the times that two competitors logged on
          amd-mxfp4-mm, in dgavriloff/amd-structkernel and samuelzxu/kernelsanders
"""

from typing import NamedTuple

# fmt: off
CLOCK_GHZ = 2.4                 # specs
SIMDS = 4                       # guide: to a compute unit
ISSUE_CYCLES = 4                # guide: between two instructions of one wave
SLOW_CYCLES = 8                 # chosen: transcendentals, and products of 32-bit integers
BRANCH_CYCLES = 16              # assumed
UNSEEN_CYCLES = 16              # assumed: the most for an instruction that was not followed
LDS_BANKS = 64                  # guide

L1_LINES = 256                  # specs: 32 KiB
L3_LINES = 2**21                # specs: 256 MiB
L1_BYTES_A_CYCLE = 64           # reported
FILL_CYCLES = 2                 # assumed: to move a line between L2 and L1
MISS_CYCLES = 6                 # chosen: the same from beyond L2, with few requests in flight
ATOMIC_CYCLES = 16              # assumed: for each line of an atomic instruction
ATOMIC_TURN_CYCLES = 24         # assumed: between two atomic instructions on one line
MEMORY_BYTES_A_NS = 8000        # specs
DIES_BYTES_A_NS = 12000         # assumed: from the L3 cache to all the dies

# In cycles.
SCALAR_LATENCY = 40             # assumed
LDS_LATENCY = 69                # reported
L1_LATENCY = 120                # assumed
L2_LATENCY = 400                # chosen
L3_LATENCY = 550                # assumed
MEMORY_LATENCY = 790            # reported
FLUSH_LATENCY = 1600            # assumed: writing back L2 for a fence

# Workgroups on one compute unit overlap: their times add as a norm of this order.
OVERLAP = 1.5                   # chosen
EMPTY_KERNEL_NS = 5800          # logged
RANKED_OVER_BENCHMARK = 1.03    # logged
# fmt: on


class Terms(NamedTuple):
    """What a call's time is a weighted sum of: three counts, then nanoseconds of the replay."""

    calls: float = 0
    launches: float = 0
    operators: float = 0
    operator_traffic: float = 0
    issue: float = 0
    lds: float = 0
    latency: float = 0
    transfer: float = 0
    write_back: float = 0
    scratch: float = 0


# fitted
WEIGHTS = Terms(
    calls=1490,
    launches=2520,
    operators=4660,
    operator_traffic=1.03,
    issue=1.21,
    lds=0.576,
    latency=0.99,
    transfer=0.972,
    write_back=1.22,
    scratch=0.942,
)
