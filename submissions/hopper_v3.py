#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu H100
"""MXFP4 GEMM for the H100, in one launch: C = quantise(A) @ B.T.

Hopper has no FP4 arithmetic, so both operands are widened on their way to the tensor cores. A block
goes along K in rounds, and its warps have three roles:

- Quantisers round A to the MXFP4 grid, without ever forming the codes, into shared memory.
- Multipliers decode B in registers, as the 16-row left operand of the matrix instruction.
- A prefetcher, where memory is the limit, asks for B at the rate that memory delivers it.

K can be split between two blocks of a cluster. The partial sums meet in shared memory, so there is
no workspace and no second kernel.

There are two kernels, and a tile names one. BF16_KERNEL widens to bf16, which holds any MXFP4 value
times its scale. INT8_KERNEL is for large M, where the arithmetic is the limit. It widens to 8-bit
integers, which take half the time and hold four neighbouring scales of a row. Where a row's scales
lie further apart, or A's groups peak at 28 or more, it computes those outputs again in bf16. If
that is all of them it takes 7 times as long as BF16_KERNEL, so set INT8 to 0 for such data.

Every scale of B is handled exactly. A must be finite and below 2^121 in magnitude.
"""

import ctypes
import functools
import hashlib
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from task import input_t, output_t

# INT8     Which kernel. 1 needs BM = 64, WARPS_K = 1, SPLIT_K = 2 and PACE = 0.
# BM, BN   A block's tile of C. It uses wgmma if BN is a multiple of 64, and mma.sync if not.
# WARPS_K  Multipliers that share the same 16 rows of B and divide each round's K among them.
# SPLIT_K  Blocks that share the same tile of C and take a slice of K each.
# PACE     Cycles from one round's prefetch to the next; 0 for no prefetcher.
TILES = {
    (4, 2880, 512): {"INT8": 0, "BM": 8, "BN": 16, "WARPS_K": 8, "SPLIT_K": 1, "PACE": 0},
    (16, 2112, 7168): {"INT8": 0, "BM": 16, "BN": 32, "WARPS_K": 4, "SPLIT_K": 2, "PACE": 700},
    (32, 4096, 512): {"INT8": 0, "BM": 16, "BN": 64, "WARPS_K": 4, "SPLIT_K": 1, "PACE": 0},
    (32, 2880, 512): {"INT8": 0, "BM": 16, "BN": 64, "WARPS_K": 4, "SPLIT_K": 1, "PACE": 0},
    (64, 7168, 2048): {"INT8": 1, "BM": 64, "BN": 128, "WARPS_K": 1, "SPLIT_K": 2, "PACE": 0},
    (256, 3072, 1536): {"INT8": 1, "BM": 64, "BN": 192, "WARPS_K": 1, "SPLIT_K": 2, "PACE": 0},
}
SEARCH_SPACE = {
    "INT8": [0, 1],
    "BM": [8, 16, 32, 64],
    "BN": [16, 32, 64, 128, 192],
    "WARPS_K": [1, 2, 4, 8],
    "SPLIT_K": [1, 2],
    "PACE": [0, 700, 900],
}
DEFAULT_TILE = {"INT8": 0, "BM": 32, "BN": 64, "WARPS_K": 2, "SPLIT_K": 1, "PACE": 0}

SHARED_LIMIT_BYTES = 227 * 1024
BARRIER_BYTES = 256

# The instructions that CUDA C++ has no plain name for. Shared memory goes by 32-bit address.
PRIMITIVES = r"""
using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;
using bf16x2 = unsigned;
#define DEVICE __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
constexpr u32 ALL_LANES = ~0u;

DEVICE bf16x2 mul(bf16x2 a, bf16x2 b) {
  bf16x2 result;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}
DEVICE bf16x2 mad(bf16x2 a, bf16x2 b, bf16x2 c) {
  bf16x2 result;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}
// The larger magnitude, with the product of the two signs.
DEVICE bf16x2 larger(bf16x2 a, bf16x2 b) {
  bf16x2 result;
  asm("max.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
  return result;
}
DEVICE bf16x2 pack(float low, float high) {
  bf16x2 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
// One half of a pair, twice. Written like this it folds into the instruction that uses it.
DEVICE bf16x2 splat(bf16x2 pair, int half) {
  if (half) asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {h, h};}" : "+r"(pair));
  else asm("{.reg .b16 l, h; mov.b32 {l, h}, %0; mov.b32 %0, {l, l};}" : "+r"(pair));
  return pair;
}
DEVICE bf16x2 lows(bf16x2 a, bf16x2 b) { return __byte_perm(a, b, 0x5410); }
DEVICE bf16x2 highs(bf16x2 a, bf16x2 b) { return __byte_perm(a, b, 0x7632); }
// The bits of a where the mask is set, and of b elsewhere.
DEVICE u32 blend(u32 a, u32 b, u32 mask) {
  asm("lop3.b32 %0, %0, %1, %2, 0xE4;" : "+r"(a) : "r"(b), "r"(mask));
  return a;
}
// Byte i is entry (nibble i) of a table of 8 bytes below 128, or 0 if the nibble's top bit is set.
DEVICE u32 look_up(uint2 table, u32 nibbles) {
  asm("prmt.b32 %0, %1, %2, %0;" : "+r"(nibbles) : "r"(table.x), "r"(table.y));
  return nibbles;
}
// word >> 16 as a dot product, which leaves the busier integer unit to `look_up`.
DEVICE u32 upper_half(u32 word) { return __dp2a_lo(word, 0x0100u, 0u); }

DEVICE u32 address(const void* shared) { return __cvta_generic_to_shared(shared); }
// Not ld.global.nc, which the assembler is free to delay until the value is first used.
DEVICE uint4 load_vector(const u8* from) {
  uint4 v;
  PTX("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
  return v;
}
DEVICE uint2 load_pair(const u8* from) {
  uint2 v;
  PTX("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(v.x), "=r"(v.y) : "l"(from));
  return v;
}
DEVICE u32 load_word(const u8* from) {
  u32 word;
  PTX("ld.global.L1::no_allocate.u32 %0, [%1];" : "=r"(word) : "l"(from));
  return word;
}
DEVICE u32 load_byte(const u8* from) {
  u32 byte;
  PTX("ld.global.u8 %0, [%1];" : "=r"(byte) : "l"(from));
  return byte;
}
DEVICE void copy_async(uint4* to, const u8* from) {
  PTX("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(address(to)), "l"(from));
}
DEVICE void commit_copies() { PTX("cp.async.commit_group;" ::); }
// Wait for all of the warp's groups of copies but the last PENDING.
template <int PENDING> DEVICE void wait_for_copies() {
  PTX("cp.async.wait_group %0;" :: "n"(PENDING));
  __syncwarp();
}
DEVICE void prefetch(const u8* from, u32 bytes) {
  PTX("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes));
}
DEVICE void store_matrices(u32 to, const bf16x2 (&x)[4]) {
  PTX("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
      :: "r"(to), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]));
}
DEVICE void load_matrices(bf16x2 (&x)[4], u32 from) {
  PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : "r"(from));
}
DEVICE void mma(float* sums, const bf16x2* top, const bf16x2* bottom, const bf16x2* right) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "r"(right[0]), "r"(right[1]));
}

DEVICE bool one_lane() {
  u32 elected;
  PTX("{.reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p;}" : "=r"(elected) :);
  return elected;
}
DEVICE void meet(u32 id, u32 warps) { PTX("bar.sync %0, %1;" :: "r"(id), "r"(warps * 32)); }
// Wait for the whole block, and return a 0 that the assembler cannot foresee. What depends on it
// stays below this point. Left free, such work can move above a load and hold it up.
DEVICE u32 meet_all() { return __syncthreads_count(false); }
struct Barrier {
  u64 state;
  DEVICE void init(u32 arrivals) {
    PTX("mbarrier.init.shared.b64 [%0], %1;" :: "r"(address(this)), "r"(arrivals));
  }
  DEVICE void arrive() { PTX("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(address(this))); }
  DEVICE void expect(u32 bytes) {
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(address(this)), "r"(bytes));
  }
  DEVICE void wait(u32 phase) {
    PTX("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}"
        :: "r"(address(this)), "r"(phase % 2));
  }
};
// Write four floats to a block of the cluster, and count their bytes on a barrier there.
DEVICE void send(float4 v, u32 rank, float4* to, Barrier* barrier) {
  PTX("{.reg .b32 to, barrier;"
      " mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 barrier, %2, %0;"
      " st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [to], {%3, %4, %5, %6}, [barrier];}"
      :: "r"(rank), "r"(address(to)), "r"(address(barrier)),
         "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w));
}
"""

