#!POPCORN leaderboard prefixsum_v2
"""An inclusive prefix sum in a single pass, by decoupled look-back (Merrill and Garland, 2016).

Each block loads one tile into shared memory and publishes its sum. It then reads the states of the
tiles before it, nearest first, until it meets one that knows the sum of everything up to itself.
That gives the block its starting value, and it publishes its own such prefix in turn.

Three things keep memory busy while blocks wait for each other:
- Tiles wait in shared memory, which holds more of them than the registers do.
- Each state has a cache line to itself, because reads and writes of one line queue up in L2.
- From the H100 on, each block asks L2 for a later tile, which makes that tile's load short.

Sums across tiles are carried in float64.
"""

import ctypes

import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# Every size uses the ranked case's tile. `harness tune` searches SEARCH_SPACE for a better one.
TILES = {268435456: {"THREADS": 256, "ROWS": 8, "BLOCKS_PER_SM": 6, "PREFETCH_TILES": 80}}
SEARCH_SPACE = {
    "THREADS": [128, 256],
    "ROWS": [4, 6, 8, 10],  # for each warp. A row is one float4 for each lane.
    "BLOCKS_PER_SM": [4, 5, 6],
    "PREFETCH_TILES": [40, 80, 120, 200],  # how far ahead
}
(tile,) = TILES.values()
CONSTANTS = "".join(f"constexpr int {name} = {value};" for name, value in tile.items())

