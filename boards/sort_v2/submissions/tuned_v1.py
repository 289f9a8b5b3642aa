#!POPCORN leaderboard sort_v2
"""A sort of any float32 values that takes fewer passes when their range allows.

A float's bits map to an integer key of the same order. The key's high bits name a bucket, and its
low bits are its place among the bucket's possible values.

1. `survey` finds the lowest and highest key, and the size of each bucket.
2. `make_plan` gives each bucket its place in the output, and its turn in step 4.
3. `partition` moves each key's low bits to its bucket. No order is kept within a bucket, so shared
   atomics can hand out the places, which costs far less than the ranking in a stable radix sort.
4. `sort_buckets` counts how often each value occurs in a bucket, and writes it that many times.

Steps 3 and 4 need keys that span at most BUCKETS buckets (values of one sign, the largest up to
about 16 times the smallest), with no bucket so full that its block would hold up the rest. The
plan decides that on every call, and the input may be in any order. All other inputs go to CUB's
radix sort, and take its time plus the survey's, which stops once the range is too wide.

As in torch.sort on a GPU, NaNs come first if their sign bit is set, and last if not.
"""

import ctypes

import torch
from torch.utils.cpp_extension import load_inline

from task import input_t, output_t

# Every size uses the ranked case's tile. `harness tune` searches SEARCH_SPACE for a better one.
TILES = {100000000: {"THREADS": 512, "KEYS": 16, "SORT_THREADS": 512, "LOADS": 4}}
SEARCH_SPACE = {
    "THREADS": [256, 512],  # in survey and partition
    "KEYS": [8, 16, 32],  # that each of those threads holds
    "SORT_THREADS": [256, 512, 1024],  # in sort_buckets
    "LOADS": [2, 4, 8],  # of 16 bytes, in flight for each of its threads
}
(tile,) = TILES.values()
CONSTANTS = "".join(f"constexpr int {name} = {value};" for name, value in tile.items())

