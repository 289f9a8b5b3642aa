"""Where a buffer, global, flat or scratch instruction points, and the memory that is there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from harness.gfx950.arrays import (
    I64,
    POISON,
    TRUE,
    U8,
    U32,
    ZERO,
    Array,
    gather,
    join,
    scatter,
    to_items,
    to_words,
)
from harness.gfx950.isa.operands import Reader, reader, registers, vector_registers
from harness.gfx950.isa.transfer import Atomic
from harness.gfx950.launch import HazardKind, MemoryFault
from harness.gfx950.syntax import PRIVATE_APERTURE, SHARED_APERTURE, Instruction, Operand
from harness.gfx950.waves import Waves, both

_SWIZZLE, _ADD_THREAD_ID = 1 << 31, 1 << 23  # In words 1 and 3 of a buffer descriptor.


@dataclass
class Global:
    waves: Waves
    address: Array
    lanes: Array | None
    anchor: Array | None = None

    def load(self, size: int) -> Array:
        self.waves.trace.bytes_read += size * self.waves.count(self.lanes)
        return self.waves.memory.load(self.address, size, self.lanes, self.anchor)

    def store(self, items: Array) -> None:
        self.waves.trace.bytes_written += items.itemsize * self.waves.count(self.lanes)
        self.waves.memory.store(self.address, items, self.lanes, self.anchor)

    def update(self, atomic: Atomic, operands: Sequence[list[Array]]) -> list[Array]:
        lanes = every_lane(self.waves, self.lanes)
        address = np.broadcast_to(self.address, lanes.shape)[lanes]
        self.waves.trace.bytes_read += atomic.size * len(address)
        self.waves.trace.bytes_written += atomic.size * len(address)
        values = [atomic.operand(words, lanes) for words in operands]
        old = np.zeros(lanes.shape, atomic.dtype)
        if len(address):
            old[lanes] = self.waves.memory.update(address, atomic.update, values, self.anchor)
        return to_words(old)


@dataclass
class Clipped:
    """A buffer access of which some lanes are out of range: they read zero and write nothing."""

    whole: Global
    room: Array  # Bytes from each lane's offset to the end of the buffer.

    def load(self, size: int) -> Array:
        parts = [(self._part(at).load(step), at) for at, step in self._steps(size)]
        words = [word * (self.room > at) for items, at in parts for word in to_words(items)]
        return to_items(words, size)

    def store(self, items: Array) -> None:
        for at, step in self._steps(items.itemsize):
            self._part(at).store(items if step == items.itemsize else to_words(items)[at // 4])

    def update(self, atomic: Atomic, operands: Sequence[list[Array]]) -> list[Array]:
        return self._part(0).update(atomic, operands)

    def _steps(self, size: int) -> list[tuple[int, int]]:
        """Each word is checked alone, which matters only if the end cuts an item."""
        if size > 4 and ((self.room > 0) & (self.room < size)).any():
            return [(at, 4) for at in range(0, size, 4)]
        return [(0, size)]

    def _part(self, at: int) -> Global:
        whole = self.whole
        lanes = both(whole.lanes, self.room > at)
        return Global(whole.waves, whole.address + at if at else whole.address, lanes, whole.anchor)


@dataclass
class Local:
    waves: Waves
    address: Array
    lanes: Array | None

    def load(self, size: int) -> Array:
        if self.waves.races:
            self.waves.races.read(self.address, size, self.lanes, self.waves.ids)
        return self.waves.lds.load(self.address, size, self.lanes)

    def store(self, items: Array) -> None:
        if self.waves.races:
            self.waves.races.write(self.address, items.itemsize, self.lanes, self.waves.ids)
        self.waves.lds.store(self.address, items, self.lanes)

    def update(self, atomic: Atomic, operands: Sequence[list[Array]]) -> list[Array]:
        lanes = every_lane(self.waves, self.lanes)
        values = [atomic.operand(words, lanes) for words in operands]
        old = np.zeros(lanes.shape, atomic.dtype)
        if lanes.any():
            old[lanes] = self.waves.lds.update(self.address, lanes, atomic.update, values)
        return to_words(old)


@dataclass
class Scratch:
    waves: Waves
    address: Array
    lanes: Array | None

    def load(self, size: int) -> Array:
        offset, stray = self._locate(size)
        if not stray.any():
            return gather(self.waves.scratch, offset, size)
        self.waves.trace.report(HazardKind.OUT_OF_BOUNDS_READ, "reads past its private memory")
        poison = np.full(size, POISON, U8).view(f"V{size}")
        return np.where(stray, poison, gather(self.waves.scratch, offset, size))

    def store(self, items: Array) -> None:
        offset, stray = self._locate(items.itemsize)
        if stray.any():
            message = "writes past its private memory"
            self.waves.trace.report(HazardKind.OUT_OF_BOUNDS_WRITE, message)
            raise MemoryFault(message)
        scatter(self.waves.scratch, offset, items, self.lanes)

    def update(self, atomic: Atomic, operands: Sequence[list[Array]]) -> list[Array]:
        raise MemoryFault("applies an atomic operation to private memory")

    def _locate(self, size: int) -> tuple[Array, Array]:
        outside = self.address.astype(I64) > self.waves.scratch_bytes - size
        stray = outside if self.lanes is None else outside & self.lanes
        return self.waves.scratch_base + self.address * ~outside, stray


@dataclass
class Mixed:
    """A flat access whose lanes point into different kinds of memory."""

    parts: Sequence[Global | Local | Scratch]

    def load(self, size: int) -> Array:
        return to_items(self._merge([to_words(part.load(size)) for part in self.parts]), size)

    def store(self, items: Array) -> None:
        for part in self.parts:
            part.store(items)

    def update(self, atomic: Atomic, operands: Sequence[list[Array]]) -> list[Array]:
        return self._merge([part.update(atomic, operands) for part in self.parts])

    def _merge(self, results: list[list[Array]]) -> list[Array]:
        masks = [every_lane(part.waves, part.lanes) for part in self.parts]
        return [np.select(masks, words) for words in zip(*results, strict=True)]


Place = Global | Clipped | Local | Scratch | Mixed
Locator = Callable[[Waves, int], Place]  # The number is the size of the access.


def every_lane(waves: Waves, lanes: Array | None) -> Array:
    return np.broadcast_to(TRUE if lanes is None else lanes, waves.shape)


def buffer(parsed: Instruction, operands: Sequence[Operand], offset: int) -> Locator:
    """base + scalar offset + lane offset + index * stride. The scalar offset escapes the check."""
    vector, descriptor, scalar = operands
    indexed, has_offset = bool(parsed.take("idxen")), bool(parsed.take("offen"))
    count = indexed + has_offset
    if not count and vector.text != "off":
        parsed.refuse(f"operand {vector.text}")
    lane = vector_registers(parsed, vector, count) if count else slice(0)
    first = registers(parsed, descriptor, 4)
    read_scalar = reader(parsed, scalar, "u32")

    def locate(waves: Waves, size: int) -> Place:
        low, high, records, flags = waves.registers[first : first + 4]
        unusual = high & _SWIZZLE | flags & _ADD_THREAD_ID
        if unusual.any() and every_lane(waves, both(waves.lanes, unusual != 0)).any():
            parsed.refuse("swizzled buffer")
        base = join(low, high & 0xFFFF).view(I64)
        within = ((waves.registers[lane][-1] if has_offset else ZERO) + U32(offset)).astype(I64)
        whole = Global(waves, base + read_scalar(waves) + within, waves.lanes, base)
        if indexed:
            index, stride = waves.registers[lane][0], (high >> 16 & 0x3FFF).astype(I64)
            whole.address = whole.address + index * stride
            return Clipped(whole, np.where(stride, size * (index < records), records - within))
        if int(within.max()) + size <= int(records.min()):
            return whole
        return Clipped(whole, records - within)

    return locate


def global_(parsed: Instruction, operands: Sequence[Operand], offset: int) -> Locator:
    vector, scalar = operands
    if scalar.text == "off":
        read = reader(parsed, vector, "i64")
        return lambda waves, size: Global(waves, read(waves) + offset, waves.lanes)
    read_base, read_offset = reader(parsed, scalar, "i64"), reader(parsed, vector, "u32")

    def locate(waves: Waves, size: int) -> Place:
        base = read_base(waves)
        return Global(waves, base + offset + read_offset(waves), waves.lanes, base)

    return locate


def scratch(parsed: Instruction, operands: Sequence[Operand], offset: int) -> Locator:
    vector, scalar = (_optional(parsed, operand) for operand in operands)
    constant = U32(offset % 2**32)
    return lambda waves, size: Scratch(waves, vector(waves) + scalar(waves) + constant, waves.lanes)


def flat(parsed: Instruction, operands: Sequence[Operand], offset: int) -> Locator:
    read = reader(parsed, operands[0], "i64")

    def locate(waves: Waves, size: int) -> Place:
        address = read(waves) + offset
        shared, private = (address >> 32 == at >> 32 for at in (SHARED_APERTURE, PRIVATE_APERTURE))
        parts: list[Global | Local | Scratch] = [
            Global(waves, address, both(waves.lanes, ~(shared | private))),
            Local(waves, address.astype(U32), both(waves.lanes, shared)),
            Scratch(waves, address.astype(U32), both(waves.lanes, private)),
        ]
        used = [part for part in parts if np.any(part.lanes)] or parts[:1]
        return used[0] if len(used) == 1 else Mixed(used)

    return locate


def _optional(parsed: Instruction, operand: Operand) -> Reader:
    return (lambda waves: ZERO) if operand.text == "off" else reader(parsed, operand, "u32")
