"""`harness inspect`: one call for each case on the emulator, with every launch kept."""

import itertools
import math
import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.core.errors import HarnessError
from harness.core.findings import Finding, Kind, Verdict
from harness.core.jobs import Report
from harness.core.problem import Problem, Spec, label, shape_of
from harness.core.profile import Profile, profiles_of
from harness.core.results import Basis, Check, Counts
from harness.core.target_code import TargetKernel, TargetLaunch
from harness.core.variant import Variant
from harness.places.context import Context
from harness.places.emulator import Emulator

# How many times larger than the listed cases another one may be. The emulator's time grows with it.
MAX_GROWTH = 10


@dataclass(frozen=True)
class InspectedCase:
    spec: Spec
    verdict: Verdict
    # None if the call did not return.
    counts: Counts | None
    profiles: tuple[Profile, ...]
    # In their place, for an NVIDIA file.
    target_launches: tuple[TargetLaunch, ...] = ()


@dataclass(frozen=True)
class Inspection:
    variant: Variant
    # It lacks the probes of `harness check`, so the ledger is not given it.
    check: Check
    cases: tuple[InspectedCase, ...]
    target_kernels: tuple[TargetKernel, ...] = ()

    @property
    def is_compiled_only(self) -> bool:
        return self.check.environment.basis is Basis.LOGIC

    @property
    def verdict(self) -> Verdict:
        if self.is_compiled_only and self.check.verdict is Verdict.PASS:
            return Verdict.UNCHECKED
        return self.check.verdict


def instruction_ratio(new: Inspection, old: Inspection) -> float | None:
    """The geometric mean over the cases of new to old wave instructions, if each has some."""
    pairs = [
        (mine.counts.wave_instructions, theirs.counts.wave_instructions)
        for mine, theirs in zip(new.cases, old.cases, strict=True)
        if mine.counts and theirs.counts
    ]
    if len(pairs) < len(new.cases) or not all(map(all, pairs)):
        return None
    return statistics.geometric_mean(mine / theirs for mine, theirs in pairs)


def choose_cases(problem: Problem, shapes: Sequence[str]) -> tuple[Spec, ...]:
    """The cases with these labels, each once; without labels, those that the board times."""
    listed = {label(spec): spec for spec in (*problem.tests, *problem.benchmarks)}
    specs = [listed.get(shape) or _sized_case(listed, shape) for shape in shapes]
    return tuple({label(spec): spec for spec in specs or problem.timed_cases}.values())


def inspect_variants(
    context: Context, variants: Sequence[Variant], cases: tuple[Spec, ...]
) -> list[Inspection]:
    inspections, emulator = [], Emulator(context)
    if len({emulator.environment_for(variant).basis for variant in variants}) > 1:
        raise HarnessError("an AMD file and an NVIDIA file cannot be compared. Inspect each alone.")
    for variant, (check, report) in zip(variants, emulator.inspect(variants, cases), strict=True):
        _require_inputs(context.problem, cases, check.findings)
        inspected = tuple(_cases(cases, check, report))
        inspections.append(Inspection(variant, check, inspected, tuple(report.target_kernels)))
    return inspections


def _cases(specs: Sequence[Spec], check: Check, report: Report) -> Iterator[InspectedCase]:
    """The worker takes the cases in order, so if it died, the first without a result did that."""
    died = any(error.kind in (Kind.CRASH, Kind.TIMEOUT) for error in check.errors)
    for at, spec in enumerate(specs):
        verdict, counts = Verdict.UNCHECKED, None
        if at < len(check.cases):
            verdict, counts = check.cases[at].verdict, check.cases[at].counts
        elif at == len(check.cases) and died:
            verdict = Verdict.FAIL
        launches = [each for each in report.launches if label(each.spec) == label(spec)]
        on_target = [each for each in report.target_launches if label(each.spec) == label(spec)]
        yield InspectedCase(spec, verdict, counts, profiles_of(launches), tuple(on_target))


def _require_inputs(problem: Problem, specs: Sequence[Spec], findings: Sequence[Finding]) -> None:
    """Sizes that the user made up and the reference refuses are no fault of the harness."""
    for spec, finding in itertools.product(specs, findings):
        cause, found, rest = finding.message.partition(f", while making inputs for {label(spec)}")
        if found and not rest and spec not in (*problem.tests, *problem.benchmarks):
            raise HarnessError(f"there are no inputs for {label(spec)}: {cause}. Change --case.")


def _sized_case(listed: dict[str, Spec], shape: str) -> Spec:
    """A case like the listed ones, with the sizes in `shape`."""
    model = list(listed.values())[-1]
    names = [name for name in model if name != "seed"]
    sizes = _sizes(shape)
    known = [each for each in map(_sizes, listed) if len(each) == len(names)]
    if len(sizes) != len(names) or len(_sizes(label(model))) != len(names):
        other = f", or other sizes as {'x'.join(map(str.upper, names))}" if known else ""
        raise HarnessError(f"there is no case {shape!r}. Give one of {', '.join(listed)}{other}.")
    bounds = [*map(max, zip(*known, strict=True)), max(map(math.prod, known))]
    if any(s > MAX_GROWTH * b for s, b in zip((*sizes, math.prod(sizes)), bounds, strict=True)):
        raise HarnessError(
            f"{shape} is over {MAX_GROWTH} times the size of the listed cases. "
            "Give a smaller case, or list this one in leaderboard.yaml."
        )
    same = (spec for spec in listed.values() if shape_of(spec) == sizes)
    return next(same, {**model, **dict(zip(names, sizes, strict=True))})


def _sizes(shape: str) -> tuple[int, ...]:
    """`4x2880x512`, or `4 X 2880 X 512`, as numbers. Empty unless all of them are positive."""
    parts = [part.strip() for part in re.split("[xX,\N{MULTIPLICATION SIGN}]", shape)]
    is_sizes = all(re.fullmatch("[1-9][0-9]{0,17}", part) for part in parts)
    return tuple(map(int, parts)) if is_sizes else ()
