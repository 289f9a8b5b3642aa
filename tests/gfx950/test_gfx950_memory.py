"""Loads, stores and atomics, and the hazards that they can raise."""

# ruff: noqa: E501  (a case reads best on one line)

import numpy as np
import pytest

from harness.gfx950.launch import KernelFault, MemoryFault

LANE = np.arange(64)
POISON = 0xFFFF_FFFF


def descriptor(size):
    return f"s_mov_b64 s[4:5], s[0:1]; s_mov_b32 s6, {size}; s_mov_b32 s7, 0x20000"


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        ("global_load_ubyte v0, v4, s[0:1] offset:1", [0x81]),
        ("global_load_sbyte v0, v4, s[0:1] offset:1", [0xFFFFFF81]),
        ("global_load_sshort v0, v4, s[0:1] offset:1", [0xFFFF8281]),
        ("global_load_short_d16_hi v0, v4, s[0:1]", [0x81800000]),
        ("global_load_dwordx3 v[0:2], v4, s[0:1] offset:2", [0x85848382, 0x89888786, 0x8D8C8B8A]),
        ("v_mov_b64 v[2:3], s[0:1]; flat_load_dword v0, v[2:3] offset:4", [0x87868584]),
        ("s_load_dword s4, s[0:1], 6; s_waitcnt 0; v_mov_b32 v0, s4", [0x87868584]),
        (f"{descriptor(8)}; buffer_load_dwordx4 v[0:3], v4, s[4:7], 0 offen offset:4", [0x87868584, 0, 0, 0]),
        (f"{descriptor(4)}; buffer_load_dword v0, off, s[4:7], 8", [0x8B8A8988]),
    ],
)  # fmt: skip
def test_loads_extend_and_clip_as_documented(execute, load, expected):
    result = execute(load, memory=np.arange(0x80, 0xA0, dtype="u1"), v0=0x1234)
    assert result.v[: len(expected), 0].tolist() == expected
    assert result.hazards == []


def test_a_buffer_drops_stores_past_its_size_and_counts_only_the_rest(execute):
    memory = np.zeros(64, "u4")
    body = f"{descriptor(20)}; buffer_store_dwordx2 v[0:1], v2, s[4:7], 0 offen"
    launch = execute(body, memory, v0=1, v1=2, v2=8 * LANE).launch
    assert memory.tolist() == [1, 2, 1, 2, 1] + [0] * 59
    assert launch.bytes_written - execute("s_nop 0").launch.bytes_written == 20
    assert memory.ctypes.data in launch.written - launch.read


def test_a_read_past_the_end_gives_poison_and_names_its_line(execute):
    memory = np.full(100, 0x11, "u1")[:10]
    result = execute("s_nop 0; global_load_dword v0, v1, s[0:1]", memory, v1=4 * (LANE % 4))
    assert result.v[0, :4].tolist() == [0x11111111, 0x11111111, 0xFFFF1111, POISON]
    (hazard,) = result.launch.hazards
    assert (hazard.kind, hazard.file, hazard.line) == (
        "out-of-bounds-read",
        "/kernels/snippet.s",
        2,
    )
    assert "offset 8 of memory, which has 10 bytes" in hazard.message


@pytest.mark.parametrize(
    "store",
    [
        "global_store_dword v1, v0, s[0:1]",
        "global_store_byte v2, v0, s[0:1] offset:-1",
        "global_atomic_add v1, v0, s[0:1]",
        "global_store_dword v[2:3], v0, off",
        "scratch_store_dword v1, v0, off",
    ],
)
def test_a_write_out_of_bounds_faults_and_changes_nothing(execute, store):
    around = np.zeros(128, "u4")
    with pytest.raises(MemoryFault, match=r"kernel snippet \(/kernels/snippet.s:1\) writes"):
        execute(store, around[1:64], v0=7, v1=4 * LANE)
    assert not around.any()


def test_disabled_lanes_may_point_anywhere(execute):
    memory = np.zeros(2, "u4")
    body = "s_mov_b64 exec, 3; global_store_dword v1, v0, s[0:1]; global_load_dword v2, v1, s[0:1]"
    result = execute(body, memory, v0=7, v1=4 * LANE, v2=5)
    assert (memory.tolist(), result.v[2, :3].tolist(), result.hazards) == ([7, 7], [7, 7, 5], [])


def test_colliding_atomics_each_see_a_different_old_value(execute):
    memory = np.zeros(2, "u4")
    result = execute("global_atomic_add v0, v1, v2, s[0:1] sc0", memory, groups=3, v1=4, v2=1)
    assert (memory.tolist(), sorted(result.v[0])) == ([0, 192], list(range(192)))


def test_compare_and_swap_takes_its_operands_in_opposite_orders_in_lds_and_memory(execute):
    memory = np.array([5], "u4")
    body = (
        "global_atomic_cmpswap v1, v[2:3], s[0:1];"
        "ds_write_b32 v1, v3; ds_cmpst_b32 v1, v3, v2; ds_read_b32 v0, v1"
    )
    assert (execute(body, memory, v2=9, v3=5).v[0, 0], memory[0]) == (9, 9)


