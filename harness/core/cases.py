"""Choosing cases: by the shape that a user typed, and by what they cost to run."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.errors import HarnessError
from harness.core.findings import Finding
from harness.core.jobs import Phase
from harness.core.problem import Problem, Spec, bare_label, label, shape_of

# An unlisted case may be at most this many times larger than the listed ones, to bound the
# emulator's time.
MAX_GROWTH = 10


@dataclass(frozen=True)
class Case:
    phase: Phase
    spec: Spec


def board_cases(problem: Problem) -> tuple[Case, ...]:
    """The cases that a full check runs."""
    return (
        *(Case(Phase.TEST, spec) for spec in problem.tests),
        *(Case(Phase.BENCHMARK, spec) for spec in problem.timed_cases),
    )


def cost(spec: Spec) -> int:
    """The product of a case's sizes, which is all that is known of its cost before it is run."""
    sizes = [sum(size) if isinstance(size, tuple) else size for size in shape_of(spec)]
    return math.prod(size for size in sizes if isinstance(size, int) and size > 0)


def listed_cases(problem: Problem, shapes: Sequence[str]) -> tuple[Case, ...]:
    """Every listed case with one of these shapes, in the board's order."""
    listed = _by_label(problem)
    wanted = set()
    for shape in shapes:
        if (spec := _listed_case(listed, shape)) is None:
            message = f"there is no case {shape!r}. Give one of {', '.join(listed)}."
            if _typed_sizes(listed, shape):
                message += " `harness run` and `inspect` take other sizes too."
            raise HarnessError(message)
        wanted.add(label(spec))
    # If the board lists a benchmark but never runs it, use a test case of the same shape where
    # there is one.
    run = [case for case in board_cases(problem) if label(case.spec) in wanted]
    wanted -= {label(case.spec) for case in run}
    return (*(Case(Phase.BENCHMARK, listed[name]) for name in listed if name in wanted), *run)


def choose_cases(problem: Problem, shapes: Sequence[str]) -> tuple[Spec, ...]:
    """The cases with these shapes, listed or not, each once. By default, those that are timed."""
    listed = _by_label(problem)
    specs = [_listed_case(listed, shape) or _sized_case(listed, shape) for shape in shapes]
    return tuple({label(spec): spec for spec in specs or problem.timed_cases}.values())


def require_inputs(problem: Problem, specs: Sequence[Spec], findings: Sequence[Finding]) -> None:
    """Raise a usage error if `generate_input` failed for a size that the user gave to --case."""
    for spec, finding in itertools.product(specs, findings):
        cause, found, rest = finding.message.partition(f", while making inputs for {label(spec)}")
        if found and not rest and spec not in (*problem.tests, *problem.benchmarks):
            raise HarnessError(
                f"generate_input failed for {label(spec)}: {cause}. Change --case. The listed "
                f"cases are {', '.join(_by_label(problem))}."
            )


def _by_label(problem: Problem) -> dict[str, Spec]:
    return {label(spec): spec for spec in (*problem.tests, *problem.benchmarks)}


def _listed_case(listed: dict[str, Spec], shape: str) -> Spec | None:
    sizes = _typed_sizes(listed, shape)
    same = (spec for spec in listed.values() if sizes and shape_of(spec) == sizes)
    return listed.get(shape, next(same, None))


def _sized_case(listed: dict[str, Spec], shape: str) -> Spec:
    """A case like the listed ones, with the sizes in `shape`."""
    model = list(listed.values())[-1]
    names = [name for name in model if name != "seed"]
    sizes = _typed_sizes(listed, shape)
    shapes = [_sizes(bare_label(spec)) for spec in listed.values()]
    known = [each for each in shapes if len(each) == len(names)]
    if len(sizes) != len(names) or len(shapes[-1]) != len(names):
        other = f", or other sizes as {'x'.join(map(str.upper, names))}" if known else ""
        raise HarnessError(f"there is no case {shape!r}. Give one of {', '.join(listed)}{other}.")
    bounds = [*map(max, zip(*known, strict=True)), max(map(math.prod, known))]
    if any(s > MAX_GROWTH * b for s, b in zip((*sizes, math.prod(sizes)), bounds, strict=True)):
        raise HarnessError(
            f"{shape} is over {MAX_GROWTH} times the size of the listed cases. "
            "Give a smaller case, or list this one in leaderboard.yaml."
        )
    return {**model, **dict(zip(names, sizes, strict=True))}


def _typed_sizes(listed: dict[str, Spec], shape: str) -> tuple[int, ...]:
    """The sizes in `shape`. A case's only size may come with its name, as in `size=7`."""
    name, _, value = shape.partition("=")
    is_named = any(spec.keys() - {"seed"} == {name} for spec in listed.values())
    return _sizes(value if is_named else shape)


def _sizes(shape: str) -> tuple[int, ...]:
    """`4x2880x512`, or `4 X 2880 X 512`, as numbers. Empty unless all of them are positive."""
    parts = [part.strip() for part in re.split("[xX,\N{MULTIPLICATION SIGN}]", shape)]
    is_sizes = all(re.fullmatch("[1-9][0-9]{0,17}", part) for part in parts)
    return tuple(map(int, parts)) if is_sizes else ()
