"""Describing how an output differs from the right one: how many values, which, and where."""

from typing import Any

import torch

from harness.worker.tensors import tensors_in

SHOWN_VALUES = 3
SHOWN_RANGES = 6
COLUMN_TILE = 16
# For describing only. The problem's own check decides what passes.
TOLERANCE = 0.01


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
            return f"returns shape {tuple(tensor.shape)}, not {tuple(right.shape)}"
        if tensor.device.type != right.device.type:
            return f"returns a tensor on {tensor.device}, not on {right.device}"
    return None


def count_wrong(output: Any, expected: Any) -> int:
    pairs = zip(tensors_in(output), tensors_in(expected), strict=True)
    return sum(int(_wrong(*pair).sum()) for pair in pairs)


def has_new_nan(output: Any, expected: Any) -> bool:
    pairs = zip(tensors_in(output), tensors_in(expected), strict=True)
    return any(bool((got.isnan() & ~right.isnan()).any()) for got, right in pairs)


def is_rounding_noise(output: Any, expected: Any) -> bool:
    """Whether the errors are everywhere, and as small as a few roundings to bf16 make them."""
    for got, right in zip(tensors_in(output), tensors_in(expected), strict=True):
        errors, typical = (got.float() - right.float()).abs(), right.float().abs().mean()
        small = errors.mean() < typical / 128 and errors.max() < typical / 8
        if not (small and (errors > 0).float().mean() > 0.1):
            return False
    return True


def describe(output: Any, expected: Any) -> tuple[str, str] | None:
    """A headline and some lines of evidence for the first wrong tensor."""
    pairs = list(zip(tensors_in(output), tensors_in(expected), strict=True))
    for at, (got, right) in enumerate(pairs):
        wrong = _wrong(got, right)
        if count := int(wrong.sum()):
            which = f" of output {at}" if len(pairs) > 1 else ""
            share = count / wrong.numel()
            headline = f"{count:,} of {wrong.numel():,} values{which} are wrong ({share:.1%})"
            lines = [
                f"at {place}: got {got[place].item():g}, expected {right[place].item():g}"
                for place in _first_places(wrong)
            ]
            return headline, "\n".join([*lines, *_pattern(wrong)])
    return None


def _wrong(got: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return ~torch.isclose(got.float(), right.float(), TOLERANCE, TOLERANCE, equal_nan=True)


def _first_places(wrong: torch.Tensor) -> list[tuple[int, ...]]:
    left = wrong.to(torch.uint8).flatten()
    places: list[tuple[int, ...]] = []
    while len(places) < SHOWN_VALUES and left[first := int(left.argmax())]:
        left[first] = 0
        place: tuple[int, ...] = ()
        for size in reversed(wrong.shape):
            first, index = divmod(first, size)
            place = (index, *place)
        places.append(place)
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
