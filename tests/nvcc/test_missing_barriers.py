"""One missing barrier gives one finding, with its remedy, and separate faults give one each.

Each kernel takes the numbers of the barriers to leave out, as bits. With none it is honest.
"""

import numpy as np
import pytest

from harness.machine.launch import MemoryFault
from tests.nvcc.conftest import checked
from tests.nvcc.conftest import line_of as line_with
from tests.support.ptx import cuda_module, launch, line_of, new_machine

SOURCE = r"""
#include <cooperative_groups.h>
#define T threadIdx.x
#define KERNEL template <int OMIT> __device__ void
#define SYNC(bit) if (!(OMIT & bit)) __syncthreads()
#define SYNCWARP(bit) if (!(OMIT & bit)) __syncwarp()
#define ONE(name, omit) extern "C" __global__ void name##_##omit(int* y) { name<omit>(y); }
#define ALL(name) ONE(name, 0) ONE(name, 1) ONE(name, 2) ONE(name, 3)

KERNEL histogram(int* y) {
  __shared__ int counts[64];
  counts[T] = 0;
  SYNC(1);
  for (int i = 0; i < 4; i++) atomicAdd(&counts[(7 * T + 19 * i + 1) % 64], 1);
  SYNC(2);
  y[T] = counts[T];
}
ALL(histogram)

template <int OMIT, int UNROLL> __device__ void tiles(int* y) {
  __shared__ int a[64], b[64];
  int sum = 0;
  #pragma unroll UNROLL
  for (int step = 0; step < 3; step++) {
    a[T] = T + step;
    b[T] = T * step;
    SYNC(1);
    sum += a[(T + 1) % 64];
    sum += b[(T + 5) % 64];
    SYNC(2);
  }
  y[T] = sum;
}
KERNEL rolled(int* y) { tiles<OMIT, 1>(y); }
KERNEL unrolled(int* y) { tiles<OMIT, 3>(y); }
ALL(rolled)
ALL(unrolled)

KERNEL ping_pong(int* y) {
  __shared__ int a[64], b[64];
  int value = T;
  #pragma unroll 1
  for (int step = 0; step < 3; step++) {
    a[T] = value;
    SYNC(1);
    value += a[(T + 1) % 64];
    b[T] = value;
    SYNC(2);
    value += b[(T + 1) % 64];
  }
  y[T] = value;
}
ALL(ping_pong)

KERNEL tree(int* y) {
  __shared__ int s[64];
  s[T] = T;
  SYNC(1);
  for (int half = 32; half; half /= 2) {
    if (T < half) s[T] += s[T + half];
    SYNC(2);
  }
  y[T] = s[0];
}
ALL(tree)

KERNEL two_steps(int* y) {
  __shared__ int a[64], b[64];
  a[T] = T; // first write
  SYNC(1);
  int value = a[(T + 1) % 64];
  b[T] = value; // second write
  SYNC(2);
  y[T] = b[(T + 1) % 64];
}
ALL(two_steps)

// The warp's own exchange lies between the two accesses that the block's barrier separates.
KERNEL nested(int* y) {
  __shared__ int all[64], own[64];
  all[T] = T; // block's write
  own[T] = T;
  SYNCWARP(1);
  int value = own[T ^ 1]; // warp's read
  SYNC(2);
  y[T] = value + all[63 - T];
}
ALL(nested)

KERNEL last_warp(int* y) {
  __shared__ int memory[64];
  memory[T] = T;
  SYNC(2);
  if (T >= 32) return;
  volatile int* s = memory;
  #pragma unroll 1
  for (int half = 32; half; half /= 2) {
    int sum = s[T] + s[T + half];
    SYNCWARP(1);
    s[T] = sum;
    SYNCWARP(1);
  }
  y[T] = s[0];
}
ALL(last_warp)

KERNEL unwritten(int* y) {
  __shared__ int a[64], b[64];
  a[T] = T;
  if (T < 40 || !(OMIT & 1)) b[T] = T;
  SYNC(2);
  y[T] = a[63 - T];
  y[64 + T] = b[T]; // unwritten
}
ALL(unwritten)

KERNEL scatter(int* y) {
  __shared__ int places[64];
  places[T] = OMIT & 2 ? 1 << 28 : T; // places
  SYNC(1);
  y[places[(T + 1) % 64]] = 1; // scatter
}
ALL(scatter)

KERNEL cluster(int* y) {
  __shared__ int s[64];
  auto blocks = cooperative_groups::this_cluster();
  s[T] = T;
  if (!OMIT) blocks.sync();
  y[64 * blockIdx.x + T] = blocks.map_shared_rank(s, T % 2)[(T + 1) % 64];
  blocks.sync();
}
ONE(cluster, 0) ONE(cluster, 1)

KERNEL grid(int* y) {
  int at = 64 * blockIdx.x + T;
  y[at] = at + 1;
  if (!OMIT) cooperative_groups::this_grid().sync();
  y[128 + at] = y[(at + 127) % 128];
}
ONE(grid, 0) ONE(grid, 1)
"""
BLOCK_BARRIERS = ["histogram", "rolled", "unrolled", "ping_pong", "tree", "two_steps"]


