"""Half-precision matrix products and convolutions, summed in float32 as a GPU sums them.

Most CPUs have no half-precision arithmetic, and torch's own kernels then take minutes over what
float32 does in seconds. These sit below the dispatcher's modes, so calls from C++ get them too.
"""

from functools import partial
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from harness.gfx950.facade.patches import Patches
from harness.gfx950.facade.placement import tensors_among

_aten = torch.ops.aten
_OPERATORS = (_aten.mm, _aten.bmm, _aten.addmm, _aten.baddbmm, _aten.mv, _aten.convolution)
_HALVES = (torch.float16, torch.bfloat16)
_KEY = torch._C.DispatchKey.BackendSelect


def install(patches: Patches) -> None:
    library = torch.library.Library("aten", "IMPL")
    patches.callback(library._destroy)
    for operator in _OPERATORS:
        # Those with `out_dtype` have no kernel for the CPU at all.
        for name in {"default", "out", "dtype", "dtype_out"} & {*operator.overloads()}:
            overload = getattr(operator, name)
            library.impl(overload, partial(_run, overload), _KEY.name, with_keyset=True)


def _run(overload: OpOverload, keys: Any, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction():
        dtype = _result_dtype(args, kwargs.get("out"))
        if dtype is None:
            return overload.redispatch(keys.remove(_KEY), *args, **kwargs)
        out = kwargs.pop("out", None)
        operands = [each for each in args if not isinstance(each, torch.dtype)]
        wide = tree_map_only(torch.Tensor, torch.Tensor.float, operands)
        result = overload.overloadpacket.default(*wide, **kwargs)
        return result.to(dtype) if out is None else out.resize_(result.shape).copy_(result)


def _result_dtype(args: Any, out: torch.Tensor | None) -> torch.dtype | None:
    """None for a call that is left to torch, to compute or to refuse."""
    operands = list(tensors_among(args))
    half = operands[-1].dtype
    dtype = args[-1] if isinstance(args[-1], torch.dtype) else half
    if half not in _HALVES or dtype not in (half, torch.float32) or operands[-2].dtype != half:
        return None
    if operands[0].dtype not in (half, dtype) or (out is not None and out.dtype != dtype):
        return None
    return dtype
