"""The emulator: gfx950 machine code, run on the CPU. It measures no times."""

from collections.abc import Sequence
from dataclasses import replace

from harness.core.chips import MI355X
from harness.core.findings import Finding, without_repeats
from harness.core.jobs import InspectJob, KernelLaunch
from harness.core.problem import Spec
from harness.core.results import Basis, Check, Environment, Timing
from harness.core.variant import Variant
from harness.places.context import Context
from harness.places.local import LocalPlace, as_named, written_for_another
from harness.places.method import checkout_state, installed
from harness.places.place import Effort


class Emulator(LocalPlace):
    name = "emulator"
    emulated = True

    def __init__(self, context: Context) -> None:
        aiter = "aiter stand-in"
        if source := context.workspace.aiter_source:
            aiter = f"aiter from {source} (state {checkout_state(source)})"
        details = f"torch {installed('torch')}, triton {installed('triton')}, {aiter}"
        super().__init__(context, Environment(self.name, MI355X.name, details, Basis.MACHINE_CODE))

    def obstacle(self, variant: Variant) -> Finding | None:
        if obstacle := super().obstacle(variant):
            return obstacle
        if variant.is_for(MI355X.name, self.problem.gpu):
            return None
        return written_for_another(variant, self.problem.gpu, f"the emulator is an {MI355X.name}")

    def time(
        self, variants: Sequence[Variant], effort: Effort, fresh: bool = False
    ) -> tuple[list[Check], list[Timing]]:
        return self.check(variants, fresh), []

    def inspect(
        self, variants: Sequence[Variant], cases: tuple[Spec, ...]
    ) -> list[tuple[Check, list[KernelLaunch]]]:
        """One call a case, with every launch kept. It has no probes, so it is not stored."""
        preflights = [self.preflight(variant) for variant in variants]
        checks = [check for check, _ in preflights]
        launches: list[list[KernelLaunch]] = [[] for _ in variants]
        running = [at for at, (_, runnable) in enumerate(preflights) if runnable]
        limit_s = self.problem.benchmark_timeout_s
        jobs = [InspectJob(self.setup(variants[at], limit_s), cases) for at in running]
        if jobs:
            names = " and ".join(variants[at].name for at in running)
            self.context.progress.step(f"running {names} on the emulator")
        for done, outcome in self.context.executor.run_all(jobs):
            at, report = running[done], outcome.report
            launches[at] = report.launches
            checks[at] = replace(
                checks[at],
                findings=(*checks[at].findings, *without_repeats(report.findings)),
                cases=tuple(report.cases),
                stdout=outcome.stdout,
                stderr=outcome.stderr,
            )
        return list(zip(map(as_named, checks, variants), launches, strict=True))
