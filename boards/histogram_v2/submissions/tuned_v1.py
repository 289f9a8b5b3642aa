#!POPCORN leaderboard histogram_v2
"""A histogram of bytes in one launch.

The ranked case is so small that latency decides it. Each thread asks for all its bytes at once,
and the block clears its counters while they are on their way. Each lane has its own counter for
every bin, in its own bank of shared memory, so the time does not depend on the data.

A separate launch to clear the output would add microseconds. Instead the first block clears it and
raises a flag, which the others see long before they have anything to add.
"""

import ctypes

from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# Every size uses the ranked case's tile. `harness tune` searches SEARCH_SPACE for a better one.
# 1024 threads with 5 loads make that case 128 blocks, for the H100's 132 multiprocessors.
TILES = {(10485760, 10): {"THREADS": 1024, "LOADS": 5}}
SEARCH_SPACE = {
    "THREADS": [256, 512, 1024],
    "LOADS": [2, 3, 4, 5, 6, 8, 10],  # of 16 bytes, for each thread
}
(tile,) = TILES.values()
CONSTANTS = "".join(f"constexpr int {name} = {value};" for name, value in tile.items())

SOURCE = r"""
constexpr int BINS = 256, LANES = 32;
constexpr int TILE = THREADS * LOADS * 16;

using Total = unsigned long long;

// Zero between launches. The first block sets it to 1, and every block that has seen that adds 1.
// The last to do so wraps it to zero.
__device__ unsigned output_cleared;

__device__ bool output_is_cleared() {
    unsigned flag;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(flag) : "l"(&output_cleared) : "memory");
    return flag;
}

__global__ void __launch_bounds__(THREADS)
histogram(const unsigned char* values, Total* totals, size_t count) {
    __shared__ __align__(16) unsigned counts[BINS][LANES];
    int thread = threadIdx.x, lane = thread % LANES;
    if (blockIdx.x == 0 && thread < LANES) {
        for (int bin = lane; bin < BINS; bin += LANES) totals[bin] = 0;
        __syncwarp();
        if (lane == 0)
            asm volatile("st.release.gpu.u32 [%0], 1;" ::"l"(&output_cleared) : "memory");
    }

    size_t first = (size_t)blockIdx.x * LOADS * THREADS + thread, whole = count / 16;  // in uint4
    uint4 loaded[LOADS];
    #pragma unroll
    for (int i = 0; i < LOADS; i++)
        if (first + i * THREADS < whole)
            loaded[i] = __ldcs((const uint4*)values + first + i * THREADS);
    for (int i = 0; i < BINS * LANES / 4; i += THREADS) ((uint4*)counts)[i + thread] = {};
    __syncthreads();

    if (thread == 0) {
        while (!output_is_cleared()) {}
        atomicInc(&output_cleared, gridDim.x);
    }
    __syncwarp();
    if (first < count % 16) atomicAdd(&counts[values[16 * whole + first]][lane], 1);
    #pragma unroll
    for (int i = 0; i < LOADS; i++) {
        if (first + i * THREADS >= whole) continue;
        unsigned words[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
        #pragma unroll
        for (int byte = 0; byte < 16; byte++)  // selector 4 of __byte_perm gives a zero byte here
            atomicAdd(&counts[__byte_perm(words[byte / 4], 0, 0x4440 + byte % 4)][lane], 1);
    }
    __syncthreads();

    if (thread >= BINS) return;
    unsigned total = 0;
    for (int i = 0; i < LANES / 4; i++) {  // neighbouring threads start in different banks
        uint4 four = ((uint4*)counts[thread])[(i + thread) % (LANES / 4)];
        total += four.x + four.y + four.z + four.w;
    }
    atomicAdd(&totals[thread], Total(total));
}

// Returns a message if the launch failed.
extern "C" const char* launch(const unsigned char* values, Total* totals, size_t count) {
    histogram<<<(count + TILE - 1) / TILE, THREADS>>>(values, totals, count);
    cudaError_t error = cudaGetLastError();
    return error ? cudaGetErrorString(error) : nullptr;
}
"""

# Without torch's headers the build takes seconds, and ctypes calls the result.
library_path = load_inline(
    "histogram_tuned_v1",
    cpp_sources="",
    cuda_sources=CONSTANTS + SOURCE,
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(library_path).launch
launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_size_t]
launch.restype = ctypes.c_char_p


def custom_kernel(data: input_t) -> output_t:
    values, totals = data
    if error := launch(values.data_ptr(), totals.data_ptr(), values.numel()):
        raise RuntimeError(f"the launch failed: {error.decode()}")
    return totals
