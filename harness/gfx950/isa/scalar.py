"""The scalar unit's arithmetic. Most instructions also set the condition code, SCC."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from harness.gfx950.arrays import I16, I32, I64, U16, U32, U64, Array
from harness.gfx950.isa import bits
from harness.gfx950.isa.alu import Function, define


def _nonzero(function: Function) -> Function:
    """SCC says whether the result is not zero."""

    def with_flag(*values: Array) -> tuple[Array, Array]:
        result = function(*values)
        return result, result != 0

    return with_flag


def _overflowing(function: Function) -> Function:
    """SCC says whether the signed result overflowed."""

    def with_flag(a: Array, b: Array) -> tuple[Array, Array]:
        exact = function(a.astype(I64), b)
        return exact, exact != exact.astype(I32)

    return with_flag


def _selecting(prefers_first: Function) -> Function:
    """SCC says whether the first source was chosen."""
    return lambda a, b: (np.where(prefers_first(a, b), a, b), prefers_first(a, b))


def _saving_exec(function: Function) -> Function:
    def with_exec(source: Array, enabled: Array) -> tuple[Array, Array, Array]:
        result = function(source, enabled)
        return enabled, result, result != 0

    return with_exec


def _shifted_add(count: int) -> Function:
    def add(a: Array, b: Array) -> tuple[Array, Array]:
        total = (a.astype(U64) << count) + b
        return total, total >> 32 != 0

    return add


def _field(value: Array, control: Array) -> Array:
    return bits.extract(value, control, control >> 16 & 0x7F)


def _bit(value: Array, index: Array) -> Array:
    return bits.shift_left(np.ones_like(value), index)


_LOGIC: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}
_ORDER: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "lg": operator.ne,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
}

for n in (32, 64):
    u, i = f"u{n}", f"i{n}"
    define(f"s_mov_b{n}", f"{u} <- {u}", lambda a: a)
    define(f"s_cmov_b{n}", f"{u} <- u32@scc {u} {u}@dst", np.where)
    define(f"s_cselect_b{n}", f"{u} <- u32@scc {u} {u}", np.where)
    define(f"s_not_b{n}", f"{u} u32@scc <- {u}", _nonzero(operator.invert))
    define(f"s_lshl_b{n}", f"{u} u32@scc <- {u} u32", _nonzero(bits.shift_left))
    define(f"s_lshr_b{n}", f"{u} u32@scc <- {u} u32", _nonzero(bits.shift_right))
    define(f"s_ashr_{i}", f"{i} u32@scc <- {i} u32", _nonzero(bits.shift_right))
    define(f"s_bfe_{u}", f"{u} u32@scc <- {u} u32", _nonzero(_field))
    define(f"s_bfe_{i}", f"{i} u32@scc <- {i} u32", _nonzero(_field))
    define(f"s_brev_b{n}", f"{u} <- {u}", bits.reverse)
    define(f"s_bcnt1_i32_b{n}", f"u32 u32@scc <- {u}", _nonzero(np.bitwise_count))
    define(f"s_bcnt0_i32_b{n}", f"u32 u32@scc <- {u}", _nonzero(lambda a: np.bitwise_count(~a)))
    define(f"s_ff1_i32_b{n}", f"i32 <- {u}", bits.trailing_zeros)
    define(f"s_ff0_i32_b{n}", f"i32 <- {u}", lambda a: bits.trailing_zeros(~a))
    define(f"s_flbit_i32_b{n}", f"i32 <- {u}", bits.leading_zeros)
    define(f"s_bitset0_b{n}", f"{u} <- {u}@dst u32", lambda a, at: a & ~_bit(a, at))
    define(f"s_bitset1_b{n}", f"{u} <- {u}@dst u32", lambda a, at: a | _bit(a, at))
    define(f"s_bitcmp0_b{n}", f"u32@scc <- {u} u32", lambda a, at: a & _bit(a, at) == 0)
    define(f"s_bitcmp1_b{n}", f"u32@scc <- {u} u32", lambda a, at: a & _bit(a, at) != 0)
    for name, logic in _LOGIC.items():
        define(f"s_{name}_b{n}", f"{u} u32@scc <- {u} {u}", _nonzero(logic))

for name, logic in (_LOGIC | {"andn1": lambda a, b: ~a & b, "orn1": lambda a, b: ~a | b}).items():
    define(f"s_{name}_saveexec_b64", "u64 u64@exec u32@scc <- u64 u64@exec", _saving_exec(logic))

for name, order in _ORDER.items():
    define(f"s_cmp_{name}_i32", "u32@scc <- i32 i32", order)
    define(f"s_cmp_{name}_u32", "u32@scc <- u32 u32", order)
    define(f"s_cmpk_{name}_i32", "u32@scc <- i32 i16", order)
    define(f"s_cmpk_{name}_u32", "u32@scc <- u32 u16", order)
define("s_cmp_eq_u64", "u32@scc <- u64 u64", operator.eq)
define("s_cmp_lg_u64", "u32@scc <- u64 u64", operator.ne)

define("s_movk_i32", "i32 <- i16", lambda a: a)
define("s_cmovk_i32", "i32 <- u32@scc i16 i32@dst", np.where)
define("s_add_u32", "u32 u32@scc <- u32 u32", bits.add_carrying)
define("s_sub_u32", "u32 u32@scc <- u32 u32", bits.subtract_borrowing)
define("s_addc_u32", "u32 u32@scc <- u32 u32 u32@scc", bits.add_carrying)
define("s_subb_u32", "u32 u32@scc <- u32 u32 u32@scc", bits.subtract_borrowing)
define("s_add_i32", "i32 u32@scc <- i32 i32", _overflowing(operator.add))
define("s_sub_i32", "i32 u32@scc <- i32 i32", _overflowing(operator.sub))
define("s_addk_i32", "i32 u32@scc <- i32@dst i16", _overflowing(operator.add))
define("s_mul_i32", "u32 <- u32 u32", operator.mul)
define("s_mulk_i32", "i32 <- i32@dst i16", operator.mul)
define("s_abs_i32", "i32 u32@scc <- i32", _nonzero(np.abs))
define("s_absdiff_i32", "i32 u32@scc <- i32 i32", _nonzero(lambda a, b: np.abs(a - b)))
for t in ("i32", "u32"):
    define(f"s_mul_hi_{t}", f"{t} <- {t} {t}", bits.multiply_high)
    define(f"s_min_{t}", f"{t} u32@scc <- {t} {t}", _selecting(operator.lt))
    define(f"s_max_{t}", f"{t} u32@scc <- {t} {t}", _selecting(operator.ge))
for count in (1, 2, 3, 4):
    define(f"s_lshl{count}_add_u32", "u32 u32@scc <- u32 u32", _shifted_add(count))

define("s_bfm_b32", "u32 <- u32 u32", bits.ones)
define("s_bfm_b64", "u64 <- u32 u32", lambda size, first: bits.ones(size, first, U64))
define("s_flbit_i32", "i32 <- i32", bits.leading_sign_bits)
define("s_flbit_i32_i64", "i32 <- i64", bits.leading_sign_bits)
define("s_sext_i32_i8", "i32 <- u32", lambda a: a.astype(np.int8))
define("s_sext_i32_i16", "i32 <- u32", lambda a: a.astype(I16))
define("s_pack_ll_b32_b16", "u32 <- u32 u32", lambda a, b: a.astype(U16) | b << 16)
define("s_pack_lh_b32_b16", "u32 <- u32 u32", lambda a, b: a.astype(U16) | b & U32(0xFFFF_0000))
define("s_pack_hh_b32_b16", "u32 <- u32 u32", lambda a, b: a >> 16 | b & U32(0xFFFF_0000))
