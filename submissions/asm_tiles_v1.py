#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X
"""aiter's assembly GEMM with the tile forced for each shape.

aiter has no tuned entry for four of the six benchmark shapes, and its search then takes a 192x128
tile however few rows A has. These problems are too small to fill 256 compute units, so the table
takes the tile that makes the most workgroups: the smallest.

K is never split. Only two tiles can split it, and they add their slices in bf16, which breaks the
tolerance. Tiles above 128 rows are left out of the search, as are those 512 wide: some of them
store past the end of a row unless their width divides N.
"""

import torch
from aiter import dtypes, gemm_a4w4_asm
from aiter.ops.triton.quant import dynamic_mxfp4_quant
from aiter.utility.fp4_utils import e8m0_shuffle

from task import input_t, output_t

TILES = {
    (4, 2880, 512): {"TILE_M": 32, "TILE_N": 128},
    (16, 2112, 7168): {"TILE_M": 32, "TILE_N": 128},
    (32, 4096, 512): {"TILE_M": 32, "TILE_N": 128},
    (32, 2880, 512): {"TILE_M": 32, "TILE_N": 128},
    (64, 7168, 2048): {"TILE_M": 32, "TILE_N": 128},
    (256, 3072, 1536): {"TILE_M": 32, "TILE_N": 128},
}
SEARCH_SPACE = {"TILE_M": [32, 64, 96, 128], "TILE_N": [128, 256, 384]}
DEFAULT_TILE = {"TILE_M": 64, "TILE_N": 128}


def kernel_name(tile: dict[str, int]) -> str:
    """The C++ symbol of the kernel. aiter raises for a name that it does not have."""
    stem = f"f4gemm_bf16_per1x32Fp4_BpreShuffle_{tile['TILE_M']}x{tile['TILE_N']}"
    return f"_ZN5aiter{len(stem)}{stem}E"


def custom_kernel(data: input_t) -> output_t:
    a, _, _, b_shuffled, b_scales = data
    (m, k), n = a.shape, len(b_shuffled)
    a_codes, a_scales = dynamic_mxfp4_quant(a)
    # The assembly kernels expect room for a multiple of 32 rows.
    padded = torch.empty((m + -m % 32, n), dtype=torch.bfloat16, device=a.device)
    gemm_a4w4_asm(
        a_codes.view(dtypes.fp4x2),
        b_shuffled,
        e8m0_shuffle(a_scales).view(dtypes.fp8_e8m0),
        b_scales,
        padded,
        kernel_name(TILES.get((m, n, k), DEFAULT_TILE)),
        log2_k_split=0,
    )
    return padded[:m]
