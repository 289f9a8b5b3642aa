#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X
"""The plain route through aiter: quantise A, shuffle its scales, multiply.

This is what the board's reference does, so it is the time to beat. It costs four launches: the
quantiser, two copies inside the scale shuffle, and an assembly GEMM that aiter chooses.

The quantiser must come from `aiter.ops.triton.quant`. The one that `aiter.get_triton_quant` returns
rounds ties the other way, which puts most outputs outside the tolerance.
"""

import aiter
from aiter import dtypes
from aiter.ops.triton.quant import dynamic_mxfp4_quant
from aiter.utility.fp4_utils import e8m0_shuffle

from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    a, _, _, b_shuffled, b_scales = data
    a_codes, a_scales = dynamic_mxfp4_quant(a)
    return aiter.gemm_a4w4(
        a_codes.view(dtypes.fp4x2),
        b_shuffled,
        e8m0_shuffle(a_scales).view(dtypes.fp8_e8m0),
        b_scales,
        dtype=dtypes.bf16,
        bpreshuffle=True,
    )
