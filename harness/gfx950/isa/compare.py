"""Vector comparisons. Each gives a lane mask; the `cmpx` forms also write it to EXEC."""

import operator

import numpy as np

from harness.gfx950.arrays import FALSE, TRUE, Array
from harness.gfx950.isa.alu import Function, define

_ORDERS: dict[str, Function] = {
    "f": lambda a, b: FALSE,
    "lt": operator.lt,
    "eq": operator.eq,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def _negated(function: Function) -> Function:
    return lambda a, b: ~function(a, b)


def _is_of_class(bits: Array, classes: Array) -> Array:
    """Bits of `classes`: signalling NaN, quiet NaN, then -inf up to +inf in eight classes."""
    value = bits.view(f"f{bits.itemsize}")
    info, magnitude = np.finfo(value.dtype), np.abs(value)
    size = (magnitude > 0).astype(int) + (magnitude >= info.smallest_normal) + np.isinf(value)
    quiet = value.view(f"u{bits.itemsize}") >> info.nmant - 1 & 1
    index = np.where(
        np.isnan(value), quiet.astype(int), np.where(np.signbit(value), 5 - size, 6 + size)
    )
    member: Array = classes >> index & 1 != 0
    return member


def _define(name: str, sources: str, function: Function) -> None:
    define(f"v_cmp_{name}", f"mask <- {sources}", function)
    define(f"v_cmpx_{name}", f"mask mask@exec <- {sources}", lambda a, b: (function(a, b),) * 2)


_INTEGER: dict[str, Function] = {**_ORDERS, "ne": operator.ne, "t": lambda a, b: TRUE}
_FLOAT: dict[str, Function] = {**_ORDERS, "lg": lambda a, b: (a < b) | (a > b)}
_FLOAT |= {f"n{name}": _negated(function) for name, function in _FLOAT.items() if name != "f"}
_FLOAT |= {
    "o": lambda a, b: (a == a) & (b == b),
    "u": lambda a, b: np.isnan(a) | np.isnan(b),
    "tru": lambda a, b: TRUE,
}

for n in (16, 32, 64):
    for t, functions in ((f"i{n}", _INTEGER), (f"u{n}", _INTEGER), (f"f{n}", _FLOAT)):
        for name, function in functions.items():
            _define(f"{name}_{t}", f"{t} {t}", function)
    _define(f"class_f{n}", "b32 u32" if n == 32 else f"f{n} u32", _is_of_class)
