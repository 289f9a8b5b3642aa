"""Every config that the board's autotuner could pick is checked, and a wrong one is named."""

import pytest

from harness.worker.probes.config_probe import MOST_CONFIGS
from tests.checks.rows import check, line_of, message, rows_harness, summary

pytestmark = pytest.mark.slow

# It is right if BLOCK divides 256. WRONG_ON names a number of rows on which it adds one.
KERNEL = """
def configs(*blocks, wrong_on=0):
    return [
        triton.Config({{"BLOCK": block, "WRONG_ON": wrong_on * (at > 0)}}, num_warps=1)
        for at, block in enumerate(blocks)
    ]

@triton.autotune({arguments})
@triton.jit
def sum_rows(x, sums, rows, BLOCK: tl.constexpr, WRONG_ON: tl.constexpr):
    tl.static_assert(BLOCK < 1024)
    total = tl.zeros((BLOCK,), tl.float32)
    for step in range(256 // BLOCK):
        total += tl.load(x + tl.program_id(0) * 256 + step * BLOCK + tl.arange(0, BLOCK))
    tl.store(sums + tl.program_id(0), tl.sum(total) + (rows == WRONG_ON))

def custom_kernel(x):
    sums = torch.empty(len(x), device="cuda")
    {launch}
    return 2 * x + sums[:, None]
"""
TUNED = "sum_rows[(len(x),)](x, sums, len(x))"
WINNER = "sum_rows.fn[(len(x),)](x, sums, len(x), **sum_rows.best_config.all_kwargs())"
AT_IMPORT = """
x = torch.zeros(16, 256, device="cuda")
sum_rows[(16,)](x, x[0].clone(), 16)
"""
PRUNE = "lambda configs, named, **_: [c for c in configs if c.kwargs['WRONG_ON'] != named['rows']]"


def tuned(arguments, launch=TUNED):
    return KERNEL.format(arguments=arguments, launch=launch)


FILES = {
    "all_right": tuned("configs(64, 256), ['rows']"),
    "third_wrong": tuned("configs(64, 256, 512), ['rows']"),
    "wrong_on_one_case": tuned("configs(64, 256, wrong_on=16), ['rows']"),
    "pruned_where_wrong": tuned(
        f"configs(64, 256, wrong_on=16), ['rows'], {{'early_config_prune': {PRUNE}}}"
    ),
    "wrong_but_unfit": tuned("configs(1024, 64, 2048), ['rows']"),
    "does_not_compile": tuned("configs(64, 96), ['rows']"),
    "first_writes_past": tuned("configs(64, 256), ['rows']").replace(
        "sums + tl.program_id(0),", "sums + tl.program_id(0) + (BLOCK == 64),"
    ),
    "tunes_at_import": tuned("configs(64, 512), []", WINNER) + AT_IMPORT,
    "too_many": tuned(f"configs(*[64] * {MOST_CONFIGS + 6}), ['rows']").replace(
        "num_warps=1)", "num_warps=1, pre_hook=lambda arguments: None)"
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory, on):
    return check(rows_harness(tmp_path_factory.mktemp("autotune"), FILES), on=on)


@pytest.mark.parametrize("name", ["all_right", "pruned_where_wrong", "wrong_but_unfit"])
def test_a_file_passes_if_all_that_could_be_picked_is_right(results, name):
    assert summary(results[name]) == ["pass"]


@pytest.mark.parametrize(
    ("name", "config"), [("third_wrong", "BLOCK=512"), ("wrong_on_one_case", "BLOCK=256")]
)
def test_the_wrong_config_is_named(results, name, config):
    assert summary(results[name])[:2] == ["fail", "mismatch"]
    assert config in message(results[name]) and "of sum_rows" in message(results[name])


def test_only_the_case_with_a_wrong_config_fails(results):
    assert [case["verdict"] for case in results["wrong_on_one_case"]["cases"]] == ["pass", "fail"]


def test_a_winner_that_is_launched_directly_is_still_varied(results):
    result = results["tunes_at_import"]
    assert result["verdict"] == "fail" and "values are wrong" in message(result)


def test_a_compile_error_fails_at_the_kernels_own_line(results):
    (finding,) = results["does_not_compile"]["findings"]
    line = line_of(FILES["does_not_compile"], "tl.zeros")
    assert (finding["kind"], finding["line"]) == ("exception", line)
    assert "BLOCK=96" in finding["message"]


def test_a_config_that_writes_past_a_tensor_is_named(results, on):
    if on == "gpu":
        pytest.skip("only the emulator can see this")
    assert summary(results["first_writes_past"]) == ["fail", "out-of-bounds-write"]
    assert "BLOCK=64" in message(results["first_writes_past"])


def test_configs_past_the_limit_are_counted(results):
    assert summary(results["too_many"]) == ["pass", "probe-skipped"]
    assert f"unchecked: 6 of {MOST_CONFIGS + 6} on rows=5" in message(results["too_many"])
