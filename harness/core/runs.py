"""What one call in the foreground shows."""

from dataclasses import dataclass
from enum import StrEnum

# In the folder of `--save`.
SAVED_NAMES = ("inputs", "output", "expected")


class Patch(StrEnum):
    """One tile of an output, as the character that stands for it on the map."""

    RIGHT = "."
    SOME_WRONG = "+"
    MOSTLY_WRONG = "#"
    NAN = "N"


@dataclass(frozen=True)
class MismatchMap:
    """Where an output is wrong. All its axes but the last are rows; a lone axis is folded."""

    # Its position among the output's tensors, if there are several.
    tensor: int | None
    shape: tuple[int, ...]
    tile_rows: int
    tile_columns: int
    # A `Patch` for each tile.
    lines: tuple[str, ...]
