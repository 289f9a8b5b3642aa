"""The emulator: gfx950 machine code, run on the CPU. It measures no times.

A file for an NVIDIA GPU is compiled for that GPU, and its PTX is run.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.core.chips import MI355X, Chip, Vendor, chip_named
from harness.core.errors import NoVerdict
from harness.core.findings import Finding, Kind, warning, without_repeats
from harness.core.jobs import InspectJob, Report, Setup
from harness.core.problem import Spec
from harness.core.results import Basis, Check, Environment
from harness.core.targets import target_gpu, target_gpus
from harness.core.variant import Variant
from harness.device.cuda.toolkit import describe_toolkit
from harness.executors.executor import software_of
from harness.places.code_hash import checkout_state, installed
from harness.places.context import Context
from harness.places.workers import WorkerPlace, for_variant, written_for_another

_NEEDED = ("torch", "triton", "numpy")


class Emulator(WorkerPlace):
    name = "emulator"
    emulated = True

    def __init__(self, context: Context) -> None:
        aiter = "aiter stand-in"
        if source := context.workspace.aiter_source:
            aiter = f"aiter from {source} (state {checkout_state(source)})"
        self._libraries, self._toolkit = _software(context)
        details = f"{self._libraries}, {aiter}"
        self._own = Environment(self.name, MI355X.name, details, Basis.MACHINE_CODE)
        gpu = context.problem.gpu
        super().__init__(context, self._logic_of(gpu) if _nvidia_chip(gpu) else self._own)

    def environment_for(self, variant: Variant) -> Environment:
        gpu = self._nvidia_gpu(variant)
        return self._logic_of(gpu) if gpu else self._own

    def setup(self, variant: Variant, timeout_s: float) -> Setup:
        setup, gpu = super().setup(variant, timeout_s), self._nvidia_gpu(variant)
        return replace(setup, logic_chip=_nvidia_chip(gpu), written_for=(gpu,)) if gpu else setup

    def obstacle(self, variant: Variant) -> Finding | None:
        if obstacle := super().obstacle(variant):
            return obstacle
        if MI355X.name in target_gpus(variant, self.problem) or self._nvidia_gpu(variant):
            return None
        return written_for_another(variant, self.problem, f"the emulator is an {MI355X.name}")

    def tile_obstacle(self, variant: Variant) -> Finding | None:
        if gpu := self._nvidia_gpu(variant):
            message = f"the emulator has no counts by which to compare tiles for the {gpu}"
            return warning(Kind.OTHER_GPU, message)
        return self.obstacle(variant)

    def inspect(
        self, variants: Sequence[Variant], cases: tuple[Spec, ...]
    ) -> list[tuple[Check, Report]]:
        """Call each file once on each case, keeping every launch.

        This runs no probes, and is not stored.
        """
        preflights = [self.preflight(variant) for variant in variants]
        checks = [check for check, _ in preflights]
        reports = [Report() for _ in variants]
        running = [at for at, (_, runnable) in enumerate(preflights) if runnable]
        limit_s = self.problem.benchmark_timeout_s
        jobs = [InspectJob(self.setup(variants[at], limit_s), cases) for at in running]
        if jobs:
            names = " and ".join(variants[at].name for at in running)
            self.context.progress.step(f"inspecting {names}")
        for done, outcome in self.context.executor.run_all(jobs):
            at, report = running[done], outcome.report
            reports[at] = report
            checks[at] = replace(
                checks[at],
                findings=(*checks[at].findings, *without_repeats(report.findings)),
                cases=tuple(report.cases),
                stdout=outcome.stdout,
                stderr=outcome.stderr,
            )
        return list(zip(map(for_variant, checks, variants), reports, strict=True))

    def _nvidia_gpu(self, variant: Variant) -> str | None:
        """The GPU whose logic is checked. Of several, the workspace's, and else the MI355X."""
        first, gpus = target_gpu(variant, self.problem), target_gpus(variant, self.problem)
        if MI355X.name in gpus and not (first == self.problem.gpu and _nvidia_chip(first)):
            return None
        return next(filter(_nvidia_chip, (first, *gpus)), None)

    def _logic_of(self, gpu: str) -> Environment:
        return Environment(self.name, gpu, f"{self._libraries}, {self._toolkit()}", Basis.LOGIC)


def _software(context: Context) -> tuple[str, Callable[[], str]]:
    """The libraries of the machine that runs the emulator, and a way to name its CUDA toolkit."""
    if context.runs_here:
        return f"torch {installed('torch')}, triton {installed('triton')}", describe_toolkit
    found = software_of(context.executor)
    if missing := [name for name in _NEEDED if name not in found]:
        raise NoVerdict(
            f"the emulator cannot run on {context.machine}, whose Python {found.get('python')} "
            f"lacks {' and '.join(missing)}. Install that there, or use `--on local`."
        )
    libraries = f"on {context.machine}, torch {found['torch']}, triton {found['triton']}"
    return libraries, lambda: found.get("emulator_nvcc", "no nvcc")


def _nvidia_chip(gpu: str) -> Chip | None:
    chip = chip_named(gpu)
    return chip if chip and chip.vendor is Vendor.NVIDIA else None
