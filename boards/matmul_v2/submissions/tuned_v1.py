#!POPCORN leaderboard matmul_v2
#!POPCORN gpu H100
"""C = A @ B in float16, for the H100 only: it uses wgmma, which no other GPU of the board has.

The task allows no difference from cuBLAS. Summing in float32, in the order of K and without
splitting K, gives the same bits.

Blocks stay resident and take one 128 x 256 tile of C after another. In each, one thread feeds a
ring of stages in shared memory by TMA, and two warpgroups multiply 64 rows each. The two blocks of
a cluster take tiles that lie one above the other, so each loads half of their common B and
multicasts it to both. A finished tile waits in registers, as float16, and is stored during the
first steps of the next tile, while the tensor cores are busy.

Where the last wave of tiles would leave multiprocessors idle, it is cut into more and narrower
tiles. The ranked case ends with 128 tiles of 224 columns on 132 multiprocessors, not 112 of 256.
"""

import ctypes

import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# Every size uses the ranked case's tile. `harness tune` searches SEARCH_SPACE for a better one.
TILES = {(4096, 5120, 4096): {"STAGES": 4, "BAND": 8}}
SEARCH_SPACE = {
    "STAGES": [3, 4],
    "BAND": [2, 4, 8, 16],  # rows of clusters' tiles that are walked together, to share L2
}
(tile,) = TILES.values()
CONSTANTS = "".join(f"constexpr int {name} = {value};" for name, value in tile.items())