SOURCE = r"""
constexpr int WARPS = THREADS / 32;
constexpr int TILE = THREADS * ROWS * 4;
constexpr unsigned ALL_LANES = ~0u;

// A float64 whose two lowest bits say what it is, so that one store publishes both.
struct alignas(128) State {
    unsigned long long word;
};
enum Status { NOT_READY, TILE_SUM, PREFIX, STATUS_BITS };

__device__ void publish(State& state, double value, Status status) {
    auto word = __double_as_longlong(value) & ~(long long)STATUS_BITS | status;
    asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(&state), "l"(word) : "memory");
}

__device__ bool read(const State& state, long long& word) {
    asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(word) : "l"(&state) : "memory");
    return (word & STATUS_BITS) != NOT_READY;
}

template <typename T>
__device__ T sum_over_warp(T value) {
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// The sum of all earlier tiles. Blocks start in order, so those are running or done.
__device__ double look_back(const State* states, int lane) {
    double sum = 0;
    for (int tile = int(blockIdx.x) - 1 - lane;; tile -= 32) {
        long long word = PREFIX;  // before the first tile, a prefix of zero
        if (tile >= 0)
            while (!read(states[tile], word)) {}
        unsigned prefixes = __ballot_sync(ALL_LANES, (word & STATUS_BITS) == PREFIX);
        if (!prefixes || lane < __ffs(prefixes))
            sum += __longlong_as_double(word & ~(long long)STATUS_BITS);
        if (prefixes) return sum_over_warp(sum);
    }
}

__device__ bool has_arrived(unsigned barrier) {
    unsigned arrived;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0;"
                 "  selp.u32 %0, 1, 0, p; }" : "=r"(arrived) : "r"(barrier) : "memory");
    return arrived;
}

// `left` values remain from `values` on. A tile that reaches past them is padded with zeros.
__device__ void load_tile(float4* tile, const float* values, size_t left) {
    if (left < TILE) {
        for (int i = threadIdx.x; i < TILE; i += THREADS)
            ((float*)tile)[i] = i < left ? values[i] : 0;
        __syncthreads();
        return;
    }
#if __CUDA_ARCH__ >= 900
    __shared__ unsigned long long storage;
    unsigned barrier = __cvta_generic_to_shared(&storage), to = __cvta_generic_to_shared(tile);
    if (threadIdx.x == 0) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
                     "fence.proxy.async.shared::cta;"
                     "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %3;"
                     "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%1], [%2], %3, [%0];"
                     ::"r"(barrier), "r"(to), "l"(values), "n"(4 * TILE) : "memory");
        if (left >= (PREFETCH_TILES + 1) * TILE)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;"
                         ::"l"(values + PREFETCH_TILES * TILE), "n"(4 * TILE));
    }
    __syncthreads();
    while (!has_arrived(barrier)) {}
#else
    #pragma unroll
    for (int i = 0; i < TILE / 4; i += THREADS)
        tile[i + threadIdx.x] = __ldg((const float4*)values + i + threadIdx.x);
    __syncthreads();
#endif
}

__global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
scan(const float* values, float* output, State* states, size_t count) {
    __shared__ __align__(128) float4 tile[TILE / 4];
    __shared__ float warp_sums[WARPS];
    __shared__ double tile_start;
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32, own = warp * ROWS * 32 + lane;
    size_t first = (size_t)blockIdx.x * TILE, left = count - first;
    load_tile(tile, values + first, left);

    float sum = 0;
    for (int row = 0; row < ROWS; row++) {
        float4 four = tile[own + 32 * row];
        sum += (four.x + four.y) + (four.z + four.w);
    }
    sum = sum_over_warp(sum);
    if (lane == 0) warp_sums[warp] = sum;
    __syncthreads();

    float before = sum_over_warp(lane < warp ? warp_sums[lane] : 0);  // within the tile
    if (warp == WARPS - 1) {
        double tile_sum = before + sum;
        if (lane == 0) publish(states[blockIdx.x], tile_sum, TILE_SUM);
        double earlier = look_back(states, lane);
        if (lane == 0) {
            publish(states[blockIdx.x], earlier + tile_sum, PREFIX);
            tile_start = earlier;
        }
    }
    __syncthreads();

    float start = tile_start;
    #pragma unroll
    for (int row = 0; row < ROWS; row++) {
        int at = own + 32 * row;
        float4 four = tile[at];
        four.y += four.x, four.z += four.y, four.w += four.z;
        float inclusive = four.w;
        for (int step = 1; step < 32; step *= 2) {
            float other = __shfl_up_sync(ALL_LANES, inclusive, step);
            if (lane >= step) inclusive += other;
        }
        float exclusive = __shfl_up_sync(ALL_LANES, inclusive, 1);
        float offset = start + (lane > 0 ? before + exclusive : before);
        before += __shfl_sync(ALL_LANES, inclusive, 31);
        four = {offset + four.x, offset + four.y, offset + four.z, offset + four.w};
        if (left >= TILE) ((float4*)(output + first))[at] = four;
        else tile[at] = four;
    }
    if (left < TILE) {
        __syncthreads();
        for (int i = threadIdx.x; i < left; i += THREADS) output[first + i] = ((float*)tile)[i];
    }
}

static size_t tiles_of(size_t count) { return (count + TILE - 1) / TILE; }

extern "C" size_t state_bytes(size_t count) { return tiles_of(count) * sizeof(State); }

// Returns a message if the launch failed.
extern "C" const char* launch(const float* values, float* output, State* states, size_t count) {
    cudaMemsetAsync(states, NOT_READY, state_bytes(count));
    scan<<<tiles_of(count), THREADS>>>(values, output, states, count);
    cudaError_t error = cudaGetLastError();
    return error ? cudaGetErrorString(error) : nullptr;
}
"""

# Without torch's headers the build takes seconds, and ctypes calls the result.
library_path = load_inline(
    "prefixsum_tuned_v1",
    cpp_sources="",
    cuda_sources=CONSTANTS + SOURCE,
    no_implicit_headers=True,
    is_python_module=False,
)
library = ctypes.CDLL(library_path)
library.state_bytes.argtypes = [ctypes.c_size_t]
library.state_bytes.restype = ctypes.c_size_t
library.launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_size_t]
library.launch.restype = ctypes.c_char_p


def custom_kernel(data: input_t) -> output_t:
    values, output = data
    count = values.numel()
    states = values.new_empty(library.state_bytes(count), dtype=torch.uint8)
    if error := library.launch(values.data_ptr(), output.data_ptr(), states.data_ptr(), count):
        raise RuntimeError(f"the launch failed: {error.decode()}")
    return output
