#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X
"""The baseline with one Triton kernel in place of aiter's scale shuffle.

`e8m0_shuffle` copies the scales into a table padded to 256 rows, then copies that table again to
permute it. Here one launch reads them where the quantiser left them, column by column, and writes
each byte to its final place: three launches in all instead of four.

The shuffled table is a grid of 256-byte blocks, each holding 32 rows by 8 groups. Within a block,
row r and group g lie at (g % 4) * 64 + (r % 16) * 4 + (g // 4) * 2 + r // 16.
"""

import aiter
import torch
import triton
import triton.language as tl
from aiter import dtypes
from aiter.ops.triton.quant import dynamic_mxfp4_quant

from task import input_t, output_t


@triton.jit
def shuffle_scales_kernel(scales_ptr, shuffled_ptr, m, groups, stride_row, stride_group):
    """One program fills one block. Padding gets 0, the scale that keeps it out of the product."""
    band, column = tl.program_id(0), tl.program_id(1)
    place = tl.arange(0, 256)
    row = band * 32 + place % 2 * 16 + place // 4 % 16
    group = column * 8 + place // 2 % 2 * 4 + place // 64
    real = (row < m) & (group < groups)
    scales = tl.load(scales_ptr + row * stride_row + group * stride_group, mask=real, other=0)
    tl.store(shuffled_ptr + (band * tl.num_programs(1) + column) * 256 + place, scales)


def shuffle_scales(scales: torch.Tensor) -> torch.Tensor:
    m, groups = scales.shape
    bands, columns = triton.cdiv(m, 32), triton.cdiv(groups, 8)
    # The GEMM may read up to 256 rows, but bands past the last real one reach no stored output.
    shuffled = scales.new_empty((m + -m % 256, 8 * columns))
    shuffle_scales_kernel[bands, columns](scales, shuffled, m, groups, *scales.stride())
    return shuffled


def custom_kernel(data: input_t) -> output_t:
    a, _, _, b_shuffled, b_scales = data
    a_codes, a_scales = dynamic_mxfp4_quant(a)
    return aiter.gemm_a4w4(
        a_codes.view(dtypes.fp4x2),
        b_shuffled,
        shuffle_scales(a_scales).view(dtypes.fp8_e8m0),
        b_scales,
        dtype=dtypes.bf16,
        bpreshuffle=True,
    )
