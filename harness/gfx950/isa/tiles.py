"""A matrix operand for each wave of a batch, and the products of two such.

In a GEMM many waves hold the same tile of A or of B. Unpacking a tile costs more than multiplying
by it, so each distinct tile is unpacked once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.gfx950.arrays import U32, U64, WAVE_SIZE, Array

# Words (tile, row, part, word) to values (tile, row, part, K / parts).
Unpack = Callable[[Array], Array]

_CHUNK = 24  # Tiles at a time: unpacked, they have to stay in the CPU's L2 cache.
_HASH = np.random.default_rng(0).integers(0, 2**63, 9 * WAVE_SIZE // 2, U64) * U64(2) + U64(1)


@dataclass(frozen=True)
class Tiles:
    values: Array  # (tile, row, K)
    index: Array  # (group, wave): which tile each wave holds.


def read_tiles(words: Sequence[Array], rows: int, unpack: Unpack) -> Tiles:
    """From registers in which lane `row + rows * part` holds one part of a row."""
    batch = np.broadcast_shapes(*(word.shape[:2] for word in words))
    packed = np.empty((*batch, len(words), WAVE_SIZE), U32)
    for position, word in enumerate(words):
        packed[:, :, position] = word
    distinct, index = _distinct(packed.reshape(-1, len(words) * WAVE_SIZE))
    # (tile, word, part, row) -> (tile, row, part, word)
    by_row = np.empty((len(distinct), rows, WAVE_SIZE // rows, len(words)), U32)
    by_lane = distinct.reshape(len(distinct), len(words), -1, rows)
    for position in range(len(words)):
        by_row[..., position] = by_lane[:, position].swapaxes(1, 2)
    return Tiles(unpack(by_row).reshape(len(distinct), rows, -1), index.reshape(batch))


def multiply(a: Tiles, b: Tiles) -> Array:
    """A times the transpose of B, with axes (group, wave, row, column)."""
    left, right = np.broadcast_arrays(a.index, b.index)
    rows = a.values.shape[1]
    product = np.empty((left.size, rows, rows), np.result_type(a.values, b.values))
    for start in range(0, left.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        x, y = _select(a, left, chunk), _select(b, right, chunk)
        np.matmul(x, y.swapaxes(1, 2), out=product[chunk])
    return product.reshape(*left.shape, rows, rows)


def _select(tiles: Tiles, index: Array, chunk: slice) -> Array:
    if len(tiles.values) == index.size:
        return tiles.values[chunk]
    if len(tiles.values) == 1:
        return np.broadcast_to(tiles.values, (len(index.flat[chunk]), *tiles.values.shape[1:]))
    return tiles.values.take(index.flat[chunk], axis=0)


def _distinct(rows: Array) -> tuple[Array, Array]:
    """The distinct rows, and each row's place among them. With no repeats, the order is kept."""
    if len(rows) > 4:
        pairs = rows.view(U64)
        digest = pairs @ _HASH[: pairs.shape[1]]
        _, first, index = np.unique(digest, return_index=True, return_inverse=True)
        if len(first) < len(rows):
            distinct = rows[first]
            if np.array_equal(distinct[index], rows):
                return distinct, index
    return rows, np.arange(len(rows))
