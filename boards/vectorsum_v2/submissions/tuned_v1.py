#!POPCORN leaderboard vectorsum_v2
"""The sum of a vector in one launch, accumulated in float64 as the reference does.

Each block sums one tile, adds that to a running total and takes a ticket. The block with the last
ticket rounds the total into the output. The loads are marked as read-once, so that they replace
each other in L2 and do not push out lines that would first have to be written back.
"""

import ctypes

from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# Every size uses the ranked case's tile. `harness tune` searches SEARCH_SPACE for a better one.
TILES = {52428800: {"THREADS": 1024, "LOADS": 2}}
SEARCH_SPACE = {
    "THREADS": [256, 512, 1024],
    "LOADS": [1, 2, 3, 4, 6, 8],  # of 16 bytes, for each thread
}
(tile,) = TILES.values()
CONSTANTS = "".join(f"constexpr int {name} = {value};" for name, value in tile.items())

SOURCE = r"""
constexpr int TILE = THREADS * LOADS * 4;
constexpr unsigned ALL_LANES = ~0u;

// Both are zero between launches.
__device__ double running_total;
__device__ unsigned tickets;

__device__ double sum_over_warp(double value) {
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

__global__ void __launch_bounds__(THREADS) sum(const float* values, float* total, size_t count) {
    __shared__ double warp_sums[THREADS / 32];
    size_t first = (size_t)blockIdx.x * TILE;
    double own = 0;
    if (first + TILE <= count) {
        float4 loaded[LOADS];
        for (int i = 0; i < LOADS; i++)
            loaded[i] = __ldcs((const float4*)(values + first) + i * THREADS + threadIdx.x);
        for (float4 four : loaded) own += (double(four.x) + four.y) + (double(four.z) + four.w);
    } else {
        for (size_t i = first + threadIdx.x; i < count; i += THREADS) own += values[i];
    }
    own = sum_over_warp(own);
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = own;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    own = sum_over_warp(threadIdx.x < THREADS / 32 ? warp_sums[threadIdx.x] : 0);
    if (threadIdx.x > 0) return;

    atomicAdd(&running_total, own);
    unsigned ticket, last = gridDim.x - 1;  // inc wraps to zero after the last ticket
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(ticket) : "l"(&tickets), "r"(last) : "memory");
    if (ticket == last)
        *total = __longlong_as_double(atomicExch((unsigned long long*)&running_total, 0));
}

// Returns a message if the launch failed.
extern "C" const char* launch(const float* values, float* total, size_t count) {
    sum<<<(count + TILE - 1) / TILE, THREADS>>>(values, total, count);
    cudaError_t error = cudaGetLastError();
    return error ? cudaGetErrorString(error) : nullptr;
}
"""

# Without torch's headers the build takes seconds, and ctypes calls the result.
library_path = load_inline(
    "vectorsum_tuned_v1",
    cpp_sources="",
    cuda_sources=CONSTANTS + SOURCE,
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(library_path).launch
launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_size_t]
launch.restype = ctypes.c_char_p


def custom_kernel(data: input_t) -> output_t:
    values, total = data
    if error := launch(values.data_ptr(), total.data_ptr(), values.numel()):
        raise RuntimeError(f"the launch failed: {error.decode()}")
    return total[0]  # the reference returns a scalar, not a vector of one element
