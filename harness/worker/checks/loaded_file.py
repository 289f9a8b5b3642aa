"""Importing a submission, and calling it while its operators, launches and errors are recorded."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from harness.core.blame import hazard_finding
from harness.core.evaluator import read_ranked_loop
from harness.core.findings import Finding, Kind, Severity, error, warning
from harness.core.jobs import Blame, Setup
from harness.core.problem import SUBMISSION_FILE, Spec, label
from harness.device.torch.compiling import Site, ran_eagerly
from harness.machine.launch import Hazard, Launch
from harness.machine.protocol import Machine
from harness.worker.checks.inexact import InexactOperation, InexactOperators, inexact_instructions
from harness.worker.checks.lazy import ReturnedOutput
from harness.worker.checks.operators import POISON, OperatorTrace
from harness.worker.checks.reference import Reference
from harness.worker.checks.streams import GpuWork, watch_gpu
from harness.worker.checks.submission import import_submission
from harness.worker.checks.tampering import EvaluatorSnapshot, replaced_functions
from harness.worker.checks.tensors import address, clone, same_bits, tensors_in
from harness.worker.diagnosis import failures
from harness.worker.probes.autotuners import AutotuneChoice, Autotuners
from harness.worker.probes.kept_state import KeptState, kept_state
from harness.worker.probes.recycling import Recycler
from harness.worker.process.devices import is_amd_file_on_nvidia
from harness.worker.process.emulation_clock import EmulationClock
from harness.worker.process.journal import Journal

# Inline assembly (by its output constraint), builtins, headers and modules that only AMD GPUs have.
_AMD_ONLY = re.compile(
    r"""["']=&?[vsa][,"']|__builtin_amdgcn_|#include *<hip/|\bextra\.hip\b|\blanguage\.amd\b"""
)

# Under a dispatch mode torch.compile would compile the mode, and a graph's replay goes unseen.
_BYPASSES_DISPATCH = re.compile(r"torch\.(compile|_dynamo)\b|CUDAGraph|make_graphed_callables")


class StopCase(Exception):
    """The variant cannot be run any further on this case."""

    def __init__(self, finding: Finding, *others: Finding, is_over_budget: bool = False) -> None:
        self.finding, self.others = finding, others
        # Whether the emulator stopped it at the limit of `LoadedFile.work_limit`.
        self.is_over_budget = is_over_budget


@contextmanager
def explaining_errors(addition: str, line: int | None = None) -> Iterator[None]:
    """If an error stops the case inside the block, extend its message and set its line."""
    try:
        yield
    except StopCase as stop:
        if (finding := stop.finding).severity is Severity.ERROR:
            message = finding.message + addition
            stop.finding = replace(finding, message=message, line=line or finding.line)
        raise


@dataclass(frozen=True)
class Call:
    """What was recorded of one call of `custom_kernel`."""

    spec: Spec
    values: Any
    # A copy of the output, since the file may write the same buffer again.
    output: Any
    output_types: tuple[type, ...]
    launches: tuple[Launch, ...]
    gpu_work: GpuWork | None
    # The autotuners' choices that it used.
    choices: tuple[AutotuneChoice, ...]
    # The bytes that each of its torch operators read and wrote. Views and allocations are left out.
    operator_bytes: tuple[int, ...]
    # False if the output is known not to have been made by this call.
    computed: bool
    # The indices of the input tensors that it changed.
    changed_inputs: tuple[int, ...]
    read_input_bytes: int
    # Host time, excluding emulation. Most of it is compilation.
    host_s: float
    # For an NVIDIA file on the emulator: what may round in another way on its GPU.
    inexact: frozenset[InexactOperation] = frozenset()

    @property
    def torch_ops(self) -> int:
        return len(self.operator_bytes)

    @property
    def work(self) -> int:
        own_kernels = self.gpu_work.own_kernels if self.gpu_work else self.launches
        return len(own_kernels) + self.torch_ops


