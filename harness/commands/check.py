"""`harness check`: preflight, then the board's phases with probes, once for each source."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from harness.commands.context import Context
from harness.commands.target import check_method, make_setup, obstacle
from harness.core.findings import Finding, Kind, Severity, Verdict, error, warning, without_repeats
from harness.core.jobs import CheckJob, Outcome, Phase
from harness.core.problem import SUBMISSION_FILE, Problem
from harness.core.results import Check, Environment
from harness.core.variant import Variant
from harness.ledger.checks import add_check, find_check, last_checked_hashes
from harness.popcorn.preflight import name_findings, source_findings

# With one of these errors there is nothing to run.
_UNRUNNABLE = {Kind.SYNTAX, Kind.ENCODING, Kind.FILE_SIZE}
# These say little about a file that is wrong on the listed cases anyway.
_ADVICE = {Kind.EDGE_INPUT, Kind.UNLISTED_SHAPE}
# A busy machine can cause these in a sound file.
_LOAD_DEPENDENT = {Kind.TIMEOUT, Kind.COLD_START, Kind.IMPOSSIBLE_TIME}
_WORKER_COPY = re.compile(rf"/[^\s\"']*/harness-\w+/{re.escape(SUBMISSION_FILE)}")


def check_variants(
    context: Context, variants: Sequence[Variant], environment: Environment, fresh: bool = False
) -> list[Check]:
    """One check for each variant, in order. Unless `fresh`, the ledger answers where it can."""
    method = check_method(context.problem)
    known: dict[str, Check] = {}
    for digest in () if fresh else {variant.digest for variant in variants}:
        check = find_check(context.ledger, digest, context.problem.digest, environment, method)
        if check and is_settled(check):
            known[digest] = check
    unknown = {variant.digest: variant for variant in variants if variant.digest not in known}
    known |= _run_checks(context, list(unknown.values()), environment, method)
    recorded = last_checked_hashes(context.ledger)
    for variant in variants:
        if recorded.get(variant.name) != variant.digest:  # the same bytes under another name
            add_check(context.ledger, replace(known[variant.digest], variant=variant.name))
    return [as_named(known[variant.digest], variant) for variant in variants]


def is_settled(check: Check) -> bool:
    """Whether checking again would give the same verdict, however busy the machine was."""
    errors = {finding.kind for finding in check.findings if finding.severity is Severity.ERROR}
    return check.verdict is Verdict.PASS or bool(errors - _LOAD_DEPENDENT)


def preflight_check(
    problem: Problem, variant: Variant, environment: Environment, method: str
) -> tuple[Check, bool]:
    """What is known before anything runs, and whether there is anything to run."""
    findings = source_findings(variant, problem)
    blocked = obstacle(problem, variant, environment)
    findings += [blocked] if blocked else []
    broken = any(f.kind in _UNRUNNABLE and f.severity is Severity.ERROR for f in findings)
    check = Check(
        variant.name, variant.digest, problem.digest, environment, method, tuple(findings)
    )
    return check, not (blocked or broken)


def as_named(check: Check, variant: Variant) -> Check:
    """A check of some source, as it reads for one file that holds that source."""

    def rename(text: str) -> str:
        return _WORKER_COPY.sub(lambda _: str(variant.path), text)

    findings = [
        replace(finding, message=rename(finding.message), detail=rename(finding.detail))
        for finding in check.findings
    ]
    return replace(
        check,
        variant=variant.name,
        findings=(*name_findings(variant), *findings),
        stderr=rename(check.stderr),
    )


def _run_checks(
    context: Context, variants: Sequence[Variant], environment: Environment, method: str
) -> dict[str, Check]:
    problem = context.problem
    checks: dict[str, Check] = {}
    jobs: list[tuple[Variant, CheckJob]] = []
    for variant in variants:
        checks[variant.digest], runnable = preflight_check(problem, variant, environment, method)
        if not runnable:
            add_check(context.ledger, checks[variant.digest])
            continue
        # The longer job first, so that the last to finish is a short one.
        for phase, cases, limit_s in (
            (Phase.BENCHMARK, problem.timed_cases, problem.benchmark_timeout_s),
            (Phase.TEST, problem.tests, problem.test_timeout_s),
        ):
            jobs.append(
                (
                    variant,
                    CheckJob(make_setup(context, variant, environment, limit_s), phase, cases),
                )
            )

    outcomes: dict[str, list[tuple[CheckJob, Outcome]]] = defaultdict(list)
    waiting = {variant.digest: variant.name for variant, _ in jobs}
    _show(context, environment, waiting, len(jobs) // 2)
    for at, outcome in context.executor.run_all([job for _, job in jobs]) if jobs else ():
        variant, job = jobs[at]
        outcomes[variant.digest].append((job, outcome))
        if len(outcomes[variant.digest]) == 2:
            checks[variant.digest] = _complete(checks[variant.digest], outcomes[variant.digest])
            add_check(context.ledger, checks[variant.digest])
            del waiting[variant.digest]
            _show(context, environment, waiting, len(jobs) // 2)
    return checks


def _show(context: Context, environment: Environment, waiting: dict[str, str], total: int) -> None:
    for name in list(waiting.values())[:1]:
        text = f"checking {name} on the {environment.on.replace('gpu', environment.gpu)}"
        context.progress.step(text, total - len(waiting) + 1, total)


def _complete(check: Check, phases: list[tuple[CheckJob, Outcome]]) -> Check:
    phases.sort(key=lambda phase: phase[0].phase is not Phase.TEST)
    outcomes = [outcome for _, outcome in phases]
    findings = [finding for outcome in outcomes for finding in outcome.report.findings]
    if any(finding.severity is Severity.ERROR for finding in findings):
        findings = [finding for finding in findings if finding.kind not in _ADVICE]
    findings += [finding for phase in phases for finding in _cold_start(*phase)]
    return replace(
        check,
        findings=tuple(
            sorted(
                [*check.findings, *without_repeats(findings)],
                key=lambda finding: finding.severity is not Severity.ERROR,
            )
        ),
        cases=tuple(case for outcome in outcomes for case in outcome.report.cases),
        cold_start_s=max(outcome.report.cold_start_s for outcome in outcomes),
        stdout="".join(outcome.stdout for outcome in outcomes),
        stderr="".join(outcome.stderr for outcome in outcomes),
    )


def _cold_start(job: CheckJob, outcome: Outcome) -> list[Finding]:
    """The runner keeps no compile cache, so it pays for import and compilation in every job."""
    spent_s = outcome.report.cold_start_s
    if spent_s < job.setup.timeout_s / 2:
        return []
    phase = job.phase
    message = (
        f"importing and compiling take {spent_s:.0f} s of the {job.setup.timeout_s:g} s that "
        f"the board allows its {phase} phase"
    )
    return [(error if spent_s > job.setup.timeout_s else warning)(Kind.COLD_START, message)]
