"""The entries for the open boards, on inputs that the boards' own cases leave out."""

import functools
import importlib.util

import pytest
import torch

from tests.support.workspaces import ROOT
from tests.variants import awkward_task
from tests.variants.awkward_task import LARGE, SMALL

ENTRIES = ("plain_v1", "tuned_v1")
CASES = [
    pytest.param(board, case, id=f"{board}-{kind}-{'x'.join(map(str, shape))}")
    for board in SMALL
    for case, (kind, shape) in enumerate(SMALL[board] + LARGE[board])
]


def path_of(board, entry):
    return ROOT / "boards" / f"{board}_v2" / "submissions" / f"{entry}.py"


@functools.cache
def load(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.gpu
@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(("board", "case"), CASES)
def test_an_entry_is_right_on_a_gpu_twice_in_a_row_and_leaves_its_inputs(board, case, entry):
    if torch.version.hip:
        pytest.skip("needs an NVIDIA GPU")
    only_h100 = "#!POPCORN gpu H100" in path_of(board, entry).read_text()
    if only_h100 and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    for seed in (1, 2):
        data = awkward_task.generate_input(board, case, seed)
        given = tuple(tensor.clone() for tensor in data)
        output = load(path_of(board, entry)).custom_kernel(given)
        assert not awkward_task.mismatch(board, data, output)
        torch.testing.assert_close(given[:-1], data[:-1], rtol=0, atol=0, equal_nan=True)
