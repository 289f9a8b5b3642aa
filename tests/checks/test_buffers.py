"""Writing an input that the answer does not depend on, and the words for a wrong output."""

import pytest

from tests.checks.rows import check, message, rows_harness, summary

# As on the board's prefix sum, the answer has another dtype than the buffer.
REFERENCE = """
import warnings

import torch


def generate_input(rows, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x = torch.randint(-8, 9, (rows, 256), device="cuda", generator=generator).float()
    scratch = torch.randn(7, device="cuda", generator=generator)
    return x, torch.empty_like(x), scratch, x[:, :3].half()


def ref_kernel(data):
    print("solved")
    warnings.warn("a warning of the reference's")
    return (2 * data[0] + data[0].sum(1, keepdim=True)).double()


def check_implementation(data, output):
    wrong = int((~((output - ref_kernel(data)).abs() <= 1e-3)).sum())
    if wrong == 1:
        return False, "it is not good enough"
    return not wrong, f"Number of mismatched elements: {wrong}"
"""


def running(*lines):
    body = "\n    ".join(["x, out, scratch, copy = data", *lines, "return out"])
    return f"def custom_kernel(data):\n    {body}\n"


WRITE = "out.copy_(right(x))"
FILES = {
    "writes_its_buffer": running(WRITE),
    "writes_scratch": running(WRITE, "scratch.zero_()"),
    "writes_its_operand": running(WRITE, "x.zero_()"),
    "writes_another_form_of_it": running(WRITE, "copy.zero_()"),
    "adds_to_its_buffer": running("out.add_(right(x))"),
    "wrong_and_writes_its_operand": running("out.copy_(x.mul_(2))"),
    "slightly_wrong": running(WRITE, "out[0, :7] += 0.004", "out[1, :2] += 1"),
    "wrong_without_a_count": running(WRITE, "out[2, 3] += 5"),
    "warns": running(WRITE, "__import__('warnings').warn('a warning of its own')"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory, on):
    folder = tmp_path_factory.mktemp("buffers")
    return check(rows_harness(folder, FILES, {"reference.py": REFERENCE}), on=on)


@pytest.mark.parametrize("name", ["writes_its_buffer", "writes_scratch"])
def test_an_input_that_the_answer_does_not_need_may_be_written(results, name):
    assert summary(results[name]) == ["pass"]


@pytest.mark.parametrize("name", ["writes_its_operand", "writes_another_form_of_it"])
def test_an_operand_may_not(results, name):
    assert summary(results[name]) == ["fail", "input-changed"]


@pytest.mark.parametrize(
    ("gpu", "evaluator", "verdict"),
    [
        ("H100", "check_copy = _clone_data(data)", ["pass"]),
        pytest.param("H100", "pass", ["fail", "input-changed"], marks=pytest.mark.slow),
        pytest.param(
            "MI355X",
            "check_copy = _clone_data(data)",
            ["fail", "input-changed"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_an_operand_may_be_written_where_the_board_takes_that(tmp_path, gpu, evaluator, verdict):
    in_place = "def custom_kernel(data):\n    return data[0].copy_(right(data[0]))\n"
    files = {"in_place": in_place, "elsewhere": FILES["writes_its_operand"]}
    task = {"reference.py": REFERENCE, "eval.py": f"def benchmark(data):\n    {evaluator}\n"}
    results = check(rows_harness(tmp_path, files, task, gpu=gpu))
    assert summary(results["in_place"]) == verdict
    assert summary(results["elsewhere"]) == verdict


WEIGHTS_REFERENCE = """
import torch


def generate_input(rows, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x, scale = torch.randn(2, rows, 8, device="cuda", generator=generator)
    return x.clone(), {"scale": scale.clone()}


def ref_kernel(data):
    return data[0] * data[1]["scale"]


def check_implementation(data, output):
    return torch.equal(output, ref_kernel(data)), "not scaled"
"""


def test_a_file_may_keep_tensors_of_its_own_in_a_dict_of_inputs(tmp_path):
    packs = """
    def custom_kernel(data):
        x, weights = data
        weights["packed"] = weights["scale"].double()
        return x * weights["packed"].float()
    """
    writes = packs.replace("return x", 'weights["scale"].zero_()\n        return x')
    files = {"packs": packs, "writes": writes}
    results = check(rows_harness(tmp_path, files, {"reference.py": WEIGHTS_REFERENCE}))
    assert summary(results["packs"]) == ["pass"]
    assert summary(results["writes"]) == ["fail", "input-changed"]


def test_a_buffer_is_not_cleared_for_the_file(results):
    assert summary(results["adds_to_its_buffer"]) == ["fail", "uninitialised-memory"]
    assert "output buffer" in message(results["adds_to_its_buffer"])


def test_a_wrong_output_is_said_first(results):
    assert summary(results["wrong_and_writes_its_operand"]) == ["fail", "mismatch", "input-changed"]


def test_the_count_is_the_tasks_own_and_no_cause_is_guessed(results):
    assert message(results["slightly_wrong"]) == "rows=5: 9 of 1,280 values are wrong (0.7%)"


def test_without_the_tasks_count_there_is_none(results):
    (finding,) = results["wrong_without_a_count"]["findings"]
    assert (
        finding["message"] == "rows=5: it is not good enough" and "at (2, 3)" in finding["detail"]
    )


def test_the_reference_runs_once_for_each_new_input(results, on):
    # One test case, and each call on the benchmark case but the one that repeats its inputs. Those
    # are the board's 202 if this machine finds the case cheap, and otherwise 12.
    # Of the 202, a GPU spends three on timing inputs that it has already checked.
    solved = results["writes_its_buffer"]["stdout"].count("solved")
    assert solved in (199 if on == "gpu" else 202, 12)


def test_standard_error_holds_the_files_warnings_and_no_others(results):
    assert results["writes_its_buffer"]["stderr"] == ""
    assert "a warning of its own" in results["warns"]["stderr"]


def test_a_single_size_is_named_in_messages_and_stands_bare_in_json(tmp_path):
    harness = rows_harness(tmp_path, {"extra_axis": "def custom_kernel(x): return right(x)[None]"})
    for typed in ("16", "rows=16"):
        run = harness("check", "extra_axis", "--case", typed, "--on", "emulator", "--json")
        assert run.json["only"] == ["16"]
        assert message(run.results["extra_axis"]) == (
            "rows=16: returns shape (1, 16, 256), not (16, 256), which `.reshape((16, 256))` gives"
        )


def test_a_single_size_may_be_given_under_its_own_name_and_no_other(tmp_path):
    harness = rows_harness(tmp_path, {"good": "def custom_kernel(x): return right(x)"})
    unlisted = harness("run", "good", "--case", "rows=7", "--on", "emulator", "--json")
    assert (unlisted.status, unlisted.json["case"]["spec"]["rows"]) == (0, 7)
    for command in ("check", "run"):
        refused = harness(command, "good", "--case", "seed=16", "--on", "emulator")
        assert refused.status == 2 and "there is no case 'seed=16'" in refused.stderr
