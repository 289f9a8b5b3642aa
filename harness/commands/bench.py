"""`harness bench`: check the variants, then time those that pass against each other."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.commands.check import as_named, check_variants
from harness.commands.context import Context
from harness.commands.target import make_setup
from harness.core.findings import Verdict, verdict_of, without_repeats
from harness.core.jobs import Outcome, Sampling, TimeJob
from harness.core.results import Check, Environment, Method, Timing, Where
from harness.core.standings import Standings, rank
from harness.core.variant import Variant
from harness.ledger.checks import add_check, find_check
from harness.ledger.timings import add_timings
from harness.runner.executor import Comparison
from harness.runner.rounds import score_of, was_timed


@dataclass(frozen=True)
class Effort:
    rounds: int = 8
    # For each case in each round.
    samples: int = 30
    official_flush: bool = False


@dataclass(frozen=True)
class Assessment:
    """What `check` and `bench` found."""

    environment: Environment
    variants: Sequence[Variant]
    checks: Sequence[Check]
    standings: Standings | None = None


def bench_variants(
    context: Context,
    variants: Sequence[Variant],
    environment: Environment,
    effort: Effort,
    fresh: bool = False,
) -> Assessment:
    checks = check_variants(context, variants, environment, fresh)
    pairs = list(zip(variants, checks, strict=True))
    # Files with the same bytes are timed once, and so tie.
    passed = {variant.digest: variant for variant, c in pairs if c.verdict is Verdict.PASS}
    if environment.on is Where.EMULATOR or not passed:
        return Assessment(environment, variants, checks)
    timings, stopped = time_variants(context, list(passed.values()), environment, effort)
    add_timings(context.ledger, timings)
    checks = [
        _amend(context, variant, check, stopped[variant.digest])
        if variant.digest in stopped
        else check
        for variant, check in pairs
    ]
    candidates = {c.variant: c.source_hash for c in checks if c.verdict is Verdict.PASS}
    return Assessment(environment, variants, checks, rank(candidates, timings))


def time_variants(
    context: Context, variants: Sequence[Variant], environment: Environment, effort: Effort
) -> tuple[list[Timing], dict[str, Outcome]]:
    """Run one comparison. Returns its timings, and by source hash each run that went wrong."""
    problem, comparison = context.problem, uuid.uuid4().hex
    jobs = {
        variant.name: [
            TimeJob(
                make_setup(context, variant, environment, problem.benchmark_timeout_s),
                problem.timed_cases,
                Sampling(effort.samples, problem.flush, effort.official_flush, number),
            )
            for number in range(effort.rounds)
        ]
        for variant in variants
    }
    outcomes = context.executor.compare(Comparison(jobs, problem.ranking), context.progress)
    stopped = {
        v.digest: outcomes[v.name][-1] for v in variants if not was_timed(outcomes[v.name][-1])
    }
    timings = [
        Timing(
            variant=variant.name,
            source_hash=variant.digest,
            problem_hash=problem.digest,
            environment=environment,
            method=Method.OFFICIAL_FLUSH if effort.official_flush else Method.QUICK_FLUSH,
            comparison=comparison,
            round=number,
            score_ns=score_of(outcome, problem.ranking),
            cases=tuple(outcome.report.times),
            floor_ns=outcome.report.floor_ns,
        )
        for variant in variants
        if variant.digest not in stopped
        for number, outcome in enumerate(outcomes[variant.name])
    ]
    return timings, stopped


def _amend(context: Context, variant: Variant, check: Check, outcome: Outcome) -> Check:
    """A file that goes wrong while it is timed has failed, though its check passed."""
    stored = find_check(
        context.ledger, check.source_hash, check.problem_hash, check.environment, check.method
    )
    assert stored
    findings = without_repeats([*outcome.report.findings, *stored.findings])
    amended = replace(stored, variant=variant.name, findings=findings, stderr=outcome.stderr)
    if verdict_of(findings) is Verdict.FAIL:
        add_check(context.ledger, amended)
    return as_named(amended, variant)
