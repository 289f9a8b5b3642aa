#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X
"""One Triton kernel for gfx950 that quantises A inside its K loop and reads B as it lies.

These products are too small to keep the GPU busy, so the time goes on launches, on waiting for
memory and on fetching cold code. Hence:

- A lane quantises a whole group of 32 values, so a group's maximum needs no other lane, and
  the hardware's FP4 conversion rounds two values an instruction.
- The task's shuffles put B and its scales in the order in which the 16x16x128 scaled matrix
  instruction wants them. They go from memory to its registers; only A's codes pass through LDS.
- A step of the loop starts the loads of UNROLL blocks of K before it uses any of them.
- Where K is split, slices are kept in float32 and added by a second kernel. No workgroup waits
  for another.

M is free, N is a multiple of 64, and K a multiple of 256.
"""

import torch
import triton
import triton.language as tl

from task import input_t, output_t

# K is a multiple of SPLIT_K * UNROLL * BLOCK_K. B stays out of LDS if BLOCK_N >= 32 * WARPS.
# BYPASS_L1 reads B with the `.cg` hint. STAGES is Triton's own pipelining of the loop.
# fmt: off
TILES = {
    (4, 2880, 512): {"BLOCK_M": 4, "BLOCK_N": 128, "BLOCK_K": 512, "UNROLL": 1, "SPLIT_K": 1,
                     "WARPS": 4, "STAGES": 1, "WAVES_PER_EU": 2, "BYPASS_L1": 0},
    (16, 2112, 7168): {"BLOCK_M": 16, "BLOCK_N": 128, "BLOCK_K": 512, "UNROLL": 1, "SPLIT_K": 14,
                       "WARPS": 4, "STAGES": 1, "WAVES_PER_EU": 2, "BYPASS_L1": 1},
    (32, 4096, 512): {"BLOCK_M": 8, "BLOCK_N": 64, "BLOCK_K": 512, "UNROLL": 1, "SPLIT_K": 1,
                      "WARPS": 2, "STAGES": 1, "WAVES_PER_EU": 2, "BYPASS_L1": 1},
    (32, 2880, 512): {"BLOCK_M": 8, "BLOCK_N": 128, "BLOCK_K": 512, "UNROLL": 1, "SPLIT_K": 1,
                      "WARPS": 4, "STAGES": 1, "WAVES_PER_EU": 2, "BYPASS_L1": 0},
    (64, 7168, 2048): {"BLOCK_M": 16, "BLOCK_N": 128, "BLOCK_K": 512, "UNROLL": 4, "SPLIT_K": 1,
                       "WARPS": 4, "STAGES": 1, "WAVES_PER_EU": 2, "BYPASS_L1": 1},
    (256, 3072, 1536): {"BLOCK_M": 32, "BLOCK_N": 128, "BLOCK_K": 512, "UNROLL": 3, "SPLIT_K": 1,
                        "WARPS": 4, "STAGES": 1, "WAVES_PER_EU": 2, "BYPASS_L1": 0},
}
# fmt: on
SEARCH_SPACE = {
    "BLOCK_M": [4, 8, 16, 32, 64],
    "BLOCK_N": [32, 64, 128, 256],
    "BLOCK_K": [256, 512, 1024],
    "UNROLL": [1, 2, 3, 4],
    "SPLIT_K": [1, 2, 4, 7, 14],
    "WARPS": [1, 2, 4, 8],
    "STAGES": [1, 2],
    "WAVES_PER_EU": [1, 2, 3, 4],
    "BYPASS_L1": [0, 1],
}
DEFAULT_TILE = {
    "BLOCK_M": 16,
    "BLOCK_N": 64,
    "BLOCK_K": 256,
    "UNROLL": 1,
    "SPLIT_K": 1,
    "WARPS": 2,
    "STAGES": 1,
    "WAVES_PER_EU": 2,
    "BYPASS_L1": 0,
}
SUM_BLOCK = 256
DIES = tl.constexpr(8)
# A workgroup's waves are spread over four SIMDs. On each they share 512 registers of 256 bytes.
SIMDS, SIMD_BYTES = 4, 512 * 256

