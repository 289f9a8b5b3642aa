"""Describing how an output differs from the right one: how many values, which, and where."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch

from harness.worker.checks.operators import POISON
from harness.worker.checks.tensors import CHUNK_VALUES, is_filled_with, paired_chunks, tensors_in

SHOWN_VALUES = 3
SHOWN_RANGES = 6
COLUMN_TILE = 16
# For finding causes and patterns only. The problem's own check decides what is wrong.
TOLERANCE = 0.01
# Tried in turn, as (relative, absolute), for one that finds as many wrong values as the check.
_USUAL_TOLERANCES = ((1e-2, 1e-2), (2e-2, 2e-2), (1e-3, 1e-3), (1e-4, 1e-4), (1e-5, 1e-8), (0, 0))
_COUNT = re.compile(r"[Mm]ismatched elements: (\d+)|(\d[\d,]*)(?: of [\d,]+)? values are wrong")
_QUOTED_CHARACTERS = 300


def type_problem(output: Any, expected: Any) -> str | None:
    """Why `output` cannot even be compared with `expected`, if so."""
    if isinstance(expected, torch.Tensor) and not isinstance(output, torch.Tensor):
        return f"returns {type(output).__name__}, not a tensor"
    if isinstance(expected, dict) and not (
        isinstance(output, dict) and output.keys() >= expected.keys()
    ):
        return f"does not return a dict with the keys {', '.join(map(str, expected))}"
    got, wanted = tensors_in(output), tensors_in(expected)
    if len(got) != len(wanted):
        return f"returns {len(got)} tensors, not {len(wanted)}"
    for tensor, right in zip(got, wanted, strict=True):
        if tensor.shape != right.shape:
            shape, right_shape = tuple(tensor.shape), tuple(right.shape)
            only_ones_differ = [n for n in shape if n != 1] == [n for n in right_shape if n != 1]
            advice = f", which `.reshape({right_shape})` gives" if only_ones_differ else ""
            return f"returns shape {shape}, not {right_shape}{advice}"
        if tensor.device.type != right.device.type:
            return f"returns a tensor on {tensor.device}, not on {right.device}"
    return None


def count_wrong(output: Any, expected: Any) -> int:
    pairs = zip(tensors_in(output), tensors_in(expected), strict=True)
    return sum(int(_wrong(*pair).sum()) for pair in pairs)


def has_new_nan(output: Any, expected: Any) -> bool:
    pairs = zip(tensors_in(output), tensors_in(expected), strict=True)
    return any(bool((got.isnan() & ~right.isnan()).any()) for got, right in pairs)


def describe(output: Any, expected: Any, refusal: str) -> tuple[str, str]:
    """A headline and some lines of evidence. A count is given only if `refusal` has one."""
    pairs = list(zip(tensors_in(output), tensors_in(expected), strict=True))
    found = _COUNT.search(refusal)
    is_large = any(got.numel() > CHUNK_VALUES for got, _ in pairs)
    if found is None or not pairs:
        return refusal[:_QUOTED_CHARACTERS], (
            _first_and_last_difference if is_large else _differences
        )(pairs)
    count = int((found[1] or found[2]).replace(",", ""))
    if is_large:
        return _wrong_count_text(
            count, sum(got.numel() for got, _ in pairs)
        ), _first_and_last_difference(pairs)
    if counted := _counted_values(pairs, count):
        at, wrong = counted
        which = f" of output {at}" if len(pairs) > 1 else ""
        lines = _values_at(_largest(wrong.to(torch.uint8)), *pairs[at])
        return _wrong_count_text(count, wrong.numel(), which), "\n".join([*lines, *_pattern(wrong)])
    if len(pairs) == 1 and 0 < count <= pairs[0][0].numel():
        return _wrong_count_text(count, pairs[0][0].numel()), _differences(pairs)
    return f"{count:,} values are wrong", _differences(pairs)


def refused_values(output: Any, expected: Any, refusal: str) -> tuple[int, torch.Tensor] | None:
    """The index of the wrong output tensor, and a mask of its wrong values.

    Those are the values that the task's check counted, if we can work that out, and otherwise those
    that differ most.
    """
    pairs = list(zip(tensors_in(output), tensors_in(expected), strict=True))
    found = _COUNT.search(refusal)
    if found and (counted := _counted_values(pairs, int(found[1] or found[2]))):
        return counted
    return next(((at, wrong) for at, wrong in _wrong_values(pairs) if wrong.any()), None)


def _counted_values(
    pairs: list[tuple[torch.Tensor, torch.Tensor]], count: int
) -> tuple[int, torch.Tensor] | None:
    fitting = ((at, wrong) for at, wrong in _wrong_values(pairs) if int(wrong.sum()) == count)
    return next(fitting, None) if count else None


def _wrong_values(
    pairs: list[tuple[torch.Tensor, torch.Tensor]],
) -> Iterator[tuple[int, torch.Tensor]]:
    for tolerance in _USUAL_TOLERANCES:
        for at, (got, right) in enumerate(pairs):
            yield at, _wrong(got, right, *tolerance)


def _wrong_count_text(count: int, total: int, which: str = "") -> str:
    return f"{count:,} of {total:,} values{which} are wrong ({count / total:.1%})"


def _differences(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> str:
    """Describe the largest differences, for when we cannot tell which values the check refused."""
    lines = []
    for at, (got, right) in enumerate(pairs):
        gaps = (_wide(got) - _wide(right)).abs().nan_to_num(nan=torch.inf)
        gaps = gaps.masked_fill(~_wrong(got, right, 0, 0), 0)
        if places := _largest(gaps):
            which = f" in output {at}" if len(pairs) > 1 else ""
            lines += [f"largest differences from the reference{which}:"]
            lines += _values_at(places, got, right)
        if (far := _wrong(got, right)).any():
            lines += [f"differences over {TOLERANCE:.0%} are in {each}" for each in _pattern(far)]
    return "\n".join(lines)


def _first_and_last_difference(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> str:
    """Describe a large output's first and last wrong value, reading it in chunks."""
    for tolerance, (got, right) in itertools.product((TOLERANCE, 0), pairs):
        ends, is_unwritten = [], True
        for number, (ours, theirs) in enumerate(paired_chunks(got, right)):
            wrong = _wrong(ours, theirs, tolerance, tolerance)
            if len(indices := wrong.nonzero()):
                ends += [number * CHUNK_VALUES + int(indices[at]) for at in (0, -1)]
                is_unwritten = is_unwritten and is_filled_with(ours[wrong], POISON)
        if ends:
            first, last = _values_at(
                [_coordinates(ends[at], got.shape) for at in (0, -1)], got, right
            )
            what = f"difference over {tolerance:.0%}" if tolerance else "difference"
            lines = [f"the first {what} is {first}", f"the last is {last}"]
            if is_unwritten:
                lines.append("these values hold what `torch.empty` gave: they were never written")
            return "\n".join(lines)
    return ""


