"""The quantiser of `aiter.ops.triton.quant`, which the board's reference uses: ties go to even."""

# mypy: disallow-untyped-defs=False, disallow-incomplete-defs=False
import torch
import triton
import triton.language as tl
from torch import Tensor

from harness.standin.rounding import packed_codes, scale_bytes


def dynamic_mxfp4_quant(x: Tensor, scaling_mode: str = "even") -> tuple[Tensor, Tensor]:
    """Return uint8 code pairs (m, k/2), and uint8 scales (m, k/32) with strides (1, m)."""
    m, k = x.shape
    assert k // 2 % 2 == 0, f"half the row length must be even, got length {k}"
    codes = torch.empty((m, k // 2), dtype=torch.uint8, device=x.device)
    scales = torch.empty((triton.cdiv(k, 32), m), dtype=torch.uint8, device=x.device).T
    _dynamic_mxfp4_quant_kernel[triton.cdiv(m, 4), triton.cdiv(k, 256)](
        x, codes, scales, *x.stride(), *codes.stride(), *scales.stride(), m, k,
        BLOCK_SIZE_M=4, BLOCK_SIZE_N=256, NUM_ITER=1, NUM_STAGES=1, MXFP4_QUANT_BLOCK_SIZE=32,
        SCALING_MODE=0, num_warps=2,
    )  # fmt: skip
    return codes, scales


def fused_flatten_mxfp4_quant(x: Tensor) -> tuple[Tensor, Tensor]:
    m, _, _ = x.shape
    return dynamic_mxfp4_quant(x.reshape(m, -1))


@triton.jit
def _mxfp4_quant_op(x, BLOCK_SIZE_N, BLOCK_SIZE_M, MXFP4_QUANT_BLOCK_SIZE):
    groups: tl.constexpr = BLOCK_SIZE_N // MXFP4_QUANT_BLOCK_SIZE
    blocks = x.to(tl.float32).reshape(BLOCK_SIZE_M, groups, MXFP4_QUANT_BLOCK_SIZE)
    scales = scale_bytes(tl.max(tl.abs(blocks), axis=2), 1.75)
    return packed_codes(blocks, scales, False), scales.to(tl.uint8)


def _tiles_fit(args: dict[str, int]) -> bool:
    width = args["BLOCK_SIZE_N"] * args["NUM_ITER"]
    return args["M"] % args["BLOCK_SIZE_M"] == 0 and args["N"] % width == 0


@triton.heuristics({"EVEN_M_N": _tiles_fit})
@triton.jit(do_not_specialize=["M", "stride_bs_n_in"])
def _dynamic_mxfp4_quant_kernel(
    x_ptr, x_fp4_ptr, bs_ptr,
    stride_x_m_in, stride_x_n_in, stride_x_fp4_m_in, stride_x_fp4_n_in,
    stride_bs_m_in, stride_bs_n_in, M, N,
    BLOCK_SIZE_M: tl.constexpr, BLOCK_SIZE_N: tl.constexpr, NUM_ITER: tl.constexpr,
    NUM_STAGES: tl.constexpr, MXFP4_QUANT_BLOCK_SIZE: tl.constexpr, EVEN_M_N: tl.constexpr,
    SCALING_MODE: tl.constexpr,
    # Callers pass this AMD launch option, which NVIDIA's backend accepts only as a parameter.
    waves_per_eu: tl.constexpr = 0,
):  # fmt: skip
    GROUPS: tl.constexpr = BLOCK_SIZE_N // MXFP4_QUANT_BLOCK_SIZE
    rows = (tl.program_id(0) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M))[:, None]
    for step in tl.range(NUM_ITER, num_stages=1):
        tile = tl.program_id(1) * NUM_ITER + step
        columns = (tile * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N))[None, :]
        pairs = (tile * (BLOCK_SIZE_N // 2) + tl.arange(0, BLOCK_SIZE_N // 2))[None, :]
        groups = (tile * GROUPS + tl.arange(0, GROUPS))[None, :]
        x_ptrs = x_ptr + rows * stride_x_m_in + columns * stride_x_n_in
        code_ptrs = x_fp4_ptr + rows * stride_x_fp4_m_in + pairs * stride_x_fp4_n_in
        scale_ptrs = bs_ptr + rows * stride_bs_m_in + groups * stride_bs_n_in

        x = tl.load(x_ptrs, mask=(rows < M) & (columns < N), other=0).to(tl.float32)
        codes, scales = _mxfp4_quant_op(x, BLOCK_SIZE_N, BLOCK_SIZE_M, MXFP4_QUANT_BLOCK_SIZE)
        tl.store(code_ptrs, codes, mask=(rows < M) & (pairs < N // 2))
        tl.store(scale_ptrs, scales, mask=(rows < M) & (groups * MXFP4_QUANT_BLOCK_SIZE < N))