SOURCE = r"""
#include <cuda.h>
#include <cuda_runtime.h>

constexpr int TILE_M = 128, TILE_N = 256, TILE_K = 64;
constexpr int NARROW_N = 224;  // the width of the last wave's tiles, where that fills it better
constexpr int CLUSTER = 2;  // blocks, along M
constexpr int PANEL = 64;   // float16 values in a row of the 128-byte swizzle
constexpr int PANELS = TILE_N / PANEL;
constexpr int MATH_WARPS = 8, WARP_ROWS = 16, THREADS = 32 * MATH_WARPS + 128;
constexpr int MATH_REGISTERS = 232, LOADER_REGISTERS = 40;

using Half = unsigned short;
using Barrier = unsigned long long;
struct Stage {
    Half a[TILE_M][TILE_K];
    Half b[PANELS][TILE_K][PANEL];
};
struct Shared {
    Stage stages[STAGES];
    Half c[MATH_WARPS][2][WARP_ROWS][PANEL];  // two buffers for each warp's stores
    Barrier full[STAGES], empty[STAGES];
};
// A cluster's tiles are numbered band by band, and within a band column by column.
struct Schedule {
    int rows, columns;  // of full-width tiles
    int wide_tiles;     // the tiles from here on are narrow. They end the last band.
    int tiles;
    int steps;  // along K
};

#define PTX(...) asm volatile(__VA_ARGS__ : "memory")

__device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ bool has_passed(Barrier& barrier, unsigned parity) {
    unsigned passed;
    PTX("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        "  selp.u32 %0, 1, 0, p; }" : "=r"(passed) : "r"(address(&barrier)), "r"(parity));
    return passed;
}

__device__ void wait(Barrier& barrier, unsigned parity) {
    while (!has_passed(barrier, parity)) {}
}

__device__ void arrive_in_block(Barrier& barrier, unsigned rank) {
    PTX("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
        :: "r"(address(&barrier)), "r"(rank));
}

// Start loading one step of K. TMA fills what lies outside a matrix with zeros.
__device__ void load_stage(Stage& stage, Barrier& full, const CUtensorMap& a, const CUtensorMap& b,
                           int2 corner, int depth) {
    PTX("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
        :: "r"(address(&full)), "n"(sizeof(Stage)));
    PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];"
        :: "r"(address(stage.a)), "l"(&a), "r"(depth), "r"(corner.y), "r"(address(&full)));
    for (int panel = blockIdx.x % CLUSTER; panel < PANELS; panel += CLUSTER)
        PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
            :: "r"(address(stage.b[panel])), "l"(&b), "r"(corner.x + panel * PANEL), "r"(depth),
               "r"(address(&full)), "h"((unsigned short)((1 << CLUSTER) - 1)));
}

__device__ void prefetch(const CUtensorMap& matrix, int column, int row) {
    PTX("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];"
        :: "l"(&matrix), "r"(column), "r"(row));
}

// wgmma's description of an operand in shared memory, with the 128-byte swizzle.
__device__ unsigned long long describe(const Half* start) {
    constexpr unsigned long long NEXT_PANEL = TILE_K * PANEL * sizeof(Half);
    constexpr unsigned long long NEXT_8_ROWS = 8 * PANEL * sizeof(Half), SWIZZLE_128 = 1;
    return (address(start) & 0x3FFFF) / 16 | NEXT_PANEL / 16 << 16 | NEXT_8_ROWS / 16 << 32
         | SWIZZLE_128 << 62;
}

// Start sums += A @ B for one stage, or sums = A @ B for a tile's first.
template <int SUMS>
__device__ void multiply(float (&sums)[SUMS], const Stage& stage, int top, bool add) {
    auto a = describe(stage.a[top]), b = describe(stage.b[0][0]);
    PTX("wgmma.fence.sync.aligned;" ::);
    #pragma unroll
    for (int k = 0; k < TILE_K; k += 16)  // descriptors count in 16 bytes, which is 8 values
        wgmma(sums, a + k / 8, b + k * PANEL / 8, add || k > 0);
    PTX("wgmma.commit_group.sync.aligned;" ::);
}

// Store a warp's 16 x 64 values of C through `buffer`. TMA leaves out what lies outside C.
__device__ void store_panel(const unsigned* pairs, Half (*buffer)[PANEL], const CUtensorMap& c,
                            int column, int row) {
    int lane = threadIdx.x % 32;
    if (lane == 0) PTX("cp.async.bulk.wait_group.read 1;" ::);  // the store before last used it
    __syncwarp();
    #pragma unroll
    for (int i = 0; i < PANEL / 16; i++, pairs += 4) {
        int swizzled = (2 * i + lane / 16) ^ lane % 8;
        PTX("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
            :: "r"(address(&buffer[lane % 16][8 * swizzled])),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3]));
    }
    PTX("fence.proxy.async.shared::cta;" ::);
    __syncwarp();
    if (lane == 0)
        PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
            "cp.async.bulk.commit_group;"
            :: "l"(&c), "r"(column), "r"(row), "r"(address(buffer)));
}

// The first column (x) and row (y) of this block's part of a cluster's tile.
__device__ int2 corner_of(int tile, Schedule plan) {
    int top = min(tile, plan.wide_tiles - 1) / (BAND * plan.columns) * BAND;
    int height = min(BAND, plan.rows - top), within = tile - top * plan.columns;
    int row = (top + within % height) * CLUSTER + blockIdx.x % CLUSTER;
    int narrow_before = max(tile - plan.wide_tiles, 0) / height;  // columns of narrow tiles
    return {within / height * TILE_N - narrow_before * (TILE_N - NARROW_N), row * TILE_M};
}

__global__ void __cluster_dims__(CLUSTER) __launch_bounds__(THREADS, 1)
matmul(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
       const __grid_constant__ CUtensorMap c, Schedule plan) {
    extern __shared__ __align__(1024) char memory[];
    Shared& shared = *(Shared*)memory;
    int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    int first_tile = blockIdx.x / CLUSTER, clusters = gridDim.x / CLUSTER;
    if (warp == MATH_WARPS && lane == 0) {  // the first step's data travels during the set-up
        int2 corner = corner_of(first_tile, plan);
        prefetch(a, 0, corner.y);
        for (int panel = blockIdx.x % CLUSTER; panel < PANELS; panel += CLUSTER)
            prefetch(b, corner.x + panel * PANEL, 0);
    }
    if (threadIdx.x < STAGES) {
        PTX("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(address(&shared.full[threadIdx.x])));
        PTX("mbarrier.init.shared::cta.b64 [%0], %1;"
            :: "r"(address(&shared.empty[threadIdx.x])), "n"(CLUSTER * MATH_WARPS));
        PTX("fence.mbarrier_init.release.cluster;" ::);
    }
    PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::);

    unsigned turn = 0;  // steps so far, over all tiles
    if (warp >= MATH_WARPS) {
        PTX("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(LOADER_REGISTERS));
        auto wait_until_free = [&] { wait(shared.empty[turn % STAGES], (turn / STAGES - 1) % 2); };
        if (warp == MATH_WARPS && lane == 0) {
            for (int tile = first_tile; tile < plan.tiles; tile += clusters) {
                int2 corner = corner_of(tile, plan);
                for (int step = 0; step < plan.steps; step++, turn++) {
                    int slot = turn % STAGES;
                    if (turn >= STAGES) wait_until_free();
                    load_stage(shared.stages[slot], shared.full[slot], a, b, corner, step * TILE_K);
                }
            }
            // The block must outlive the other block's last arrivals at its barriers.
            for (int i = 0; i < STAGES; i++, turn++) wait_until_free();
        }
    } else {
        PTX("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(MATH_REGISTERS));
        unsigned finished[TILE_N / 4];  // the previous tile, as pairs of float16
        int2 corner = {};               // and its place
        auto release = [&](unsigned done) {
            if (lane < CLUSTER) arrive_in_block(shared.empty[done % STAGES], lane);
        };
        auto advance = [&](auto& sums, int step) {
            wait(shared.full[turn % STAGES], turn / STAGES % 2);
            multiply(sums, shared.stages[turn % STAGES], warp / 4 * 64, step > 0);
            PTX("wgmma.wait_group.sync.aligned 1;" ::);
            if (step > 0) release(turn - 1);
            turn++;
        };
        auto store = [&](int panel, int width) {
            int left = min(panel * PANEL, width - PANEL);  // a narrow tile's last two overlap
            store_panel(finished + left / 4, shared.c[warp][panel % 2], c,
                        corner.x + left, corner.y + warp * WARP_ROWS);
        };
        auto compute = [&](auto& sums, int tile) {
            #pragma unroll
            for (int step = 0; step < PANELS; step++) {
                advance(sums, step);
                if (tile != first_tile) store(step, TILE_N);
            }
            corner = corner_of(tile, plan);
            #pragma unroll 1
            for (int step = PANELS; step < plan.steps; step++) advance(sums, step);
            wait_for(sums);
            release(turn - 1);
            #pragma unroll
            for (int i = 0; i < sizeof(sums) / sizeof(float2); i++)
                asm("cvt.rn.f16x2.f32 %0, %2, %1;"
                    : "=r"(finished[i]) : "f"(sums[2 * i]), "f"(sums[2 * i + 1]));
        };

        int tile = first_tile;
        for (; tile < plan.wide_tiles; tile += clusters) {
            float sums[TILE_N / 2];
            compute(sums, tile);
        }
        if (tile < plan.tiles) {
            float sums[NARROW_N / 2];
            compute(sums, tile);
            #pragma unroll
            for (int panel = 0; panel < PANELS; panel++) store(panel, NARROW_N);
        } else {
            #pragma unroll
            for (int panel = 0; panel < PANELS; panel++) store(panel, TILE_N);
        }
        if (lane == 0) PTX("cp.async.bulk.wait_group.read 0;" ::);
    }
}

// Describe a row-major matrix to TMA, which then copies boxes of box_rows x PANEL values.
static bool map_matrix(CUtensorMap& map, void* data, int rows, int columns, int box_rows) {
    static void* encode;
    if (!encode && cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, 0))
        return false;
    cuuint64_t shape[] = {cuuint64_t(columns), cuuint64_t(rows)}, pitch = columns * sizeof(Half);
    cuuint32_t box[] = {PANEL, cuuint32_t(box_rows)}, spacing[] = {1, 1};
    return CUDA_SUCCESS == ((decltype(&cuTensorMapEncodeTiled))encode)(
        &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, data, shape, &pitch, box, spacing,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static int divide_up(int a, int b) { return (a + b - 1) / b; }

static Schedule schedule(int m, int n, int k, int clusters) {
    int rows = divide_up(m, CLUSTER * TILE_M), columns = divide_up(n, TILE_N);
    int tiles = rows * columns, steps = max(divide_up(k, TILE_K), PANELS);  // extra ones add zeros
    // Cut up the last band's columns that lie in the last wave, if the pieces still fit in it.
    int last_wave = tiles > clusters ? tiles % clusters : 0, height = (rows - 1) % BAND + 1;
    int cut = min(last_wave / height, columns - 1);
    int pieces = cut ? divide_up(n - (columns - cut) * TILE_N, NARROW_N) : 0;
    if (last_wave + (pieces - cut) * height > clusters) cut = pieces = 0;
    return {rows, columns, tiles - cut * height, tiles + (pieces - cut) * height, steps};
}

// Returns a message if the launch failed.
extern "C" const char* launch(void* a, void* b, void* c, int m, int n, int k, int multiprocessors) {
    CUtensorMap a_map, b_map, c_map;
    if (!map_matrix(a_map, a, m, k, TILE_M) || !map_matrix(b_map, b, k, n, TILE_K)
        || !map_matrix(c_map, c, m, n, WARP_ROWS))
        return "TMA refused a matrix: n and k must be multiples of 8";
    Schedule plan = schedule(m, n, k, multiprocessors / CLUSTER);
    int blocks = CLUSTER * min(plan.tiles, multiprocessors / CLUSTER);
    cudaFuncSetAttribute(matmul, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));
    matmul<<<blocks, THREADS, sizeof(Shared)>>>(a_map, b_map, c_map, plan);
    cudaError_t error = cudaGetLastError();
    return error ? cudaGetErrorString(error) : nullptr;
}
"""