def _coordinates(index: int, shape: torch.Size) -> tuple[int, ...]:
    """The coordinates of a flat index."""
    place: tuple[int, ...] = ()
    for size in reversed(shape):
        index, coordinate = divmod(index, size)
        place = (coordinate, *place)
    return place


def _wrong(
    got: torch.Tensor, right: torch.Tensor, relative: float = TOLERANCE, absolute: float = TOLERANCE
) -> torch.Tensor:
    right = _wide(right)
    return ~torch.isclose(got.to(right.dtype), right, relative, absolute, equal_nan=True)


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor
    exact_in_float = tensor.element_size() < 4 or tensor.dtype is torch.float32
    return tensor.float() if exact_in_float else tensor.double()


def _values_at(places: list[tuple[int, ...]], got: torch.Tensor, right: torch.Tensor) -> list[str]:
    return [f"at {at}: got {got[at].item():.8g}, expected {right[at].item():.8g}" for at in places]


def _largest(sizes: torch.Tensor) -> list[tuple[int, ...]]:
    """The indices of the largest values above zero, in order. Those values are set to zero."""
    left = sizes.flatten()
    places: list[tuple[int, ...]] = []
    while len(places) < min(SHOWN_VALUES, len(left)) and left[first := int(left.argmax())]:
        left[first] = 0
        places.append(_coordinates(first, sizes.shape))
    return places


def _pattern(wrong: torch.Tensor) -> list[str]:
    if wrong.dim() < 2:
        return []
    grid = wrong.flatten(0, -2)  # (row, column)
    rows = _ranges(grid.any(1), 1)
    return [
        f"rows: {rows}; columns, in tiles of {COLUMN_TILE}: {_ranges(grid.any(0), COLUMN_TILE)}"
    ]


def _ranges(hit: torch.Tensor, tile: int) -> str:
    size = len(hit)
    runs: list[list[int]] = []
    for start in (hit.nonzero().flatten() // tile * tile).unique().tolist():
        if runs and runs[-1][1] + 1 == start:
            runs[-1][1] = min(start + tile, size) - 1
        else:
            runs.append([start, min(start + tile, size) - 1])
    if runs == [[0, size - 1]]:
        return "all"
    shown = [f"{low}-{high}" if high > low else f"{low}" for low, high in runs[:SHOWN_RANGES]]
    more = f" and {len(runs) - SHOWN_RANGES} more runs" if len(runs) > SHOWN_RANGES else ""
    return ", ".join(shown) + more
