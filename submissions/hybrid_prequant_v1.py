#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X
"""Quantise A inside the GEMM when it has few rows, and once beforehand when it has many.

A fused GEMM quantises A again for every column of tiles. For small M that costs less than a second
launch; above 32 rows it costs more. There a kernel of ours quantises A into buffers that are
allocated once per shape, writing the scales already shuffled, and aiter's FP4 GEMM follows.

Both GEMMs read B and its scales as the task shuffled them, so nothing derived from an input is kept
between calls. The buffers are scratch: every call writes all that it later reads.
"""

from functools import cache

import torch
import triton
import triton.language as tl
from aiter.ops.triton._triton_kernels.quant.quant import _mxfp4_quant_op
from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4_preshuffle
from aiter.ops.triton.gemm.basic.gemm_afp4wfp4 import gemm_afp4wfp4_preshuffle

from task import input_t, output_t

LARGEST_FUSED_M = 32

# BLOCK_N divides N, or aiter reads past B. Split slices are summed in float32.
TILES = {
    (4, 2880, 512): {"BLOCK_M": 16, "BLOCK_N": 64, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 4},
    (16, 2112, 7168): {"BLOCK_M": 16, "BLOCK_N": 64, "BLOCK_K": 512, "SPLIT_K": 7, "WARPS": 4},
    (32, 4096, 512): {"BLOCK_M": 16, "BLOCK_N": 64, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 4},
    (32, 2880, 512): {"BLOCK_M": 16, "BLOCK_N": 64, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 4},
    (64, 7168, 2048): {"BLOCK_M": 32, "BLOCK_N": 64, "BLOCK_K": 512, "SPLIT_K": 1, "WARPS": 4},
    (256, 3072, 1536): {"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 512, "SPLIT_K": 1, "WARPS": 4},
}
SEARCH_SPACE = {
    "BLOCK_M": [8, 16, 32, 64, 128],
    "BLOCK_N": [32, 64, 128, 256],
    "BLOCK_K": [256, 512],
    "SPLIT_K": [1, 2, 4, 7, 14],
    "WARPS": [2, 4, 8],
}
DEFAULT_TILE = {"BLOCK_M": 16, "BLOCK_N": 64, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 4}


@triton.jit
def quantise_kernel(a_ptr, codes_ptr, scales_ptr, m, k, stride_a_m, stride_a_k):
    """One program takes 32 rows by 256 values, whose scales are one block of the shuffle."""
    band, step = tl.program_id(0), tl.program_id(1)
    row = tl.arange(0, 32)[:, None]
    rows = band * 32 + row
    columns = step * 256 + tl.arange(0, 256)[None, :]
    values = tl.load(a_ptr + rows * stride_a_m + columns * stride_a_k, mask=rows < m, other=0)
    codes, scales = _mxfp4_quant_op(values.to(tl.float32), 256, 32, 32)

    pairs = step * 128 + tl.arange(0, 128)[None, :]
    tl.store(codes_ptr + rows * (k // 2) + pairs, codes, mask=rows < m)
    group = tl.arange(0, 8)[None, :]
    place = group % 4 * 64 + row % 16 * 4 + group // 4 * 2 + row // 16
    tl.store(scales_ptr + band * k + step * 256 + place, scales)


@cache
def scratch(m: int, k: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Room for A's codes, and for its scales in bands of 32 rows, up to the tallest tile."""
    codes = torch.empty((m, k // 2), dtype=torch.uint8, device=device)
    scales = torch.empty((triton.cdiv(m, 128) * 4, k), dtype=torch.uint8, device=device)
    return codes, scales


def aiter_config(tile: dict[str, int], least_block_m: int) -> dict[str, int | None]:
    """aiter requires every one of these keys."""
    return {
        "BLOCK_SIZE_M": max(tile["BLOCK_M"], least_block_m),
        "BLOCK_SIZE_N": tile["BLOCK_N"],
        "BLOCK_SIZE_K": tile["BLOCK_K"],
        "GROUP_SIZE_M": 1,
        "NUM_KSPLIT": tile["SPLIT_K"],
        "num_warps": tile["WARPS"],
        "num_stages": 2,
        "waves_per_eu": 2,
        "matrix_instr_nonkdim": 16,
        "cache_modifier": None,
    }


def custom_kernel(data: input_t) -> output_t:
    a, _, _, b_shuffled, b_scales = data
    (m, k), n = a.shape, len(b_shuffled)
    if k % 256:
        raise ValueError(f"aiter's preshuffle GEMMs need K to be a multiple of 256, got {k}")
    tile = TILES.get((m, n, k), DEFAULT_TILE)
    # Triton takes only uint8, and aiter wants a row for each band of the shuffle.
    w = b_shuffled.view(torch.uint8).view(n // 16, 8 * k)
    w_scales = b_scales.view(torch.uint8).view(-1, k)
    if m <= LARGEST_FUSED_M:
        return gemm_a16wfp4_preshuffle(a, w, w_scales, config=aiter_config(tile, 1))

    codes, scales = scratch(m, k, a.device)
    quantise_kernel[triton.cdiv(m, 32), k // 256](a, codes, scales, m, k, *a.stride())
    # Shuffled scales come in whole bands, so a tile has at least 32 rows.
    config = aiter_config(tile, 32)
    return gemm_afp4wfp4_preshuffle(codes, w, scales, w_scales, config=config, use_aot=False)