def wgmma_functions(columns: int) -> str:
    """CUDA for one 64 x `columns` x 16 product. PTX must name each of a thread's accumulators."""
    count = columns // 2
    *names, a, b, add = (f"%{i}" for i in range(count + 3))
    accumulators = ", ".join(names)
    sums = ", ".join(f'"+f"(sums[{i}])' for i in range(count))
    return f"""
    __device__ void wgmma(float (&sums)[{count}], size_t a, size_t b, int add) {{
        asm volatile("{{ .reg .pred p; setp.ne.u32 p, {add}, 0;"
                     "  wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16"
                     "  {{{accumulators}}}, {a}, {b}, p, 1, 1, 0, 1; }}"  // 1: B is transposed
                     : {sums} : "l"(a), "l"(b), "r"(add) : "memory");
    }}
    __device__ void wait_for(float (&sums)[{count}]) {{
        asm volatile("wgmma.wait_group.sync.aligned 0;" : {sums} :: "memory");
    }}"""


# Without torch's headers the build takes seconds, and ctypes calls the result.
library_path = load_inline(
    "matmul_tuned_v1",
    cpp_sources="",
    cuda_sources=CONSTANTS + wgmma_functions(256) + wgmma_functions(224) + SOURCE,
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
    no_implicit_headers=True,
    is_python_module=False,
)
launch = ctypes.CDLL(library_path).launch
launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 4
launch.restype = ctypes.c_char_p
MULTIPROCESSORS = torch.cuda.get_device_properties().multi_processor_count


def custom_kernel(data: input_t) -> output_t:
    a, b, c = data
    (m, k), n = a.shape, b.shape[1]
    if error := launch(a.data_ptr(), b.data_ptr(), c.data_ptr(), m, n, k, MULTIPROCESSORS):
        raise RuntimeError(f"matmul of {m} x {n} x {k} failed: {error.decode()}")
    return c