@pytest.fixture(scope="module")
def kernels():
    return cuda_module(SOURCE).kernels


def hazards(kernel, grid=1, cluster=None):
    return launch(new_machine(), kernel, grid, 64, np.zeros(256, np.int32), cluster=cluster).hazards


def found(hazards):
    return {(hazard.kind, hazard.line) for hazard in hazards}


def at(kind, marker):
    return kind, line_of(f"// {marker}", SOURCE)


@pytest.mark.parametrize("name", [*BLOCK_BARRIERS, "nested", "last_warp", "unwritten", "scatter"])
def test_with_all_its_barriers_a_kernel_is_clean(kernels, name):
    assert hazards(kernels[f"{name}_0"]) == ()


@pytest.mark.parametrize("barrier", [1, 2])
@pytest.mark.parametrize("name", BLOCK_BARRIERS)
def test_one_missing_syncthreads_is_one_finding(kernels, name, barrier):
    (hazard,) = hazards(kernels[f"{name}_{barrier}"])
    assert hazard.kind == "race"
    assert "with no __syncthreads() in between. In another order" in hazard.message


@pytest.mark.parametrize("name", ["nested", "last_warp"])
def test_a_missing_syncwarp_is_named_alone_and_beside_a_missing_syncthreads(kernels, name):
    assert {hazard.kind for hazard in hazards(kernels[f"{name}_1"])} == {"missing-syncwarp"}
    assert [hazard.kind for hazard in hazards(kernels[f"{name}_2"])] == ["race"]
    both = hazards(kernels[f"{name}_3"])
    assert {hazard.kind for hazard in both} == {"race", "missing-syncwarp"}


def test_two_missing_barriers_are_two_findings(kernels):
    expected = {at("race", "first write"), at("possible-race", "second write")}
    assert found(hazards(kernels["two_steps_3"])) == expected


def test_memory_that_nobody_writes_is_named_beside_a_missing_barrier(kernels):
    assert [hazard.kind for hazard in hazards(kernels["unwritten_2"])] == ["race"]
    both = hazards(kernels["unwritten_3"])
    assert len(both) == 2
    assert at("uninitialised-lds", "unwritten") in found(both)


@pytest.mark.parametrize(("omit", "is_a_race"), [(1, True), (2, False)])
def test_a_fault_on_an_index_that_was_read_too_early_comes_with_its_race(kernels, omit, is_a_race):
    machine = new_machine()
    with pytest.raises(MemoryFault):
        launch(machine, kernels[f"scatter_{omit}"], 1, 64, np.zeros(64, np.int32))
    *races, fault = machine.launches[0].hazards
    assert fault.line == line_of("// scatter", SOURCE)
    assert found(races) == ({at("possible-race", "places")} if is_a_race else set())


@pytest.mark.parametrize(
    ("name", "cluster", "words"),
    [("cluster", [2], "no cluster.sync()"), ("grid", None, "another block")],
)
def test_a_missing_barrier_between_blocks_is_not_blamed_on_syncthreads(
    kernels, name, cluster, words
):
    assert hazards(kernels[f"{name}_0"], 2, cluster) == ()
    (hazard,) = hazards(kernels[f"{name}_1"], 2, cluster)
    assert hazard.kind == "race"
    assert words in hazard.message


TWO_KERNELS = '''\
import torch

SOURCE = r"""
extern "C" __global__ void first(const float* x, float* y, int n) {
  __shared__ float tile[64];
  int t = threadIdx.x, at = blockIdx.x * 64 + t, next = at - t + (t + 1) % 64;
  tile[t] = next < n ? x[next] : 0;
  FIRST
  if (at < n) y[at] = tile[(t + 63) % 64];
}
extern "C" __global__ void second(float* y, int n) {
  __shared__ float tile[64];
  int t = threadIdx.x, at = blockIdx.x * 64 + t, next = at - t + (t + 1) % 64;
  tile[t] = next < n ? y[next] : 0;
  SECOND
  if (at < n) y[at] = 2 * tile[(t + 63) % 64];
}
"""
first, second = (torch.cuda._compile_kernel(SOURCE, name) for name in ("first", "second"))


def custom_kernel(data):
    x, y = data
    shape = {"grid": ((len(x) + 63) // 64, 1, 1), "block": (64, 1, 1)}
    first(**shape, args=[x, y, len(x)])
    second(**shape, args=[y, len(x)])
    return y
'''


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
def test_check_gives_one_finding_for_each_kernel_that_lacks_a_barrier(doubling):
    one = TWO_KERNELS.replace("FIRST", "").replace("SECOND", "__syncthreads();")
    both = TWO_KERNELS.replace("FIRST", "").replace("SECOND", "")
    results = checked(doubling, one=one, both=both)

    def findings(name):
        return [(each["kind"], each["line"]) for each in results[name]["findings"]]

    assert findings("one") == [("race", line_with("? x[next]", one))]
    assert findings("both") == [*findings("one"), ("possible-race", line_with("? y[next]", both))]
