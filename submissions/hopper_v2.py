#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu H100
"""MXFP4 GEMM for the H100, in one launch: C = quantise(A) @ B.T.

Hopper has no FP4 arithmetic, but an MXFP4 value times its scale is exact in bf16. So both operands
become bf16 on their way to the tensor cores, which accumulate in float32. A block goes along K in
rounds, and its warps have three roles:

- Quantisers round A to the MXFP4 grid, without ever forming the codes, into shared memory.
- Multipliers read B's shuffled codes straight into registers, and decode them there as the 16-row
  left operand of the matrix instruction. If there is only one round, they quantise A as well.
- A prefetcher, where memory is the limit, asks for B at the rate that memory delivers it.

The cheapest decoding pairs value i of a 32-bit word with value i + 4. A dot product does not care
about the order of K, so the quantisers pair A's values in the same way and nothing is moved back.

K can be split among a block's warps and between two blocks of a cluster. The partial sums meet in
shared memory, so there is no workspace and no second kernel.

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

# BM, BN   A block's tile of C. It uses wgmma if BN is a multiple of 64, and mma.sync if not.
# WARPS_K  Multipliers that share the same 16 rows of B and divide each round's K among them.
# SPLIT_K  Blocks that share the same tile of C and take a slice of K each.
# PACE     Cycles from one round's prefetch to the next; 0 for no prefetcher.
TILES = {
    (4, 2880, 512): {"BM": 8, "BN": 16, "WARPS_K": 8, "SPLIT_K": 1, "PACE": 0},
    (16, 2112, 7168): {"BM": 16, "BN": 32, "WARPS_K": 4, "SPLIT_K": 2, "PACE": 900},
    (32, 4096, 512): {"BM": 16, "BN": 64, "WARPS_K": 4, "SPLIT_K": 1, "PACE": 0},
    (32, 2880, 512): {"BM": 16, "BN": 64, "WARPS_K": 4, "SPLIT_K": 1, "PACE": 0},
    (64, 7168, 2048): {"BM": 64, "BN": 128, "WARPS_K": 1, "SPLIT_K": 2, "PACE": 900},
    (256, 3072, 1536): {"BM": 64, "BN": 192, "WARPS_K": 1, "SPLIT_K": 2, "PACE": 0},
}
SEARCH_SPACE = {
    "BM": [8, 16, 32, 64],
    "BN": [16, 32, 64, 128, 192],
    "WARPS_K": [1, 2, 4, 8],
    "SPLIT_K": [1, 2],
    "PACE": [0, 900],
}
DEFAULT_TILE = {"BM": 32, "BN": 64, "WARPS_K": 2, "SPLIT_K": 1, "PACE": 0}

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

// Not ld.global.nc, which the assembler is free to delay until the value is first used.
DEVICE uint4 load_vector(const u8* from) {
  uint4 v;
  PTX("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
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

DEVICE u32 address(const void* shared) { return __cvta_generic_to_shared(shared); }
DEVICE bool one_lane() {
  u32 elected;
  PTX("{.reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p;}" : "=r"(elected) :);
  return elected;
}
DEVICE void meet(u32 id, u32 warps) { PTX("bar.sync %0, %1;" :: "r"(id), "r"(warps * 32)); }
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

# Compiled once for each shape and tile, after the constants from `plan`.
KERNEL = r"""
constexpr int SLICE_K = K / SPLIT_K;
constexpr int WARPS_N = BN / 16, MULTIPLIERS = WARPS_N * WARPS_K;
constexpr int PANELS = ROUND_K / 64;           // a round is this many panels of 64 along K,
constexpr int WARP_PANELS = PANELS / WARPS_K;  // and a multiplier takes one or two of them
constexpr int FRAGMENTS = BM / 8;              // a multiplier's sums, in fragments of 16 x 8,
constexpr int OWNED = FRAGMENTS / SPLIT_K;     // and those of them that this block writes to C
constexpr bool WGMMA = BN % 64 == 0;
constexpr bool RING = ROUNDS > STAGES;         // whether stages of A are used again