# $0-$3 are a group's codes, $4-$19 its pairs of bf16, and $20 a float whose exponent is its scale.
# A conversion divides a pair by the scale, rounds ties to even, and writes the one byte that the
# last two bits of op_sel name. The compiler adds no wait states for what is inside this text:
# - A register needs one between two such writes, so the four registers take turns.
# - The matrix unit needs two before it reads a result, hence the s_nop.
# - The matrix unit may still be using a register that is free again. So the results are tied to
#   zeros, which the compiler writes itself, after the wait that it knows about.
CONVERT = tl.constexpr(
    "".join(
        f"v_cvt_scalef32_pk_fp4_bf16 ${word}, ${4 + 4 * word + byte}, $20"
        f" op_sel:[0,0,{byte % 2},{byte // 2}]\n"
        for byte in range(4)
        for word in range(4)
    )
    + "s_nop 1"
)
CONVERT_OPERANDS = tl.constexpr("=&v," * 4 + "v," * 17 + "0,1,2,3")


@triton.jit
def _split4(x):
    """The four tensors along a last axis of length 4."""
    even, odd = x.reshape(x.shape[0], x.shape[1], 2, 2).split()
    x0, x2 = even.split()
    x1, x3 = odd.split()
    return x0, x1, x2, x3


@triton.jit
def _join4(x0, x1, x2, x3):
    """The inverse of `_split4`, with the new axis as (2, 2)."""
    return tl.join(tl.join(x0, x2), tl.join(x1, x3))


