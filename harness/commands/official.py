"""`check --official` and `bench --official`: verdicts and times from the task's own evaluator."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

from harness.commands.bench import Assessment
from harness.commands.check import as_named, is_settled
from harness.commands.context import Context
from harness.commands.target import On, check_method, make_setup, obstacle
from harness.core.errors import HarnessError
from harness.core.findings import Severity, Verdict, verdict_of
from harness.core.jobs import EvalPhase, EvaluatorJob, Job, Outcome, Phase
from harness.core.results import Check, Environment, Method, Timing, Where
from harness.core.standings import rank
from harness.core.variant import Variant
from harness.ledger.checks import add_check, find_check
from harness.ledger.timings import add_timings
from harness.popcorn.preflight import source_findings
from harness.runner.executor import Comparison
from harness.runner.rounds import score_of, was_timed
from harness.workspace.config import CONFIG_FILE, read_config

# The worker holds each phase to its own limit. The runner's, this much longer, is a backstop.
_BACKSTOP_S = 150


def official_environment(context: Context, on: On) -> Environment:
    """The local GPU, if the workspace has an evaluator to run on it."""
    if not context.problem.main:
        raise HarnessError(
            "--official needs the task's own evaluator, and this workspace has none. "
            "`harness init DIR --task PATH` or `--board NAME` makes one that has."
        )
    gpu = context.executor.gpu() if on in (On.AUTO, On.GPU) else None
    if not gpu:
        raise HarnessError(
            f"--official runs {context.problem.main} on a real GPU in this machine, and "
            + ("there is none" if on in (On.AUTO, On.GPU) else f"`--on {on}` is not one")
            + ". Leave it out; with `--on remote` the board runs that evaluator itself."
        )
    return Environment(Where.GPU, gpu.name, gpu.details)


def check_official(
    context: Context, variants: Sequence[Variant], environment: Environment, fresh: bool = False
) -> list[Check]:
    """Preflight, then the evaluator's test phase, as in the board's test mode."""
    checks = _checks(context, variants, environment, fresh)
    return [as_named(checks[variant.digest], variant) for variant in variants]


def bench_official(
    context: Context,
    variants: Sequence[Variant],
    environment: Environment,
    rounds: int,
    fresh: bool = False,
) -> Assessment:
    """The rest of a ranked job for the files that pass: the benchmark and the ranked phase."""
    problem, comparison = context.problem, uuid.uuid4().hex
    checks = _checks(context, variants, environment, fresh)
    passed = {v.digest: v for v in variants if checks[v.digest].verdict is Verdict.PASS}
    phases = (
        EvalPhase(Phase.BENCHMARK, problem.timed_cases, problem.benchmark_timeout_s),
        EvalPhase(Phase.RANKED, problem.timed_cases, problem.ranked_timeout_s),
    )
    jobs = {v.name: [_job(context, v, environment, *phases)] * rounds for v in passed.values()}
    outcomes = context.executor.compare(Comparison(jobs, problem.ranking), context.progress)
    timings: list[Timing] = []
    for digest, variant in passed.items():
        runs = outcomes[variant.name]
        checks[digest] = _with_outcome(checks[digest], runs[-1])
        if checks[digest].verdict is Verdict.FAIL:
            add_check(context.ledger, checks[digest])
        timings += [
            Timing(
                variant=variant.name,
                source_hash=digest,
                problem_hash=problem.digest,
                environment=environment,
                method=Method.OFFICIAL_EVAL,
                comparison=comparison,
                round=number,
                score_ns=score_of(outcome, problem.ranking),
                cases=tuple(outcome.report.times),
            )
            for number, outcome in enumerate(runs if was_timed(runs[-1]) else ())
        ]
    add_timings(context.ledger, timings)
    named = [as_named(checks[variant.digest], variant) for variant in variants]
    candidates = {c.variant: c.source_hash for c in named if c.verdict is Verdict.PASS}
    return Assessment(environment, variants, named, rank(candidates, timings))


def _checks(
    context: Context, variants: Sequence[Variant], environment: Environment, fresh: bool
) -> dict[str, Check]:
    """A check for each source, by its hash."""
    ledger, problem = context.ledger, context.problem
    own_method = check_method(problem)
    method = f"{Method.OFFICIAL_EVAL}-{own_method}"
    sources = {variant.digest: variant for variant in variants}
    checks = {}
    for at, (digest, variant) in enumerate(sources.items(), start=1):
        check = None if fresh else find_check(ledger, digest, problem.digest, environment, method)
        if not (check and is_settled(check)):
            context.progress.step(f"running {problem.main} on {variant.name}", at, len(sources))
            check = Check(variant.name, digest, problem.digest, environment, method)
            own = find_check(ledger, digest, problem.digest, environment, own_method)
            check = _test(context, variant, check, own)
            add_check(ledger, check)
        checks[digest] = check
    return checks


def _test(context: Context, variant: Variant, check: Check, own: Check | None) -> Check:
    problem = context.problem
    findings = source_findings(variant, problem)
    findings += filter(None, [obstacle(problem, variant, check.environment)])
    if verdict_of(findings) is not Verdict.PASS:
        return replace(check, findings=tuple(findings))
    phase = EvalPhase(Phase.TEST, problem.tests, problem.test_timeout_s)
    [(_, outcome)] = context.executor.run_all([_job(context, variant, check.environment, phase)])
    # The evaluator misses most breaches of the board's rules. Its pass must not clear a file in
    # which the harness's own check found one.
    if own and is_settled(own) and verdict_of(outcome.report.findings) is Verdict.PASS:
        findings += [finding for finding in own.findings if finding.severity is Severity.ERROR]
    return _with_outcome(replace(check, findings=tuple(findings)), outcome)


def _job(context: Context, variant: Variant, environment: Environment, *phases: EvalPhase) -> Job:
    assert context.problem.main
    seed = read_config(context.workspace.root / CONFIG_FILE).seed
    timeout_s = max(phase.timeout_s for phase in phases) + _BACKSTOP_S
    return EvaluatorJob(
        make_setup(context, variant, environment, timeout_s), context.problem.main, phases, seed
    )


def _with_outcome(check: Check, outcome: Outcome) -> Check:
    return replace(
        check,
        findings=(*outcome.report.findings, *check.findings),
        cases=(*check.cases, *outcome.report.cases),
        stdout=check.stdout + outcome.stdout,
        stderr=check.stderr + outcome.stderr,
    )
