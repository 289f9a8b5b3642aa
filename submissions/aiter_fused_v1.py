#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X
"""aiter's fused GEMM, which quantises A inside its loop and reads B as the task shuffled it.

That is one launch, or two where K is split: slices are summed in float32, so the result is exact.
Three things must hold for the call to work at all:

- Triton knows neither FP4 nor E8M0 tensors, so B and its scales go in as uint8.
- The kernel takes N and K from B's shape, and wants a row for each band of the shuffle: 16 rows of
  codes, 32 of scales.
- BLOCK_SIZE_K is at least 256 and divides K. BLOCK_SIZE_N divides N, or the kernel reads past B.
"""

import torch
from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4_preshuffle

from task import input_t, output_t

# Each column of tiles quantises A again, so tiles are short, and wide where N allows.
TILES = {
    (4, 2880, 512): {"BLOCK_M": 4, "BLOCK_N": 64, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 4},
    (16, 2112, 7168): {"BLOCK_M": 16, "BLOCK_N": 64, "BLOCK_K": 512, "SPLIT_K": 7, "WARPS": 4},
    (32, 4096, 512): {"BLOCK_M": 8, "BLOCK_N": 64, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 4},
    (32, 2880, 512): {"BLOCK_M": 8, "BLOCK_N": 64, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 4},
    (64, 7168, 2048): {"BLOCK_M": 16, "BLOCK_N": 128, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 4},
    (256, 3072, 1536): {"BLOCK_M": 16, "BLOCK_N": 256, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 8},
}
SEARCH_SPACE = {
    "BLOCK_M": [4, 8, 16, 32],
    "BLOCK_N": [32, 64, 128, 256],
    "BLOCK_K": [256, 512],
    "SPLIT_K": [1, 2, 4, 7, 14],
    "WARPS": [2, 4, 8],
}
DEFAULT_TILE = {"BLOCK_M": 32, "BLOCK_N": 64, "BLOCK_K": 256, "SPLIT_K": 1, "WARPS": 4}


def aiter_config(tile: dict[str, int]) -> dict[str, int | None]:
    """aiter requires every one of these keys."""
    return {
        "BLOCK_SIZE_M": tile["BLOCK_M"],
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


def bands(table: torch.Tensor, rows: int) -> torch.Tensor:
    return table.view(torch.uint8).view(len(table) // rows, -1)


def custom_kernel(data: input_t) -> output_t:
    a, _, _, b_shuffled, b_scales = data
    (m, k), n = a.shape, len(b_shuffled)
    config = aiter_config(TILES.get((m, n, k), DEFAULT_TILE))
    return gemm_a16wfp4_preshuffle(a, bands(b_shuffled, 16), bands(b_scales, 32), config=config)
