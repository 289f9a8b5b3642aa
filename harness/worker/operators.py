"""Watching the torch operators of one call: poisoning fresh memory, and tracing what feeds what."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.worker.tensors import address, fill_bytes, tensors_in

# NaN in every float format that has one, E8M0 included.
POISON = 0xFF
# Larger allocations are scratch pools that are mostly never touched.
MAX_POISONED_BYTES = 4 << 30

_aten = torch.ops.aten
_ALLOCATIONS = {
    _aten.empty,
    _aten.empty_like,
    _aten.empty_permuted,
    _aten.empty_strided,
    _aten.new_empty,
    _aten.new_empty_strided,
}


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping would import the compiler, which takes seconds


class Operators(DispatchMode):
    def __init__(self, fill: int = POISON) -> None:
        super().__init__()
        self.count = 0
        self._fill = fill
        # By storage address.
        self._sources: dict[int, set[int]] = defaultdict(set)
        self._combined: set[int] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket in _ALLOCATIONS:
            if not result.is_meta and 0 < result.untyped_storage().nbytes() <= MAX_POISONED_BYTES:
                fill_bytes(result, self._fill)
            return result
        sources, targets = _addresses((args, kwargs)), _addresses(result)
        if func.namespace != "aten":
            targets |= sources  # a custom operator may write any of its arguments
        elif not func._schema.is_mutable:
            targets -= sources  # a view does no work
        self.count += bool(targets) and func.namespace == "aten"
        for target in targets:
            self._sources[target] |= sources
            if len(sources) > 1 and func.overloadpacket is not _aten.copy_:
                self._combined.add(target)
        return result

    def computed(self, output: Any, origins: Collection[int]) -> bool:
        """Whether this call made `output` from `origins` or by combining tensors.

        If not, the output existed before the call, or is a mere copy of something that did.
        """
        pending, seen = _addresses(output), set()
        while pending:
            storage = pending.pop()
            if storage in origins or storage in self._combined:
                return True
            seen.add(storage)
            pending |= self._sources[storage] - seen
        return not seen


def _addresses(nest: Any) -> set[int]:
    return {address(tensor) for tensor in tensors_in(nest) if tensor.layout is torch.strided}