struct Shared {
  // Rows of 128 bytes, with the 16-byte chunks of row r at (chunk ^ r % 8): wgmma's swizzle.
  u8 a[STAGES][PANELS][BM][128];
  float4 partials[PARTIALS][WARPS_N][OWNED][32];
  Barrier filled[STAGES], drained[STAGES], delivered[WARPS_N];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// `warp` counts within a role, and `rank` within the cluster. The tile of C starts at (m0, n0).
struct Place { u32 lane, warp, rank, m0, n0; };

DEVICE void arrive_in_cluster() {
  if (SPLIT_K > 1) PTX("barrier.cluster.arrive.relaxed.aligned;" ::);
}
DEVICE void wait_for_cluster() {
  if (SPLIT_K > 1) PTX("barrier.cluster.wait.aligned;" ::);
}

// Round 8 values a lane to the MXFP4 grid, twice over. Four neighbouring lanes share a scale.
DEVICE void quantise(bf16x2 (&x)[4], bf16x2 (&y)[4]) {
  bf16x2 peak_x = larger(larger(x[0], x[1]), larger(x[2], x[3]));
  bf16x2 peak_y = larger(larger(y[0], y[1]), larger(y[2], y[3]));
  bf16x2 peaks = larger(lows(peak_x, peak_y), highs(peak_x, peak_y));
  peaks = larger(peaks, __shfl_xor_sync(ALL_LANES, peaks, 1));
  peaks = larger(peaks, __shfl_xor_sync(ALL_LANES, peaks, 2));
  // The exponent carries from 1.75 up, and the scale is a quarter of that power, at least 2^-127.
  // `least` is 1.5 x scale: below it the grid gets no finer.
  bf16x2 powers = (peaks + 0x00200020) & 0x7F807F80;
  bf16x2 least = larger(mul(powers, 0x3EC03EC0), 0x00600060);
  // Next to 64 v, bf16 has room for two bits of v. So (v - 64 v) + 64 v rounds it, ties to even.
  auto round = [](bf16x2 v, bf16x2 least) {
    bf16x2 size = larger(v, least);
    return mad(size, 0x42804280, mad(size, 0xC280C280, v));
  };
  UNROLLED(i, 4) x[i] = round(x[i], splat(least, 0)), y[i] = round(y[i], splat(least, 1));
}

// Eight codes to four pairs (i, i + 4) of value x 2^-126 x factor. A code's low three bits go to
// bits 8 to 6 of a bf16, which makes 0.5 a denormal, and its sign goes to bit 15.
DEVICE void decode(bf16x2 (&x)[4], u32 codes, bf16x2 factor) {
  u32 low = blend(codes << 2, codes << 8, 0x01DC01DC), high = blend(codes >> 6, codes, 0x01DC01DC);
  u32 placed[4] = {low << 4, low, high << 4, high};
  UNROLLED(i, 4) x[i] = mul(placed[i] & 0x81C081C0, factor);
}

// A load takes 4 rows of one panel. A warp's LOADS of a round go along the panels, then down.
struct Quantiser {
  static constexpr int BANDS = (LOADS + PANELS - 1) / PANELS;  // bands of 4 rows
  static constexpr int LEAD = ROUNDS > 1 ? 2 : 1;              // rounds in flight
  const u8* from[BANDS];
  u32 to[BANDS];
  uint4 next[LEAD][LOADS];

