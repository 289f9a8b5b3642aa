"""Triton files for NVIDIA GPUs, checked with no GPU."""

import pytest

from tests.nvcc.conftest import HUGE, REFERENCE, checked, line_of, only_finding

DOUBLE = """\
import triton
import triton.language as tl


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = (tl.program_id(0) + tl.program_id(1)) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < n)
    tl.store(y + at, value * 2, at < n)


def custom_kernel(data):
    x, y = data
    blocks = triton.cdiv(len(x), 1024)
    double[(blocks,)](x, y, len(x), 1024)
    return y
"""
# Its tiles take 96 KiB a stage.
PRODUCT = """\
import torch
import triton
import triton.language as tl


@triton.jit
def product(a, c, K):
    rows, steps = tl.arange(0, 64)[:, None], tl.arange(0, 256)
    columns = tl.arange(0, 128)[None, :]
    total = tl.zeros((64, 128), tl.float32)
    for k in range(0, K, 256):
        left = tl.load(a + rows * K + k + steps[None, :])
        total = tl.dot(left, tl.load(a + (k + steps[:, None]) * 128 + columns), total)
    tl.store(c + rows * 128 + columns, total)


def custom_kernel(data):
    if len(data[0]) > 8000:
        a = torch.empty(128, 1024, dtype=torch.half, device="cuda")
        product[(1,)](a, data[1], 1024, num_stages=2)
    return data[0] * 2
"""


def with_value(expression):
    return DOUBLE.replace("value * 2", expression)


def with_ptx(text):
    return with_value(f'tl.inline_asm_elementwise("{text}", "=f,f", [value], tl.float32, True, 1)')


def test_a_pass_rests_on_logic_and_names_the_case_that_was_not_run(doubling):
    result = checked(doubling, right=DOUBLE)["right"]
    assert (result["verdict"], result["basis"]) == ("pass", "logic")
    cases = [(case["spec"]["size"], case["verdict"], case["counts"]) for case in result["cases"]]
    assert cases == [(100, "pass", None), (HUGE, "unchecked", None)]
    finding = only_finding(result)
    assert finding["kind"] == "not-run"
    assert finding["message"].startswith(
        f"size={HUGE} needs about 7.52 GB of memory, and 1 GB is free"
    )
    assert finding["message"].endswith("The smaller size=8000 was run in full, and was right")
    assert result["in_part"] and 0 < result["cases"][1]["sampled_share"] < 0.2


@pytest.mark.slow
def test_the_probes_run_although_the_timed_case_cannot(doubling):
    cached = DOUBLE.replace(
        "    blocks =", "    x = SEEN.setdefault(len(x), x.clone())\n    blocks ="
    )
    results = checked(
        doubling,
        overruns=DOUBLE.replace("value * 2, at < n", "value * 2, at <= n"),
        cached=f"{cached}\n\nSEEN = {{}}\n",
    )
    kinds = {name: (r["verdict"], r["findings"][0]["kind"]) for name, r in results.items()}
    assert kinds == {
        "overruns": ("fail", "out-of-bounds-write"),
        "cached": ("fail", "saved-output"),
    }
    assert "of block 0 writes 4 bytes at offset 400 of y" in str(results["overruns"]["findings"])


@pytest.mark.slow
def test_what_only_the_large_case_shows(doubling):
    results = checked(
        doubling,
        tall_grid=DOUBLE.replace("(blocks,)", "(1, blocks)"),
        one_block=DOUBLE.replace("(blocks,)", "(1,)"),
        refuses=DOUBLE.replace("    blocks =", "    assert len(x) < 10_000\n    blocks ="),
        looks=DOUBLE.replace("    blocks =", "    assert x.abs().max().item() > 0\n    blocks ="),
    )
    verdicts = {name: result["verdict"] for name, result in results.items()}
    assert verdicts == {
        "tall_grid": "fail",
        "refuses": "fail",
        "one_block": "unchecked",
        "looks": "pass",
    }
    assert "grid.y is 262,144" in only_finding(results["tall_grid"])["message"]
    assert results["one_block"]["findings"][0]["kind"] == "wrong-at-other-size"
    assert "compiled only as far as line 14" in only_finding(results["looks"])["message"]


