#!POPCORN leaderboard conv2d_v2
"""A direct 2D convolution in which nearly every instruction is a float32 FMA.

On the ranked case the task's tolerance is tighter than the rounding error of its own reference, so
each output must be summed as cuDNN sums it on an H100: one chain of FMAs, by channel, then row,
then column. That rules out tensor cores and FFTs, and the limit is the rate at which FMAs issue.
On an A100 cuDNN is reported to use an FFT, so expect the large cases to fail there.

A thread keeps a strip of neighbouring pixels, for a few output channels, in registers. For one row
of the filter it loads the strip's inputs once and slides along them, so that each input and each
weight is used many times. cp.async fills shared memory with the next rows meanwhile.
"""

import functools
import math
from collections.abc import Callable

import torch

from task import input_t, output_t

# Every size uses the ranked case's tile. `harness tune` searches SEARCH_SPACE for a better one.
# That case has rows of 225 = 9 x 25 outputs, so strips of 25 waste nothing, and their blocks fill
# 96% of two waves on an H100.
TILES = {
    (256, 32, 128, 1): {
        "STRIP": 25,
        "FILTERS": 2,
        "THREADS": 256,
        "BLOCKS_PER_SM": 2,
        "UNROLLED_TAPS": 32,
        "MAX_STAGE_TAPS": 64,
        "STAGES": 2,
    },
}
SEARCH_SPACE = {
    "STRIP": [9, 15, 19, 25, 45],  # pixels for each thread
    "FILTERS": [1, 2, 4],  # output channels for each thread
    "THREADS": [128, 256, 512],
    "BLOCKS_PER_SM": [1, 2, 3, 4],
    "UNROLLED_TAPS": [8, 16, 32],  # columns of the filter in one pass of the innermost loop
    "MAX_STAGE_TAPS": [32, 64, 128],  # weights of each filter in one stage of shared memory
    "STAGES": [2, 3],
}
(TILE,) = TILES.values()
LANES = 32  # threads that share a strip, each with its own output channels

SOURCE = r"""
// images: [BATCH][CHANNELS][SIZE][SIZE]     filters: [OUT_CHANNELS][CHANNELS][TAPS][TAPS]
// output: [BATCH][OUT_CHANNELS][OUT_SIZE][OUT_SIZE]
constexpr int OUT_SIZE = SIZE - TAPS + 1;
constexpr int ROW_STRIPS = (OUT_SIZE + STRIP - 1) / STRIP, STRIPS = BATCH * OUT_SIZE * ROW_STRIPS;
constexpr int BLOCK_STRIPS = THREADS / LANES, BLOCK_FILTERS = LANES * FILTERS;
constexpr int STEPS = CHANNELS * TAPS / ROWS;  // a step covers ROWS rows of one channel's filter
constexpr int WINDOW = STRIP + TAPS - 1;       // inputs that a strip needs from one row

struct Stage {
    float weights[BLOCK_FILTERS][FILTER_PITCH];
    float inputs[BLOCK_STRIPS][ROWS][WINDOW_PITCH];
};

template <int FLOATS>
__device__ void copy_async(float* to, const float* from) {
    unsigned address = __cvta_generic_to_shared(to);
    if (FLOATS == 4)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(address), "l"(from));
}

template <int FLOATS>
__device__ void load_shared(float (&to)[FLOATS], const float* from) {
    #pragma unroll
    for (int i = 0; i < FLOATS; i += 4) {
        float4 four = *(const float4*)(from + i);
        to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
    }
}

// Add the products of COLUMNS columns of one filter row to a thread's sums.
template <int COLUMNS>
__device__ void slide(float (&sums)[FILTERS][STRIP], const float* inputs, const float* weights) {
    float window[(STRIP + COLUMNS + 2) / 4 * 4];
    load_shared(window, inputs);
    #pragma unroll
    for (int first = 0; first < COLUMNS; first += 4) {
        #pragma unroll
        for (int filter = 0; filter < FILTERS; filter++) {
            float four[4];
            load_shared(four, weights + filter * LANES * FILTER_PITCH + first);
            #pragma unroll
            for (int column = first; column < first + 4 && column < COLUMNS; column++) {
                #pragma unroll
                for (int x = 0; x < STRIP; x++)
                    sums[filter][x] = fmaf(window[x + column], four[column % 4], sums[filter][x]);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
conv2d(const float* images, const float* filters, float* output) {
    extern __shared__ float4 shared[];
    Stage* stages = (Stage*)shared;
    int lane = threadIdx.x % LANES, slot = threadIdx.x / LANES;
    int first_filter = blockIdx.y * BLOCK_FILTERS;
    // Threads past the last strip, filter or column work on copies of it, and store nothing.
    int strip = min(blockIdx.x * BLOCK_STRIPS + slot, STRIPS - 1);
    int left = strip % ROW_STRIPS * STRIP, y = strip / ROW_STRIPS % OUT_SIZE;
    int image = strip / ROW_STRIPS / OUT_SIZE;

    auto fetch = [&](unsigned step) {
        if (step < STEPS) {
            Stage& stage = stages[step % STAGES];
            constexpr int WIDTH = TAPS % 4 == 0 ? 4 : 1;  // floats in one copy
            constexpr int FILTER_COPIES = ROWS * TAPS / WIDTH;
            #pragma unroll
            for (int first = 0; first < BLOCK_FILTERS * FILTER_COPIES; first += THREADS) {
                unsigned copy = first + threadIdx.x;
                unsigned filter = copy / FILTER_COPIES, tap = copy % FILTER_COPIES * WIDTH;
                size_t source = min(first_filter + filter, OUT_CHANNELS - 1);
                if (filter < BLOCK_FILTERS)
                    copy_async<WIDTH>(&stage.weights[filter][tap / TAPS * ROW_PITCH + tap % TAPS],
                                      filters + (source * STEPS + step) * ROWS * TAPS + tap);
            }
            size_t plane = image * CHANNELS + step * ROWS / TAPS;
            const float* top = images + (plane * SIZE + y + step * ROWS % TAPS) * SIZE;
            #pragma unroll
            for (int first = 0; first < WINDOW; first += LANES) {
                int x = first + lane;
                #pragma unroll
                for (int row = 0; row < ROWS; row++)
                    if (x < WINDOW)
                        copy_async<1>(&stage.inputs[slot][row][x],
                                      top + min(left + x, SIZE - 1) + row * SIZE);
            }
        }
        asm volatile("cp.async.commit_group;");
    };

    float sums[FILTERS][STRIP] = {};
    for (int step = 0; step < STAGES - 1; step++) fetch(step);
    for (unsigned step = 0; step < STEPS; step++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncthreads();  // this step's stage is full, and the previous step's is free
        fetch(step + STAGES - 1);
        const Stage& stage = stages[step % STAGES];
        #pragma unroll 1
        for (int row = 0; row < ROWS; row++) {
            const float* inputs = stage.inputs[slot][row];
            const float* weights = &stage.weights[lane][row * ROW_PITCH];
            constexpr int REST = TAPS % UNROLLED_TAPS, WHOLE = TAPS - REST;
            #pragma unroll 1
            for (int column = 0; column < WHOLE; column += UNROLLED_TAPS)
                slide<UNROLLED_TAPS>(sums, inputs + column, weights + column);
            if (REST) slide<REST>(sums, inputs + WHOLE, weights + WHOLE);
        }
    }

    if (blockIdx.x * BLOCK_STRIPS + slot >= STRIPS) return;
    #pragma unroll
    for (int filter = 0; filter < FILTERS; filter++) {
        int channel = first_filter + filter * LANES + lane;
        size_t plane = image * OUT_CHANNELS + channel;
        #pragma unroll
        for (int x = 0; x < STRIP; x++)
            if (channel < OUT_CHANNELS && left + x < OUT_SIZE)
                output[(plane * OUT_SIZE + y) * OUT_SIZE + left + x] = sums[filter][x];
    }
}
"""


