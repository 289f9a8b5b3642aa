"""The output of `check --watch`: each result as it comes."""

import time

from rich.text import Text

from harness.core.assessment import Assessment
from harness.core.cases import Case
from harness.core.findings import Finding, Kind, Verdict
from harness.core.paths import short_path
from harness.core.problem import label
from harness.core.progress import Progress
from harness.core.results import Check
from harness.core.variant import Variant
from harness.report.assessment import print_failures, print_output
from harness.report.terminal import VERDICT_STYLES, plain, print_finding, say, verdict_text
from harness.report.wording import place_name


class WatchScreen:
    def __init__(self, progress: Progress, verbose: bool) -> None:
        self._progress, self._verbose = progress, verbose
        self._path, self._started_s = "", 0.0
        # A fault recurs in every case, so each kind is shown once for a line.
        self._shown: set[tuple[Kind, int | None]] = set()
        self._has_failed = False

    def started(self, variant: Variant) -> None:
        self._path, self._started_s = short_path(variant.path), time.monotonic()
        self._shown, self._has_failed = set(), False
        self._say(plain(f"\n{time.strftime('%H:%M:%S')} {self._path}", "bold"))

    def previewed(self, case: Case, check: Check) -> None:
        verdict = check.cases[0].verdict if check.cases else check.verdict
        word = plain(f"{verdict:<9}", VERDICT_STYLES[verdict])
        if verdict is Verdict.UNCHECKED and check.verdict is Verdict.PASS:
            word = plain(f"{'later':<9}", "dim")  # too large for a preview, so it runs at the end
        name = plain(f" {case.phase:<9}  {label(case.spec)}")
        self._say(Text.assemble(f"{self._elapsed():>8}  ", word, name))
        self._print_news(check)

    def finished(self, assessment: Assessment, is_partial: bool) -> None:
        [result] = assessment.results
        check = result.check
        self._progress.step("")
        print_failures(self._path, result.failures)
        self._print_news(check)
        passed = sum(case.verdict is Verdict.PASS for case in check.cases)
        rest = f" on {place_name(check.environment)}"
        if check.cases:
            rest += f", {passed} of {len(check.cases)} cases passed"
        if is_partial and result.verdict is Verdict.PASS:
            rest += ", as did an earlier whole check"
        elif is_partial:
            rest += ", which is only part of a check"
        name = plain(f"{check.variant}: ", "bold")
        say(
            Text.assemble(
                name,
                verdict_text(result.verdict, result.in_part),
                plain(f"{rest} ({self._elapsed()})"),
            )
        )

    def cancelled(self) -> None:
        self._say(plain("Cancelled by a new save.", "dim"))

    def refused(self, reason: str) -> None:
        self._say(plain(f"\nerror: {reason}", "red"))

    def waiting(self) -> None:
        self._say(plain("Waiting for a save. Ctrl-C stops.", "dim"))

    def _print_news(self, check: Check) -> None:
        for finding in filter(self._is_new, check.findings):
            print_finding(self._path, finding)
        if self._verbose or (check.verdict is Verdict.FAIL and not self._has_failed):
            print_output(check, self._verbose)
        self._has_failed |= check.verdict is Verdict.FAIL

    def _is_new(self, finding: Finding) -> bool:
        is_new = (finding.kind, finding.line) not in self._shown
        self._shown.add((finding.kind, finding.line))
        return is_new

    def _say(self, line: Text) -> None:
        self._progress.step("")
        say(line)

    def _elapsed(self) -> str:
        return f"{time.monotonic() - self._started_s:.1f} s"
