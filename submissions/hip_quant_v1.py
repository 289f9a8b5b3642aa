#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X
"""One HIP kernel quantises A and shuffles its scales; C++ then calls aiter's assembly GEMM.

The reference takes three launches and a trip through Python for each. Here there are two, behind
one call. gfx950 converts a pair of bf16 values to FP4 in one instruction, dividing by the scale and
rounding to nearest even as it goes, so the kernel has little to do but find each block's scale.

The tile is the smallest, since these problems are too small to fill 256 compute units. K is never
split: the tiles that can split it add their slices in bf16, which breaks the tolerance.
"""

import aiter  # noqa: F401  (importing it registers aiter::gemm_a4w4_asm with torch's dispatcher)
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

TILE = "f4gemm_bf16_per1x32Fp4_BpreShuffle_32x128"
GEMM_KERNEL = f"_ZN5aiter{len(TILE)}{TILE}E"

DECLARATION = """
at::Tensor quantised_product(at::Tensor a, at::Tensor b, at::Tensor b_scales, std::string gemm);
"""

SOURCE = r"""
#include <ATen/core/dispatch/Dispatcher.h>
#include <hip/hip_runtime.h>

using Bf16Pair = __bf16 __attribute__((ext_vector_type(2)));

constexpr int THREADS = 256;
constexpr int BLOCK = 32;  // Values that share a scale.
constexpr int LANES = 4;   // Threads to a block. Each reads 16 bytes and writes 4.

// The E8M0 byte for a block's largest magnitude f * 2^e, given as bf16 bits. The scale is
// 2^(e - 2), or twice that from f = 1.75 up, where adding a quarter carries into the exponent.
__device__ unsigned scale_byte(unsigned largest) {
    unsigned exponent = (largest + 0x20) >> 7;
    return exponent > 2 ? exponent - 2 : 0;
}

// Where the GEMM looks for a scale. The table goes in tiles of 32 rows by 8 blocks.
__device__ int shuffled(int row, int block, int padded_blocks) {
    int tile = row / 32 * (padded_blocks / 8) + block / 8;
    return tile * 256 + block % 4 * 64 + row % 16 * 4 + block / 4 % 2 * 2 + row / 16 % 2;
}

// The GEMM takes eight blocks at a step, so past a row's end it multiplies whatever comes next.
// Those blocks count as zeros here, and their scale of 2^-127 cancels that. The scales of padding
// rows stay unwritten: they touch only outputs that are cut off.
__global__ __launch_bounds__(THREADS) void quantise(
    const uint4* __restrict__ a, unsigned* __restrict__ codes, unsigned char* __restrict__ scales,
    int rows, int blocks, int padded_blocks) {
    int thread = blockIdx.x * THREADS + threadIdx.x;
    int row = thread / LANES / padded_blocks, block = thread / LANES % padded_blocks;
    if (row >= rows) return;

    int at = (row * blocks + block) * LANES + thread % LANES;
    uint4 loaded = make_uint4(0, 0, 0, 0);
    if (block < blocks) loaded = a[at];
    unsigned pairs[] = {loaded.x, loaded.y, loaded.z, loaded.w};

    // Magnitudes of floats are ordered as their bits are.
    unsigned largest = 0;
    for (unsigned pair : pairs) largest = max(largest, max(pair & 0x7FFFu, pair >> 16 & 0x7FFFu));
    largest = max(largest, __shfl_xor(largest, 1));
    largest = max(largest, __shfl_xor(largest, 2));
    unsigned byte = scale_byte(largest);

    // The instruction reads only the scale's exponent. Its last operand picks the byte to fill.
    float scale = __uint_as_float(byte << 23);
    auto pair = [&](int index) { return __builtin_bit_cast(Bf16Pair, pairs[index]); };
    unsigned packed = 0;
    packed = __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(packed, pair(0), scale, 0);
    packed = __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(packed, pair(1), scale, 1);
    packed = __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(packed, pair(2), scale, 2);
    packed = __builtin_amdgcn_cvt_scalef32_pk_fp4_bf16(packed, pair(3), scale, 3);

    if (block < blocks) codes[at] = packed;
    if (thread % LANES == 0) scales[shuffled(row, block, padded_blocks)] = byte;
}

// B's scales come padded with undefined bytes, and a NaN among them would spoil a whole column.
__global__ void clear_padding(unsigned char* scales, int blocks, int padded_blocks) {
    scales[shuffled(blockIdx.x, blocks + threadIdx.x, padded_blocks)] = 0;
}

at::Tensor quantised_product(at::Tensor a, at::Tensor b, at::Tensor b_scales, std::string gemm) {
    int64_t m = a.size(0), k = a.size(1), n = b.size(0);
    a = a.contiguous();

    int64_t padded_m = (m + 31) / 32 * 32, blocks = k / BLOCK, padded_blocks = (blocks + 7) / 8 * 8;
    at::Tensor codes = at::empty({m, k / 2}, b.options());
    at::Tensor scales = at::empty({padded_m, padded_blocks}, b_scales.options());
    at::Tensor out = at::empty({padded_m, n}, a.options());

    int64_t threads = m * padded_blocks * LANES;
    quantise<<<(threads + THREADS - 1) / THREADS, THREADS>>>(
        static_cast<const uint4*>(a.data_ptr()), static_cast<unsigned*>(codes.data_ptr()),
        static_cast<unsigned char*>(scales.data_ptr()), m, blocks, padded_blocks);

    if (blocks < padded_blocks) {
        b_scales = b_scales.clone();
        clear_padding<<<n, padded_blocks - blocks>>>(
            static_cast<unsigned char*>(b_scales.data_ptr()), blocks, padded_blocks);
    }

    static auto multiply =
        c10::Dispatcher::singleton().findSchemaOrThrow("aiter::gemm_a4w4_asm", "");
    c10::IValue no_bias;
    double alpha = 1, beta = 0;
    bool b_is_shuffled = true;
    int64_t log2_k_split = 0;
    torch::jit::Stack arguments{
        codes, b, scales, b_scales, out, gemm, no_bias, alpha, beta, b_is_shuffled, log2_k_split};
    multiply.callBoxed(&arguments);
    return out.narrow(0, 0, m);
}
"""

extension = load_inline(
    name="hip_quant_v1",
    cpp_sources=DECLARATION,
    cuda_sources=SOURCE,
    functions=["quantised_product"],
    extra_cuda_cflags=["-O3", "--offload-arch=gfx950"],
)


def custom_kernel(data: input_t) -> output_t:
    a, _, _, b_shuffled, b_scales = data
    return extension.quantised_product(a, b_shuffled, b_scales, GEMM_KERNEL)
