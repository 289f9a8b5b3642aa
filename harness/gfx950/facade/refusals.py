"""What torch refuses on a GPU and allows on the CPU: mixed devices, and dtypes with no kernel.

Both are judged where the GPU judges them, on the aten operators that a call comes down to. The
rule for devices is the dispatcher's, read from the operator declarations that torch ships. The
dtypes were recorded on a GPU by `python -m tests.refusals.record`.
"""

import functools
import json
from collections.abc import Collection, Iterable, Iterator
from importlib.resources import files
from typing import Any

import torch
import yaml
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from harness.gfx950.facade.placement import Side, place, side_of, tensors_among

_aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_INDICES = "List[Optional[Tensor]]"
# They copy between devices, or look only at sizes.
_ANY_DEVICES = {
    *(_aten.copy_, _aten.copy, _aten._foreach_copy_, _aten.resize_as_),
    *(_aten.is_same_size, _aten.is_set_to),
}
# For each operator, the dtypes of its first tensor that the GPU has no kernel for.
_MISSING_KERNELS = {
    name: {getattr(torch, dtype) for dtype in dtypes.split()}
    for name, dtypes in json.loads(
        (files(__package__) / "missing_kernels.json").read_text()
    ).items()
}
_DOUBTFUL_DTYPES = set().union(*_MISSING_KERNELS.values())


class NoGpuKernel(Exception):
    """Tells the GPU's gap, which is the program's fault, from the CPU's, which is not."""


def may_refuse(tensors: Iterable[torch.Tensor], sides: Collection[Side | None]) -> bool:
    """Whether a call is worth the time that `GpuRules` takes."""
    if Side.GPU not in sides:
        return False
    return Side.HOST in sides or any(tensor.dtype in _DOUBTFUL_DTYPES for tensor in tensors)


class GpuRules(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator spends seconds importing it.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace != "aten":
            return func(*args, **kwargs)
        if _is_composite(func):  # It arrives whole under `torch.inference_mode`.
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        tensors = list(tensors_among((*args, *kwargs.values())))
        sides = {side_of(tensor) for tensor in tensors}
        if Side.GPU in sides and Side.HOST in sides:
            _check_devices(func, args, kwargs)
        if Side.GPU in sides:
            _check_dtype(func, tensors[0])
        result = func(*args, **kwargs)
        # A device that is named in here always reads "cpu", whichever was meant.
        if kwargs.get("device") is None:
            if Side.GPU in sides:
                place(result, Side.GPU)
            elif sides == {Side.HOST}:
                place(result, Side.HOST)
        return result


def _check_dtype(func: OpOverload, first: torch.Tensor) -> None:
    if first.numel() and first.dtype in _MISSING_KERNELS.get(str(func), ()):
        name = func.overloadpacket.__name__
        raise NoGpuKernel(f'"{name}" not implemented for {first.dtype} on a GPU')


def _check_devices(func: OpOverload, args: Any, kwargs: dict[str, Any]) -> None:
    if func.overloadpacket in _ANY_DEVICES:
        return
    for operands in _operands(func, args, kwargs):
        if not any(side_of(tensor) is Side.GPU for _, tensor in operands):
            continue
        for argument, tensor in operands:
            if side_of(tensor) is Side.HOST and not _may_be_on_host(func, argument, tensor):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, cuda:0 and cpu! (`{argument.name}` of {func} is on cpu)"
                )


def _operands(func: OpOverload, args: Any, kwargs: dict[str, Any]) -> Iterator[list[Any]]:
    """The tensors that meet in one kernel, each with the argument that it is."""
    arguments = func._schema.arguments
    given = [*zip(arguments, args, strict=False)]
    given += [(each, kwargs[each.name]) for each in arguments if each.name in kwargs]
    if not func.name().startswith("aten::_foreach"):
        yield [(each, tensor) for each, value in given for tensor in tensors_among([value])]
        return
    lists = [(each, list(tensors_among(value))) for each, value in given if type(value) is list]
    for at in range(len(args[0])):
        yield [(each, tensors[at]) for each, tensors in lists if at < len(tensors)]


def _may_be_on_host(func: OpOverload, argument: Any, tensor: torch.Tensor) -> bool:
    if str(argument.type) == _INDICES:
        return True
    if argument.alias_info and argument.alias_info.is_write:
        return False
    return tensor.dim() == 0 and not _dispatcher_checks_devices(func)


@functools.cache
def _dispatcher_checks_devices(func: OpOverload) -> bool:
    """If it does not, the kernel does, and takes a 0-dim CPU tensor as a number."""
    text = _declarations().get(func.name().removeprefix("aten::"))
    if text is None or not func.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU):
        return False
    (declaration,) = yaml.safe_load(text)
    return bool(declaration.get("device_check") != "NoCheck")


@functools.cache
def _declarations() -> dict[str, str]:
    """Each operator's YAML. Parsing them all would take seconds."""
    path = files("torchgen") / "packaged" / "ATen" / "native" / "native_functions.yaml"
    entries = path.read_text().split("\n- func: ")[1:]
    return {entry.partition("(")[0]: f"- func: {entry}" for entry in entries}


@functools.cache
def _is_composite(func: OpOverload) -> bool:
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    return bool(has_kernel(_COMPOSITE) and not has_kernel(torch._C.DispatchKey.CPU))
