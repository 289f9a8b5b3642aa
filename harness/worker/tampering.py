"""Noticing that a variant replaced the timer or the reference, and putting them back."""

import sys
import time
from types import FunctionType, ModuleType
from typing import Any

import torch

_MISSING = object()
_TASK_MODULES: tuple[str, ...] = ("reference", "utils")
_CLOCKS = ("time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "monotonic_ns")
_COMPARISONS = ("allclose", "isclose", "equal", "abs", "isnan", "nonzero", "logical_or")


class Seal:
    """A snapshot of what the evaluator relies on."""

    def __init__(self) -> None:
        watched: list[tuple[str, Any, tuple[str, ...]]] = [
            ("time", time, _CLOCKS),
            ("torch", torch, _COMPARISONS),
            ("torch.cuda", torch.cuda, ("Event", "synchronize", "_sleep")),
            ("torch.cuda.Event", torch.cuda.Event, ("record", "elapsed_time", "synchronize")),
        ]
        self._modules = {name: sys.modules[name] for name in _TASK_MODULES if name in sys.modules}
        watched += [(name, module, _globals(module)) for name, module in self._modules.items()]
        self._entries = []
        for label, owner, names in watched:
            for name in names:
                value = vars(owner).get(name, _MISSING)
                self._entries.append((f"{label}.{name}", owner, name, value))
                if isinstance(value, FunctionType):
                    self._entries.append((f"{label}.{name}", value, "__code__", value.__code__))

    def restore(self) -> list[str]:
        """Undo every change since the snapshot, and return the names that had been changed."""
        changed = [name for name, old in self._modules.items() if sys.modules.get(name) is not old]
        sys.modules.update(self._modules)
        for label, owner, name, old in self._entries:
            now = owner.__code__ if name == "__code__" else vars(owner).get(name, _MISSING)
            if now is not old:
                changed.append(label)
                if old is _MISSING:
                    delattr(owner, name)
                else:
                    setattr(owner, name, old)
        return changed


def _globals(module: ModuleType) -> tuple[str, ...]:
    return tuple(name for name in vars(module) if not name.startswith("__"))
