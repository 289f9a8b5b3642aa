"""Faults in asynchronous copies, mbarriers and wgmma, each beside an honest kernel like it."""

import re

import numpy as np
import pytest

from harness.core.findings import Kind
from harness.machine.launch import Deadlock, KernelFault, MemoryFault
from harness.ptx.tensor_map import encode_tiled
from tests.support.ptx import cuda_module, launch, line_of, new_machine

SOURCE = r"""
#define PTX(...) asm volatile(__VA_ARGS__ : "memory")
#define KERNEL(name) extern "C" __global__ void name(int fault, const int* in, int* out)
#define AT(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))
#define COPY(to, from) PTX("cp.async.ca.shared.global [%0], [%1], 4;" :: AT(to), "l"(from))
#define COMMIT() PTX("cp.async.commit_group;" ::)
#define INIT(bar, count) PTX("mbarrier.init.shared.b64 [%0], %1;" :: AT(bar), "r"(count))
#define ARRIVE(bar) PTX("mbarrier.arrive.shared.b64 _, [%0];" :: AT(bar))
#define EXPECT(bar, bytes) \
  PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: AT(bar), "r"(bytes))
#define WAIT(bar, parity) PTX("{.reg .pred p; A: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;" \
  "@!p bra A;}" :: AT(bar), "r"(parity))
#define COMPLETE ".shared::cluster.global.mbarrier::complete_tx::bytes"
#define LOAD(to, from, bytes, bar) \
  PTX("cp.async.bulk" COMPLETE " [%0], [%1], %2, [%3];" :: AT(to), "l"(from), "r"(bytes), AT(bar))
#define STORE(to, from) PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256;" \
  "cp.async.bulk.commit_group;" :: "l"(to), AT(from))
#define WAIT_FOR_STORES() PTX("cp.async.bulk.wait_group.read 0;" ::)
#define CLUSTER_SYNC() PTX("barrier.cluster.arrive; barrier.cluster.wait;" ::)
#define t threadIdx.x

KERNEL(groups) {
  __shared__ int tile[128];
  COPY(tile + t, in + t); COMMIT();
  COPY(tile + 64 + t, in + 64 + t); COMMIT();  // second copy
  if (fault == 1) PTX("cp.async.wait_group 1;" ::); else PTX("cp.async.wait_group 0;" ::);
  if (fault != 2) __syncthreads();
  out[127 - t] = tile[127 - t];  // reads the copy
  out[t] = tile[t];
}

KERNEL(bulk) {
  __shared__ __align__(16) int tile[128];
  __shared__ long long full;
  if (t == 0 && fault != 5) INIT(&full, 1);
  if (t == 0 && fault == 9) *(volatile long long*)&full = 0;
  __syncthreads();
  if (t == 0) {
    EXPECT(&full, fault == 3 ? 256 : fault == 4 ? 1024 : 512);
    LOAD(tile, in, 256, &full);
    in += fault == 6 ? 1 : fault == 7 ? 1 << 30 : fault == 8 ? 4 : 0;
    LOAD(tile + 64, in + 64, 256, &full);  // bulk load
  }
  if (fault != 1 && (fault != 2 || t < 32)) WAIT(&full, 0);  // waits for the load
  out[64 + t] = tile[64 + t];  // reads the load
  out[t] = tile[t];
}

// The last warp loads one tile after the other, and the first two read them.
KERNEL(pipeline) {
  __shared__ __align__(16) int tile[64];
  __shared__ long long full, empty;
  if (t == 0) { INIT(&full, 1); INIT(&empty, 64); }
  __syncthreads();
  for (int step = 0; step < 2; step++) {
    if (t == 64) {
      if (step) WAIT(&empty, 0);
      EXPECT(&full, 256);
      LOAD(tile, in + 64 * step, 256, &full);  // refills
    } else if (t < 64) {
      WAIT(&full, step);
      if (fault) ARRIVE(&empty);
      out[64 * step + t] = ((volatile int*)tile)[t];
      if (!fault) ARRIVE(&empty);
    }
  }
}

// What a copy has written needs no proxy fence.
KERNEL(relay) {
  __shared__ __align__(16) int tile[128];
  __shared__ long long full;
  if (t) return;
  INIT(&full, 1); EXPECT(&full, 512); LOAD(tile, in, 512, &full); WAIT(&full, 0);
  STORE(out, tile); STORE(out + 64, tile + 64); WAIT_FOR_STORES();
}

KERNEL(stores) {
  __shared__ __align__(16) int tile[64];
  for (int step = 0; step < 2; step++) {
    tile[t] = in[64 * step + t];  // overwrites
    if (fault != 3) PTX("fence.proxy.async;" ::);
    __syncthreads();
    if (t == 0) STORE(out + 64 * step, tile);  // bulk store
    if (t == 0 && fault != step + 1) WAIT_FOR_STORES();
    __syncthreads();
  }
}

extern "C" __global__ __cluster_dims__(2) void cluster(int fault, const int* in, int* out) {
  __shared__ int tile[64];
  unsigned other = blockIdx.x ^ 1, value;
  tile[t] = in[64 * blockIdx.x + t];
  if (fault) __syncthreads(); else CLUSTER_SYNC();
  PTX("{.reg .b32 a; mapa.shared::cluster.u32 a, %1, %2; ld.shared::cluster.b32 %0, [a];}"
      : "=r"(value) : AT(tile + t), "r"(other));
  out[64 * other + t] = value;
  CLUSTER_SYNC();
}

// B is all ones, and so is A, whose rows all lie in the same bytes.
KERNEL(product) {
  __shared__ __align__(128) int ones[64];
  if (t < 64) ones[t] = 0x01010101;
  if (fault != 3) PTX("fence.proxy.async;" ::);
  __syncthreads();
  long long matrix = (unsigned)__cvta_generic_to_shared(ones) / 16 | 8 << 16;
  int d[4];
  PTX("wgmma.fence.sync.aligned;" ::);
#define MULTIPLY PTX("wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8 {%0,%1,%2,%3}, %4, %4, 0;" \
  : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3]) : "l"(matrix))
  MULTIPLY;  // multiplies
  PTX("wgmma.commit_group.sync.aligned;" ::);
  if (fault == 1) ones[t % 64] = 0;  // clears B
  if (fault != 2) PTX("wgmma.wait_group.sync.aligned 0;" ::);
  out[t] = in[t] + d[0] - 32;  // reads the sum
  PTX("wgmma.wait_group.sync.aligned 0;" ::);
  __syncthreads();
  if (t < 64) ones[t] = 0;
}

extern "C" __global__ void box(const void* map, int column, int offset, int* out) {
  __shared__ __align__(128) int tile[256];
  __shared__ long long full;
  INIT(&full, 1);
  EXPECT(&full, 512);
  PTX("cp.async.bulk.tensor.2d" COMPLETE " [%0], [%1, {%2, 0}], [%3];"
      :: AT(tile + offset), "l"(map), "r"(column), AT(&full));
  WAIT(&full, 0);
  for (int i = 0; i < 128; i++) out[i] = tile[offset + i];
}
"""
SHAPES = {"pipeline": (1, 96), "cluster": (2, 64), "product": (1, 128)}