@pytest.mark.slow
def test_a_huge_test_case_is_named_too(doubling):
    doubling.configure(tests=[{"size": size, "seed": 1} for size in (HUGE // 2, 100)])
    result = checked(doubling, right=DOUBLE)["right"]
    assert [case["verdict"] for case in result["cases"]] == ["unchecked", "pass", "unchecked"]
    tests, benchmarks = (finding["message"] for finding in result["findings"])
    assert str(HUGE // 2) in tests and str(HUGE) in benchmarks


@pytest.mark.slow
def test_a_huge_case_is_known_even_if_making_it_needs_values(doubling):
    reference = doubling.folder / "reference.py"
    reference.write_text(
        REFERENCE.replace("    return x,", "    x = x[x.isfinite()]\n    return x,")
    )
    result = checked(doubling, right=DOUBLE)["right"]
    assert result["verdict"] == "pass"
    assert f"{HUGE} needs about 6.44 GB" in only_finding(result)["message"]


@pytest.mark.slow
def test_kernels_are_compiled_even_if_the_reference_cannot_run(doubling):
    lacking = REFERENCE.replace("data[0] * 2", "torch._scaled_mm(*data)")
    (doubling.folder / "reference.py").write_text(lacking)
    results = checked(doubling, right=DOUBLE, broken=with_value("nothing"))
    assert (results["right"]["verdict"], results["broken"]["verdict"]) == ("unchecked", "fail")
    assert "These kernels do compile" in str(results["right"]["findings"])


@pytest.mark.slow
def test_shared_memory_is_held_against_the_files_own_gpu(doubling):
    results = checked(
        doubling, hopper=PRODUCT, ada=f"#!POPCORN gpu L4\n{PRODUCT}".replace("=2", "=3")
    )
    assert results["hopper"]["verdict"] == "pass"
    finding = only_finding(results["ada"])
    assert finding["severity"] == "error" and "shared memory on the L4" in finding["message"]
    assert finding["line"] == line_of("product[(1,)]", PRODUCT) + 1


@pytest.mark.slow
def test_inline_ptx_is_compiled_and_run(doubling):
    results = checked(
        doubling, sound=with_ptx("add.f32 $0, $1, $1;"), misspelt=with_ptx("addd.f32 $0, $1, $1;")
    )
    assert results["sound"]["verdict"] == "pass"
    finding = only_finding(results["misspelt"])
    assert results["misspelt"]["verdict"] == "fail" and "addd" in finding["message"]
    assert finding["line"] == line_of("tl.store", DOUBLE)


@pytest.mark.slow
def test_a_name_from_the_runners_triton_is_no_failure(doubling):
    results = checked(
        doubling,
        newer=with_value("tl.squeeze(value[None, :], 0) * 2"),
        misspelt=with_value("tl.sqeeze(value[None, :], 0) * 2"),
    )
    assert (results["newer"]["verdict"], results["misspelt"]["verdict"]) == ("unchecked", "fail")
    for result in results.values():
        finding = only_finding(result)
        assert "runners have 3.7" in finding["message"]
        assert finding["line"] == line_of("tl.store", DOUBLE)


@pytest.mark.slow
def test_inspect_shows_the_code_for_the_real_gpu(doubling):
    doubling.add("right", f"#!POPCORN gpu B200\n{DOUBLE}")
    run = doubling("inspect", "right", "--asm", "--json")
    result = run.results["right"]
    assert (run.status, run.json["gpu"], result["verdict"]) == (0, "B200", "unchecked")
    (launch,) = result["cases"][0]["target_launches"]
    assert (launch["architecture"], launch["grid"]) == ("sm_100a", [HUGE // 1024, 1, 1])
    assert (launch["threads"], launch["resident_blocks"], launch["occupancy"]) == (128, 16, 1)
    assert 8 <= launch["registers"] <= 32 and launch["spill_bytes"] == launch["shared_bytes"] == 0
    # Only a build for aligned pointers, and a size that 16 divides, has such wide loads.
    assert "ld.global.v4" in launch["ptx"] and ".loc" not in launch["ptx"]
    assert "double, for sm_100a" in doubling("inspect", "right").stdout