  DEVICE Quantiser(Place at, Shared& shared, const u8* a) {
    u32 panel = at.warp * LOADS % PANELS, first_row = at.warp * LOADS / PANELS * 4;
    UNROLLED(i, BANDS) {
      u32 m = at.m0 + first_row + i * 4 + at.lane / 8;
      if (M % BM) m = min(m, M - 1);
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
    UNROLLED(i, LOADS)
      next[slot][i] = load_vector(from[i / PANELS] + round * ROUND_K * 2 + i % PANELS * 128);
  }

  DEVICE void run_round(Place at, Shared& shared, int slot, u32 round) {
    bf16x2 x[LOADS][4];
    UNROLLED(i, LOADS) {
      uint4 v = next[slot][i];
      x[i][0] = lows(v.x, v.z), x[i][1] = highs(v.x, v.z);
      x[i][2] = lows(v.y, v.w), x[i][3] = highs(v.y, v.w);
    }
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
  u32 warp_n, warp_k;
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

  // Wait for the whole block. Making B depend on the result, always 0, stops the assembler from
  // decoding it any sooner: that would hold up A, which arrives first.
  DEVICE void wait_for_a() {
    u32 zero = __syncthreads_count(false);
    UNROLLED(j, GROUPS) UNROLLED(h, 2) next_codes[j][h] += zero;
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
          UNROLLED(h, 2) decode(b[j][h], words[p * 2 + j][h], splat(factor, h));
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
  constexpr u32 HEAD_START = 1700;  // cycles for A and the first round to get under way
  u32 start = clock();
  // Each block brings in its share of A.
  constexpr Offset BYTES = Offset(M) * K * 2, BLOCKS_M = (M + BM - 1) / BM * SPLIT_K;
  constexpr Offset SHARE = (BYTES / 256 - 1) / (BLOCKS_M * (N / BN)) * 256 + 256;
  Offset share = min((blockIdx.y * BLOCKS_M + blockIdx.x) * SHARE, BYTES - SHARE);
  if (SHARE <= 16384 && one_lane()) prefetch(a + share, SHARE);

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
  u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);  // shows the compiler that it is uniform
  Place at = {threadIdx.x % 32, warp, blockIdx.x % SPLIT_K,
              M > BM ? blockIdx.x / SPLIT_K * BM : 0, blockIdx.y * BN};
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
  } else if (warp < QUANTISERS) {
    Quantiser quantiser(at, shared, a);
    static_assert(QUANTISERS == 0 || STAGES <= QUANTISERS, "each sets up one stage");
    if (warp < STAGES && one_lane()) {
      shared.filled[warp].init(QUANTISERS);
      if (RING) shared.drained[warp].init(MULTIPLIERS);
    }
    end_setup();
    quantiser.run(at, shared);
    wait_for_cluster();
  } else if (PACE == 0 || warp < QUANTISERS + MULTIPLIERS) {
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


def plan(m: int, n: int, k: int, tile: dict[str, int]) -> dict[str, int]:
    """Return the kernel's constants, or raise ValueError if the tile cannot serve this shape."""
    bm, bn, warps_k, split_k = tile["BM"], tile["BN"], tile["WARPS_K"], tile["SPLIT_K"]
    round_k = min(128 * warps_k, 512)
    rounds = k // (split_k * round_k)
    quantisers = 8 if rounds > 1 else 0
    multipliers = bn // 16 * warps_k
    warps = quantisers + multipliers + bool(tile["PACE"])
    loads = bm * round_k / 256 / (quantisers or multipliers)

    # With one multiplier along K, a block's own partial sums stay in registers.
    partials = warps_k * split_k if warps_k > 1 else 1
    stage_bytes = bm * round_k * 2
    other_bytes = partials * bn * bm // split_k * 4 + BARRIER_BYTES
    stages = min(rounds, 8, (SHARED_LIMIT_BYTES - other_bytes) // stage_bytes)

    needs = {
        "BN to divide n": n % bn == 0,
        "slices of K in whole rounds and 256s": k % (split_k * max(round_k, 256)) == 0,
        "one or two blocks, with 8 rows of A each": split_k in (1, 2) and bm >= 8 * split_k,
        "at most 24 warps": warps <= 24,
        "2, 4 or 8 loads of A per warp and round": loads in (2, 4, 8),
        "a second round to prefetch": rounds > 1 or not tile["PACE"],
        "more shared memory": stages >= min(rounds, 2),
    }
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
    # wgmma names each of its accumulators, so its text depends on the tile.
    *sums, a0, a1, a2, a3, descriptor = (f"%{i}" for i in range(bm // 2 + 5))
    text = (
        f"wgmma.mma_async.sync.aligned.m64n{bm}k16.f32.bf16.bf16"
        f" {{{', '.join(sums)}}}, {{{a0}, {a1}, {a2}, {a3}}}, {descriptor}, 1, 1, 1, 0;"
    )
    outputs = ", ".join(f'"+f"(sums[{i}])' for i in range(len(sums)))
    inputs = '"r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "l"(right)'
    lines = [
        PRIMITIVES,
        f'#define WGMMA_ASYNC(sums, top, bottom, right) PTX("{text}" : {outputs} : {inputs})',
        *(f"constexpr int {name} = {value};" for name, value in constants.items()),
        f"using Offset = {'u32' if max(m * k, n * k, m * n) < 2**29 else 'u64'};",
        KERNEL,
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
