#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu H100
"""MXFP4 GEMM for the H100, in one launch: C = quantise(A) @ B.T.

Hopper has no FP4 arithmetic, but an MXFP4 value times its scale is exact in bf16. So both operands
become bf16 on their way to the tensor cores, which accumulate in float32. Warps have two roles:

- Quantisers round A to the MXFP4 grid without ever forming the codes, into shared memory.
- Multipliers read B's shuffled codes straight into registers, and decode them there as the 16-row
  left operand of the matrix instruction. Each takes 16 rows of B by 128 of K in a round.

The cheapest decoding pairs value i of a 32-bit word with value i + 4. A dot product does not care
about the order of K, so the quantisers pair A's values in the same way and nothing is moved back.

K can be split among the warps of a block and among the blocks of a cluster. The partial sums meet
in shared memory, so there is no workspace and no second kernel.

Every scale of B is handled exactly. A must be finite and below 2^121 in magnitude.
"""

import ctypes
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from task import input_t, output_t

# BLOCK_M, BLOCK_N  The block's tile of C. Multiples of 64 in N use wgmma, the others mma.sync.
# WARPS_K           Multipliers that share the same rows of B and take turns along K.
# CLUSTER_K         Blocks that share the same tile of C and take a slice of K each.
# QUANTISERS        Warps that only quantise. With 0, the multipliers do it before they start.
# PREFETCH          Rounds of B requested into L2, beyond the one on its way to registers.
TILES = {
    (4, 2880, 512): {
        "BLOCK_M": 8,
        "BLOCK_N": 32,
        "WARPS_K": 4,
        "CLUSTER_K": 1,
        "QUANTISERS": 8,
        "PREFETCH": 0,
    },
    (16, 2112, 7168): {
        "BLOCK_M": 16,
        "BLOCK_N": 32,
        "WARPS_K": 4,
        "CLUSTER_K": 2,
        "QUANTISERS": 8,
        "PREFETCH": 1,
    },
    (32, 4096, 512): {
        "BLOCK_M": 32,
        "BLOCK_N": 32,
        "WARPS_K": 2,
        "CLUSTER_K": 2,
        "QUANTISERS": 8,
        "PREFETCH": 1,
    },
    (32, 2880, 512): {
        "BLOCK_M": 16,
        "BLOCK_N": 32,
        "WARPS_K": 2,
        "CLUSTER_K": 2,
        "QUANTISERS": 8,
        "PREFETCH": 1,
    },
    (64, 7168, 2048): {
        "BLOCK_M": 64,
        "BLOCK_N": 128,
        "WARPS_K": 1,
        "CLUSTER_K": 2,
        "QUANTISERS": 8,
        "PREFETCH": 1,
    },
    (256, 3072, 1536): {
        "BLOCK_M": 64,
        "BLOCK_N": 192,
        "WARPS_K": 1,
        "CLUSTER_K": 2,
        "QUANTISERS": 8,
        "PREFETCH": 0,
    },
}
SEARCH_SPACE = {
    "BLOCK_M": [8, 16, 32, 64],
    "BLOCK_N": [32, 64, 128, 192],
    "WARPS_K": [1, 2, 4],
    "CLUSTER_K": [1, 2],
    "QUANTISERS": [0, 8],
    "PREFETCH": [0, 1],
}
DEFAULT_TILE = {
    "BLOCK_M": 32,
    "BLOCK_N": 64,
    "WARPS_K": 2,
    "CLUSTER_K": 1,
    "QUANTISERS": 8,
    "PREFETCH": 1,
}

SHARED_LIMIT_BYTES = 227 * 1024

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

