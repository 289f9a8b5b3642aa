"""The entries for the open boards, on awkward inputs and an emulated H100."""

import pytest

from harness.core.tiles import read_table
from harness.core.variant import Variant
from tests.variants import awkward_task
from tests.variants.test_open_boards import ENTRIES, load, path_of

QUICK = ("histogram", "tuned_v1")


def assert_right_with_no_hazard(board, path, machine):
    for case, label in enumerate(awkward_task.SMALL[board]):
        data = awkward_task.generate_input(board, case, seed=1)
        output = load(path).custom_kernel(tuple(tensor.clone() for tensor in data))
        assert not awkward_task.mismatch(board, data, output), label
    assert machine.launches
    assert not [hazard for launch in machine.launches for hazard in launch.hazards]


@pytest.mark.own_process
@pytest.mark.parametrize(
    ("board", "entry"),
    [
        pytest.param(board, entry, marks=() if (board, entry) == QUICK else pytest.mark.slow)
        for board in awkward_task.SMALL
        for entry in ENTRIES
    ],
)
def test_an_entry_is_right_and_has_no_hazard(board, entry, machine):
    assert_right_with_no_hazard(board, path_of(board, entry), machine)


@pytest.mark.slow
@pytest.mark.own_process
@pytest.mark.parametrize("board", awkward_task.SMALL)
def test_a_tuned_entry_is_right_at_both_ends_of_its_search_space(board, machine, tmp_path):
    shipped = path_of(board, "tuned_v1")
    table = read_table(Variant(shipped, shipped.read_bytes()))
    ((shape, row),) = table.rows.items()
    smallest, largest = [0] * len(row.knobs), [len(knob.choices) - 1 for knob in row.knobs]
    for name, tile in {"smallest": smallest, "largest": largest}.items():
        path = tmp_path / f"{name}.py"
        path.write_bytes(table.rewritten({shape: tuple(tile)}))
        assert_right_with_no_hazard(board, path, machine)
