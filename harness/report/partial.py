"""The output of `check --case` and `bench --case`, which give no pass, no score and no winner."""

from collections.abc import Sequence
from typing import Any

from harness.core.assessment import Assessment
from harness.core.cases import Case
from harness.core.findings import Verdict
from harness.core.problem import bare_label, label
from harness.core.standings import Standings
from harness.report.assessment import gap_text, print_counts, print_findings, print_verdicts
from harness.report.documents import assessment_document
from harness.report.estimates import print_case_estimates
from harness.report.terminal import duration, print_table, say
from harness.report.wording import METHOD_NAMES


def print_partial_check(assessment: Assessment, only: Sequence[Case], verbose: bool) -> None:
    print_findings(assessment, verbose)
    print_verdicts(assessment.results)
    say(f"\nThis ran only {_names(only)}. Only a full check can pass a file.", "dim")
    if any(result.verdict is Verdict.PASS for result in assessment.results):
        say("A pass above is that of an earlier, whole check of the same bytes.", "dim")


def print_partial_bench(assessment: Assessment, only: Sequence[Case], verbose: bool) -> None:
    print_findings(assessment, verbose)
    if any(case.counts for result in assessment.results for case in result.check.cases):
        print_counts(assessment.results, by_case=len(only) > 1)
        print_case_estimates(assessment.results)
    else:
        print_verdicts(assessment.results)
    if assessment.standings:
        _print_times(assessment.standings)
    say(f"\nThis ran only {_names(only)}, so there is no score and no winner.", "dim")


def partial_document(assessment: Assessment, only: Sequence[Case]) -> dict[str, object]:
    document: dict[str, Any] = assessment_document(assessment)
    for result in document["results"]:
        result.update(score_ns=None, interval_ns=None, comparison=None)
    return document | {"winner": None, "contenders": [], "only": _labels(only)}


def _print_times(standings: Standings) -> None:
    say()
    cases = (f">{label(case.spec)}" for case in standings.leader.cases)
    rows = [
        (entry.variant, *(duration(case.mean_ns.value) for case in entry.cases), gap_text(entry))
        for entry in standings.entries
    ]
    print_table(("variant", *cases, "comparison"), rows)
    say(f"\nMethod: {METHOD_NAMES[standings.method]}. These times are not kept.", "dim")


def _labels(cases: Sequence[Case]) -> list[str]:
    return list(dict.fromkeys(bare_label(case.spec) for case in cases))


def _names(cases: Sequence[Case]) -> str:
    return ", ".join(_labels(cases))