@functools.cache
def build(
    batch: int, channels: int, size: int, out_channels: int, taps: int
) -> Callable[..., None]:
    """Compile the kernel for one shape, and return a function that launches it."""
    strip, threads = TILE["STRIP"], TILE["THREADS"]
    filters = min(TILE["FILTERS"], math.ceil(out_channels / LANES))
    rows = max(n for n in range(1, max(TILE["MAX_STAGE_TAPS"] // taps, 1) + 1) if taps % n == 0)
    row_pitch = 4 * math.ceil(taps / 4)
    # An odd number of float4 from one filter to the next spreads the lanes over all the banks.
    filter_pitch = 4 * (rows * row_pitch // 4 | 1)
    window_pitch = 4 * (math.ceil((strip + taps - 1) / 4) | 1)
    constants = TILE | {
        "BATCH": batch,
        "CHANNELS": channels,
        "SIZE": size,
        "OUT_CHANNELS": out_channels,
        "TAPS": taps,
        "FILTERS": filters,
        "LANES": LANES,
        "ROWS": rows,
        "ROW_PITCH": row_pitch,
        "FILTER_PITCH": filter_pitch,
        "WINDOW_PITCH": window_pitch,
    }
    header = "".join(f"constexpr int {name} = {value};" for name, value in constants.items())
    kernel = torch.cuda._compile_kernel(header + SOURCE, "conv2d")

    out_size = size - taps + 1
    strips, block_strips = batch * out_size * math.ceil(out_size / strip), threads // LANES
    grid = (math.ceil(strips / block_strips), math.ceil(out_channels / (LANES * filters)), 1)
    stage_floats = LANES * filters * filter_pitch + block_strips * rows * window_pitch
    shared_bytes = TILE["STAGES"] * stage_floats * 4
    kernel.set_shared_memory_config(shared_bytes)
    return functools.partial(kernel, grid=grid, block=(threads, 1, 1), shared_mem=shared_bytes)


def custom_kernel(data: input_t) -> output_t:
    images, filters, output = data
    batch, channels, size, _ = images.shape
    out_channels, _, taps, _ = filters.shape
    build(batch, channels, size, out_channels, taps)(args=[images, filters, output])
    return output
