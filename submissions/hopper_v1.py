#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu H100
"""MXFP4 GEMM for the H100 in plain Triton: C = quantise(A) @ B.T. The place to start.

MXFP4 stores each group of 32 values as 32 four-bit codes and one power-of-two scale. Hopper has no
FP4 arithmetic, but a code's value times its scale is exact in bf16. So each step along K decodes a
tile of B to bf16, rounds a tile of A to the values that MXFP4 can hold, and multiplies the two.

What it leaves to gain: every block rounds its rows of A over again, and a long K is not shared out
among blocks.
"""

import torch
import triton
import triton.language as tl

from task import input_t, output_t

# A block computes BM x BN of C, in steps of BK. `harness tune hopper_v1` searches this table.
TILES = {
    (4, 2880, 512): {"BM": 16, "BN": 64, "BK": 128, "num_warps": 4},
    (16, 2112, 7168): {"BM": 16, "BN": 32, "BK": 256, "num_warps": 4},
    (32, 4096, 512): {"BM": 16, "BN": 64, "BK": 128, "num_warps": 4},
    (32, 2880, 512): {"BM": 16, "BN": 64, "BK": 128, "num_warps": 4},
    (64, 7168, 2048): {"BM": 64, "BN": 64, "BK": 128, "num_warps": 4},
    (256, 3072, 1536): {"BM": 64, "BN": 128, "BK": 128, "num_warps": 8},
}
SEARCH_SPACE = {
    "BM": [16, 32, 64],
    "BN": [16, 32, 64, 128],
    "BK": [64, 128, 256, 512],
    "num_warps": [4, 8],
}
DEFAULT_TILE = {"BM": 16, "BN": 64, "BK": 64, "num_warps": 4}


@triton.jit
def power_of_two(exponent):
    """2^(exponent - 127) as a float32. The smallest, 2^-127, is a denormal."""
    return tl.maximum(exponent << 23, 1 << 22).to(tl.float32, bitcast=True)


@triton.jit
def round_to_mxfp4(x):
    """Round (row, group, 32) float32 values to 0, 0.5, 1, 1.5, 2, 3, 4 or 6 times a scale."""
    peak = tl.max(tl.abs(x), axis=2, keep_dims=True)
    # The scale is a quarter of the peak's power of two, which rounds up from 1.75.
    exponent = tl.maximum(((peak.to(tl.int32, bitcast=True) + (1 << 21)) >> 23) - 2, 0)
    x *= power_of_two(254 - exponent)
    step = tl.where(tl.abs(x) < 2, 0.5, tl.where(tl.abs(x) < 4, 1.0, 2.0))
    # The last bit of `large` is worth one step, so adding it rounds x, with ties to even.
    large = step * (1.5 * 2**23)
    return ((x + large) - large) * power_of_two(exponent)


@triton.jit
def decode(code):
    """A code's sign, exponent and mantissa bits, put in a float16, give its value / 2^14."""
    bits = ((code & 8) << 12) | ((code & 7) << 9)
    return bits.to(tl.float16, bitcast=True).to(tl.float32) * 2**14


@triton.jit
def scale_offset(row, group, K: tl.constexpr):
    """The task pads each row's scales to a multiple of 8, and shuffles them in this order:
    (row / 32, group / 8, group % 4, row % 16, group / 4 % 2, row / 16 % 2)."""
    tile = row // 32 * tl.cdiv(K, 256) + group // 8
    return tile * 256 + group % 4 * 64 + row % 16 * 4 + group // 4 % 2 * 2 + row // 16 % 2


@triton.jit
def gemm(
    a_ptr,
    codes_ptr,
    scales_ptr,
    c_ptr,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    m = tl.program_id(0) * BM + tl.arange(0, BM)
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    # Rows past the end read the last row again, and are not stored.
    a_rows, b_rows = tl.minimum(m, M - 1)[:, None], tl.minimum(n, N - 1)[:, None]

    # The tile of C is held transposed: the tensor cores want many rows on the left, and M is small.
    sums = tl.zeros((BN, BM), tl.float32)
    for k in range(0, K, BK):
        a = tl.load(a_ptr + a_rows * K + k + tl.arange(0, BK)).to(tl.float32)
        a = round_to_mxfp4(a.reshape(BM, BK // 32, 32)).reshape(BM, BK)

        pairs = tl.load(codes_ptr + b_rows * (K // 2) + k // 2 + tl.arange(0, BK // 2))
        pairs = pairs.to(tl.uint16)  # the first code of a byte is in its low four bits
        b = tl.interleave(decode(pairs), decode(pairs >> 4))
        groups = k // 32 + tl.arange(0, BK // 32)
        exponents = tl.load(scales_ptr + scale_offset(b_rows, groups[None, :], K)).to(tl.int32)
        b = (b.reshape(BN, BK // 32, 32) * power_of_two(exponents)[:, :, None]).reshape(BN, BK)

        sums = tl.dot(b.to(tl.bfloat16), a.to(tl.bfloat16).T, sums)

    m, n = m[None, :], n[:, None]
    tl.store(c_ptr + m * N + n, sums.to(tl.bfloat16), mask=(m < M) & (n < N))


def custom_kernel(data: input_t) -> output_t:
    a, _, codes, _, scales = data
    (m, k), n = a.shape, len(codes)
    tile = TILES.get((m, n, k), DEFAULT_TILE)
    if k % tile["BK"]:
        raise ValueError(f"k must be a multiple of BK = {tile['BK']}; got {k}")
    c = torch.empty((m, n), dtype=torch.bfloat16, device=a.device)
    grid = (triton.cdiv(m, tile["BM"]), triton.cdiv(n, tile["BN"]))
    codes, scales = codes.view(torch.uint8), scales.view(torch.uint8)
    gemm[grid](a.contiguous(), codes, scales, c, m, n, k, **tile)
    return c
