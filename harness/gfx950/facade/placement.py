"""Which tensors count as being on the GPU.

Every tensor is a CPU tensor. A torch function mode rewrites device arguments, and notes on each
new storage where the program believes it to be. A storage made out of the mode's sight, as by a
C++ extension, counts as the GPU's: that can miss a mistake but cannot invent one.
"""

import re
import weakref
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import torch
import torch.utils._device as default_device
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode

from harness.core.errors import Unsupported
from harness.gfx950.facade.patches import Patches
from harness.gfx950.memory import Region

DEVICE = torch.device("cuda", 0)
_HOST = torch.device("cpu")

_on_device: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
_on_host: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
_pinned: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

# What torch says when it has no CPU kernel. FP4 has next to none on the GPU either.
_CPU_GAP = re.compile(r"not implemented for '(?!Float4)|from the 'CPU' backend")

_Base = torch._C.TensorBase
_Function = Callable[..., Any]


def install(patches: Patches) -> None:
    patches.enter_context(_Placement())
    patches.replace(
        torch,
        Generator=_Generator,
        from_numpy=_made_on_host(torch.from_numpy),
        frombuffer=_made_on_host(torch.frombuffer),
    )
    patches.replace(torch.library.Library, impl=_registering_for_cpu(torch.library.Library.impl))


def is_on_device(tensor: torch.Tensor) -> bool:
    storage = _storage(tensor)
    return storage is not None and storage not in _on_host


def is_reachable(tensor: torch.Tensor) -> bool:
    """Whether a kernel may be given this tensor."""
    return is_on_device(tensor) or _storage(tensor) in _pinned


def device_regions() -> list[Region]:
    """All live GPU memory, for kernels whose pointers cannot be traced to tensors."""
    return [Region(s.data_ptr(), s.nbytes(), "a tensor") for s in (*_on_device, *_pinned)]


def names_gpu(device: Any) -> bool:
    if not isinstance(device, int):
        device = torch.device(device)
        if device.type != "cuda":
            return False
        device = device.index
    if device:
        raise RuntimeError(f"HIP error: invalid device ordinal {device}")
    return True


class _Placement(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if special := _SPECIAL.get(func):
            return special(func, *args, **kwargs)
        device = kwargs.get("device")
        if device is None and default_device.CURRENT_DEVICE is not None:
            constructs = func in default_device._device_constructors()
            device = default_device.CURRENT_DEVICE if constructs else None
        gpu = None if device is None else names_gpu(device)
        pin = kwargs.get("pin_memory")
        if gpu or pin:
            kwargs = {**kwargs, "device": _HOST}
            kwargs.pop("pin_memory", None)
        if func in _ONE_DEVICE:
            _refuse_two_devices(_tensors(args))
        elif func is _Base.__getitem__ and _storage(args[0]) in _on_host:
            _refuse_two_devices(_tensors(args))  # Only a host index may be used anywhere.
        try:
            result = func(*args, **kwargs)
        except NotImplementedError as error:
            if _CPU_GAP.search(str(error)) and (gpu or any(map(is_on_device, _tensors(args)))):
                cause = str(error).partition(". ")[0]
                raise Unsupported(f"torch on the CPU cannot stand in here: {cause}") from error
            raise
        for tensor in _tensors((result,)):
            storage = _storage(tensor)
            if storage is None or storage in _on_device or storage in _on_host:
                continue
            if gpu is None:
                sources = list(_tensors((*args, *kwargs.values())))
                # An operator that is given no tensor chooses its device out of our sight.
                unseen = not sources and isinstance(func, (OpOverload, OpOverloadPacket))
                gpu = unseen or any(map(is_on_device, sources))
            (_on_device if gpu else _on_host).add(storage)
            if pin:
                _pinned.add(storage)
        return result


def _refuse_two_devices(tensors: Iterator[torch.Tensor]) -> None:
    storages = [_storage(tensor) for tensor in tensors if tensor.dim() and tensor.numel()]
    if any(s in _on_host for s in storages) and any(s in _on_device for s in storages):
        found = "but found at least two devices, cuda:0 and cpu!"
        raise RuntimeError(f"Expected all tensors to be on the same device, {found}")


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage() if tensor.is_cpu and not tensor.is_sparse else None


def _tensors(values: Any) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, (tuple, list)):
            yield from _tensors(value)


def _moved(result: torch.Tensor, source: Any, gpu: bool) -> torch.Tensor:
    """`result` on the given side. If it still shares memory with a source elsewhere, a copy."""
    if isinstance(source, torch.Tensor):
        if _storage(result) is _storage(source) and is_on_device(source) != gpu:
            result = result.clone()
    elif gpu:
        result = result.clone()  # It may share memory with a numpy array.
    if (storage := _storage(result)) is not None:
        (_on_device if gpu else _on_host).add(storage)
    return result


