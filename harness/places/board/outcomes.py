"""What a finished job means: passed, ranked, the file's fault, or nobody's verdict.

The server calls a job `succeeded` when it ran at all, so a pass is read from the runs themselves.
"""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from harness.core.case_results import read_cases
from harness.core.findings import Kind, Verdict, error, warning
from harness.core.problem import Problem, label
from harness.core.uploads import BoardCase, BoardResult, Ending, Mode
from harness.popcorn.rejections import one_line
from harness.popcorn.replies import BoardJob, Run

TIMEOUT_EXIT_CODE = 114
# The async route marks a time-out only by a duration close to the phase's limit.
NEAR_THE_LIMIT = 0.95
_NO_PROGRAM = "'NoneType' object has no attribute '__dict__'"
_FOR_EVIDENCE = "`harness submit {variant} --mode {mode} --route sse --again` shows"


def read_result(job: BoardJob, mode: Mode, problem: Problem, variant: str) -> BoardResult:
    public = {run.phase: run for run in job.runs if not run.secret}
    results = {phase: run.result or {} for phase, run in public.items()}
    benchmarks = read_cases(results.get("benchmark", {}), problem.timed_cases)
    ranked = read_cases(results.get("leaderboard", {}), problem.timed_cases)
    benchmark_score_ns = _score_ns(public.get("benchmark"), benchmarks, problem)
    ranked_score_ns = _score_ns(public.get("leaderboard"), ranked, problem)
    scored = {Mode.BENCHMARK: benchmark_score_ns, Mode.LEADERBOARD: ranked_score_ns}.get(mode, True)
    # The runner goes on after a crash that follows a pass, so only the last phase's decides.
    failures = (run for run in job.runs if not run.passed or (run.crashed and run.phase == mode))
    failed = min(failures, key=lambda run: run.secret, default=None)

    if job.status == "hacked":
        rules = one_line(job.error.partition("Matched rules: ")[2] or job.error).rstrip(".")
        message = (
            f"KernelGuard, which screens uploads for cheating, rejected the file ({rules}). "
            "The kernel must do all its work on every call and leave the evaluator alone."
        )
        result = _files_fault(Ending.KERNELGUARD, Kind.KERNELGUARD, message)
    elif failed:
        # The failed phase's own mode, since a traceback is not worth a ranked run.
        evidence = _FOR_EVIDENCE.format(variant=variant, mode=failed.phase.partition(".")[0])
        result = _failure(failed, problem, evidence)
    elif problem.language == "cu" and not job.runs and _NO_PROGRAM in job.error:
        message = (
            "the file probably did not compile: the server fails in this way when nvcc gives it no "
            "program to run, and passes on none of nvcc's messages. Compile it here to see them."
        )
        result = _files_fault(Ending.COMPILE_ERROR, Kind.BOARD, message, one_line(job.error))
    elif not scored or not _is_complete(job, mode):
        result = _no_verdict(job)
    elif mode is Mode.LEADERBOARD:
        message = "the public and the secret run both passed, so the score counts."
        result = BoardResult(Ending.RANKED, message, ranked_score_ns=ranked_score_ns)
    else:
        result = BoardResult(Ending.PASSED, _PASSED[mode])
    return replace(
        result,
        tests=read_cases(results.get("test", {}), problem.tests),
        benchmarks=benchmarks,
        ranked=ranked,
        benchmark_score_ns=benchmark_score_ns,
        stdout="".join(run.stdout for run in public.values()),
        stderr="".join(run.stderr for run in public.values()),
    )


def mode_of(job: BoardJob) -> Mode | None:
    """The server does not say which mode a submission had, but its runs show it, if it has any."""
    phases = {run.phase.partition(".")[0] for run in job.runs}
    ranked = len(phases) > 1 or any(run.secret for run in job.runs) or "validation" in job.error
    if phases and ranked:
        return Mode.LEADERBOARD
    return next((mode for mode in Mode if mode in phases), None)


def profile_files(job: BoardJob) -> dict[str, bytes]:
    """Each profiled case's trace and text report, under a file name of our own."""
    files = {}
    runs = (run for run in job.runs if run.phase.startswith("profile"))
    for number, run in enumerate(runs):
        # The report is base64 with `*` in place of `/`.
        report = (run.result or {}).get("benchmark.0.report", "").replace("*", "/")
        for suffix, text in (("zip", run.trace), ("txt", report)):
            with suppress(ValueError):  # a damaged trace must not cost the verdict
                files[f"case_{number}.{suffix}"] = base64.b64decode(text)
    return {name: content for name, content in files.items() if content}


_PASSED = {
    Mode.TEST: "every test case passed. Test mode runs none of the benchmark cases.",
    Mode.BENCHMARK: "every benchmark case passed. Benchmark mode runs no tests and is not ranked.",
    Mode.PROFILE: "every case was profiled. Profile mode checks no output.",
}


