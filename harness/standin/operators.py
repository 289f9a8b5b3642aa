"""`torch.ops.aiter`. Going through the dispatcher gives aiter's type errors, and lets C++ call."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch

from harness.standin.catalogue import catalogue, gap

P = ParamSpec("P")
R = TypeVar("R")


def operator(function: Callable[P, R]) -> Callable[P, R]:
    """Register `function`, with the schema that its annotations give, and call it that way."""
    name = function.__name__
    library().define(name + torch.library.infer_schema(function, mutates_args="unknown"))
    for device in ("CUDA", "CPU"):
        library().impl(name, function, device)

    @wraps(function)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = getattr(torch.ops.aiter, name)(*args, **kwargs)
        return result

    return dispatch


def torch_compile_guard(*args: Any, **kwargs: Any) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """aiter's decorator for hiding a function from torch.compile; eager results are the same."""
    return lambda function: function


@cache
def library() -> torch.library.Library:
    return _Library("aiter", "FRAGMENT")


def name_gaps() -> None:
    """Make an operator that aiter registers, and that nothing here has, `Unsupported`."""
    torch.ops.aiter.__class__ = _Namespace


class _Namespace(torch._ops._OpNamespace):
    def __getattr__(self, name: str) -> Any:
        registered = torch._C._jit_get_schemas_for_operator(f"aiter::{name}")
        if name in catalogue().operators and not registered:
            raise gap(f"torch.ops.aiter.{name}")
        return super().__getattr__(name)


class _Library(torch.library.Library):
    def define(self, schema: str, *args: Any, **kwargs: Any) -> Any:
        # A checkout names the namespace twice, over which torch stumbles when the process exits.
        return super().define(schema.removeprefix("aiter::"), *args, **kwargs)