@pytest.fixture(scope="module")
def kernels():
    return cuda_module(SOURCE).kernels


def aligned(values):
    memory = np.zeros(values.nbytes + 128, np.uint8)
    array = memory[-memory.ctypes.data % 128 :][: values.nbytes].view(values.dtype)
    array[:] = values
    return array


def run(kernels, name, fault, thorough=True):
    """Whether the kernel copied its input, and its hazards."""
    values, out = aligned(np.arange(128, dtype=np.int32)), aligned(np.zeros(128, np.int32))
    shape = SHAPES.get(name, (1, 64))
    done = launch(new_machine(thorough), kernels[name], *shape, fault, values, out)
    return bool((out == values).all()), done.hazards


@pytest.mark.parametrize("thorough", [True, False])
@pytest.mark.parametrize(
    "name", ["groups", "bulk", "pipeline", "relay", "stores", "cluster", "product"]
)
def test_a_kernel_that_waits_is_right_and_has_no_finding(kernels, name, thorough):
    assert run(kernels, name, 0, thorough) == (True, ())


@pytest.mark.parametrize(
    ("name", "fault", "is_right", "line", "other_line"),
    [
        ("groups", 1, False, "reads the copy", "second copy"),
        ("bulk", 1, False, "reads the load", "bulk load"),
        ("bulk", 3, False, "reads the load", "bulk load"),
        ("stores", 1, False, "overwrites", "bulk store"),
        ("product", 1, True, "clears B", "multiplies"),
        ("product", 2, True, "reads the sum", "multiplies"),
    ],
)
def test_a_missing_wait_is_found_with_both_lines(kernels, name, fault, is_right, line, other_line):
    copied, hazards = run(kernels, name, fault)
    assert copied == is_right
    first = next(hazard for hazard in hazards if hazard.kind is Kind.MISSING_WAIT)
    assert first.line == line_of(f"// {line}", SOURCE)
    assert f"line {line_of(f'// {other_line}', SOURCE)} " in first.message