def test_a_flat_pointer_reaches_lds_or_scratch_by_its_aperture(execute):
    body = (
        "s_mov_b64 s[4:5], src_shared_base; s_mov_b64 s[6:7], src_private_base;"
        "v_mov_b32 v3, s5; v_mov_b32 v4, s7; v_cmp_eq_u32 vcc, 0, v5; v_cndmask_b32 v3, v4, v3, vcc;"
        "flat_store_dword v[2:3], v5; ds_read_b32 v0, v2; scratch_load_dword v1, off, off offset:8"
    )
    result = execute(body, v2=8, v5=LANE).v
    assert (result[0, 5], result[1, :3].tolist()) == (0, [POISON, 1, 2])


def test_a_load_to_lds_lands_at_m0_plus_the_offset_and_the_lane(execute):
    body = (
        "s_mov_b32 m0, 64; global_load_lds_dwordx4 v1, s[0:1] offset:16; s_waitcnt vmcnt(0);"
        "ds_read2st64_b32 v[2:3], v0 offset0:0 offset1:1"
    )
    result = execute(body, np.arange(512, dtype="u4"), v0=80, v1=16 * (63 - LANE))
    assert (result.v[2:4, 0].tolist(), result.hazards) == ([256, 192], [])


def test_lds_past_the_allocation_reads_zero_and_drops_writes(execute):
    result = execute("ds_write_b32 v1, v2; ds_read_b32 v0, v1", groups=2, v0=1, v1=2560, v2=7)
    assert not result.v[0].any()


def test_lds_that_only_another_group_wrote_is_a_hazard_and_poison(execute):
    body = "ds_write_b32 v1, v2; ds_read_b32 v0, v3"
    result = execute(body, groups=2, v1=np.repeat([0, 4], 64), v2=7)
    assert result.v[0, ::64].tolist() == [7, POISON]
    assert result.hazards == [("uninitialised-lds", 2)]


LOADS = "global_load_dword v0, v9, s[0:1]; global_load_dword v1, v9, s[0:1]"
COPY = "s_mov_b32 m0, 0; global_load_lds_dword v9, s[0:1]"


@pytest.mark.parametrize(
    ("body", "line"),
    [
        (f"{LOADS}; v_mov_b32 v2, v0", 3),
        (f"{LOADS}; s_waitcnt vmcnt(1); v_mov_b32 v2, v0; v_mov_b32 v2, v1", 5),
        (f"{LOADS}; s_waitcnt lgkmcnt(0); v_mov_b32 v0, 0", 4),
        (f"{LOADS}; global_store_dword v9, v9, s[0:1]; s_waitcnt vmcnt(1); v_mov_b32 v2, v1", None),
        ("ds_write_b32 v9, v9; ds_read_b32 v0, v9; ds_write_b32 v9, v0", 3),
        ("s_load_dword s4, s[0:1], 0; s_load_dword s5, s[0:1], 0; s_waitcnt lgkmcnt(1); s_mov_b32 s6, s4", 4),
        (f"{COPY}; s_barrier; ds_read_b32 v0, v9 offset:252", 4),
        (f"{COPY}; s_mov_b32 m0, 256; global_load_lds_dword v9, s[0:1]; s_waitcnt vmcnt(1); ds_read_b32 v0, v9", None),
    ],
)  # fmt: skip
def test_using_a_load_before_its_wait_is_a_hazard(execute, body, line):
    expected = [("missing-wait", line)] if line else []
    assert execute(body, np.zeros(1, "u4")).hazards == expected


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("ds_write_b32 v1, v1; ds_read_b32 v0, v2", 2),
        ("ds_write_b32 v1, v1; ds_read_b32 v0, v1", None),
        ("ds_write_b32 v1, v1; s_barrier; ds_read_b32 v0, v2", None),
        ("ds_write_b32 v1, v1; s_barrier; ds_read_b32 v0, v2; ds_write_b32 v1, v2", 4),
        ("ds_write_b32 v3, v3; ds_read_b32 v0, v3", None),
    ],
)
def test_lds_passed_between_waves_needs_a_barrier(execute, body, line):
    own = 4 * np.arange(128)
    hazards = execute(body, threads=128, v1=own, v2=own ^ 256).hazards
    assert hazards == ([("missing-wait", line)] if line else [])


CONVERT = "v_cvt_scalef32_pk_fp4_bf16 v4, v1, v2"
MATRIX = "v_mfma_f32_16x16x4_f32 v[8:11], v4, v5, 0"


@pytest.mark.parametrize(
    ("first", "second", "states"),
    [
        (CONVERT, MATRIX, 2),
        (f"{CONVERT} op_sel:[0,0,1,0]", f"{CONVERT} op_sel:[0,0,0,1]", 1),
        ("v_mov_b32 v1, 0", "v_mov_b32_dpp v0, v1 row_shr:1 row_mask:0xf bank_mask:0xf", 2),
        ("v_exp_f32 v1, v1", "v_add_f32 v0, v1, v1", 1),
        (MATRIX, "v_mov_b32 v0, v9", 7),
    ],
)
def test_a_result_with_no_interlock_needs_its_wait_states(execute, first, second, states):
    def hazards(padding):
        return execute(";".join([first, *["s_nop 0"] * padding, second, "s_nop 7"])).hazards

    assert (hazards(states - 1), hazards(states)) == ([("missing-wait", states + 1)], [])


def test_a_trap_is_the_kernels_fault(execute):
    with pytest.raises(KernelFault, match="trapped"):
        execute("s_trap 2")
