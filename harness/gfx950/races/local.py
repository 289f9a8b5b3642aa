"""LDS traffic between waves with no barrier in between.

The emulator runs a workgroup's waves in step, which hides such a race; the hardware does not. We
watch the launch's first workgroup, and of each word accessed only the first byte.
"""

import numpy as np

from harness.gfx950.arrays import LANE, WAVE_SIZE, Array
from harness.gfx950.launch import HazardKind
from harness.gfx950.memory import Report

_NOBODY, _SEVERAL = -1, -2


class LdsRaces:
    def __init__(self, size: int, warp_size: int, report: Report) -> None:
        self._warp_size = warp_size
        # For each byte, the wave that has written or read it since the last barrier.
        self._writer, self._reader = np.full((2, size), _NOBODY, np.int8)
        self._report = report

    def barrier(self) -> None:
        self._writer.fill(_NOBODY)
        self._reader.fill(_NOBODY)

    def read(self, address: Array, size: int, lanes: Array | None, wave_ids: Array) -> None:
        places, waves = self._places(address, size, lanes, wave_ids)
        writer = self._writer[places]
        # Several waves that write one byte are taken to be writing copies of the same value.
        if ((writer >= 0) & (writer != waves)).any():
            self._complain("reads {memory} that another {wave} wrote")
        _mark(self._reader, places, waves)

    def write(self, address: Array, size: int, lanes: Array | None, wave_ids: Array) -> None:
        places, waves = self._places(address, size, lanes, wave_ids)
        reader = self._reader[places]
        if ((reader != _NOBODY) & (reader != waves)).any():
            self._complain("overwrites {memory} that another {wave} reads")
        _mark(self._writer, places, waves)

    def _complain(self, event: str) -> None:
        if self._warp_size == WAVE_SIZE:
            event = event.format(memory="LDS", wave="wave")
            self._report(HazardKind.MISSING_WAIT, f"{event}, with no s_barrier in between")
        else:
            event = event.format(memory="shared memory", wave="warp")
            self._report(HazardKind.POSSIBLE_RACE, f"{event}, with no __syncthreads in between")

    def _places(
        self, address: Array, size: int, lanes: Array | None, wave_ids: Array
    ) -> tuple[Array, Array]:
        """The bytes that the first workgroup touches, and the wave that touches each."""
        first = address[0].astype(np.intp)
        inside = first <= len(self._writer) - size
        used = inside if lanes is None else inside & lanes[0]
        owners = wave_ids[:, None]
        if self._warp_size < WAVE_SIZE:
            owners = (owners.astype(np.intp) * WAVE_SIZE + LANE) // self._warp_size
        first, waves, used = np.broadcast_arrays(first, owners, used)
        return first[used] + np.arange(0, size, 4)[:, None], waves[used]


def _mark(owners: Array, places: Array, waves: Array) -> None:
    before = owners[places]
    owners[places] = waves
    owners[places[(owners[places] != waves) | ((before != _NOBODY) & (before != waves))]] = _SEVERAL
