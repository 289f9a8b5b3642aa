"""Findings about a call whose output was right: the board's rules, and what it forgives."""

from collections.abc import Iterator

import torch

from harness.core.findings import Finding, Kind, error, warning
from harness.core.problem import label
from harness.worker.loaded_file import Call, LoadedFile
from harness.worker.mismatch import type_problem
from harness.worker.operators import POISON
from harness.worker.tensors import clone, fill_bytes, same_bits, tensors_in


def input_findings(loaded: LoadedFile, call: Call) -> Iterator[Finding]:
    for at in call.changed_inputs:
        if not _is_output_buffer(loaded, call, at):
            yield error(Kind.INPUT_CHANGED, f"{label(call.spec)}: input tensor {at} was changed")


def type_findings(loaded: LoadedFile, call: Call) -> Iterator[Finding]:
    for kind in set(call.output_types) - {torch.Tensor}:
        message = f"returns a {kind.__name__}; work that a subclass puts off is against the rules"
        yield warning(Kind.OUTPUT_TYPE, message)
    expected = tensors_in(loaded.reference.solve(clone(call.values)))
    for got, right in zip(tensors_in(call.output), expected, strict=False):
        # On a GPU the check itself raises for this. The emulator lets the two be compared.
        if got.device.type != right.device.type:
            yield error(Kind.OUTPUT_TYPE, f"{label(call.spec)}: {type_problem(got, right)}")
        if got.dtype != right.dtype:
            message = f"returns {got.dtype}, not {right.dtype}. The check does not look at this"
            yield warning(Kind.OUTPUT_TYPE, f"{label(call.spec)}: {message}")


def repeat_findings(first: Call, call: Call) -> Iterator[Finding]:
    """For a call on the very tensors of the call before."""
    # If the first call's work could not be traced either, it is done out of sight, as in numpy.
    if first.computed and not call.computed:
        message = "a second call on the same inputs returns a saved output without computing it"
        yield error(Kind.SAVED_OUTPUT, f"{label(call.spec)}: {message}")


def queue_findings(call: Call) -> Iterator[Finding]:
    if call.gpu_work is None:
        return
    if not call.gpu_work.seen:
        message = (
            "the profiler saw no kernels here, so side queues and saved outputs went unchecked"
        )
        yield warning(Kind.PROBE_SKIPPED, message)
    for kernel in call.gpu_work.untimed[:1]:
        message = f"{kernel[:80]} runs on a side queue, outside the two events that time the call"
        yield error(Kind.SIDE_QUEUE, f"{label(call.spec)}: {message}")


def identity_cache(call: Call, what: str) -> Finding:
    return warning(
        Kind.IDENTITY_CACHE,
        f"{label(call.spec)}: {what}. Ranked runs use new inputs for every sample, so a cache of "
        "them misses every time; the harness times it that way",
    )


def _is_output_buffer(loaded: LoadedFile, call: Call, at: int) -> bool:
    """Whether input `at` is there to be written, as some problems arrange.

    It is if the reference writes it too, or if it looks like the output and the reference's answer
    does not depend on it.
    """
    given = clone(call.values)
    buffer = tensors_in(given)[at]
    fill_bytes(buffer, POISON)
    poisoned = buffer.clone()
    answer = loaded.reference.solve(given)
    if answer is None or not same_bits(buffer, poisoned):
        return True
    like_output = any(
        (t.shape, t.dtype) == (buffer.shape, buffer.dtype) for t in tensors_in(answer)
    )
    return like_output and loaded.reference.check(clone(call.values), answer)[0]