@triton.jit
def _load_a(a, rows, inside, K: tl.constexpr, BLOCK_K: tl.constexpr):
    """Four tensors (group, row, 4) of bf16 pairs. Loading by quarters keeps a group in one lane."""
    groups = tl.arange(0, BLOCK_K // 32)[:, None, None]
    offsets = rows * (K // 2) + groups * 16 + tl.arange(0, 4)
    quarters = ()
    for at in tl.static_range(4):
        quarters += (tl.load(a + (offsets + 4 * at), inside),)
    return quarters


@triton.jit
def _fenced_sixteen():
    """16, once every load above has started. Unfenced, LLVM waits for A before it loads all B."""
    return tl.inline_asm_elementwise("s_mov_b32 $0, 16", "=s", [], tl.int32, is_pure=False, pack=1)


@triton.jit
def _larger(x, y):
    """Of the two ways to treat NaN, this one folds two comparisons into one instruction."""
    return tl.maximum(x, y, tl.PropagateNan.ALL)


@triton.jit
def _quantise(quarters, sixteen):
    """Code pairs (row, k / 2) and scale bytes (row, group), from the result of `_load_a`."""
    largest = tl.zeros(quarters[0].shape, tl.float32)
    operands = ()
    for at in tl.static_range(4):
        # Read as a float32, a pair is its high value, with noise below the bits that matter.
        high = quarters[at].to(tl.float32, bitcast=True)
        low = (quarters[at] << sixteen).to(tl.float32, bitcast=True)
        largest = _larger(_larger(largest, high.abs()), low.abs())
        operands += _split4(quarters[at])
    # Without a reduction here, Triton would repeat this function in every wave.
    largest = tl.reduce(largest, 2, _larger)
    # Adding a quarter to the mantissa carries into the exponent from 1.75 up.
    exponents = (largest.to(tl.uint32, bitcast=True) + (1 << 21)) >> 23
    scales = tl.maximum(exponents, 2) - 2

    zero = tl.zeros_like(scales)
    operands += (scales << 23, zero, zero, zero, zero)
    w0, w1, w2, w3 = tl.inline_asm_elementwise(
        CONVERT, CONVERT_OPERANDS, operands, (tl.uint32,) * 4, is_pure=True, pack=1
    )
    words = _join4(w0, w1, w2, w3)
    codes = _join4(words, words >> 8, words >> 16, words >> 24).to(tl.uint8)
    # (group, row, byte) -> (row, group, byte)
    codes = codes.reshape(scales.shape[0], scales.shape[1], 16).permute(1, 0, 2)
    return codes.reshape(scales.shape[1], scales.shape[0] * 16), scales.to(tl.uint8).T


@triton.jit
def _load_b(b, K: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, HINT: tl.constexpr):
    """Code pairs (k / 2, n). Each 1024 bytes are one matrix instruction's operand, lane by lane."""
    bands = tl.arange(0, BLOCK_N // 32)[:, None, None, None]
    halves = tl.arange(0, 2)[:, None, None]
    runs = tl.arange(0, BLOCK_K // 128)[:, None]
    offsets = (bands * 2 + halves) * (K * 8) + runs * 1024 + tl.arange(0, 1024)
    codes = tl.load(b + offsets, cache_modifier=HINT)
    # (n / 16, group, n % 16, byte) -> (group, byte, n / 16, n % 16)
    codes = codes.reshape(BLOCK_N // 16, BLOCK_K // 32, 16, 16).permute(1, 3, 0, 2)
    return codes.reshape(BLOCK_K // 2, BLOCK_N)


@triton.jit
def _load_b_scales(b_scales, K: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """Scale bytes (n, group). A lane's four bytes serve four matrix instructions."""
    bands = tl.arange(0, BLOCK_N // 32)[:, None, None]
    runs = tl.arange(0, BLOCK_K // 256)[:, None]
    # Loads wider than four bytes would give a lane another lane's scales.
    offsets = tl.max_contiguous(bands * K + runs * 256 + tl.arange(0, 256), (1, 1, 4))
    scales = tl.load(b_scales + offsets)
    # (n / 32, group / 8, group % 4, n % 16, group half, n half)
    # -> (n / 32, n half, n % 16, group / 8, group half, group % 4)
    scales = scales.reshape(BLOCK_N // 32, BLOCK_K // 256, 4, 16, 2, 2).permute(0, 5, 3, 1, 4, 2)
    return scales.reshape(BLOCK_N, BLOCK_K // 32)


@triton.jit
def quantise_and_multiply(
    a,
    b,
    b_scales,
    out,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    UNROLL: tl.constexpr,
    SPLIT_K: tl.constexpr,
    STAGES: tl.constexpr,
    HINT: tl.constexpr,
    INDEX: tl.constexpr,
):
    ROW_TILES: tl.constexpr = (M + BLOCK_M - 1) // BLOCK_M
    ALL_TILES: tl.constexpr = ROW_TILES * ((N + BLOCK_N - 1) // BLOCK_N)
    tile = tl.program_id(0).to(tl.uint32)
    if ROW_TILES > 1:
        # Workgroups are dealt to the dies in turn. Tiles that share columns of B should share a
        # die's L2 cache, so each die gets a run of consecutive tiles.
        die = tile % DIES
        tile = die * (ALL_TILES // DIES) + tl.minimum(die, ALL_TILES % DIES) + tile // DIES
    first_row = (tile % ROW_TILES).to(INDEX) * BLOCK_M
    first_column = (tile // ROW_TILES).to(INDEX) * BLOCK_N
    # Below the matrix instruction's 16 rows Triton would move B through LDS, so rows are masked.
    rows = first_row + tl.arange(0, max(BLOCK_M, 16))[:, None]
    inside = rows < tl.minimum(first_row + BLOCK_M, M) if M % BLOCK_M or BLOCK_M < 16 else None
    # The last tile of a row is moved back inside. Columns done twice get the same values twice.
    if N % BLOCK_N:
        first_column = tl.minimum(first_column, N - BLOCK_N)
    part = tl.program_id(1).to(INDEX) if SPLIT_K > 1 else 0
    b += first_column * (K // 2)
    b_scales += first_column * (K // 32)

    total = tl.zeros((rows.shape[0], BLOCK_N), tl.float32)
    for step in tl.range(0, K // SPLIT_K, UNROLL * BLOCK_K, num_stages=STAGES):
        k = part * (K // SPLIT_K) + step
        a_blocks, b_blocks, quantised = (), (), ()
        for at in tl.static_range(0, UNROLL * BLOCK_K, BLOCK_K):
            a_blocks += (_load_a(a + (k + at) // 2, rows, inside, K, BLOCK_K),)
        for at in tl.static_range(0, UNROLL * BLOCK_K, BLOCK_K):
            scales = _load_b_scales(b_scales + (k + at), K, BLOCK_N, BLOCK_K)
            b_blocks += ((_load_b(b + (k + at) * 8, K, BLOCK_N, BLOCK_K, HINT), scales),)
        # Triton cannot pipeline a loop with a fence, and orders the loads itself when it does.
        sixteen = _fenced_sixteen() if STAGES == 1 else 16
        for at in tl.static_range(UNROLL):
            quantised += (_quantise(a_blocks[at], sixteen),)
        for at in tl.static_range(UNROLL):
            a_codes, a_scales = quantised[at]
            codes, scales = b_blocks[at]
            total = tl.dot_scaled(a_codes, a_scales, "e2m1", codes, scales, "e2m1", total)
    columns = first_column + tl.arange(0, BLOCK_N)
    tl.store(out + ((part * M + rows) * N + columns), total, inside)


@triton.jit
def add_slices(
    slices, out, SIZE: tl.constexpr, SPLIT_K: tl.constexpr, BLOCK: tl.constexpr, INDEX: tl.constexpr
):
    offsets = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < SIZE if SIZE % BLOCK else None
    total = tl.load(slices + offsets, inside)
    for part in tl.static_range(1, SPLIT_K):
        total += tl.load(slices + (part * SIZE + offsets), inside)
    tl.store(out + offsets, total, inside)


def choose_tile(m: int, n: int, k: int) -> dict[str, int]:
    if m < 1 or n < 1 or k < 1 or n % 64 or k % 256:
        raise ValueError(
            f"M must be at least 1, N a multiple of 64 and K a multiple of 256; got {m} x {n} x {k}"
        )
    tile = TILES.get((m, n, k), DEFAULT_TILE)
    if k % (tile["SPLIT_K"] * tile["UNROLL"] * tile["BLOCK_K"]):
        raise ValueError(f"SPLIT_K * UNROLL * BLOCK_K must divide K = {k}; got {tile}")
    if not 32 <= tile["BLOCK_N"] <= n or tile["BLOCK_K"] < 256:
        raise ValueError(f"BLOCK_N must be 32 to N = {n}, and BLOCK_K at least 256; got {tile}")
    rows, columns, depth = tile["BLOCK_M"], tile["BLOCK_N"], tile["UNROLL"] * tile["BLOCK_K"]
    held_bytes = rows * depth * 2 + columns * depth // 2 + rows * columns * 4
    if held_bytes > tile["WARPS"] * SIMD_BYTES // max(tile["WAVES_PER_EU"], tile["WARPS"] // SIMDS):
        raise ValueError(f"one step's {held_bytes} bytes do not fit in registers; got {tile}")
    return tile


def offset_type(size: int) -> tl.dtype:
    """32 bits if they can hold any offset into `size` values, even a masked row's."""
    return tl.int32 if size <= 2**30 else tl.int64


def custom_kernel(data: input_t) -> output_t:
    a, _, _, b_shuffled, b_scales = data
    (m, k), n = a.shape, len(b_shuffled)
    tile = choose_tile(m, n, k)
    split = tile["SPLIT_K"]
    index = offset_type(max(m * k, n * k, split * m * n))
    out = a.new_empty((m, n))
    slices = a.new_empty((split, m, n), dtype=torch.float32) if split > 1 else out
    grid = (triton.cdiv(m, tile["BLOCK_M"]) * triton.cdiv(n, tile["BLOCK_N"]), split)
    quantise_and_multiply[grid](
        a.contiguous().view(torch.int32),
        b_shuffled.view(torch.uint8),
        b_scales.view(torch.uint8),
        slices,
        m,
        n,
        k,
        BLOCK_M=tile["BLOCK_M"],
        BLOCK_N=tile["BLOCK_N"],
        BLOCK_K=tile["BLOCK_K"],
        UNROLL=tile["UNROLL"],
        SPLIT_K=split,
        STAGES=tile["STAGES"],
        HINT=".cg" if tile["BYPASS_L1"] else "",
        INDEX=index,
        num_warps=tile["WARPS"],
        waves_per_eu=tile["WAVES_PER_EU"],
        matrix_instr_nonkdim=16,
    )
    if split > 1:
        add_slices[(triton.cdiv(m * n, SUM_BLOCK),)](
            slices, out, m * n, split, SUM_BLOCK, index, num_warps=1
        )
    return out