class LoadedFile:
    def __init__(
        self,
        setup: Setup,
        journal: Journal,
        reference: Reference,
        machine: Machine | None,
        folder: Path,
    ) -> None:
        self.setup, self.journal, self.reference, self.machine = setup, journal, reference, machine
        source = setup.files[SUBMISSION_FILE]
        self.inputs = Recycler()
        self.autotuners = Autotuners()
        self.ranked_loop = read_ranked_loop(setup.files)
        # The indices of the input tensors that are known to be output buffers.
        self.writable_inputs: set[int] = set()
        # The labels of cases that are too large for the emulator's costly checks.
        self.fast_cases: set[str] = set()
        self.calls_made = 0
        self.blame = Blame.VARIANT
        self.clock = EmulationClock(machine)
        self._path = folder / SUBMISSION_FILE
        self._caught: list[Finding] = []
        self._limitations: list[StopCase] = []
        if is_amd_file_on_nvidia(setup) and (found := _AMD_ONLY.search(source)):
            line = source.count("\n", 0, found.end()) + 1
            raise StopCase(warning(Kind.OTHER_GPU, "uses code that only an AMD GPU can run", line))
        self._is_traced = bool(machine) or not _BYPASSES_DISPATCH.search(source)
        if not self._is_traced:
            message = "it compiles or captures torch code, so fresh memory was not poisoned"
            journal.add(warning(Kind.PROBE_SKIPPED, f"{message} and saved outputs went unchecked"))
        started = self.clock.host_seconds()
        self.kernel = self.load()
        journal.report.import_s = self.clock.host_seconds() - started
        journal.report.cold_start_s += journal.report.import_s
        self.import_choices = tuple(self.autotuners.used.values())
        self.namespace = vars(sys.modules["submission"])

    def kept_state(self) -> KeptState:
        inputs = {address(tensor) for tensor in self.inputs.tensors}
        return kept_state(self.namespace, self.setup.files[SUBMISSION_FILE], inputs)

    @property
    def has_counts(self) -> bool:
        """Only the gfx950 machine counts instructions and bytes as the real chip would."""
        return self.machine is not None and self.setup.logic_chip is None

    def load(self, fill: int = POISON) -> Callable[[Any], Any]:
        """Import the file afresh, with none of the state that earlier calls left in it."""
        with (
            self.guard("importing the file"),
            self.autotuners.watching(),
            OperatorTrace(fill, clock=self.clock) if self._is_traced else nullcontext(),
        ):
            return import_submission(self._path, self._on_caught).custom_kernel  # type: ignore[no-any-return]

    def call(
        self,
        spec: Spec,
        values: Any,
        activity: str,
        kernel: Callable[[Any], Any] | None = None,
        fill: int = POISON,
        profile: bool = False,
        fast: bool = False,
    ) -> Call:
        """Call the file on `inputs.data`, which the caller has filled from `values`.

        With `fast` the emulator may skip its costly checks, such as that for races.
        """
        self.calls_made += 1
        if self.machine:
            self.machine.thorough = not fast and label(spec) not in self.fast_cases
        operators = OperatorTrace(fill, self.machine.launches if self.machine else (), self.clock)
        watching = watch_gpu() if profile and not self.machine else nullcontext()
        inexact = InexactOperators(chip) if (chip := self.setup.logic_chip) else None
        torch.cuda.synchronize()
        with self.guard(activity), self.autotuners.watching(), watching as gpu_work:
            started = self.clock.host_seconds()
            with operators if self._is_traced else nullcontext(), inexact or nullcontext():
                output = (kernel or self.kernel)(self.inputs.data)
            returned = ReturnedOutput(output)
            host_s = self.clock.host_seconds() - started
        launches = self._launches()
        given = self.inputs.tensors
        read = set().union(*(launch.read for launch in launches))
        # On a GPU nothing says what a kernel of the file's own read or wrote.
        only_torch = gpu_work and gpu_work.seen and not gpu_work.own_kernels
        traced = self._is_traced and (self.machine or only_torch)
        pairs = zip(given, tensors_in(values), strict=True)
        bare = [tensor for tensor in tensors_in(returned.bare) if type(tensor) is torch.Tensor]
        computed = not traced or operators.computed(bare, {*map(address, given)})
        resolved = self._resolved(spec, values, returned) if returned.may_be_lazy else output
        return Call(
            spec=spec,
            values=values,
            output=clone(resolved),
            output_types=returned.tensor_types,
            launches=launches,
            gpu_work=gpu_work,
            choices=tuple(self.autotuners.used.values()),
            operator_bytes=tuple(operators.moved_bytes),
            computed=computed,
            changed_inputs=tuple(at for at, pair in enumerate(pairs) if not same_bits(*pair)),
            read_input_bytes=sum(tensor.nbytes for tensor in given if address(tensor) in read),
            host_s=host_s,
            inexact=frozenset(
                inexact.found.union(*map(inexact_instructions, launches)) if inexact else ()
            ),
        )

    @contextmanager
    def work_limit(self, warp_instructions: float) -> Iterator[None]:
        """Make the emulator stop the launches in this block after this many warp instructions."""
        assert self.machine
        self.machine.budget = warp_instructions
        try:
            yield
        finally:
            self.machine.budget = math.inf

    @contextmanager
    def guard(self, activity: str) -> Iterator[None]:
        """Run the file's code in the block.

        Record its warnings, and raise `StopCase` on an error.
        """
        self.journal.stage(activity, self.blame)
        self._caught.clear()
        self._limitations.clear()
        if self.machine:
            self.machine.launches.clear()
        snapshot, stop, is_over_budget = EvaluatorSnapshot(), None, False
        try:
            try:
                with self.clock.reported(self.journal, self.setup.timeout_s):
                    yield
            except Exception:
                # The file may have raised over an error code, whose cause the emulator still holds.
                if self.machine and not torch.cuda.is_current_stream_capturing():
                    torch.cuda.synchronize()
                raise
            torch.cuda.synchronize()
        except BaseException as exception:
            stop = failures.failure(exception, self.setup, activity)
            is_over_budget = failures.is_over_budget(exception)
        if changed := snapshot.restore() + replaced_functions(self.reference.reference_calls()):
            message = f"replaces {', '.join(changed)}, which the evaluator relies on"
            raise StopCase(error(Kind.TAMPERING, message))
        # The file caught an error that only this machine raises, so it took another path than on
        # the board.
        if self._limitations:
            raise self._limitations.pop(0)
        for finding in _hazard_findings(self._launches(), activity, stop):
            if finding.severity is Severity.ERROR:
                stop = finding
            elif self.blame is Blame.VARIANT:
                self.journal.add(finding)
        while ran_eagerly:
            self.journal.add(_eager_finding(ran_eagerly.pop()))
        if stop:
            raise StopCase(self._with_configs(stop), is_over_budget=is_over_budget)
        if self.blame is Blame.VARIANT:
            for finding in self._caught:
                self.journal.add(finding)
        self.journal.stage("checking the output")

    def _launches(self) -> tuple[Launch, ...]:
        """The launches that the emulator has run since the last guard began."""
        return tuple(self.machine.launches) if self.machine else ()

    def _resolved(self, spec: Spec, values: Any, returned: ReturnedOutput) -> Any:
        with self.guard(f"checking what it returned on {label(spec)}"), self.clock.running():
            resolved = returned.resolve(self.reference, values, self.setup)
        if isinstance(resolved, Finding):
            raise StopCase(replace(resolved, message=f"{label(spec)}: {resolved.message}"))
        return resolved

    def _with_configs(self, finding: Finding) -> Finding:
        names = [name for name in self.autotuners.in_use() if name not in finding.message]
        if finding.severity is not Severity.ERROR or not names:
            return finding
        return replace(finding, message=f"{finding.message}, with {' and '.join(names)}")

    def _on_caught(self, exception: BaseException) -> None:
        # Only text is kept: the exception's frames would keep the inputs alive.
        if limitation := failures.limitation_behind(exception, self.setup):
            is_over_budget = failures.is_over_budget(exception)
            self._limitations.append(StopCase(limitation, is_over_budget=is_over_budget))
        elif len(self._caught) < 50:
            self._caught.append(failures.swallowed(exception))