# What both kernels use. It is compiled for each shape and tile, after the constants from `plan`.
COMMON = r"""
constexpr int SLICE_K = K / SPLIT_K;
constexpr int WARPS_N = BN / 16, MULTIPLIERS = WARPS_N * WARPS_K;
constexpr int FRAGMENTS = BM / 8;           // a multiplier's sums, in fragments of 16 x 8,
constexpr int OWNED = FRAGMENTS / SPLIT_K;  // and those of them that this block writes to C

// `warp` counts within a role, and `rank` within the cluster. The tile of C starts at (m0, n0).
struct Place { u32 lane, warp, rank, m0, n0; };

DEVICE Place locate() {
  u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);  // shows the compiler that it is uniform
  u32 m0 = M > BM ? blockIdx.x / SPLIT_K * BM : 0;
  return {threadIdx.x % 32, warp, blockIdx.x % SPLIT_K, m0, blockIdx.y * BN};
}

DEVICE void arrive_in_cluster() {
  if (SPLIT_K > 1) PTX("barrier.cluster.arrive.relaxed.aligned;" ::);
}
DEVICE void wait_for_cluster() {
  if (SPLIT_K > 1) PTX("barrier.cluster.wait.aligned;" ::);
}

// A group's scale is a quarter of this power of two. The exponent carries from 1.75 up.
DEVICE bf16x2 power_near(bf16x2 peaks) { return (peaks + 0x00200020) & 0x7F807F80; }

// Next to 64 v, bf16 has room for two bits of v. So (v - 64 v) + 64 v rounds it, ties to even.
// `least` is 1.5 x scale: below it the grid gets no finer.
DEVICE bf16x2 round_to_grid(bf16x2 v, bf16x2 least) {
  bf16x2 size = larger(v, least);
  return mad(size, 0x42804280, mad(size, 0xC280C280, v));
}

// The cheapest decoding of B pairs value i of a word with value i + 4. A dot product does not care
// about the order of K, so A's values are paired in the same way and nothing is moved back.
DEVICE void pair_up(bf16x2 (&x)[4], uint4 v) {
  x[0] = lows(v.x, v.z), x[1] = highs(v.x, v.z), x[2] = lows(v.y, v.w), x[3] = highs(v.y, v.w);
}

// Round 8 values a lane to the MXFP4 grid, twice over. Four neighbouring lanes share a scale.
DEVICE void quantise(bf16x2 (&x)[4], bf16x2 (&y)[4]) {
  bf16x2 peak_x = larger(larger(x[0], x[1]), larger(x[2], x[3]));
  bf16x2 peak_y = larger(larger(y[0], y[1]), larger(y[2], y[3]));
  bf16x2 peaks = larger(lows(peak_x, peak_y), highs(peak_x, peak_y));
  peaks = larger(peaks, __shfl_xor_sync(ALL_LANES, peaks, 1));
  peaks = larger(peaks, __shfl_xor_sync(ALL_LANES, peaks, 2));
  bf16x2 least = larger(mul(power_near(peaks), 0x3EC03EC0), 0x00600060);  // scale >= 2^-127
  UNROLLED(i, 4) {
    x[i] = round_to_grid(x[i], splat(least, 0));
    y[i] = round_to_grid(y[i], splat(least, 1));
  }
}

// Eight codes to four pairs (i, i + 4) of value x 2^-126 x factor. A code's low three bits go to
// bits 8 to 6 of a bf16, which makes 0.5 a denormal, and its sign goes to bit 15.
// With the `zero` of `meet_all`, all of this stays below that point.
DEVICE void decode(bf16x2 (&x)[4], u32 codes, bf16x2 factor, u32 zero = 0) {
  u32 low = blend(codes * (4 + zero), codes * (256 + zero), 0x01DC01DC);
  u32 high = blend(codes >> (6 + zero), codes, 0x01DC01DC);
  u32 placed[4] = {low << 4, low, high << 4, high};
  UNROLLED(i, 4) x[i] = mul(placed[i] & 0x81C081C0, factor);
}

// Each block brings its share of A into L2.
DEVICE void prefetch_a(const u8* a) {
  constexpr Offset BYTES = Offset(M) * K * 2, BLOCKS_M = (M + BM - 1) / BM * SPLIT_K;
  constexpr Offset SHARE = (BYTES / 256 - 1) / (BLOCKS_M * (N / BN)) * 256 + 256;
  Offset share = min((blockIdx.y * BLOCKS_M + blockIdx.x) * SHARE, BYTES - SHARE);
  if (SHARE <= 16384 && one_lane()) prefetch(a + share, SHARE);
}
"""

