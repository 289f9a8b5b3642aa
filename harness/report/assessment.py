"""The terminal output of `check` and `bench`."""

from collections.abc import Sequence
from dataclasses import replace

from harness.core.assessment import Assessment, Result
from harness.core.findings import Verdict
from harness.core.paths import short_path
from harness.core.problem import label
from harness.core.results import Basis, Check, Counts, Environment
from harness.core.standings import Standing, Standings
from harness.core.statistics import INTERVAL_LEVEL
from harness.core.uploads import PlannedUpload
from harness.report.estimates import print_estimates
from harness.report.terminal import (
    duration,
    print_finding,
    print_table,
    quantity,
    say,
    verdict_text,
)
from harness.report.wording import METHOD_NAMES, place_name

SHOWN_OUTPUT_LINES = 10
# A cold start of this length can exceed the check's own time, so the table explains it.
LONG_COLD_START_S = 10


def print_check(assessment: Assessment, verbose: bool) -> None:
    print_findings(assessment, verbose)
    print_verdicts(assessment.results)
    print_plan(assessment.plan, assessment.environment)


def print_bench(assessment: Assessment, verbose: bool) -> None:
    print_findings(assessment, verbose)
    if assessment.environment.basis in (Basis.LOGIC, Basis.MACHINE_CODE):
        if not assessment.estimates:
            print_verdicts(assessment.results)
        else:
            if verbose or len(assessment.results) == 1:
                print_counts(assessment.results, by_case=True)
                say()
            print_estimates(assessment.results, assessment.estimates)
        say("\nThe emulator measures no times, so there is no winner. For times, add")
        say("`--on ssh:HOST` or `--on modal`, or ask the board: `--on remote` (`ON=remote`).")
    elif assessment.standings:
        print_standings(assessment.standings, assessment.results)
    else:
        print_verdicts(assessment.results)
        say("\nNothing was timed, so there is no winner.")
    print_plan(assessment.plan, assessment.environment)


def print_plan(plan: Sequence[PlannedUpload] | None, board: Environment) -> None:
    """Print the uploads that a dry run would have made."""
    if plan is None:
        return
    if not plan:
        say("\nDry run: nothing was sent, and there is nothing to send.")
        return
    say(f"\nDry run: nothing was sent. It would send to {place_name(board)} at {board.details}:")
    rows = [
        (
            each.variant.path.name if each.variant else "the fastest of all",
            each.mode,
            f"{each.options.via}, {each.options.route_for(each.mode)}",
            f"{len(each.variant.source):,}" if each.variant else "",
            each.variant.digest[:12] if each.variant else "",
            each.reason,
        )
        for each in plan
    ]
    print_table(("file", "mode", "via", ">bytes", "sha256", "why"), rows)


def print_standings(standings: Standings, results: Sequence[Result] = ()) -> None:
    """Scores with intervals, then times by case. `results` without times come last."""
    rows: list[tuple[object, ...]] = [
        (
            entry.variant,
            verdict_text(
                Verdict.UNCHECKED if entry.variant in standings.unproven else Verdict.PASS
            ),
            duration(entry.score_ns.value),
            f"{duration(entry.score_ns.low)} to {duration(entry.score_ns.high)}",
            f"{entry.over_memory_floor:.2f}x" if entry.over_memory_floor else "",
            entry.rounds,
            gap_text(entry),
        )
        for entry in standings.entries
    ]
    timed = {entry.variant for entry in standings.entries}
    rows += [
        (r.variant.name, verdict_text(r.verdict, r.in_part))
        for r in results
        if r.variant.name not in timed
    ]
    interval = f">{INTERVAL_LEVEL:.0%} interval"
    print_table(
        ("variant", "verdict", ">score", interval, ">memory floor", ">rounds", "comparison"), rows
    )
    if detailed := [entry for entry in standings.entries if entry.cases]:
        say()
        print_table(
            ("variant", *(f">{label(case.spec)}" for case in detailed[0].cases)),
            [(e.variant, *(duration(case.mean_ns.value) for case in e.cases)) for e in detailed],
        )
    floor = f"; an empty kernel takes {duration(standings.floor_ns)}" if standings.floor_ns else ""
    say(f"\nMethod: {METHOD_NAMES[standings.method]}{floor}.", "dim")
    gpu = standings.environment.gpu
    if not standings.winner and len(standings.contenders) == 1:
        say(f"Fastest on {gpu}: {standings.leader.variant}.", "bold")
        say("It is no winner until its tests have passed; `harness submit` has the board run them.")
    elif len(standings.entries) == 1:
        say(f"Winner on {gpu}: {standings.winner}, the only variant timed.", "bold")
    elif standings.winner:
        say(f"Winner on {gpu}: {standings.winner}.", "bold")
    else:
        names = ", ".join(entry.variant for entry in standings.contenders)
        say(f"Too close to call on {gpu}: {names}.", "bold")