// These act only if wanted: a branch round them would cost a copy of each register in the loop.
// They are not ld.global.nc, which the assembler delays until the value is first used.
#define IF_WANTED(operand, text) "{.reg .pred p; setp.ne.u32 p, " #operand ", 0; @p " text "}"
DEVICE void load(uint4& v, const u8* from, u32 wanted) {
  PTX(IF_WANTED(%5, "ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];")
      : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w) : "l"(from), "r"(wanted));
}
DEVICE void load(u32& v, const u8* from, u32 wanted) {
  PTX(IF_WANTED(%2, "ld.global.L1::no_allocate.u32 %0, [%1];") : "+r"(v) : "l"(from), "r"(wanted));
}
DEVICE void load_byte(u32& v, const u8* from, u32 wanted) {
  PTX(IF_WANTED(%2, "ld.global.u8 %0, [%1];") : "+r"(v) : "l"(from), "r"(wanted));
}
DEVICE void prefetch(const u8* from, u32 wanted) {
  PTX(IF_WANTED(%1, "prefetch.global.L2 [%0];") :: "l"(from), "r"(wanted));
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
DEVICE void send(const float* v, u32 rank, float4* to, Barrier* barrier) {
  PTX("{.reg .b32 to, barrier;"
      " mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 barrier, %2, %0;"
      " st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [to], {%3, %4, %5, %6}, [barrier];}"
      :: "r"(rank), "r"(address(to)), "r"(address(barrier)),
         "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]));
}
"""

# Compiled once for each shape and tile, after the constants of `plan`.
KERNEL = r"""
constexpr int SLICE_K = K / CLUSTER_K, ROUND_K = 128 * WARPS_K;
constexpr int WARPS_N = BLOCK_N / 16, MULTIPLIERS = WARPS_N * WARPS_K;
constexpr int PANELS = ROUND_K / 64;        // a round of A is this many panels of 64 columns
constexpr int FRAGMENTS = BLOCK_M / 8;      // a multiplier's sums, in fragments of 16 x 8
constexpr int PARTS = WARPS_K * CLUSTER_K;  // warps that hold a partial sum of the same outputs
constexpr int OWNED = FRAGMENTS / OWNERS;   // fragments that each of the first OWNERS parts ends
constexpr bool WGMMA = BLOCK_N % 64 == 0;

struct Shared {
  // Rows of 128 bytes, with the 16-byte chunks of row r at (chunk ^ r % 8): wgmma's swizzle.
  u8 a[STAGES][PANELS][BLOCK_M][128];
  float4 inbox[INBOXES][PARTS > 1 ? PARTS - 1 : 1][OWNED][32];
  Barrier filled[STAGES], drained[STAGES], delivered[INBOXES];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

struct Place {
  u32 lane, warp, rank, m0, n0;
  DEVICE u32 part(u32 warp_k) const { return warp_k * CLUSTER_K + rank; }
};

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

// Eight codes to four pairs (i, i + 4) of value x 2^-126 x factor. A code's low three bits go
// either side of bf16's exponent boundary, where 0.5 is a denormal, and its sign goes on top.
DEVICE void decode(bf16x2 (&x)[4], u32 codes, bf16x2 factor) {
  u32 even = blend(codes << 2, codes << 8, 0x01DC01DC), odd = blend(codes >> 6, codes, 0x01DC01DC);
  u32 placed[4] = {even << 4, even, odd << 4, odd};
  UNROLLED(i, 4) x[i] = mul(placed[i] & 0x81C081C0, factor);
}

struct Quantiser {
  // A load takes 4 rows of one panel. This warp's LOADS go along the panels, then down the rows.
  static constexpr int ROW_STEPS = (LOADS + PANELS - 1) / PANELS;
  const u8* rows[ROW_STEPS];
  uint4 next[LOADS];

  DEVICE u32 row(Place at, int i) { return (at.warp * LOADS / PANELS + i / PANELS) * 4; }
  DEVICE u32 panel(Place at, int i) { return at.warp * LOADS % PANELS + i % PANELS; }

  DEVICE void aim(Place at, const u8* a) {
    UNROLLED(i, ROW_STEPS) {
      u32 m = at.m0 + row(at, i * PANELS) + at.lane / 8;
      if (M % BLOCK_M) m = min(m, M - 1);
      rows[i] = a + (Offset(m) * K + at.rank * SLICE_K + panel(at, 0) * 64 + at.lane % 8 * 8) * 2;
    }
  }
  DEVICE void fetch(bool wanted) {
    UNROLLED(i, LOADS) load(next[i], rows[i / PANELS] + i % PANELS * 128, wanted);
    UNROLLED(i, ROW_STEPS) rows[i] += ROUND_K * 2;
  }

  DEVICE void run(Place at, Shared& shared) {
    u32 to[LOADS];
    UNROLLED(i, LOADS) {
      // Rows are rotated so that each part finds the fragments that it owns first in its sums.
      u32 rotation = at.part(panel(at, i) / 2) % OWNERS * OWNED * 8;
      u32 r = (row(at, i) + at.lane % 8 / 2 - rotation) % BLOCK_M;
      u32 chunk = at.lane % 2 * 4 + at.lane / 8;
      to[i] = address(shared.a[0][panel(at, i)][r]) + (chunk ^ r % 8) * 16;
    }
    #pragma unroll 1
    for (u32 round = 0; round < ROUNDS; ++round) {
      bf16x2 x[LOADS][4];
      UNROLLED(i, LOADS) {
        uint4 v = next[i];
        x[i][0] = lows(v.x, v.z), x[i][1] = highs(v.x, v.z);
        x[i][2] = lows(v.y, v.w), x[i][3] = highs(v.y, v.w);
      }
      fetch(round + 1 < ROUNDS);
      UNROLLED(i, LOADS / 2) quantise(x[2 * i], x[2 * i + 1]);

      u32 stage = ROUNDS > STAGES ? round % STAGES : round;
      if (ROUNDS > STAGES && round >= STAGES) shared.drained[stage].wait(round / STAGES - 1);
      UNROLLED(i, LOADS) store_matrices(to[i] + stage * sizeof(shared.a[0]), x[i]);
      if (WGMMA) PTX("fence.proxy.async.shared::cta;" ::);
      __syncwarp();
      if (at.lane == 0) shared.filled[stage].arrive();
    }
  }
};

struct Multiplier {
  // Lane (g, t) = (lane / 4, lane % 4) reads word t of each group of 32 codes, in rows g and g + 8.
  // It reads both rows' scales for group t, and the other lanes get those by shuffle.
  const u8 *codes, *scales;
  u32 next_codes[8], next_scales[2];

  DEVICE u32 warp_n(Place at) { return (at.warp - QUANTISERS) % WARPS_N; }
  DEVICE u32 warp_k(Place at) { return WARPS_K > 1 ? (at.warp - QUANTISERS) / WARPS_N : 0; }
  // Scales go (row / 32, group / 8, group % 4, row % 16, group / 4 % 2, row / 16 % 2).
  DEVICE u32 scale_offset(u32 step) { return step / 2 * 256 + step % 2 * 2; }

  DEVICE void aim(Place at, const u8* b, const u8* b_scales) {
    Offset tile = at.n0 / 16 + warp_n(at);
    u32 step = at.rank * (SLICE_K / 128) + warp_k(at);
    codes = b + (tile * K * 8 + step * 1024 + at.lane * 4);
    scales = b_scales + (tile / 2 * K + tile % 2 + scale_offset(step)
                         + at.lane % 4 * 64 + at.lane / 4 * 4);
  }
  DEVICE void fetch(u32 round, bool wanted) {
    UNROLLED(h, 2) load_byte(next_scales[h], scales + h * 32, wanted);
    UNROLLED(i, 8) load(next_codes[i], codes + i * 128, wanted);
    codes += ROUND_K * 8;
    scales += WARPS_K > 1 ? ROUND_K : round % 2 ? 254 : 2;
  }
  DEVICE void look_ahead(Place at, bool wanted) {
    if (!PREFETCH) return;
    prefetch(codes + at.lane * 28, wanted);
    prefetch(scales, wanted);
  }

  // sums += b[group][row g or g + 8][pair] x one panel of A.
  DEVICE void multiply(Place at, float (&sums)[FRAGMENTS * 4], bf16x2 (&b)[2][2][4], u32 panel) {
    if constexpr (WGMMA) {
      UNROLLED(i, 16) asm volatile("" : "+r"(b[i / 8][i / 4 % 2][i % 4]) :: "memory");
      PTX("wgmma.fence.sync.aligned;" ::);
      UNROLLED(j, 2) UNROLLED(i, 2) {
        // 128-byte swizzle, 1024 bytes from one 8 rows to the next, addresses in units of 16.
        u64 descriptor = 0x4000'0040'0000'0000 | (panel / 16 + j * 4 + i * 2);
        WGMMA_ASYNC(sums, (b[j][0] + 2 * i), (b[j][1] + 2 * i), descriptor);
      }
      PTX("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::);
    } else {
      UNROLLED(j, 2) UNROLLED(f, FRAGMENTS) {
        bf16x2 a[4];
        u32 r = at.lane % 8, chunk = j * 4 + at.lane / 8;
        load_matrices(a, panel + (f * 8 + r) * 128 + (chunk ^ r) * 16);
        UNROLLED(i, 2) mma(sums + f * 4, b[j][0] + 2 * i, b[j][1] + 2 * i, a + 2 * i);
      }
    }
  }

  DEVICE void run(Place at, Shared& shared, float (&sums)[FRAGMENTS * 4]) {
    u32 panels = address(shared.a[0][warp_k(at) * 2]);
    if (WGMMA) panels &= 0x3FFFF;  // a descriptor has no room for the block's rank
    look_ahead(at, ROUNDS > 1);
    #pragma unroll 1
    for (u32 round = 0; round < ROUNDS; ++round) {
      // One factor of 2^126 x scale does for scales up to 2. Larger ones need a second.
      u32 exponents = next_scales[0] + (next_scales[1] << 16);
      u32 capped = __vminu2(exponents, 0x00800080);
      bool large = ROUNDS == 1 || __any_sync(ALL_LANES, exponents != capped);
      bf16x2 factors = capped * 128 + 0x3F003F00;
      bf16x2 remainders = (exponents - capped) * 128 + 0x3F803F80;
      u32 words[8];
      UNROLLED(i, 8) words[i] = next_codes[i];
      fetch(round + 1, round + 1 < ROUNDS);
      look_ahead(at, round + 2 < ROUNDS);

      u32 stage = ROUNDS > STAGES ? round % STAGES : round;
      UNROLLED(p, 2) {
        bf16x2 b[2][2][4];
        UNROLLED(j, 2) {
          bf16x2 factor = __shfl_sync(ALL_LANES, factors, p * 2 + j, 4);
          UNROLLED(h, 2) decode(b[j][h], words[p * 4 + j * 2 + h], splat(factor, h));
        }
        if (large) UNROLLED(j, 2) {
          bf16x2 factor = __shfl_sync(ALL_LANES, remainders, p * 2 + j, 4);
          UNROLLED(h, 2) UNROLLED(i, 4) b[j][h][i] = mul(b[j][h][i], splat(factor, h));
        }
        if (p == 0) shared.filled[stage].wait(ROUNDS > STAGES ? round / STAGES : 0);
        multiply(at, sums, b, panels + (stage * PANELS + p) * BLOCK_M * 128);
      }
      // The last wgmma of this round may still be reading, so release the round before it.
      if (ROUNDS > STAGES && round && at.lane == 0) shared.drained[(round - 1) % STAGES].arrive();
    }
    if (WGMMA) PTX("wgmma.wait_group.sync.aligned 0;" ::);
    UNROLLED(i, FRAGMENTS * 4) asm volatile("" : "+f"(sums[i]) :: "memory");
  }

  // Send each fragment to its owner. Owners add up what they get, and write it to C.
  DEVICE void finish(Place at, Shared& shared, float (&sums)[FRAGMENTS * 4], unsigned short* c) {
    u32 part = at.part(warp_k(at));
    if (CLUSTER_K > 1) PTX("barrier.cluster.wait.aligned;" ::);
    UNROLLED(i, OWNERS) if (i || part >= OWNERS) {
      u32 owner = (part + i) % OWNERS, box = owner / CLUSTER_K * WARPS_N + warp_n(at);
      UNROLLED(f, OWNED) {
        float4* slot = &shared.inbox[box][(part - owner) % PARTS - 1][f][at.lane];
        send(sums + (i * OWNED + f) * 4, owner % CLUSTER_K, slot, &shared.delivered[box]);
      }
    }
    if (part >= OWNERS) return;

    u32 box = at.warp - QUANTISERS;
    if (PARTS > 1) shared.delivered[box].wait(0);
    UNROLLED(f, OWNED) UNROLLED(i, PARTS - 1) {
      float4 v = shared.inbox[box][i][f][at.lane];
      sums[f * 4] += v.x, sums[f * 4 + 1] += v.y, sums[f * 4 + 2] += v.z, sums[f * 4 + 3] += v.w;
    }
    // A lane holds columns g and g + 8 of two rows. One swap gives it two columns side by side.
    bool odd = at.lane & 4;
    u32 m = at.m0 + part * OWNED * 8 + at.lane % 4 * 2;
    u32 n = at.n0 + warp_n(at) * 16 + at.lane / 8 * 2 + odd * 8;
    u32* to = reinterpret_cast<u32*>(c + (Offset(m) * N + n));
    UNROLLED(f, OWNED) {
      bf16x2 near = pack(sums[f * 4], sums[f * 4 + 1]);
      bf16x2 far = pack(sums[f * 4 + 2], sums[f * 4 + 3]);
      bf16x2 swapped = __shfl_xor_sync(ALL_LANES, odd ? near : far, 4);
      bf16x2 left = odd ? swapped : near, right = odd ? far : swapped;
      UNROLLED(i, 2) if (M % BLOCK_M == 0 || m + f * 8 + i < M)
        to[(f * 8 + i) * (N / 2)] = i ? highs(left, right) : lows(left, right);
    }
  }
};

extern "C" __global__ __cluster_dims__(CLUSTER_K, 1, 1) __launch_bounds__(THREADS, 1)
void gemm(const u8* a, const u8* b, const u8* b_scales, unsigned short* c) {
  extern __shared__ __align__(1024) Shared memory[];
  Shared& shared = memory[0];
  Place at = {threadIdx.x % 32, threadIdx.x / 32, blockIdx.x % CLUSTER_K,
              M > BLOCK_M ? blockIdx.x / CLUSTER_K * BLOCK_M : 0, blockIdx.y * BLOCK_N};
  auto quantises = [&] { return QUANTISERS == 0 || at.warp < QUANTISERS; };
  auto multiplies = [&] { return at.warp >= QUANTISERS; };

  // The first loads leave before anything else is set up.
  Quantiser quantiser = {};
  Multiplier multiplier = {};
  quantiser.aim(at, a);
  multiplier.aim(at, b, b_scales);
  quantiser.fetch(quantises());
  multiplier.fetch(0, multiplies());
  if (ROUNDS > 1) {  // Together the blocks bring all of A into L2, ahead of most of B.
    Offset piece = (threadIdx.x * gridDim.y + blockIdx.y) * Offset(gridDim.x) + blockIdx.x;
    prefetch(a + piece * 64, piece < Offset(M) * K / 32);
  }

  at.warp = __shfl_sync(ALL_LANES, at.warp, 0);  // shows the compiler that it is uniform
  if (at.warp < STAGES && one_lane()) {
    shared.filled[at.warp].init(QUANTISERS ? QUANTISERS : MULTIPLIERS);
    if (ROUNDS > STAGES) shared.drained[at.warp].init(MULTIPLIERS);
  }
  if (PARTS > 1 && at.warp < INBOXES && one_lane()) {
    shared.delivered[at.warp].init(1);
    shared.delivered[at.warp].expect(sizeof(shared.inbox[0]));
  }
  PTX("fence.mbarrier_init.release.cluster;" ::);
  __syncwarp();
  if (CLUSTER_K > 1) PTX("barrier.cluster.arrive.relaxed.aligned;" ::);
  __syncthreads();

  if (quantises()) quantiser.run(at, shared);
  if (multiplies()) {
    float sums[FRAGMENTS * 4] = {};
    multiplier.run(at, shared, sums);
    multiplier.finish(at, shared, sums, c);
  }
}
"""


def plan(m: int, n: int, k: int, tile: dict[str, int]) -> dict[str, int]:
    """Return the kernel's constants, or raise ValueError if the tile cannot serve this shape."""
    block_m, block_n = tile["BLOCK_M"], tile["BLOCK_N"]
    warps_k, cluster_k, quantisers = tile["WARPS_K"], tile["CLUSTER_K"], tile["QUANTISERS"]
    round_k = 128 * warps_k
    rounds = k // (cluster_k * round_k)
    multipliers = block_n // 16 * warps_k
    warps = quantisers + multipliers
    loads, spare_loads = divmod(block_m * round_k // 256, quantisers or multipliers)

    parts = warps_k * cluster_k
    owners = min(parts, block_m // 8)
    inboxes = block_n // 16 * max(1, owners // cluster_k)
    inbox_bytes = inboxes * max(1, parts - 1) * block_m // owners * 64
    stage_bytes, barrier_bytes = block_m * round_k * 2, 512
    room = (SHARED_LIMIT_BYTES - inbox_bytes - barrier_bytes) // stage_bytes
    stages = min(rounds, room, warps, 8)

    needs = {
        "BLOCK_N to divide n": n % block_n == 0,
        "slices of K in whole rounds and 256s": k % (cluster_k * max(round_k, 256)) == 0,
        "at most 24 warps": warps <= 24,
        "2, 4 or 8 loads of A per warp and round": loads in (2, 4, 8) and not spare_loads,
        "8 rows of A per block of the cluster": owners >= cluster_k,
        "more shared memory": stages >= (min(rounds, 2) if quantisers else rounds),
    }
    for need, met in needs.items():
        if not met:
            raise ValueError(f"{m}x{n}x{k} cannot use the tile {tile}: it needs {need}")
    return tile | {
        "M": m,
        "N": n,
        "K": k,
        "ROUNDS": rounds,
        "STAGES": stages,
        "LOADS": loads,
        "OWNERS": owners,
        "INBOXES": inboxes,
        "THREADS": 32 * warps,
        "SHARED_BYTES": stages * stage_bytes + inbox_bytes + barrier_bytes,
    }


def write_source(constants: dict[str, int]) -> str:
    m, n, k, block_m = (constants[name] for name in ("M", "N", "K", "BLOCK_M"))
    # wgmma names each of its accumulators, so its text depends on the tile.
    count = block_m // 2
    slots = [f"%{i}" for i in range(count + 5)]
    wgmma = (
        f'PTX("wgmma.mma_async.sync.aligned.m64n{block_m}k16.f32.bf16.bf16'
        f" {{{', '.join(slots[:count])}}}, {{{', '.join(slots[count:-1])}}}, {slots[-1]},"
        ' 1, 1, 1, 0;" : '
        + ", ".join(f'"+f"(sums[{i}])' for i in range(count))
        + ' : "r"(top[0]), "r"(bottom[0]), "r"(top[1]), "r"(bottom[1]), "l"(descriptor))'
    )
    return "\n".join(
        [
            PRIMITIVES,
            *(f"constexpr int {name} = {value};" for name, value in constants.items()),
            f"using Offset = {'u32' if max(m * k, n * k, m * n) < 2**30 else 'u64'};",
            f"#define WGMMA_ASYNC(sums, top, bottom, descriptor) {wgmma}",
            KERNEL,
        ]
    )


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
    from cuda.bindings import driver

    module = checked(driver.cuModuleLoadData(compile_cubin(write_source(constants))))
    kernel = checked(driver.cuModuleGetFunction(module, b"gemm"))
    shared_bytes = constants["SHARED_BYTES"]
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(kernel, limit, shared_bytes))
    grid = (tile["CLUSTER_K"] * -(-m // tile["BLOCK_M"]), n // tile["BLOCK_N"], 1)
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
    launch = build(m, n, k, **TILES.get((m, n, k), DEFAULT_TILE))
    c = torch.empty((m, n), dtype=torch.bfloat16, device=a.device)
    launch(a.contiguous(), b_shuffled, b_scales, c)
    return c