# Multipliers read B's codes straight into registers. If there is only one round, they quantise A as
# well. K can also be split among a block's warps.
BF16_KERNEL = r"""
constexpr int PANELS = ROUND_K / 64;           // a round is this many panels of 64 along K,
constexpr int WARP_PANELS = PANELS / WARPS_K;  // and a multiplier takes one or two of them
constexpr bool WGMMA = BN % 64 == 0;
constexpr bool RING = ROUNDS > STAGES;         // whether stages of A are used again

struct Shared {
  // Rows of 128 bytes, with the 16-byte chunks of row r at (chunk ^ r % 8): wgmma's swizzle.
  u8 a[STAGES][PANELS][BM][128];
  float4 partials[PARTIALS][WARPS_N][OWNED][32];
  Barrier filled[STAGES], drained[STAGES], delivered[WARPS_N];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// A load takes 4 rows of one panel. A warp's LOADS of a round go along the panels, then down.
struct Quantiser {
  static constexpr int BANDS = (LOADS + PANELS - 1) / PANELS;  // bands of 4 rows
  static constexpr int LEAD = ROUNDS > 1 ? 2 : 1;              // rounds in flight
  const u8* from[BANDS];
  u32 to[BANDS];
  bool present[BANDS];  // rows past the end of A are not loaded
  uint4 next[LEAD][LOADS];

  DEVICE Quantiser(Place at, Shared& shared, const u8* a) {
    u32 panel = at.warp * LOADS % PANELS, first_row = at.warp * LOADS / PANELS * 4;
    UNROLLED(i, BANDS) {
      u32 m = at.m0 + first_row + i * 4 + at.lane / 8;
      present[i] = M % BM == 0 || m < M;
      from[i] = a + (Offset(m) * K + at.rank * SLICE_K + panel * 64 + at.lane % 8 * 8) * 2;
      if (i && M % BM == 0) from[i] = from[0] + i * 4 * K * 2;  // saves registers
      // Rank 1 swaps the tile's halves, so that each block finds its own outputs first in its sums.
      u32 row = (first_row + i * 4 + at.lane % 8 / 2) ^ (at.rank * BM / 2);
      u32 chunk = at.lane % 2 * 4 + at.lane / 8;
      to[i] = address(shared.a[0][panel][row]) + (chunk ^ row % 8) * 16;
    }
    UNROLLED(slot, LEAD) fetch(slot, slot);
  }

  DEVICE void fetch(int slot, u64 round) {
    UNROLLED(i, LOADS) {
      const u8* source = from[i / PANELS] + round * ROUND_K * 2 + i % PANELS * 128;
      next[slot][i] = present[i / PANELS] ? load_vector(source) : uint4{};
    }
  }

  DEVICE void run_round(Place at, Shared& shared, int slot, u32 round) {
    bf16x2 x[LOADS][4];
    UNROLLED(i, LOADS) pair_up(x[i], next[slot][i]);
    UNROLLED(i, LOADS / 2) quantise(x[2 * i], x[2 * i + 1]);
    if (round + LEAD < ROUNDS) fetch(slot, round + LEAD);

    u32 stage = RING ? round % STAGES : round;
    if (RING && round >= STAGES) shared.drained[stage].wait(round / STAGES - 1);
    UNROLLED(i, LOADS)
      store_matrices(to[i / PANELS] + (stage * PANELS + i % PANELS) * BM * 128, x[i]);
    if (WGMMA) PTX("fence.proxy.async.shared::cta;" ::);
    __syncwarp();
    if (QUANTISERS && at.lane == 0) shared.filled[stage].arrive();
  }

  DEVICE void run(Place at, Shared& shared) {
    #pragma unroll 1
    for (u32 first = 0; first < ROUNDS; first += LEAD) UNROLLED(slot, LEAD) {
      if (ROUNDS % LEAD && first + slot == ROUNDS) break;
      run_round(at, shared, slot, first + slot);
    }
  }
};

// Lane (g, t) = (lane / 4, lane % 4) reads word t of each group of 32 codes, in rows g and g + 8.
// It reads both rows' scales for group t, and the other lanes get those by shuffle.
struct Multiplier {
  static constexpr int GROUPS = 2 * WARP_PANELS;
  u32 warp_n, warp_k, zero = 0;
  const u8 *codes, *scales;
  u32 next_codes[GROUPS][2], next_scales[2];
  float sums[FRAGMENTS * 4] = {};

  DEVICE Multiplier(Place at, const u8* b, const u8* b_scales) {
    warp_n = WARPS_K > 1 ? at.warp % WARPS_N : at.warp;
    warp_k = WARPS_K > 1 ? at.warp / WARPS_N : 0;
    Offset tile = at.n0 / 16 + warp_n;
    u32 k = at.rank * SLICE_K + warp_k * GROUPS * 32;
    // Codes go (row / 16, group, row % 16, 16 bytes).
    codes = b + (tile * K * 8 + k * 8 + at.lane * 4);
    // Scales go (row / 32, group / 8, group % 4, row % 16, group / 4 % 2, row / 16 % 2).
    scales = b_scales + (tile / 2 * K + k / 256 * 256 + k % 128 * 2 + at.lane % GROUPS * 64
                         + at.lane / 4 * 4 + k / 128 % 2 * 2 + tile % 2);
  }

  DEVICE void fetch() {
    UNROLLED(h, 2) next_scales[h] = load_byte(scales + h * 32);
    UNROLLED(j, GROUPS) UNROLLED(h, 2) next_codes[j][h] = load_word(codes + j * 256 + h * 128);
  }

  // B is not decoded any sooner: that would hold up A, which arrives first.
  DEVICE void wait_for_a() {
    zero = meet_all();
    UNROLLED(h, 2) next_scales[h] += zero;
  }

  // sums += b[group][row g or g + 8][pair] x one panel of A.
  DEVICE void multiply(Place at, bf16x2 (&b)[2][2][4], u32 panel) {
    if constexpr (WGMMA) {
      UNROLLED(i, 16) PTX("" : "+r"(b[i / 8][i / 4 % 2][i % 4]) :);  // decode before the fence
      PTX("wgmma.fence.sync.aligned;" ::);
      UNROLLED(j, 2) UNROLLED(i, 2) {
        // 128-byte swizzle, 1024 bytes from one 8 rows to the next, addresses in units of 16.
        u64 descriptor = 0x4000'0040'0000'0000 | (panel / 16 + j * 4 + i * 2);
        WGMMA_ASYNC(sums, (b[j][0] + 2 * i), (b[j][1] + 2 * i), descriptor);
      }
      PTX("wgmma.commit_group.sync.aligned;" ::);
      PTX("wgmma.wait_group.sync.aligned %0;" :: "n"(WARP_PANELS - 1));
    } else {
      UNROLLED(j, 2) UNROLLED(f, FRAGMENTS) {
        bf16x2 a[4];
        u32 row = at.lane % 8, chunk = j * 4 + at.lane / 8;
        load_matrices(a, panel + (f * 8 + row) * 128 + (chunk ^ row) * 16);
        UNROLLED(i, 2) mma(sums + f * 4, b[j][0] + 2 * i, b[j][1] + 2 * i, a + 2 * i);
      }
    }
  }

  DEVICE void run(Place at, Shared& shared) {
    u32 panels = address(shared.a[0][warp_k * WARP_PANELS]);
    if (WGMMA) panels &= 0x3FFFF;  // a descriptor has no room for the block's rank
    #pragma unroll 2  // any further, and fetching the code costs more than the loop does
    for (u32 round = 0; round < ROUNDS; ++round) {
      // One factor of 2^126 x scale does for scales up to 2. Larger ones need a second.
      u32 exponents = next_scales[0] + (next_scales[1] << 16);
      u32 capped = __vminu2(exponents, 0x00800080);
      bool large = __any_sync(ALL_LANES, exponents != capped);
      bf16x2 factors = capped * 128 + 0x3F003F00;
      bf16x2 second_factors = (exponents - capped) * 128 + 0x3F803F80;

      u32 words[GROUPS][2];
      UNROLLED(j, GROUPS) UNROLLED(h, 2) words[j][h] = next_codes[j][h];
      codes += ROUND_K * 8;
      scales += ROUND_K >= 256 ? ROUND_K : round % 2 ? 254 : 2;
      if (round + 1 < ROUNDS) fetch();

      u32 stage = RING ? round % STAGES : round;
      UNROLLED(p, WARP_PANELS) {
        bf16x2 b[2][2][4];
        UNROLLED(j, 2) {
          bf16x2 factor = __shfl_sync(ALL_LANES, factors, p * 2 + j, 4);
          UNROLLED(h, 2) decode(b[j][h], words[p * 2 + j][h], splat(factor, h), zero);
        }
        if (large) UNROLLED(j, 2) {
          bf16x2 factor = __shfl_sync(ALL_LANES, second_factors, p * 2 + j, 4);
          UNROLLED(h, 2) UNROLLED(i, 4) b[j][h][i] = mul(b[j][h][i], splat(factor, h));
        }
        if (QUANTISERS && p == 0) shared.filled[stage].wait(RING ? round / STAGES : 0);
        multiply(at, b, panels + (stage * PANELS + p) * BM * 128);
      }
      // This round's last wgmma may still be reading, so release the round before it.
      if (RING && round && at.lane == 0) shared.drained[(round - 1) % STAGES].arrive();
    }
    if (WGMMA) PTX("wgmma.wait_group.sync.aligned 0;" ::);
    UNROLLED(i, FRAGMENTS * 4) PTX("" : "+f"(sums[i]) :);  // read the sums after the wait
  }

  DEVICE float4 fragment(int f) {
    return {sums[f * 4], sums[f * 4 + 1], sums[f * 4 + 2], sums[f * 4 + 3]};
  }

  // Send the other block its half of the sums. Then add up this block's half, and write it to C.
  DEVICE void finish(Place at, Shared& shared, unsigned short* c) {
    wait_for_cluster();
    if (SPLIT_K > 1) UNROLLED(f, OWNED) {
      float4* to = &shared.partials[PARTIALS - 1 - warp_k][warp_n][f][at.lane];
      send(fragment(OWNED + f), at.rank ^ 1, to, &shared.delivered[warp_n]);
    }
    if (WARPS_K > 1) {  // The warps pool their sums, and take turns over the fragments.
      UNROLLED(f, OWNED) shared.partials[warp_k][warp_n][f][at.lane] = fragment(f);
      meet(1, MULTIPLIERS);
      if (warp_k >= OWNED) return;
    }
    if (SPLIT_K > 1) shared.delivered[warp_n].wait(0);

    bool odd = at.lane & 4;
    u32 m = at.m0 + (at.rank * OWNED + warp_k) * 8 + at.lane % 4 * 2;
    u32 n = at.n0 + warp_n * 16 + at.lane / 8 * 2 + odd * 8;
    u32* to = reinterpret_cast<u32*>(c + (Offset(m) * N + n));
    #pragma unroll
    for (int f = 0; f < OWNED; f += WARPS_K) {
      float4 sum = WARPS_K > 1 ? shared.partials[0][warp_n][f + warp_k][at.lane] : fragment(f);
      UNROLLED(i, WARPS_K * SPLIT_K - 1) {
        float4 v = shared.partials[i + (WARPS_K > 1)][warp_n][f + warp_k][at.lane];
        sum.x += v.x, sum.y += v.y, sum.z += v.z, sum.w += v.w;
      }
      // A lane holds columns g and g + 8 of two rows. One swap gives it two columns side by side.
      bf16x2 near = pack(sum.x, sum.y), far = pack(sum.z, sum.w);
      bf16x2 swapped = __shfl_xor_sync(ALL_LANES, odd ? near : far, 4);
      bf16x2 left = odd ? swapped : near, right = odd ? far : swapped;
      UNROLLED(i, 2) if (M % BM == 0 || m + f * 8 + i < M)
        to[Offset(f * 8 + i) * (N / 2)] = i ? highs(left, right) : lows(left, right);
    }
  }
};

// Asked for all at once, B's later rounds would get ahead of its early ones and of A. Asked for as
// they are used, they would leave memory idle. So they are asked for on a schedule.
DEVICE void prefetch_operands(Place at, const u8* a, const u8* b, const u8* b_scales) {
  constexpr u32 HEAD_START = 1400;  // cycles for A and the first round to get under way
  u32 start = clock();
  prefetch_a(a);
  b += Offset(at.n0 / 16) * K * 8 + at.rank * SLICE_K * 8;
  b_scales += Offset(at.n0 / 32) * K + at.rank * SLICE_K;
  #pragma unroll 1
  for (u32 k = ROUND_K, due = HEAD_START; k < SLICE_K; k += ROUND_K, due += PACE) {
    while (u32(clock()) - start < due) __nanosleep(20);
    if (one_lane()) {
      UNROLLED(i, WARPS_N) prefetch(b + Offset(i) * K * 8 + k * 8, ROUND_K * 8);
      if (k % 256 == 0)
        UNROLLED(i, (BN + 31) / 32) prefetch(b_scales + i * K + k, max(ROUND_K, 256));
    }
    __syncwarp();
  }
}

extern "C" __global__ __cluster_dims__(SPLIT_K, 1, 1) __launch_bounds__(THREADS, 1)
void gemm(const u8* a, const u8* b, const u8* b_scales, unsigned short* c) {
  extern __shared__ __align__(1024) Shared memory[];
  Shared& shared = memory[0];
  Place at = locate();
  auto expect_partials = [&] {
    if (SPLIT_K > 1 && at.warp < WARPS_N && one_lane()) {
      shared.delivered[at.warp].init(1);
      shared.delivered[at.warp].expect(WARPS_K * sizeof(shared.partials[0][0]));
      PTX("fence.mbarrier_init.release.cluster;" ::);
    }
  };
  auto end_setup = [&] {
    __syncwarp();
    arrive_in_cluster();
    if (QUANTISERS) meet(0, QUANTISERS + MULTIPLIERS);
  };

  if (QUANTISERS == 0) {
    Quantiser quantiser(at, shared, a);
    Multiplier multiplier(at, b, b_scales);
    multiplier.fetch();
    expect_partials();
    end_setup();
    quantiser.run(at, shared);
    multiplier.wait_for_a();
    multiplier.run(at, shared);
    multiplier.finish(at, shared, c);
  } else if (at.warp < QUANTISERS) {
    Quantiser quantiser(at, shared, a);
    static_assert(QUANTISERS == 0 || STAGES <= QUANTISERS, "each sets up one stage");
    if (at.warp < STAGES && one_lane()) {
      shared.filled[at.warp].init(QUANTISERS);
      if (RING) shared.drained[at.warp].init(MULTIPLIERS);
    }
    end_setup();
    quantiser.run(at, shared);
    wait_for_cluster();
  } else if (PACE == 0 || at.warp < QUANTISERS + MULTIPLIERS) {
    at.warp -= QUANTISERS;
    Multiplier multiplier(at, b, b_scales);
    expect_partials();
    end_setup();
    multiplier.fetch();  // after A's first loads, since A has further to go
    multiplier.run(at, shared);
    multiplier.finish(at, shared, c);
  } else {
    arrive_in_cluster();
    prefetch_operands(at, a, b, b_scales);
    wait_for_cluster();
  }
}
"""

