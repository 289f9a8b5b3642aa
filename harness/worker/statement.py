"""The problem as the worker sees it: `reference.py`, and the optional probes module."""

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from harness.core.problem import Spec
from harness.worker.tensors import clone, tensors_in

MAX_CASE_BYTES = 16 << 30


class Statement:
    def __init__(self, probes: str | None) -> None:
        self.reference = importlib.import_module("reference")
        # Taken before the variant is imported, so that it cannot swap them.
        self._generate = self.reference.generate_input
        self._check = self.reference.check_implementation
        self._solve = getattr(self.reference, "ref_kernel", None)
        self._probes = ModuleType("probes")
        exec(compile(probes or "", "probes.py", "exec"), vars(self._probes))

    def generate(self, spec: Spec) -> Any:
        values = self._generate(**spec)
        if sum(tensor.nbytes for tensor in tensors_in(values)) > MAX_CASE_BYTES:
            raise MemoryError(f"the inputs are over the limit of {MAX_CASE_BYTES >> 30} GiB a case")
        return values

    def check(self, values: Any, output: Any) -> tuple[bool, str]:
        """The board's own test. Older problems return only a message, empty when all is well."""
        answer = self._check(clone(values), output)  # it may write an output buffer among them
        passed, message = answer if isinstance(answer, tuple) else (not answer, answer)
        return bool(passed), str(message)

    def solve(self, values: Any) -> Any:
        """The right output, or None if the reference does not offer one. It may write `values`."""
        return self._solve(values) if self._solve else None

    def poison_padding(self, values: Any) -> Any:
        """The same inputs, with the worst values wherever the task leaves them undefined."""
        return self._hook("poison_padding", values, default=values)

    def edge_inputs(self, spec: Spec) -> Iterable[tuple[str, Any]]:
        return self._hook("edge_inputs", spec, default=())  # type: ignore[no-any-return]

    def unlisted_cases(self) -> Iterable[Spec]:
        return self._hook("unlisted_cases", default=())  # type: ignore[no-any-return]

    def known_mistakes(self, values: Any, previous: Any) -> Iterable[tuple[str, Any]]:
        """Descriptions of common mistakes, each with the output that it would give."""
        return self._hook("known_mistakes", clone(values), previous, default=())  # type: ignore[no-any-return]

    def _hook(self, name: str, *args: Any, default: Any) -> Any:
        hook = getattr(self._probes, name, None)
        return hook(*args) if hook else default


def reseeded(spec: Spec, step: int) -> Spec:
    """The case with the seed that the ranked phase gives it for sample `step`."""
    seed = spec.get("seed")
    return {**spec, "seed": seed + 13 * step} if isinstance(seed, int) else spec