def _to(func: _Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    gpu = is_on_device(tensor)
    if args and isinstance(args[0], torch.Tensor):
        gpu = is_on_device(args[0])
    elif args and isinstance(args[0], (str, int, torch.device)):
        gpu = names_gpu(args[0])
        args = (_HOST, *args[1:]) if gpu else args
    elif kwargs.get("device") is not None:
        gpu = names_gpu(kwargs["device"])
        kwargs = {**kwargs, "device": _HOST} if gpu else kwargs
    return _moved(func(tensor, *args, **kwargs), tensor, gpu)


def _as_tensor(func: _Function, data: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    device = kwargs.pop("device", None) or default_device.CURRENT_DEVICE
    here = isinstance(data, torch.Tensor) and is_on_device(data)
    gpu = here if device is None else names_gpu(device)
    return _moved(func(data, *args, **kwargs, device=_HOST), data, gpu)


def _cuda(_: _Function, tensor: torch.Tensor, device: Any = 0, *args: Any, **kwargs: Any) -> Any:
    return _moved(tensor, tensor, names_gpu(device or 0))


def _numpy(func: _Function, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if not is_on_device(tensor):
        return func(tensor, *args, **kwargs)
    if kwargs.get("force"):
        return func(tensor, **kwargs).copy()
    advice = "Use Tensor.cpu() to copy the tensor to host memory first."
    raise TypeError(f"can't convert cuda:0 device type tensor to numpy. {advice}")


def _pin(_: _Function, tensor: torch.Tensor) -> torch.Tensor:
    copy = _moved(tensor.clone(), None, gpu=False)
    _pinned.add(copy.untyped_storage())
    return copy


def _device(func: _Function, *args: Any, **kwargs: Any) -> Any:
    return func("cuda", *args) if args and isinstance(args[0], int) else func(*args, **kwargs)


def _plain(func: _Function, *args: Any, **kwargs: Any) -> Any:
    return func(*args, **kwargs)


def _getter(name: str) -> Any:
    return getattr(_Base, name).__get__


# The common operations that refuse a mixture of devices. Any other is let through.
_ONE_DEVICE = {
    getattr(owner, form.format(name), None)
    for owner in (torch, _Base)
    for form in ("{}", "{}_", "__{}__")
    for name in (
        *("add", "sub", "mul", "div", "and", "or", "xor", "eq", "ne", "lt", "le", "gt", "ge"),
        *("maximum", "minimum", "where", "matmul", "mm", "bmm", "cat", "stack", "equal"),
        *("gather", "index_select", "bucketize", "searchsorted"),
    )
}

_SPECIAL: dict[Any, _Function] = {
    _getter("device"): lambda func, tensor: DEVICE if is_on_device(tensor) else func(tensor),
    _getter("is_cuda"): lambda func, tensor: is_on_device(tensor),
    _getter("is_cpu"): lambda func, tensor: func(tensor) and not is_on_device(tensor),
    _Base.get_device: lambda func, tensor: 0 if is_on_device(tensor) else -1,
    _Base.to: _to,
    _Base.type_as: _to,
    _Base.cuda: _cuda,
    _Base.cpu: lambda func, tensor, **kwargs: _moved(func(tensor, **kwargs), tensor, gpu=False),
    _Base.numpy: _numpy,
    _Base.pin_memory: _pin,
    _Base.is_pinned: lambda func, tensor: _storage(tensor) in _pinned,
    _Base.record_stream: lambda func, tensor, stream: None,
    torch.as_tensor: _as_tensor,
    torch.asarray: _as_tensor,
    torch.device: _device,
    # The commonest calls make no tensor, and can skip the bookkeeping.
    **dict.fromkeys([_getter("shape"), _getter("dtype"), _Base.stride, _Base.size], _plain),
    **dict.fromkeys([_Base.data_ptr, _Base.untyped_storage, _Base.tolist], _plain),
}


class _AnyGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch._C.Generator)


class _Generator(torch._C.Generator, metaclass=_AnyGenerator):
    """A CPU generator, whichever device is asked for. Its numbers are not the GPU's."""

    _reported: torch.device

    def __new__(cls, device: Any = "cpu") -> "_Generator":
        generator: _Generator = super().__new__(cls)
        generator._reported = DEVICE if names_gpu(device) else _HOST
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._reported


def _made_on_host(make: _Function) -> _Function:
    return wraps(make)(lambda *args, **kwargs: _moved(make(*args, **kwargs), None, gpu=False))


def _registering_for_cpu(register: _Function) -> _Function:
    """Operators written in Python: serve their CUDA kernels to our tensors, inside the mode.

    torch turns a mode off while it handles a call, and so for the whole body of such an operator.
    """

    @wraps(register)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **kwargs: Any) -> Any:
        key = dispatch_key or library.dispatch_key
        if library.ns.startswith(("aten", "prims", "_")) or key not in _DEVICE_KEYS:
            return register(library, op_name, fn, dispatch_key, **kwargs)

        def in_mode(*args: Any, **kwargs: Any) -> Any:
            with _Placement():
                return fn(*args, **kwargs)

        name = library.ns, str(op_name)
        if key == "CUDA":
            _cuda_operators.add(name)
            register(library, op_name, in_mode, "CPU", **{**kwargs, "allow_override": True})
        elif key == "CPU" and name in _cuda_operators:
            return None
        return register(library, op_name, in_mode, dispatch_key, **kwargs)

    return impl


_DEVICE_KEYS = ("", "CPU", "CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
_cuda_operators: set[tuple[str, str]] = set()