# In units of half a scale, MXFP4's magnitudes are 0, 1, 2, 3, 4, 6, 8 and 12. Times 8 they still
# fit in a signed byte. So each row of A and of B gets one unit for the block's slice of K, and a
# window of four scales above it. The sums are then exact integers.
#
# A round is 128 along K, and lane (g, t) = (lane / 4, lane % 4) handles all of its group t. Both
# operands put that group's values 4 c to 4 c + 3 at bytes 16 c + 4 t of the row.
INT8_KERNEL = r"""
// With one tile along M, no two blocks read the same part of B, and memory is the limit.
constexpr bool MEMORY_BOUND = M == BM;
constexpr int LEAD = MEMORY_BOUND ? 3 : 2;  // rounds on their way from global memory

// An output is (sum x unit + offset) x B's unit. The unit is 0 if the row left its window.
struct Row { float unit, offset; };
struct __align__(16) RowPair { Row row[2]; };

struct Shared {
  // Bands of 8 rows. Each arrives as bf16, and its first half becomes int8 in wgmma's swizzle.
  uint4 a[ROUNDS][FRAGMENTS][128];
  uint4 codes[WARPS_N][ROUNDS][64];
  float4 partials[WARPS_N][OWNED][32];
  RowPair pairs[BM / 2];
  Barrier filled[ROUNDS], delivered[WARPS_N];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// Rank 1 swaps the tile's halves, so that each block finds its own outputs first in its sums.
DEVICE u32 first_row(Place at, u32 band) { return at.m0 + (band ^ at.rank * OWNED) * 8; }

// Each quantiser has one band, and lane (g, t) its row g.
struct Quantiser {
  const u8* from;

  DEVICE Quantiser(Place at, const u8* a) {
    u32 m = first_row(at, at.warp) + at.lane / 16;
    from = a + (Offset(m) * K + at.rank * SLICE_K + at.lane % 16 * 8) * 2;
  }

  // Chunk i of 16 bytes goes to (i ^ i / 8 % 4), so that reading whole groups has no bank conflict.
  DEVICE void fetch(Place at, Shared& shared, u32 round) {
    uint4* to = shared.a[round][at.warp] + (at.lane ^ at.lane / 8);
    if (round < ROUNDS) UNROLLED(i, 4) copy_async(to + i * 32, from + i * 4 * K);
    commit_copies();
    from += ROUND_K * 2;
  }

  DEVICE void run(Place at, Shared& shared) {
    UNROLLED(i, LEAD - 1) fetch(at, shared, i + 1);
    bf16x2 guess = 0, lowest = ~0u, highest = 0, to_bytes = 0;
    int total = 0;
    UNROLLED(round, ROUNDS) {
      uint4* band = shared.a[round][at.warp];
      bf16x2 x[16], peaks[4];
      wait_for_copies<LEAD - 1>();
      UNROLLED(i, 4) {
        uint4 v = band[at.lane * 4 + (i ^ at.lane / 2 % 4)];
        x[4 * i] = v.x, x[4 * i + 1] = v.y, x[4 * i + 2] = v.z, x[4 * i + 3] = v.w;
        peaks[i] = larger(larger(v.x, v.y), larger(v.z, v.w));
      }
      fetch(at, shared, round + LEAD);
      bf16x2 peak = larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
      bf16x2 power = power_near(larger(splat(peak, 0), splat(peak, 1)));
      lowest = min(lowest, power), highest = max(highest, power);
      if (round == 0) {
        // The window goes from half to four times the first round's least power: unit = guess / 16.
        guess = min(power, __shfl_xor_sync(ALL_LANES, power, 1));
        guess = min(guess, __shfl_xor_sync(ALL_LANES, guess, 2));
        to_bytes = mul(0x7F007F00 - guess, 0x00100010);  // 2^-129 / guess
      }

      // The bits of the bf16 i x 2^-133 are i, up to 256. So this leaves 128 + value / unit.
      bf16x2 least = mul(power, 0x3EC03EC0);
      UNROLLED(i, 16) x[i] = mad(round_to_grid(x[i], least), to_bytes, 0x00800080);
      UNROLLED(half, 2) {
        u32 words[4], row = at.lane % 8, chunk = half * 4 + at.lane / 8;
        UNROLLED(i, 4) {
          words[i] = __byte_perm(x[8 * half + 2 * i], x[8 * half + 2 * i + 1], 0x6420) ^ 0x80808080;
          total = __dp4a(int(words[i]), 0x01010101, total);
        }
        store_matrices(address(band + row * 8 + (chunk ^ row)), words);
      }
      PTX("fence.proxy.async.shared::cta;" ::);
      __syncwarp();
      if (at.lane == 0) shared.filled[round].arrive();
    }

    auto value = [](bf16x2 pair) { return __uint_as_float(pair << 16); };
    float unit = value(guess) / 16;
    bool fits = 0x1p-100f <= unit && unit <= 1;  // or bf16 cannot hold `to_bytes` and `least`
    fits &= 8 * unit <= value(lowest) && value(highest) <= 64 * unit;
    UNROLLED(i, 2) {
      total += __shfl_xor_sync(ALL_LANES, total, 1 << i);
      fits &= __shfl_xor_sync(ALL_LANES, fits, 1 << i);
    }
    // B's bytes are 128 too high, which the offset takes out again.
    Row& row = shared.pairs[at.warp * 4 + at.lane / 8].row[at.lane / 4 % 2];
    if (at.lane % 4 == 0) row = {fits ? unit : 0, -128 * unit * total};
    PTX("bar.arrive 1, %0;" :: "n"(32 * (QUANTISERS + MULTIPLIERS)));
  }
};

// Each multiplier has 16 rows of B, and lane (g, t) rows 2 g and 2 g + 1: neighbours in C.
struct Multiplier {
  const u8 *codes, *scales, *from;
  uint2 scale_words[ROUNDS / 2];
  u32 shifts = 0;  // each scale's place in its window: two bits a round, and 16 bits a row
  float units[2];
  bool fits;
  int sums[FRAGMENTS * 4] = {};

  DEVICE Multiplier(Place at, const u8* b, const u8* b_scales) {
    Offset tile = at.n0 / 16 + at.warp;
    codes = b + (tile * K + at.rank * SLICE_K) * 8;
    scales = b_scales + (tile / 2 * K + at.rank * SLICE_K + at.lane / 4 * 8);
    from = codes + at.lane * 16;
  }

  // Where a row's group goes, so that neither writing nor reading it has a bank conflict.
  DEVICE static u32 chunk(u32 group, u32 row) {
    return group * 16 + (row ^ (group % 2 + group / 2 * 4));
  }

  DEVICE void fetch(Place at, Shared& shared, u32 round) {
    uint4* to = shared.codes[at.warp][round];
    if (round < ROUNDS)
      UNROLLED(i, 2) copy_async(to + chunk(2 * i + at.lane / 16, at.lane % 16), from + i * 512);
    commit_copies();
    from += ROUND_K * 8;
  }

  DEVICE void fetch_scales(Place at) {
    UNROLLED(i, ROUNDS / 2) scale_words[i] = load_pair(scales + at.lane % 4 * 64 + i * 256);
  }

  // All of B's scales are at hand, so a row's window ends at its largest.
  DEVICE void place_windows(Place at, u32 zero) {
    u32 exponents[ROUNDS], highest = 0x00050005, outside = 0;  // 5 keeps the unit a normal float
    UNROLLED(r, ROUNDS) {
      u32 bytes = (r % 2 * 2 + at.warp % 2) * 0x101 + 0x400 + zero;
      exponents[r] = __byte_perm(scale_words[r / 2].x, scale_words[r / 2].y, bytes) & 0x00FF00FF;
      highest = __vmaxu2(highest, exponents[r]);
    }
    UNROLLED(i, 2) highest = __vmaxu2(highest, __shfl_xor_sync(ALL_LANES, highest, 1 << i));
    u32 lowest = highest - 0x00030003;
    UNROLLED(r, ROUNDS) {
      outside |= exponents[r] - lowest;
      shifts += (exponents[r] - lowest) << 2 * r;
    }
    fits = __all_sync(ALL_LANES, (outside & ~0x00030003) == 0);
    UNROLLED(h, 2) units[h] = __uint_as_float(((lowest >> 16 * h & 0xFF) - 1) << 23);
  }

  // Eight codes to eight bytes of 128 + value / unit.
  DEVICE static void widen(u32 (&x)[2], u32 word, uint2 magnitudes) {
    u32 negated = word ^ 0x88888888;
    UNROLLED(i, 2) {
      if (i) word = upper_half(word), negated = upper_half(negated);
      x[i] = 0x80808080 + look_up(magnitudes, word) - look_up(magnitudes, negated);
    }
  }

  DEVICE void run(Place at, Shared& shared, u32 zero) {
    UNROLLED(i, LEAD - 1) fetch(at, shared, i + 1);
    place_windows(at, zero);
    u32 bands = (address(shared.a) & 0x3FFFF) / 16;  // a descriptor has no room for the rank
    // Must be unrolled. In a loop, `b` keeps its registers, which the last wgmma is still reading.
    UNROLLED(round, ROUNDS) {
      u32 words[2][4];
      uint2 magnitudes[2];
      wait_for_copies<LEAD - 1>();
      UNROLLED(h, 2) {
        uint4 v = shared.codes[at.warp][round][chunk(at.lane % 4, at.lane / 4 * 2 + h)];
        words[h][0] = v.x, words[h][1] = v.y, words[h][2] = v.z, words[h][3] = v.w;
        u32 shift = shifts >> 16 * h & 3;
        magnitudes[h] = {0x03020100u << shift, 0x0C080604u << shift};
      }
      shifts >>= 2;
      fetch(at, shared, round + LEAD);

      u32 b[4][2][2];
      UNROLLED(j, 4) UNROLLED(h, 2) widen(b[j][h], words[h][j], magnitudes[h]);
      shared.filled[round].wait(0);
      UNROLLED(i, 16) PTX("" : "+r"(b[i / 4][i / 2 % 2][i % 2]) :);  // widen before the fence
      PTX("wgmma.fence.sync.aligned;" ::);
      UNROLLED(j, 4) {
        // 128-byte swizzle, 2048 bytes from one band to the next, addresses in units of 16.
        u64 descriptor = 0x4000'0080'0000'0000 | (bands + round * BM * 16 + j * 2);
        WGMMA_ASYNC(sums, b[j][0], b[j][1], descriptor);
      }
      PTX("wgmma.commit_group.sync.aligned;" ::);
      PTX("wgmma.wait_group.sync.aligned 1;" ::);
    }
  }

  // One fragment of the sums in bf16, from global memory, whatever the scales are.
  DEVICE float4 recompute(Place at, const u8* a, u32 f) {
    u32 g = at.lane / 4, t = at.lane % 4;
    a += (Offset(first_row(at, f) + g) * K + at.rank * SLICE_K + t * 8) * 2;
    float out[4] = {};
    #pragma unroll 1
    for (u32 i = 0; i < SLICE_K / 64; ++i) {
      u32 k = i / 4 * 256 + i % 4 * 32;  // this group, and the one 128 further on
      bf16x2 x[2][4], b[2][4];
      UNROLLED(j, 2) pair_up(x[j], load_vector(a + k * 2 + j * 256));
      quantise(x[0], x[1]);
      UNROLLED(j, 2) {
        UNROLLED(h, 2) {
          u32 exponent = (scales + i * 64 + at.warp % 2)[h * 4 + j * 2];
          u32 capped = min(exponent, 128);
          auto words = reinterpret_cast<const u32*>(codes + k * 8 + g * 32 + t * 4);
          decode(b[h], words[j * 256 + h * 4], splat(capped * 128 + 0x3F00, 0));
          UNROLLED(p, 4) b[h][p] = mul(b[h][p], splat((exponent - capped) * 128 + 0x3F80, 0));
        }
        UNROLLED(p, 2) mma(out, b[0] + 2 * p, b[1] + 2 * p, x[j] + 2 * p);
      }
    }
    return {out[0], out[1], out[2], out[3]};
  }

  // Send the other block its half of the sums. Then add up this block's half, and write it to C.
  DEVICE void finish(Place at, Shared& shared, const u8* a, unsigned short* c) {
    wait_for_cluster();
    meet(1, QUANTISERS + MULTIPLIERS);
    // Four bits for each fragment that left a window. Those are done again, over the spent codes.
    RowPair mine = shared.pairs[at.lane];
    u32 missed = __ballot_sync(ALL_LANES, !fits | mine.row[0].unit == 0 | mine.row[1].unit == 0);
    float4* redone = reinterpret_cast<float4*>(shared.codes[at.warp]) + at.lane;
    if (missed) {
      #pragma unroll 1
      for (u32 f = 0; f < FRAGMENTS; ++f)
        if (missed >> f * 4 & 15) redone[f * 32] = recompute(at, a, f);
    }
    RowPair pairs[FRAGMENTS];
    UNROLLED(f, FRAGMENTS) pairs[f] = shared.pairs[f * 4 + at.lane % 4];
    PTX("wgmma.wait_group.sync.aligned 0;" ::);
    UNROLLED(i, FRAGMENTS * 4) PTX("" : "+r"(sums[i]) :);  // read the sums after the wait

    auto fragment = [&](int f) {
      float x[4];
      UNROLLED(i, 4) {
        Row row = pairs[f].row[i % 2];
        x[i] = fmaf(sums[f * 4 + i], row.unit, row.offset) * units[i / 2];
      }
      float4 sum = {x[0], x[1], x[2], x[3]};
      if (missed >> f * 4 & 15) sum = redone[f * 32];
      return sum;
    };
    auto& partials = shared.partials[at.warp];
    float4 theirs[OWNED], own[OWNED];
    UNROLLED(f, OWNED) theirs[f] = fragment(OWNED + f);
    UNROLLED(f, OWNED)
      send(theirs[f], at.rank ^ 1, &partials[f][at.lane], &shared.delivered[at.warp]);
    UNROLLED(f, OWNED) own[f] = fragment(f);
    u32 m = first_row(at, 0) + at.lane % 4 * 2, n = at.n0 + at.warp * 16 + at.lane / 4 * 2;
    u32* to = reinterpret_cast<u32*>(c + (Offset(m) * N + n));
    shared.delivered[at.warp].wait(0);
    UNROLLED(f, OWNED) {
      float4 other = partials[f][at.lane];
      to[Offset(f * 8) * (N / 2)] = pack(own[f].x + other.x, own[f].z + other.z);
      to[Offset(f * 8 + 1) * (N / 2)] = pack(own[f].y + other.y, own[f].w + other.w);
    }
  }
};

// No round can start without all of its rows' scales, so they are asked for first, a line a thread.
DEVICE void prefetch_scales(const u8* b_scales) {
  constexpr u32 LINES = BN * SLICE_K / 32 / 128;
  const u8* first = b_scales + Offset(blockIdx.y * SPLIT_K + blockIdx.x) * LINES * 128;
  if (threadIdx.x < LINES) PTX("prefetch.global.L2 [%0];" :: "l"(first + threadIdx.x * 128));
}

extern "C" __global__ __cluster_dims__(SPLIT_K, 1, 1) __launch_bounds__(THREADS, 1)
void gemm(const u8* a, const u8* b, const u8* b_scales, unsigned short* c) {
  extern __shared__ __align__(1024) Shared memory[];
  Shared& shared = memory[0];
  if (MEMORY_BOUND) prefetch_scales(b_scales);
  Place at = locate();
  bool multiplies = at.warp < MULTIPLIERS, quantises = !multiplies;
  if (quantises) at.warp -= MULTIPLIERS;
  // Or all blocks would wait on memory for the same lines of A in each round.
  if (MEMORY_BOUND && quantises && at.warp == 0) prefetch_a(a);
  Quantiser quantiser(at, a);
  Multiplier multiplier(at, b, b_scales);

  // Setting up a barrier after a load delays the block, so it comes first.
  if (multiplies && one_lane()) {
    UNROLLED(i, (ROUNDS - 1) / WARPS_N + 1)
      if (i * WARPS_N + at.warp < ROUNDS) shared.filled[i * WARPS_N + at.warp].init(QUANTISERS);
    shared.delivered[at.warp].init(1);
    shared.delivered[at.warp].expect(sizeof(shared.partials[0]));
    PTX("fence.mbarrier_init.release.cluster;" ::);
  }
  __syncwarp();
  arrive_in_cluster();
  if (quantises) quantiser.fetch(at, shared, 0);
  if (multiplies) multiplier.fetch_scales(at), multiplier.fetch(at, shared, 0);
  // Every warp asks for the first round before any asks for the second.
  u32 zero = meet_all();

  if (quantises) {
    quantiser.run(at, shared);
    wait_for_cluster();
  } else {
    multiplier.run(at, shared, zero);
    multiplier.finish(at, shared, a, c);
  }
}
"""


