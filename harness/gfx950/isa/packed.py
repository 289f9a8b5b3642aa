"""Instructions on two or more values packed in each operand: `v_pk_*`, mixed precision, dots."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np

from harness.gfx950.arrays import F16, F32, F64, I64, U32, Array
from harness.gfx950.isa import bits, floating
from harness.gfx950.isa.alu import Function, clamp_float, define
from harness.gfx950.isa.convert import unpack_halves
from harness.gfx950.isa.integer import multiply_add, saturating, swapped
from harness.gfx950.isa.operands import (
    TYPES,
    Reader,
    insert,
    reader,
    registers,
    to_bits,
    vector_registers,
    write_words,
    writer,
)
from harness.gfx950.isa.table import Run, instruction
from harness.gfx950.syntax import Instruction, Operand
from harness.gfx950.waves import Waves


def _half_reader(
    parsed: Instruction, operand: Operand, kind: str, high: int, negate: int
) -> Reader:
    if operand.negate or operand.absolute:
        parsed.refuse(f"operand {operand.text}")
    if TYPES[kind].bits == 16:
        if isinstance(operand.constant, float) and kind != "f16":  # Integers see float32's bits.
            operand = replace(operand, constant=int(F32(operand.constant).view(U32)))
        return reader(
            parsed, replace(operand, negate=bool(negate)), kind, (16, 16) if high else None
        )
    if operand.constant is None:
        half = Operand(operand.text, registers(parsed, operand, 2) + high)
    elif high:  # A constant has 32 bits, and is extended like a 64-bit integer.
        half = replace(
            operand, constant=-(isinstance(operand.constant, int) and operand.constant < 0)
        )
    else:
        half = operand
    return reader(parsed, replace(half, negate=bool(negate)), kind)


def _both_halves(kind: str, arity: int, function: Function, parsed: Instruction) -> Run:
    """op_sel names the half of each source that makes the low result; op_sel_hi, the high one."""
    result, *sources = parsed.expect(1 + arity)
    selections = parsed.take_bits("op_sel", arity), parsed.take_bits("op_sel_hi", arity, default=1)
    negations = parsed.take_bits("neg_lo", arity), parsed.take_bits("neg_hi", arity)
    halves = [
        [
            _half_reader(parsed, operand, kind, high[at], negate[at])
            for at, operand in enumerate(sources)
        ]
        for high, negate in zip(selections, negations, strict=True)
    ]
    dtype = TYPES[kind].dtype
    target = vector_registers(parsed, result, dtype.itemsize // 2)
    compute = _clamped(function, dtype.kind == "f") if parsed.take("clamp") else function

    def run(waves: Waves) -> None:
        low, high = (to_bits(compute(*[read(waves) for read in half]), dtype) for half in halves)
        write_words(waves, target, [low, high] if dtype.itemsize == 4 else [high << 16 | low])

    return run


def _clamped(function: Function, is_float: bool) -> Function:
    return (lambda *values: clamp_float(function(*values))) if is_float else saturating(function)


@instruction("v_pk_mov_b32")
def _move_pair(parsed: Instruction) -> Run:
    result, *sources = parsed.expect(3)
    selection = parsed.take_bits("op_sel", 2)
    parsed.take_bits("op_sel_hi", 0, default=1)
    readers = [
        _half_reader(parsed, s, "u32", high, 0) for s, high in zip(sources, selection, strict=True)
    ]
    target = vector_registers(parsed, result, 2)
    return lambda waves: write_words(waves, target, [read(waves) for read in readers])


@instruction("v_fma_mix_f32 v_fma_mixlo_f16 v_fma_mixhi_f16")
def _mixed_fma(parsed: Instruction) -> Run:
    """op_sel_hi marks the sources that are f16, and op_sel says in which half they lie."""
    result, *sources = parsed.expect(4)
    high, is_half = parsed.take_bits("op_sel", 3), parsed.take_bits("op_sel_hi", 3)
    readers = [
        reader(parsed, operand, "f16", (16, 16) if high[at] else None)
        if is_half[at]
        else reader(parsed, operand, "f32")
        for at, operand in enumerate(sources)
    ]
    old, write = reader(parsed, result, "u32"), writer(parsed, result, "u32")
    clamp, narrow = parsed.take("clamp"), parsed.opcode.endswith("f16")
    first_bit = 16 * ("mixhi" in parsed.opcode)

    def run(waves: Waves) -> None:
        value = floating.fused_multiply_add(*(read(waves).astype(F32) for read in readers))
        raw = to_bits(clamp_float(value) if clamp else value, np.dtype(F16 if narrow else F32))
        write(waves, insert(old(waves), raw, first_bit, 16) if narrow else raw)

    return run


def _float_dot(name: str, a: Array, b: Array, total: Array) -> Array:
    (a_low, a_high), (b_low, b_high) = unpack_halves(name, a), unpack_halves(name, b)
    exact: Array = a_low.astype(F64) * b_low + a_high.astype(F64) * b_high + total
    return exact.astype(F32)


def _integer_dot(width: int, a: Array, b: Array, total: Array) -> Array:
    exact = total.astype(I64)
    for spare in range(0, 32, width):
        exact = exact + (a << spare >> 32 - width).astype(I64) * (b << spare >> 32 - width)
    return exact


def _saturated_dot(width: int, a: Array, b: Array, total: Array) -> Array:
    limits = np.iinfo(total.dtype)
    return _integer_dot(width, a, b, total).clip(limits.min, limits.max)


_PACKED: dict[str, tuple[str, int, Function]] = {
    "mul_lo_u16": ("u16", 2, operator.mul),
    "lshlrev_b16": ("u16", 2, swapped(bits.shift_left)),
    "lshrrev_b16": ("u16", 2, swapped(bits.shift_right)),
    "ashrrev_i16": ("i16", 2, swapped(bits.shift_right)),
    "min_f16": ("f16", 2, floating.minimum),
    "max_f16": ("f16", 2, floating.maximum),
    "minimum3_f16": ("f16", 3, floating.nan_minimum),
    "maximum3_f16": ("f16", 3, floating.nan_maximum),
}
for t in ("i16", "u16"):
    _PACKED[f"add_{t}"] = t, 2, operator.add
    _PACKED[f"sub_{t}"] = t, 2, operator.sub
    _PACKED[f"min_{t}"] = t, 2, np.minimum
    _PACKED[f"max_{t}"] = t, 2, np.maximum
    _PACKED[f"mad_{t}"] = t, 3, multiply_add
for t in ("f16", "f32"):
    _PACKED[f"add_{t}"] = t, 2, operator.add
    _PACKED[f"mul_{t}"] = t, 2, operator.mul
    _PACKED[f"fma_{t}"] = t, 3, floating.fused_multiply_add
for name, definition in _PACKED.items():
    instruction(f"v_pk_{name}")(partial(_both_halves, *definition))

for t in ("f16", "bf16"):
    define(f"v_dot2_f32_{t}", "f32 <- pair pair f32", partial(_float_dot, t))
    define(f"v_dot2c_f32_{t}", "f32 <- pair pair f32@dst", partial(_float_dot, t))
for count in (2, 4, 8):
    width = 32 // count
    dot, saturated = partial(_integer_dot, width), partial(_saturated_dot, width)
    define(f"v_dot{count}_i32_i{width}", "i32 <- i32 i32 i32", dot, clamped=saturated)
    define(f"v_dot{count}_u32_u{width}", "u32 <- u32 u32 u32", dot, clamped=saturated)
    define(f"v_dot{count}c_i32_i{width}", "i32 <- i32 i32 i32@dst", dot)