def _score_ns(run: Run | None, cases: Sequence[BoardCase], problem: Problem) -> float | None:
    if run is None or not run.passed or run.crashed:
        return None
    if run.score_ns:
        return run.score_ns
    means_ns = [case.time.mean_ns for case in cases if case.time]
    return problem.ranking.score(means_ns) if cases and len(means_ns) == len(cases) else None


def _is_complete(job: BoardJob, mode: Mode) -> bool:
    present = {(run.phase, run.secret) for run in job.runs}
    if mode is Mode.PROFILE:
        return not job.error and any(phase.startswith("profile") for phase, _ in present)
    if mode is Mode.LEADERBOARD:
        return {("leaderboard", False), ("leaderboard", True)} <= present
    return (mode, False) in present


def _failure(run: Run, problem: Problem, evidence: str) -> BoardResult:
    phase = "ranked" if run.phase == "leaderboard" else run.phase.partition(".")[0]
    cases = read_cases(run.result or {}, problem.tests if phase == "test" else problem.timed_cases)
    wrong = [case for case in cases if case.verdict is Verdict.FAIL]
    detail = "\n".join(f"{label(case.spec)}: {case.error}" for case in wrong) or run.stderr
    limits_s = {"test": problem.test_timeout_s, "ranked": problem.ranked_timeout_s}
    limit_s = limits_s.get(phase, problem.benchmark_timeout_s)
    if run.exit_code is None:
        timed_out = not run.result and (run.duration_s or 0) >= NEAR_THE_LIMIT * limit_s
    else:
        timed_out = run.exit_code == TIMEOUT_EXIT_CODE

    if run.passed:
        code = "" if run.exit_code is None else f" (exit status {run.exit_code})"
        message = (
            f"the {phase} phase passed its checks, but its process then crashed{code}, so the run "
            "is not ranked. Look at what the file does when Python exits."
        )
        ending = Ending.RANKED_PHASE_FAILED if phase == "ranked" else Ending.EXCEPTION
        ending = Ending.SECRET_RUN_FAILED if run.secret else ending
        return _files_fault(ending, Kind.CRASH, message, detail)
    if run.secret:
        message = (
            f"not ranked: the public run did not fail, but the secret run, which uses other seeds, "
            f"failed its {phase} phase. Look for outputs near the tolerance, or a race."
        )
        return _files_fault(Ending.SECRET_RUN_FAILED, Kind.BOARD, message, detail)
    if timed_out:
        message = (
            f"the {phase} phase ran into its limit of {limit_s} s. The file is too slow to compile "
            "or run, or its process died, as after a GPU fault."
        )
        return _files_fault(Ending.TIMEOUT, Kind.TIMEOUT, message)
    if phase == "ranked":
        message = (
            "not ranked: the tests and the benchmark passed, but the ranked phase, which gives "
            "every call new inputs, failed. Look for anything kept from one call to the next."
        )
        return _files_fault(Ending.RANKED_PHASE_FAILED, Kind.BOARD, message, detail)
    if wrong:
        shapes = ", ".join(label(case.spec) for case in wrong)
        message = f"wrong output in the {phase} phase, on {shapes}."
        return _files_fault(Ending.WRONG_OUTPUT, Kind.MISMATCH, message, detail)
    reached = [case for case in cases if case.verdict is Verdict.UNCHECKED]
    place = f" on {label(reached[-1].spec)}" if reached else ""
    if last_line := run.stderr.strip().rpartition("\n")[2]:
        cause = f": {one_line(last_line)}"
    else:
        cause = f". {evidence} the traceback."
    message = f"the file raised an exception in the {phase} phase{place}{cause}"
    return _files_fault(Ending.EXCEPTION, Kind.EXCEPTION, message)


def _files_fault(ending: Ending, kind: Kind, message: str, detail: str = "") -> BoardResult:
    return BoardResult(ending, message, (error(kind, message, detail=detail),))


def _no_verdict(job: BoardJob) -> BoardResult:
    ending, reason = Ending.RUNNER_FAULT, one_line(job.error).rstrip(".")
    if job.status == "timed_out":
        ending = Ending.OVERRUN
        message = (
            "the job was stopped at its overall time limit, which includes the queue. "
            "That says nothing about the file. Submit again when the board is less busy."
        )
    elif job.status is None and not job.runs:
        ending = Ending.CANCELLED
        message = (
            "the job ended with no runs, as it does when the connection of the SSE route closes. "
            "That says nothing about the file. Submit again."
        )
    elif "Failed to trigger" in reason:
        message = (
            f"the runner could not be started ({reason}). That is not the file's fault, unless "
            "`harness check` warns of its compressed size. Submit again."
        )
    else:
        what = "failed" if job.status == "failed" and not job.runs else "left no usable result"
        because = f" ({reason})" if reason else ""
        message = f"the runner {what}{because}. That is not the file's fault. Submit again."
    return BoardResult(ending, message, (warning(Kind.SERVICE, message),))