def plan(m: int, n: int, k: int, tile: dict[str, int]) -> dict[str, int]:
    """Return the kernel's constants, or raise ValueError if the tile cannot serve this shape."""
    bm, bn, warps_k, split_k = tile["BM"], tile["BN"], tile["WARPS_K"], tile["SPLIT_K"]
    round_k = min(128 * warps_k, 512)
    rounds = k // (split_k * round_k)
    quantisers = 8 if rounds > 1 else 0
    multipliers = bn // 16 * warps_k
    warps = quantisers + multipliers + bool(tile["PACE"])
    loads = bm * round_k / 256 / (quantisers or multipliers)
    needs = {
        "BN to divide n": n % bn == 0,
        "slices of K in whole rounds and 256s": k % (split_k * max(round_k, 256)) == 0,
        "one or two blocks, with 8 rows of A each": split_k in (1, 2) and bm >= 8 * split_k,
        "at most 24 warps": warps <= 24,
        "2, 4 or 8 loads of A per warp and round": loads in (2, 4, 8),
        "a second round to prefetch": rounds > 1 or not tile["PACE"],
    }

    # With one multiplier along K, a block's own partial sums stay in registers.
    partials = warps_k * split_k if warps_k > 1 else 1
    stage_bytes = bm * round_k * 2
    other_bytes = partials * bn * bm // split_k * 4 + BARRIER_BYTES
    if tile["INT8"]:
        stage_bytes += bn * round_k // 2  # B's codes
        other_bytes += bm * 8  # a unit and an offset for each row of A
        needs["BM = 64, WARPS_K = 1 and SPLIT_K = 2"] = (bm, warps_k, split_k) == (64, 1, 2)
        needs["PACE = 0"] = not tile["PACE"]
        needs["whole tiles of wgmma"] = m % bm == 0 and bn % 64 == 0
        needs["4 to 8 rounds"] = 4 <= rounds <= 8
    stages = min(rounds, 8, (SHARED_LIMIT_BYTES - other_bytes) // stage_bytes)
    needs["more shared memory"] = stages >= (rounds if tile["INT8"] else min(rounds, 2))

    for need, met in needs.items():
        if not met:
            raise ValueError(f"{m}x{n}x{k} cannot use the tile {tile}: it needs {need}")
    return tile | {
        "M": m,
        "N": n,
        "K": k,
        "ROUND_K": round_k,
        "ROUNDS": rounds,
        "STAGES": stages,
        "QUANTISERS": quantisers,
        "LOADS": int(loads),
        "PARTIALS": partials,
        "THREADS": 32 * warps,
        "SHARED_BYTES": stages * stage_bytes + other_bytes,
    }


def write_source(constants: dict[str, int]) -> str:
    m, n, k, bm = (constants[name] for name in ("M", "N", "K", "BM"))
    if constants["INT8"]:
        kernel, types, flags, register = INT8_KERNEL, "k32.s32.u8.s8", "1", "r"
    else:
        kernel, types, flags, register = BF16_KERNEL, "k16.f32.bf16.bf16", "1, 1, 1, 0", "f"
    # wgmma names each of its accumulators, so its text depends on the tile.
    *sums, a0, a1, a2, a3, descriptor = (f"%{i}" for i in range(bm // 2 + 5))
    text = (
        f"wgmma.mma_async.sync.aligned.m64n{bm}{types}"
        f" {{{', '.join(sums)}}}, {{{a0}, {a1}, {a2}, {a3}}}, {descriptor}, {flags};"
    )
    outputs = ", ".join(f'"+{register}"(sums[{i}])' for i in range(len(sums)))
    inputs = '"r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "l"(right)'
    lines = [
        PRIMITIVES,
        f'#define WGMMA_ASYNC(sums, top, bottom, right) PTX("{text}" : {outputs} : {inputs})',
        *(f"constexpr int {name} = {value};" for name, value in constants.items()),
        f"using Offset = {'u32' if max(m * k, n * k, m * n) < 2**29 else 'u64'};",
        COMMON,
        kernel,
    ]
    return "\n".join(lines)


def checked(results: tuple[Any, ...]) -> Any:
    """Unpack the (status, value) that a call to the driver or NVRTC returns."""
    status, *values = results
    if status:
        raise RuntimeError(f"CUDA call failed with {status.name}")
    return values[0] if values else None


def compile_cubin(source: str) -> bytes:
    """Compile with NVRTC, through a cache on disk that several processes may share."""
    from cuda.bindings import nvrtc

    key = hashlib.sha256(f"{nvrtc.nvrtcVersion()[1:]}{source}".encode()).hexdigest()
    path = Path(os.environ.get("HARNESS_CACHE", Path.home() / ".cache"), "hopper", f"{key}.cubin")
    if not path.exists():
        program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"gemm.cu", 0, [], []))
        # A tile that spills registers is never the best one, so it fails here.
        options = [b"--gpu-architecture=sm_90a", b"-Xptxas=-warn-spills", b"-Xptxas=-Werror"]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(f"the kernel does not compile: {log[:-1].decode()}")
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        checked(nvrtc.nvrtcDestroyProgram(program))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(cubin)
        partial.replace(path)
    return path.read_bytes()


@functools.cache
def build(m: int, n: int, k: int, **tile: int) -> Callable[..., None]:
    """Return a function that launches this shape's kernel on the default queue."""
    constants = plan(m, n, k, tile)
    from cuda.bindings import driver  # comes with torch's CUDA builds, and only with those

    module = checked(driver.cuModuleLoadData(compile_cubin(write_source(constants))))
    kernel = checked(driver.cuModuleGetFunction(module, b"gemm"))
    shared_bytes = constants["SHARED_BYTES"]
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(kernel, limit, shared_bytes))
    grid = (tile["SPLIT_K"] * math.ceil(m / tile["BM"]), n // tile["BN"], 1)
    block = (constants["THREADS"], 1, 1)

    def launch(*tensors: torch.Tensor) -> None:
        arguments = tuple(t.data_ptr() for t in tensors), (ctypes.c_void_p,) * len(tensors)
        checked(driver.cuLaunchKernel(kernel, *grid, *block, shared_bytes, 0, arguments, 0))

    return launch


def custom_kernel(data: input_t) -> output_t:
    a, _, _, b_shuffled, b_scales = data
    (m, k), n = a.shape, len(b_shuffled)
    if min(m, n, k) == 0 or n % 64 or k % 256:
        raise ValueError(
            f"m must be positive, n a multiple of 64 and k a multiple of 256; got {m}x{n}x{k}"
        )
    if a.dtype != torch.bfloat16 or b_shuffled.shape[1] != k // 2:
        raise ValueError(
            f"A must be bf16, and B must have k / 2 = {k // 2} bytes a row; "
            f"got {a.dtype} and {b_shuffled.shape[1]}"
        )
    launch = build(m, n, k, **TILES.get((m, n, k), DEFAULT_TILE))
    c = torch.empty((m, n), dtype=torch.bfloat16, device=a.device)
    launch(a.contiguous(), b_shuffled, b_scales, c)
    return c
