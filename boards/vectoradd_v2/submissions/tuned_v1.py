#!POPCORN leaderboard vectoradd_v2
"""C = A + B in float16, at the speed of memory.

Each thread loads 16 bytes of A and of B, and stores 16 bytes of C. What is left to gain lies in the
order in which memory is asked for things. On the H100 only two small blocks run on a multiprocessor
at a time, so the whole GPU works on one narrow window of each array. They would not keep enough
loads in flight on their own, so each also asks L2 for a tile that a later block will need.
"""

import ctypes

import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# Every size uses the ranked case's tile. `harness tune` searches SEARCH_SPACE for a better one.
TILES = {16384: {"THREADS": 256, "H100_BLOCKS_PER_SM": 2, "PREFETCH_TILES": 344}}
SEARCH_SPACE = {
    "THREADS": [128, 256, 512, 1024],
    "H100_BLOCKS_PER_SM": [1, 2, 3, 4],
    "PREFETCH_TILES": [128, 192, 256, 344, 384, 512],  # how far ahead
}
(tile,) = TILES.values()
CONSTANTS = "".join(f"constexpr int {name} = {value};" for name, value in tile.items())

SOURCE = r"""
#include <cuda_fp16.h>

constexpr int WIDTH = 8;  // values in 16 bytes
constexpr int TILE = THREADS * WIDTH;
constexpr int H100_SHARED_BYTES = 200 * 1024;  // for a multiprocessor's blocks, of its 228 KiB

__device__ void prefetch_tile(const half* start) {
#if __CUDA_ARCH__ == 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "n"(2 * TILE));
#endif
}

__global__ void __launch_bounds__(THREADS)
add(const half* a, const half* b, half* c, size_t count) {
    size_t first = (size_t)blockIdx.x * TILE + threadIdx.x * WIDTH;
    size_t later = first + PREFETCH_TILES * TILE;
    if (threadIdx.x == 0 && later + TILE <= count) {
        prefetch_tile(a + later);
        prefetch_tile(b + later);
    }
    if (first + WIDTH <= count) {
        uint4 x = __ldcg((const uint4*)(a + first)), y = __ldcg((const uint4*)(b + first));
        for (int i = 0; i < WIDTH / 2; i++)
            ((half2*)&x)[i] = __hadd2(((half2*)&x)[i], ((half2*)&y)[i]);
        __stcs((uint4*)(c + first), x);
    } else {
        for (size_t i = first; i < count; i++) c[i] = __hadd(a[i], b[i]);
    }
}

// Returns a message if the launch failed.
extern "C" const char* launch(const half* a, const half* b, half* c, size_t count, bool h100) {
    // Shared memory that is asked for and never used limits how many blocks run at a time.
    int shared_bytes = h100 ? H100_SHARED_BYTES / H100_BLOCKS_PER_SM : 0;
    cudaFuncSetAttribute(add, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    add<<<(count + TILE - 1) / TILE, THREADS, shared_bytes>>>(a, b, c, count);
    cudaError_t error = cudaGetLastError();
    return error ? cudaGetErrorString(error) : nullptr;
}
"""

# Without torch's headers the build takes seconds, and ctypes calls the result.
library_path = load_inline(
    "vectoradd_tuned_v1",
    cpp_sources="",
    cuda_sources=CONSTANTS + SOURCE,
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(library_path).launch
launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t, ctypes.c_bool]
launch.restype = ctypes.c_char_p
IS_H100 = torch.cuda.get_device_capability() == (9, 0)


def custom_kernel(data: input_t) -> output_t:
    a, b, c = data
    if error := launch(a.data_ptr(), b.data_ptr(), c.data_ptr(), a.numel(), IS_H100):
        raise RuntimeError(f"the launch failed: {error.decode()}")
    return c