SOURCE = r"""
#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>

constexpr int LOW_BITS = 14;
constexpr int BUCKETS = 2048;
constexpr int VALUES = 1 << LOW_BITS;  // possible keys in one bucket
constexpr int MAX_BUCKET_SIZE = 1 << 20;  // one block sorts a whole bucket
constexpr int TILE = THREADS * KEYS;
constexpr int PARTITION_BLOCKS_PER_SM = 2;
constexpr int SURVEY_BLOCKS_PER_SM = 3;
constexpr int ROW = 8 * SORT_THREADS;  // keys in one load of sort_buckets, by the whole block
constexpr unsigned SIGN = 1u << 31, ALL_LANES = ~0u;

// Buckets are counted modulo BUCKETS, which is exact whenever the keys span no more than that.
struct Survey {
    unsigned inverted_lowest, highest;  // both are maxima, so that both start from zero
    unsigned sizes[BUCKETS];
};
struct Plan {
    unsigned fits;            // whether the keys suit partition and sort_buckets
    unsigned order[BUCKETS];  // the buckets, with the fullest first
    unsigned starts[BUCKETS], ends[BUCKETS];  // partition moves each end up from its start
};
struct alignas(16) Scratch {  // each key's low bits follow it
    Survey survey;
    Plan plan;
};

__device__ unsigned key_of(unsigned bits) { return bits ^ (int(bits) >> 31 | SIGN); }
__device__ unsigned bits_of(unsigned key) { return key ^ (int(~key) >> 31 | SIGN); }

// Load a thread's keys of a tile, and return how many are real. The rest repeat the last value.
__device__ int load_keys(unsigned (&keys)[KEYS], const unsigned* values, int first, int count) {
    if (count - first >= TILE) {
        #pragma unroll
        for (int i = 0; i < KEYS; i += 4) {
            uint4 four = __ldcs((const uint4*)(values + first + i * THREADS) + threadIdx.x);
            keys[i] = key_of(four.x), keys[i + 1] = key_of(four.y);
            keys[i + 2] = key_of(four.z), keys[i + 3] = key_of(four.w);
        }
        return KEYS;
    }
    first += threadIdx.x * KEYS;
    #pragma unroll
    for (int i = 0; i < KEYS; i++) keys[i] = key_of(values[min(first + i, count - 1)]);
    return count - first;
}

__global__ void __launch_bounds__(THREADS) survey(const unsigned* values, int count, Survey* all) {
    __shared__ unsigned sizes[BUCKETS];
    for (int i = threadIdx.x; i < BUCKETS; i += THREADS) sizes[i] = 0;
    __syncthreads();
    unsigned lowest = ~0u, highest = 0;
    for (int first = blockIdx.x * TILE; first < count; first += gridDim.x * TILE) {
        unsigned keys[KEYS];
        int real = load_keys(keys, values, first, count);
        #pragma unroll
        for (int i = 0; i < KEYS; i++) {
            lowest = min(lowest, keys[i]), highest = max(highest, keys[i]);
            if (i < real) atomicAdd(&sizes[keys[i] / VALUES % BUCKETS], 1);
        }
        if (highest - lowest >= BUCKETS * VALUES) break;  // too wide, so no size will be needed
    }
    lowest = __reduce_min_sync(ALL_LANES, lowest), highest = __reduce_max_sync(ALL_LANES, highest);
    if (threadIdx.x % 32 == 0) {
        atomicMax(&all->inverted_lowest, ~lowest);
        atomicMax(&all->highest, highest);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < BUCKETS; i += THREADS)
        if (sizes[i]) atomicAdd(&all->sizes[i], sizes[i]);
}

// The fullest buckets are sorted first, so that no long block is left running alone at the end.
__global__ void __launch_bounds__(THREADS)
make_plan(const Survey* found, Plan* plan, unsigned* fits_for_host) {
    constexpr int OWN = BUCKETS / THREADS, CLASSES = 33;  // a size's class is its leading zeros
    using Scan = cub::BlockScan<unsigned, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage scan_storage;
    __shared__ unsigned in_class[CLASSES];
    if (threadIdx.x < CLASSES) in_class[threadIdx.x] = 0;
    __syncthreads();

    unsigned first_bucket = ~found->inverted_lowest / VALUES;
    unsigned own = first_bucket + threadIdx.x * OWN, sizes[OWN], starts[OWN], turns[OWN];
    bool fits = found->highest / VALUES - first_bucket < BUCKETS;
    for (int i = 0; i < OWN; i++) {
        sizes[i] = found->sizes[(own + i) % BUCKETS];
        fits &= sizes[i] <= MAX_BUCKET_SIZE;
    }
    for (int i = 0; i < OWN; i++) turns[i] = atomicAdd(&in_class[__clz(sizes[i])], 1);
    fits = __syncthreads_and(fits);
    if (threadIdx.x == 0) plan->fits = *fits_for_host = fits;

    Scan(scan_storage).ExclusiveSum(sizes, starts);
    for (int i = 0; i < OWN; i++) {
        for (int fuller = 0; fuller < __clz(sizes[i]); fuller++) turns[i] += in_class[fuller];
        plan->order[turns[i]] = own + i;
        plan->starts[(own + i) % BUCKETS] = plan->ends[(own + i) % BUCKETS] = starts[i];
    }
}

// Lanes that fill one bucket write TILE / 32 places apart. This keeps them in different banks.
__device__ unsigned swizzle(unsigned place) { return place ^ (place / (TILE / 32)); }

__global__ void __launch_bounds__(THREADS, PARTITION_BLOCKS_PER_SM)
partition(const unsigned* values, int count, Plan* plan, unsigned short* low_bits) {
    using Scan = cub::BlockScan<unsigned, THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage scan_storage;
    __shared__ unsigned warp_lowest[THREADS / 32], warp_highest[THREADS / 32];
    __shared__ __align__(16) unsigned counters[BUCKETS + 1], offsets[BUCKETS];
    extern __shared__ unsigned grouped[];  // TILE keys, by bucket
    if (!__ldg(&plan->fits)) return;
    int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    int first = blockIdx.x * TILE, size = min(TILE, count - first);

    unsigned keys[KEYS], lowest = ~0u, highest = 0;
    int real = load_keys(keys, values, first, count);
    #pragma unroll
    for (int i = 0; i < KEYS; i++) lowest = min(lowest, keys[i]), highest = max(highest, keys[i]);
    lowest = __reduce_min_sync(ALL_LANES, lowest), highest = __reduce_max_sync(ALL_LANES, highest);
    if (lane == 0) warp_lowest[warp] = lowest, warp_highest[warp] = highest;
    for (int i = threadIdx.x; i < BUCKETS; i += THREADS) counters[i] = 0;
    __syncthreads();
    lowest = __reduce_min_sync(ALL_LANES, warp_lowest[lane % (THREADS / 32)]);
    highest = __reduce_max_sync(ALL_LANES, warp_highest[lane % (THREADS / 32)]);

    // The fewer buckets a tile touches, the more its atomics collide. So each bucket gets as many
    // counters as there is room for, up to one for each lane.
    unsigned first_bucket = lowest / VALUES, buckets = highest / VALUES - first_bucket + 1;
    unsigned copies = min(32, 1 << (31 - __clz(BUCKETS / buckets)));  // a power of two
    unsigned base = (lane & (copies - 1)) - first_bucket * copies;
    unsigned ranks[KEYS];  // among the keys that share a counter
    #pragma unroll
    for (int i = 0; i < KEYS; i++)
        if (i < real) ranks[i] = atomicAdd(&counters[keys[i] / VALUES * copies + base], 1);
    __syncthreads();

    // Each counter becomes the place in `grouped` where its keys start.
    auto& own_counters = ((unsigned (*)[BUCKETS / THREADS])counters)[threadIdx.x];
    Scan(scan_storage).ExclusiveSum(own_counters, own_counters);
    if (threadIdx.x == 0) counters[BUCKETS] = size;
    __syncthreads();

    // Reserve room in each bucket, and note how far that is from its keys' places in `grouped`.
    for (unsigned i = threadIdx.x; i < buckets; i += THREADS) {
        unsigned start = counters[i * copies], found = counters[(i + 1) * copies] - start;
        unsigned bucket = (first_bucket + i) % BUCKETS;
        if (found) offsets[bucket] = atomicAdd(&plan->ends[bucket], found) - start;
    }
    #pragma unroll
    for (int i = 0; i < KEYS; i++)
        if (i < real)
            grouped[swizzle(counters[keys[i] / VALUES * copies + base] + ranks[i])] = keys[i];
    __syncthreads();

    #pragma unroll
    for (int i = 0; i < KEYS; i++) {
        unsigned place = i * THREADS + threadIdx.x;
        if (place < size) {
            unsigned key = grouped[swizzle(place)];
            low_bits[offsets[key / VALUES % BUCKETS] + place] = key % VALUES;
        }
    }
}

// The value at an output's place: the first whose run ends after it.
// Keep the search on an index: with a moving pointer, nvcc 13.0 gets its last step wrong.
__device__ unsigned value_at(const unsigned* run_ends, unsigned place) {
    unsigned value = 0;
    #pragma unroll
    for (int step = VALUES / 2; step > 0; step /= 2)
        if (run_ends[value + step - 1] <= place) value += step;
    return value;
}

__global__ void __launch_bounds__(SORT_THREADS)
sort_buckets(const unsigned short* low_bits, const Plan* plan, unsigned* output) {
    using Scan = cub::BlockScan<unsigned, SORT_THREADS, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage scan_storage;
    extern __shared__ __align__(16) unsigned runs[];  // each value's count, and then its run's end
    unsigned bucket = plan->order[blockIdx.x], first_key = bucket * VALUES;
    unsigned start = plan->starts[bucket % BUCKETS], end = plan->ends[bucket % BUCKETS];
    if (start == end) return;  // as all are, if partition has not run
    for (int i = threadIdx.x; i < VALUES; i += SORT_THREADS) runs[i] = 0;
    __syncthreads();

    // Loads and stores are 16 bytes wide, between the first and the last multiple of 8 places.
    unsigned wide_start = min((start + 7) / 8 * 8, end), wide_end = max(end / 8 * 8, wide_start);
    unsigned edge = start + threadIdx.x;  // a place outside that part, for the first few threads
    if (edge >= wide_start) edge += wide_end - wide_start;

    if (edge < end) atomicAdd(&runs[low_bits[edge]], 1);
    for (unsigned at = wide_start + 8 * threadIdx.x; at < wide_end; at += LOADS * ROW) {
        uint4 loaded[LOADS];
        #pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (at + i * ROW < wide_end)
                loaded[i] = __ldcs((const uint4*)(low_bits + at) + i * SORT_THREADS);
        #pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (at + i * ROW < wide_end)
                for (unsigned pair : {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w}) {
                    atomicAdd(&runs[pair & 0xFFFF], 1);
                    atomicAdd(&runs[pair >> 16], 1);
                }
    }
    __syncthreads();

    unsigned before = start;  // the counts become the ends of the runs, by a prefix sum
    for (int i = threadIdx.x; i < VALUES / 4; i += SORT_THREADS) {
        uint4 four = ((uint4*)runs)[i];
        four.y += four.x, four.z += four.y, four.w += four.z;
        unsigned offset, total;
        Scan(scan_storage).ExclusiveSum(four.w, offset, total);
        offset += before, before += total;
        ((uint4*)runs)[i] = {four.x + offset, four.y + offset, four.z + offset, four.w + offset};
        __syncthreads();
    }

    if (edge < end) output[edge] = bits_of(first_key + value_at(runs, edge));
    for (unsigned at = wide_start + 4 * threadIdx.x; at < wide_end; at += 4 * SORT_THREADS) {
        unsigned value = value_at(runs, at), bits[4];
        #pragma unroll
        for (int i = 0; i < 4; i++) {
            // Where a run ends, try the next value before searching.
            if (i > 0 && runs[value] <= at + i && runs[++value] <= at + i)
                value = value_at(runs, at + i);
            bits[i] = bits_of(first_key + value);
        }
        *(uint4*)(output + at) = {bits[0], bits[1], bits[2], bits[3]};
    }
}

#define TRY(call) if (cudaError_t error = (call)) return cudaGetErrorString(error)

extern "C" size_t scratch_bytes(int count) {
    size_t bytes = 0;
    cub::DeviceRadixSort::SortKeys(nullptr, bytes, (const float*)nullptr, (float*)nullptr, count);
    return max(bytes, sizeof(Scratch) + count * sizeof(short));
}

// Returns a message if anything failed.
extern "C" const char* sort_floats(const unsigned* values, unsigned* output, Scratch* scratch,
                                   int count, int multiprocessors) {
    constexpr auto SHARED_BYTES = cudaFuncAttributeMaxDynamicSharedMemorySize;
    static unsigned* fits;  // in pinned host memory, which a kernel can write
    static cudaEvent_t planned;
    if (!fits) TRY(cudaMallocHost(&fits, sizeof *fits));
    if (!planned) TRY(cudaEventCreateWithFlags(&planned, cudaEventDisableTiming));
    int tiles = (count + TILE - 1) / TILE;
    int survey_blocks = min(tiles, SURVEY_BLOCKS_PER_SM * multiprocessors);
    auto low_bits = (unsigned short*)(scratch + 1);

    TRY(cudaMemsetAsync(&scratch->survey, 0, sizeof(Survey)));
    survey<<<survey_blocks, THREADS>>>(values, count, &scratch->survey);
    make_plan<<<1, THREADS>>>(&scratch->survey, &scratch->plan, fits);
    TRY(cudaEventRecord(planned));
    // These two do nothing unless the keys fit. Queued now, they need not wait for the host.
    TRY(cudaFuncSetAttribute(partition, SHARED_BYTES, 4 * TILE));
    partition<<<tiles, THREADS, 4 * TILE>>>(values, count, &scratch->plan, low_bits);
    TRY(cudaFuncSetAttribute(sort_buckets, SHARED_BYTES, 4 * VALUES));
    sort_buckets<<<BUCKETS, SORT_THREADS, 4 * VALUES>>>(low_bits, &scratch->plan, output);
    TRY(cudaGetLastError());

    TRY(cudaEventSynchronize(planned));
    if (!*fits) {
        size_t bytes = scratch_bytes(count);
        TRY(cub::DeviceRadixSort::SortKeys(
            scratch, bytes, (const float*)values, (float*)output, count));
    }
    return nullptr;
}
"""

# Without torch's headers the build takes seconds, and ctypes calls the result.
library_path = load_inline(
    "sort_tuned_v1",
    cpp_sources="",
    cuda_sources=CONSTANTS + SOURCE,
    no_implicit_headers=True,
    is_python_module=False,
)
library = ctypes.CDLL(library_path)
library.scratch_bytes.restype = ctypes.c_size_t
library.sort_floats.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int] * 2
library.sort_floats.restype = ctypes.c_char_p
MULTIPROCESSORS = torch.cuda.get_device_properties().multi_processor_count


def custom_kernel(data: input_t) -> output_t:
    values, output = data
    count = len(values)
    scratch = values.new_empty(library.scratch_bytes(count), dtype=torch.uint8)
    pointers = [tensor.data_ptr() for tensor in (values, output, scratch)]
    if error := library.sort_floats(*pointers, count, MULTIPROCESSORS):
        raise RuntimeError(f"the sort of {count} values failed: {error.decode()}")
    return output
