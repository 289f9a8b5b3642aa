"""The tensors inside an input or an output, which may be any nest of tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any

import torch


def tensors_in(nest: Any) -> list[torch.Tensor]:
    if isinstance(nest, torch.Tensor):
        return [nest]
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest, key=str)]
    if isinstance(nest, tuple | list):
        return [tensor for part in nest for tensor in tensors_in(part)]
    return []


def map_tensors(nest: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy of the nest with each tensor changed, in the order of `tensors_in`."""
    if isinstance(nest, torch.Tensor):
        return change(nest)
    if isinstance(nest, dict):
        changed = {key: map_tensors(nest[key], change) for key in sorted(nest, key=str)}
        return {key: changed[key] for key in nest}
    if isinstance(nest, tuple):
        return tuple(map_tensors(part, change) for part in nest)
    if isinstance(nest, list):
        return [map_tensors(part, change) for part in nest]
    return nest


def clone(nest: Any) -> Any:
    return map_tensors(nest, lambda tensor: tensor.detach().clone())


def address(tensor: torch.Tensor) -> int:
    """Where the tensor's storage starts. Views share it."""
    return tensor.untyped_storage().data_ptr()


def fill_bytes(tensor: torch.Tensor, byte: int) -> None:
    tensor.untyped_storage().fill_(byte)  # type: ignore[attr-defined]


def same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    # Wide words compare several times faster than bytes.
    word = torch.int64 if first.nbytes % 8 == 0 else torch.uint8
    return torch.equal(_words(first, word), _words(second, word))


def _words(tensor: torch.Tensor, word: torch.dtype) -> torch.Tensor:
    flat = tensor.detach().contiguous().view(-1)
    return (flat.clone() if flat.storage_offset() else flat).view(torch.uint8).view(word)