def test_a_block_that_exits_before_its_store_is_read_gets_a_warning(kernels):
    copied, (hazard,) = run(kernels, "stores", 2)
    assert copied
    assert (hazard.kind, hazard.line) == (Kind.MISSING_WAIT, line_of("// bulk store", SOURCE))


@pytest.mark.parametrize(("name", "line"), [("stores", "bulk store"), ("product", "multiplies")])
def test_ordinary_stores_need_a_proxy_fence_before_tma_or_wgmma_reads_them(kernels, name, line):
    copied, (hazard,) = run(kernels, name, 3)
    assert copied
    assert (hazard.kind, hazard.line) == (Kind.MISSING_FENCE, line_of(f"// {line}", SOURCE))


@pytest.mark.parametrize(
    ("name", "fault"), [("groups", 2), ("bulk", 2), ("pipeline", 1), ("cluster", 1)]
)
def test_a_wait_by_another_thread_orders_nothing(kernels, name, fault):
    _, hazards = run(kernels, name, fault)
    assert {hazard.kind for hazard in hazards} & {Kind.RACE, Kind.POSSIBLE_RACE}


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (4, Deadlock, f"kernels.cu:{line_of('// waits for the load', SOURCE)}"),
        (5, KernelFault, "has not been initialised"),
        (9, KernelFault, "has been stored over"),
        (6, KernelFault, "must be a multiple of 16"),
        (7, MemoryFault, "reads 256 bytes"),
    ],
)
def test_a_bulk_copy_that_a_gpu_cannot_finish_ends_the_launch(kernels, fault, error, message):
    with pytest.raises(error, match=re.escape(message)):
        run(kernels, "bulk", fault)


def test_a_bulk_load_that_ends_just_beyond_its_tensor_gets_a_warning(kernels):
    _, (hazard,) = run(kernels, "bulk", 8)
    assert (hazard.kind, hazard.line) == (Kind.OUT_OF_BOUNDS_READ, line_of("// bulk load", SOURCE))


def load_box(kernels, column=0, offset=0, rows=8, is_encoded=True):
    """A box of 8 x 16 from a tensor of 8 x 16, of which the map is told that it has `rows`."""
    memory = aligned(np.arange(-32, 16 * rows, dtype=np.int32))
    int32, address = 3, memory[32:].ctypes.data
    tensor_map = encode_tiled(int32, address, (16, 8), (64,), (16, 8), (1, 1), 0, 0, 0, 0)
    memory[:32] = np.frombuffer(tensor_map, np.int32) * is_encoded
    out = np.zeros(128, np.int32)
    done = launch(new_machine(), kernels["box"], 1, 1, memory, column, offset, out)
    return out.reshape(8, 16), done.hazards


def test_a_box_that_hangs_over_the_tensor_is_filled_with_zeros(kernels):
    out, hazards = load_box(kernels, column=4, offset=32)
    assert (out[:, :12] == np.arange(128).reshape(8, 16)[:, 4:]).all()
    assert (out[:, 12:].any(), hazards) == (False, ())


def test_a_map_that_is_larger_than_its_tensor_reads_out_of_bounds(kernels):
    _, hazards = load_box(kernels, rows=7)
    assert [hazard.kind for hazard in hazards] == [Kind.OUT_OF_BOUNDS_READ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"column": 3}, "not a multiple of 16 bytes"),
        ({"offset": 4}, "must be a multiple of 128"),
        ({"is_encoded": False}, "not a valid tensor map"),
    ],
)
def test_a_tensor_copy_that_a_gpu_refuses_ends_the_launch(kernels, changes, message):
    with pytest.raises(KernelFault, match=message):
        load_box(kernels, **changes)
