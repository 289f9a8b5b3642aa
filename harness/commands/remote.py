"""`--on remote`: the board's test and benchmark modes as a place to check and time variants."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from harness.commands.board_results import CHECK_METHOD, board_environment
from harness.commands.connection import connect
from harness.commands.context import Context
from harness.commands.delivery import Manner, deliver, history
from harness.commands.records import known_checks
from harness.commands.winner import verdict_for
from harness.core.errors import Exit, HarnessError, NoVerdict, Refused
from harness.core.findings import Finding, Kind, Severity, Verdict, error, verdict_of, warning
from harness.core.results import Check, Environment, Where
from harness.core.uploads import BoardCase, Ending, Mode, Upload
from harness.core.variant import Variant, split_name
from harness.ledger.checks import find_check
from harness.popcorn.account import server_url
from harness.popcorn.client import Client
from harness.popcorn.preflight import name_findings, source_findings
from harness.popcorn.rejections import Rejection


def remote_environment(context: Context) -> Environment:
    return board_environment(server_url(), context.problem.gpu)


def check_remote(
    context: Context, variants: Sequence[Variant], wait: bool, fresh: bool = False
) -> list[Check]:
    """Two runs a variant: test mode, then benchmark mode, since they share no case."""
    return _assess(context, variants, (Mode.TEST, Mode.BENCHMARK), Manner(wait=wait, again=fresh))


def bench_remote(
    context: Context, variants: Sequence[Variant], wait: bool, fresh: bool = False
) -> list[Check]:
    """One benchmark run for each variant that has none, or with `fresh` for each."""
    return _assess(context, variants, (Mode.BENCHMARK,), Manner(wait=wait, again=fresh))


def benchmark_once(context: Context, variant: Variant, wait: bool) -> list[BoardCase]:
    """A time or an error for each timed case, in order. Cases that pass keep their times.

    A case that the run did not reach is unchecked. Raises NoVerdict if the quota or the runner is
    in the way, and Refused for a file that the server would not take.
    """
    problem = context.problem
    for finding in _preflight(context, variant):
        if finding.severity is Severity.ERROR:
            raise Refused(f"{variant.path.name}: {finding.message}")
    client = connect(context).client
    result = deliver(context, client, variant, Mode.BENCHMARK, Manner(wait=wait)).upload.result
    assert result
    if result.verdict is Verdict.UNCHECKED:
        raise NoVerdict(result.message)
    reached = [case for case in result.benchmarks if case.spec in problem.timed_cases]
    if len(reached) < len(result.benchmarks):
        raise HarnessError(
            "the board's benchmark cases are not those in leaderboard.yaml. Copy the board's."
        )
    # A phase that breaks off does so inside the last case that it names.
    cases = [
        replace(case, verdict=Verdict.FAIL, error=result.message)
        if case.verdict is Verdict.UNCHECKED
        else case
        for case in reached
    ]
    unreached = problem.timed_cases[len(cases) :]
    return cases + [BoardCase(spec, Verdict.UNCHECKED, error=result.message) for spec in unreached]


def run_within_quota(
    context: Context,
    client: Client,
    variants: Sequence[Variant],
    modes: Sequence[Mode],
    manner: Manner,
) -> dict[str, Finding]:
    """Send each variant in each mode until it fails. Returns, by name, why any got no verdict."""
    obstacles: dict[str, Finding] = {}
    no_quota: Finding | None = None
    for variant in variants:
        uploads = history(context, client, variant)
        if not manner.again and any(each.outcome is Ending.RANKED for each in uploads):
            continue  # a ranked run includes both modes
        for mode in modes:
            if no_quota and (manner.again or not _has_answer(uploads, mode)):
                obstacles[variant.name] = no_quota
                break
            try:
                delivery = deliver(context, client, variant, mode, manner)
            except HarnessError as refusal:
                if isinstance(refusal, Rejection) and refusal.quota:
                    no_quota = obstacles[variant.name] = warning(Kind.SERVICE, str(refusal))
                elif refusal.status is Exit.FAILED:
                    obstacles[variant.name] = error(Kind.BOARD, str(refusal))
                else:
                    raise
                break
            upload = delivery.upload
            if delivery.sent:
                context.progress.note(f"{variant.name} in {mode} mode: {upload.outcome}")
            if upload.result and upload.verdict is Verdict.UNCHECKED:
                obstacles[variant.name] = upload.result.findings[0]
            if upload.verdict is not Verdict.PASS:
                break
    return obstacles


def by_promise(context: Context, variants: Sequence[Variant]) -> list[Variant]:
    """The order in which to spend scarce runs: each family's newest version before older ones.

    Among those, the emulator's counts decide: fewer launches, then fewer instructions.
    """
    checks = known_checks(context)
    newer: dict[str, int] = defaultdict(int)
    keys = {}
    for variant in sorted(variants, key=lambda each: -split_name(each.name)[1]):
        family = split_name(variant.name)[0]
        emulated = [c for c in checks.get(variant.digest, ()) if c.environment.on is Where.EMULATOR]
        cases = emulated[0].cases if emulated else ()
        counts = [case.counts for case in cases if case.benchmark and case.counts]
        launches = sum(each.launches + each.torch_ops for each in counts)
        instructions = sum(each.wave_instructions for each in counts)
        keys[variant.name] = (newer[family], not counts, launches, instructions, variant.name)
        newer[family] += 1
    return sorted(variants, key=lambda variant: keys[variant.name])


def boards_check(context: Context, variant: Variant) -> Check | None:
    """What the board has said of these bytes so far."""
    environment = remote_environment(context)
    return find_check(
        context.ledger, variant.digest, context.problem.digest, environment, CHECK_METHOD
    )


def _has_answer(uploads: Sequence[Upload], mode: Mode) -> bool:
    return any(each.mode is mode and each.verdict is not Verdict.UNCHECKED for each in uploads)


def _assess(
    context: Context, variants: Sequence[Variant], modes: Sequence[Mode], manner: Manner
) -> list[Check]:
    problem, environment = context.problem, remote_environment(context)
    findings = {variant.name: _preflight(context, variant) for variant in variants}
    stored = known_checks(context)
    for variant in variants:
        if not variant.is_for(problem.gpu, problem.gpu):
            gpus = " or ".join(variant.gpus(problem.gpu))
            message = f"written for {gpus}; the board's GPU is {problem.gpu}"
            findings[variant.name].append(warning(Kind.OTHER_GPU, message))
        elif Mode.TEST not in modes and verdict_of(findings[variant.name]) is not Verdict.FAIL:
            findings[variant.name] += _local_errors(stored.get(variant.digest, ()), problem.gpu)
    sendable = [variant for variant in variants if _may_send(findings[variant.name])]
    if sendable:
        client = connect(context).client
        obstacles = run_within_quota(context, client, by_promise(context, sendable), modes, manner)
        for name, obstacle in obstacles.items():
            findings[name].append(obstacle)
    checks = []
    for variant in variants:
        blank = Check(variant.name, variant.digest, problem.digest, environment, CHECK_METHOD)
        check = (boards_check(context, variant) if variant in sendable else None) or blank
        said = check.findings if check.verdict is not Verdict.UNCHECKED else ()
        checks.append(
            replace(check, variant=variant.name, findings=(*said, *findings[variant.name]))
        )
    return checks


def _preflight(context: Context, variant: Variant) -> list[Finding]:
    """What this machine's Python cannot read is no obstacle to the board's."""
    findings = [*name_findings(variant), *source_findings(variant, context.problem)]
    return [finding for finding in findings if finding.kind is not Kind.UNSUPPORTED]


def _may_send(findings: Sequence[Finding]) -> bool:
    return verdict_of(findings) is Verdict.PASS


def _local_errors(checks: Sequence[Check], gpu: str) -> list[Finding]:
    """A file that has failed here cannot win, so timing it would waste a run."""
    local = [check for check in checks if check.environment.on is not Where.REMOTE]
    if verdict_for(local, gpu) is not Verdict.FAIL:
        return []
    failed = next(c for c in local if c.environment.gpu == gpu and c.verdict is Verdict.FAIL)
    return [finding for finding in failed.findings if finding.severity is Severity.ERROR]