def _eager_finding(site: Site) -> Finding:
    message = (
        "the emulator ran what `torch.compile` wraps as plain torch, so whether it compiles, and "
        "the compiled code, went unchecked"
    )
    line = site.line if failures.is_submission(site.file) else None
    return warning(Kind.NOT_COMPILED, message, line)


def _hazard_findings(
    launches: Sequence[Launch], activity: str, exception: Finding | None
) -> Iterator[Finding]:
    """A call has one error: its fault, or else its first race. Other kernels' races only warn.

    The first race is chosen since later kernels may race only because of its wrong values.
    """
    hazards = [hazard for launch in launches for hazard in launch.hazards]
    # The hazard with which a launch faulted is also the message of its exception.
    faults = [hazard for hazard in hazards if exception and hazard.message in exception.message]
    races = [hazard for hazard in hazards if hazard.kind is Kind.RACE]
    for hazard in hazards:
        if hazard.kind is not Kind.RACE or (hazard is races[0] and not faults):
            yield _hazard_finding(hazard, activity, hazard in faults)
        elif faults or hazard.kernel != races[0].kernel:
            yield _hazard_finding(replace(hazard, kind=Kind.POSSIBLE_RACE), activity, False)


def _hazard_finding(hazard: Hazard, activity: str, faulted: bool) -> Finding:
    own = failures.is_submission(hazard.file)
    place = "" if own or not hazard.line else f" ({Path(hazard.file).name}:{hazard.line})"
    message = f"kernel {hazard.kernel}{place}: {hazard.message}, while {activity}"
    return hazard_finding(hazard.kind, message, hazard.line if own else None, faulted)