def print_findings(assessment: Assessment, verbose: bool) -> None:
    environment = assessment.environment
    say(f"On {place_name(environment)} ({environment.details})\n", "dim")
    for result in assessment.results:
        check, path = result.check, short_path(result.variant.path)
        print_failures(path, result.failures)
        for finding in check.findings:
            print_finding(path, finding)
        if verbose or check.verdict is Verdict.FAIL:
            print_output(check, verbose)
        if result.findings:
            say()


def print_failures(file_name: str, failures: Sequence[Check]) -> None:
    """Errors from earlier runs or other places, each with where it was seen."""
    for check in failures:
        seen = f"on {place_name(check.environment)}, {check.created.astimezone():%Y-%m-%d %H:%M}"
        for error in check.errors:
            print_finding(file_name, replace(error, message=f"{seen}: {error.message}"))


def print_verdicts(results: Sequence[Result]) -> None:
    rows = [
        (
            r.variant.name,
            verdict_text(r.verdict, r.in_part),
            r.basis or "",
            _cases_passed(r.check),
            _cold_start(r.check),
        )
        for r in results
    ]
    print_table(("variant", "verdict", "basis", ">cases passed", ">cold start"), rows)
    if any(result.basis is Basis.LOGIC for result in results):
        say(
            "\nlogic: the file's code for its own GPU was run on the CPU. The board tests and",
            "dim",
        )
        say("benchmarks it before a ranked run.", "dim")
    if any((result.check.cold_start_s or 0) >= LONG_COLD_START_S for result in results):
        say("cold start: about how long the board, with no cache, takes to build it.", "dim")
    if any(result.in_part for result in results):
        say("in part: a case was not run in full. The `not-run` warning says how much ran.", "dim")


def print_output(check: Check, whole: bool) -> None:
    _print_end(f"{check.variant}'s stdout", check.stdout, whole)
    _print_end(f"{check.variant}'s stderr", check.stderr, whole)


def _print_end(title: str, text: str, whole: bool) -> None:
    lines = text.splitlines()
    shown = lines if whole else [line[:200] for line in lines[-SHOWN_OUTPUT_LINES:]]
    if lines:
        say(f"{title}:" if shown == lines else f"The end of {title} (--verbose shows it all):")
        say("\n".join(f"    {line}" for line in shown), "dim")


def print_counts(results: Sequence[Result], by_case: bool) -> None:
    rows: list[tuple[object, ...]] = []
    every: list[Counts] = []
    for result in results:
        check = result.check
        cases = [(case.spec, case.counts) for case in check.cases if case.benchmark and case.counts]
        counts = [each for _, each in cases]
        every += counts
        verdict = verdict_text(result.verdict, result.in_part)
        rows.append((check.variant, verdict, result.basis or "", *_count_cells(counts)))
        if by_case:
            rows += [(f"  {label(spec)}", "", "", *_count_cells([each])) for spec, each in cases]
    headings = (">launches", ">torch ops", ">moved", ">registers", ">spills")
    print_table(("variant", "verdict", "basis", *headings), rows)
    say("\nExact counts for one call on each benchmark case, added up; registers and", "dim")
    say("spills are the worst kernel's. Torch operators are not counted inside.", "dim")
    if any(counts.standin_launches for counts in every):
        say("* Includes kernels of the aiter stand-in, whose counts are not aiter's own.", "dim")


def _count_cells(counts: Sequence[Counts]) -> tuple[object, ...]:
    if not counts:
        return ()
    mark = "*" if any(each.standin_launches for each in counts) else " "
    return (
        f"{sum(each.launches for each in counts)}{mark}",
        sum(each.torch_ops for each in counts),
        quantity(sum(each.bytes_read + each.bytes_written for each in counts), "B"),
        max(each.registers for each in counts),
        max(each.spills for each in counts),
    )


def gap_text(entry: Standing) -> str:
    return f"{entry.gap.ratio.value - 1:+.1%}, {entry.gap.speed}" if entry.gap else ""


def _cases_passed(check: Check) -> str:
    passed = sum(case.verdict is Verdict.PASS for case in check.cases)
    return f"{passed} of {len(check.cases)}" if check.cases else ""


def _cold_start(check: Check) -> str:
    return "" if check.cold_start_s is None else f"{check.cold_start_s:.1f} s"
