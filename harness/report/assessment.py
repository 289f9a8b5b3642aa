"""The terminal output of `check` and `bench`."""

import os
from collections.abc import Sequence

from harness.commands.bench import Assessment
from harness.core.findings import Verdict
from harness.core.problem import label
from harness.core.results import Check, Counts, Method, Where
from harness.core.standings import Standing, Standings
from harness.core.statistics import INTERVAL_LEVEL
from harness.core.variant import Variant
from harness.report.terminal import (
    duration,
    print_finding,
    print_table,
    quantity,
    say,
    verdict_text,
)

SHOWN_OUTPUT_LINES = 10
METHOD_NAMES = {
    Method.QUICK_FLUSH: "new inputs, the harness's timer",
    Method.OFFICIAL_FLUSH: "new inputs, the board's own flush",
    Method.OFFICIAL_EVAL: "the task's own evaluator",
    Method.BOARD_BENCHMARK: "the board's benchmark mode",
    Method.BOARD_RANKED: "the board's ranked runs",
}


def print_check(assessment: Assessment, verbose: bool) -> None:
    print_findings(assessment, verbose)
    rows = [
        (check.variant, verdict_text(check.verdict), _cases_passed(check), _cold_start(check))
        for check in assessment.checks
    ]
    print_table(("variant", "verdict", ">cases passed", ">cold start"), rows)


def print_bench(assessment: Assessment, verbose: bool) -> None:
    if assessment.environment.on is Where.EMULATOR:
        print_findings(assessment, verbose)
        _print_counts(assessment.checks, by_case=verbose or len(assessment.checks) == 1)
        say(
            "\nThe emulator gives no times, so there is no winner. For times, run this on a machine"
        )
        say("with a GPU, or ask the board: `harness bench --on remote` (`make bench ON=remote`).")
    elif assessment.standings:
        print_findings(assessment, verbose)
        print_standings(assessment.standings, assessment.checks)
    else:
        print_check(assessment, verbose)
        say("\nNothing was timed, so there is no winner.")


def print_standings(standings: Standings, checks: Sequence[Check] = ()) -> None:
    """Scores with intervals, then times by case. Variants of `checks` without times come last."""
    rows: list[tuple[object, ...]] = [
        (
            entry.variant,
            verdict_text(Verdict.PASS),
            duration(entry.score_ns.value),
            f"{duration(entry.score_ns.low)} to {duration(entry.score_ns.high)}",
            entry.rounds,
            _gap(entry),
        )
        for entry in standings.entries
    ]
    timed = {entry.variant for entry in standings.entries}
    rows += [(c.variant, verdict_text(c.verdict)) for c in checks if c.variant not in timed]
    interval = f">{INTERVAL_LEVEL:.0%} interval"
    print_table(("variant", "verdict", ">score", interval, ">rounds", "comparison"), rows)
    if detailed := [entry for entry in standings.entries if entry.cases]:
        say()
        print_table(
            ("variant", *(f">{label(case.spec)}" for case in detailed[0].cases)),
            [(e.variant, *(duration(case.mean_ns.value) for case in e.cases)) for e in detailed],
        )
    floor = f"; an empty kernel takes {duration(standings.floor_ns)}" if standings.floor_ns else ""
    say(f"\nMethod: {METHOD_NAMES[standings.method]}{floor}.", "dim")
    gpu = standings.environment.gpu
    if len(standings.entries) == 1:
        say(f"Winner on {gpu}: {standings.winner}, the only variant timed.", "bold")
    elif standings.winner:
        say(f"Winner on {gpu}: {standings.winner}.", "bold")
    else:
        names = ", ".join(entry.variant for entry in standings.contenders)
        say(f"Too close to call on {gpu}: {names}.", "bold")


def print_findings(assessment: Assessment, verbose: bool) -> None:
    environment = assessment.environment
    place = {Where.EMULATOR: "emulated ", Where.GPU: "", Where.REMOTE: "the board's "}
    say(f"On {place[environment.on]}{environment.gpu} ({environment.details})\n", "dim")
    for variant, check in zip(assessment.variants, assessment.checks, strict=True):
        for finding in check.findings:
            print_finding(_short_path(variant), finding)
        printed = verbose or check.verdict is Verdict.FAIL
        for name, text in (("stdout", check.stdout), ("stderr", check.stderr)) if printed else ():
            _print_output(f"{check.variant}'s {name}", text, verbose)
        if check.findings:
            say()


def _print_output(title: str, text: str, whole: bool) -> None:
    lines = text.splitlines()
    shown = lines if whole else [line[:200] for line in lines[-SHOWN_OUTPUT_LINES:]]
    if lines:
        say(f"{title}:" if shown == lines else f"The end of {title} (--verbose shows it all):")
        say("\n".join(f"    {line}" for line in shown), "dim")


def _print_counts(checks: Sequence[Check], by_case: bool) -> None:
    rows: list[tuple[object, ...]] = []
    every: list[Counts] = []
    for check in checks:
        cases = [(case.spec, case.counts) for case in check.cases if case.benchmark and case.counts]
        counts = [each for _, each in cases]
        every += counts
        rows.append((check.variant, verdict_text(check.verdict), *_count_cells(counts)))
        for spec, each in cases if by_case else ():
            rows.append((f"  {label(spec)}", "", *_count_cells([each])))
    headings = (">launches", ">torch ops", ">wave instr.", ">moved", ">registers", ">spills")
    print_table(("variant", "verdict", *headings), rows)
    say("\nExact counts for one call on each benchmark case, added up; registers and", "dim")
    say("spills are the worst kernel's. Torch operators are not counted inside.", "dim")
    if any(counts.standin_launches for counts in every):
        say("* Includes kernels of the aiter stand-in, whose counts are not aiter's own.", "dim")


def _count_cells(counts: Sequence[Counts]) -> tuple[object, ...]:
    if not counts:
        return ()
    mark = "*" if any(each.standin_launches for each in counts) else " "
    return (
        sum(each.launches for each in counts),
        sum(each.torch_ops for each in counts),
        quantity(sum(each.wave_instructions for each in counts)) + mark,
        quantity(sum(each.bytes_read + each.bytes_written for each in counts), "B"),
        max(each.registers for each in counts),
        max(each.spills for each in counts),
    )


def _gap(entry: Standing) -> str:
    return f"{entry.gap.ratio.value - 1:+.1%}, {entry.gap.call}" if entry.gap else ""


def _cases_passed(check: Check) -> str:
    passed = sum(case.verdict is Verdict.PASS for case in check.cases)
    return f"{passed} of {len(check.cases)}" if check.cases else ""


def _cold_start(check: Check) -> str:
    return "" if check.cold_start_s is None else f"{check.cold_start_s:.1f} s"


def _short_path(variant: Variant) -> str:
    return min(os.path.relpath(variant.path), str(variant.path), key=len)
