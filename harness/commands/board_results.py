"""Turning the board's results into the checks and timings that the rest of the harness reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from harness.commands.context import Context
from harness.core.findings import Kind, Verdict, warning
from harness.core.problem import Problem
from harness.core.results import CaseResult, Check, Environment, Method, Timing, Where
from harness.core.uploads import BoardResult, Ending, Mode, State, Upload
from harness.ledger.checks import add_check
from harness.ledger.timings import add_timings
from harness.ledger.uploads import find_uploads, update_upload

CHECK_METHOD = "board"
_NOT_COVERED = {
    Mode.TEST: "the board has run the test cases, but none of the benchmark cases",
    Mode.BENCHMARK: "the board has run the benchmark cases, but none of the test cases",
}


def board_environment(server: str, gpu: str) -> Environment:
    return Environment(Where.REMOTE, gpu, server)


def record_result(context: Context, upload: Upload, result: BoardResult) -> Upload:
    """Close an upload. Its own row is written last: if we are killed, the rest is done again."""
    upload = replace(upload, state=State.DONE, result=result)
    if upload.mode is not Mode.PROFILE:
        add_timings(context.ledger, _timings(upload, result, context.problem))
        earlier = [each for each in _alike(context, upload) if each.number != upload.number]
        add_check(context.ledger, board_check([*earlier, upload]))
    return update_upload(context.ledger, upload)


def board_check(uploads: Sequence[Upload]) -> Check:
    """All that the board has said of one source, from its finished uploads, oldest first.

    Passing one mode does not undo failing another: a stale cache passes all but the ranked phase.
    """
    newest = uploads[-1]
    assert newest.result
    results: dict[Mode, BoardResult] = {}
    for upload in uploads:
        if upload.outcome is Ending.RANKED:
            results.clear()
        if upload.result and upload.verdict is not Verdict.UNCHECKED:
            results.pop(upload.mode, None)
            results[upload.mode] = upload.result
    latest = list(reversed(results.values())) or [newest.result]
    findings = [finding for result in latest for finding in result.findings]
    if len(results) == 1 and not findings and (gap := _NOT_COVERED.get(next(iter(results)))):
        findings.append(warning(Kind.PROBE_SKIPPED, gap))
    tests = next((result.tests for result in latest if result.tests), ())
    benchmarks = next((result.benchmarks for result in latest if result.benchmarks), ())
    return Check(
        variant=newest.variant,
        source_hash=newest.source_hash,
        problem_hash=newest.problem_hash,
        environment=board_environment(newest.server, newest.gpu),
        method=CHECK_METHOD,
        findings=tuple(findings),
        cases=(
            *(CaseResult(case.spec, case.verdict, benchmark=False) for case in tests),
            *(CaseResult(case.spec, case.verdict, benchmark=True) for case in benchmarks),
        ),
        stdout=latest[0].stdout,
        stderr=latest[0].stderr,
    )


def _alike(context: Context, upload: Upload) -> list[Upload]:
    return [
        each
        for each in find_uploads(context.ledger, upload.board, upload.server, upload.source_hash)
        if (each.gpu, each.problem_hash) == (upload.gpu, upload.problem_hash)
        and each.mode is not Mode.PROFILE
    ]


def _timings(upload: Upload, result: BoardResult, problem: Problem) -> Iterator[Timing]:
    for method, score_ns, cases in (
        (Method.BOARD_BENCHMARK, result.benchmark_score_ns, result.benchmarks),
        (Method.BOARD_RANKED, result.ranked_score_ns, result.ranked),
    ):
        times = tuple(case.time for case in cases if case.time)
        # If the board's cases are not the workspace's, the score is still the board's score.
        same_cases = tuple(time.spec for time in times) == problem.timed_cases
        if score_ns:
            yield Timing(
                variant=upload.variant,
                source_hash=upload.source_hash,
                problem_hash=upload.problem_hash,
                environment=board_environment(upload.server, upload.gpu),
                method=method,
                comparison=f"upload {upload.number}",
                round=0,
                score_ns=score_ns,
                cases=times if same_cases else (),
            )
