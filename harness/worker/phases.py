"""The sequences of calls that make up a check. Each has its own process, as on the board."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from harness.core.findings import NO_VERDICT_KINDS, Finding, Kind, Verdict, verdict_of, warning
from harness.core.jobs import Blame, CheckJob, InspectJob, Phase
from harness.core.problem import Spec, label
from harness.core.results import CaseResult
from harness.worker import rule_checks
from harness.worker.counts import count, launches_of
from harness.worker.diagnosis import complaint, diagnose, plain_mismatch, right_in_new_tensors
from harness.worker.loaded_file import Call, LoadedFile, Stop
from harness.worker.recycling import Reuse
from harness.worker.reference import reseeded
from harness.worker.tensors import tensors_in
from harness.worker.timing import impossible_time

# Calls in the ranked phase's order that a suspect cache must survive.
CONFIRMING_CALLS = 3
# Further calls on the first small case, for a cache that starts only after a warm-up.
LATE_CALLS = 8
SMALL_CASE_BYTES = 8 << 20

_WRONG_OUTPUT = {
    Kind.MISMATCH,
    Kind.OUT_OF_BOUNDS_READ,
    Kind.SAVED_OUTPUT,
    Kind.STALE_CACHE,
    Kind.UNINITIALISED_MEMORY,
}


def check_phase(loaded: LoadedFile, job: CheckJob) -> None:
    if job.phase is Phase.TEST:
        _test_phase(loaded, job.cases)
    else:
        _benchmark_phase(loaded, job.cases)


def _test_phase(loaded: LoadedFile, cases: Sequence[Spec]) -> None:
    """Each test case once, then calls that the board never makes, which can only warn."""
    phase = _Phase(loaded)
    phase.run(cases, phase.first_call, benchmark=False)
    if phase.failed:
        return
    loaded.blame = Blame.ADVISORY
    for spec in cases[-1:]:
        for name, values in loaded.reference.edge_inputs(spec):
            if not _advise(loaded, Kind.EDGE_INPUT, spec, values, f"on {name}"):
                return
    for spec in loaded.reference.unlisted_cases():
        values = phase.generate(spec)
        if not _advise(loaded, Kind.UNLISTED_SHAPE, spec, values, "on an unlisted shape"):
            return


def _benchmark_phase(loaded: LoadedFile, cases: Sequence[Spec]) -> None:
    """Each benchmark case with new inputs, the same inputs again, and recycled ones."""
    phase = _Phase(loaded)
    phase.run(cases, phase.probe)


def survey(loaded: LoadedFile, job: InspectJob) -> None:
    """One checked call for each case, whatever becomes of the others."""
    phase = _Phase(loaded)
    phase.run(job.cases, phase.survey_call, keep_going=True)


class _Phase:
    def __init__(self, loaded: LoadedFile) -> None:
        self.loaded = loaded
        self.failed = False
        self._was_wrong = False
        self._late_calls = LATE_CALLS
        self._previous: Call | None = None
        # The last on its case: one-off set-up is not timed.
        self._counted: Call | None = None

    def run(
        self,
        cases: Sequence[Spec],
        examine: Callable[[Spec], object],
        benchmark: bool = True,
        keep_going: bool = False,
    ) -> None:
        loaded = self.loaded
        for spec in cases:
            verdict, self._counted = Verdict.PASS, None
            try:
                examine(spec)
            except Stop as stop:
                verdict = verdict_of([stop.finding])
                # Once the cause is known, other wrong cases only need their verdict.
                if not (self._was_wrong and stop.finding.kind is Kind.MISMATCH):
                    loaded.journal.add(stop.finding)
                self._was_wrong |= stop.finding.kind in _WRONG_OUTPUT
                self.failed = True
            result = CaseResult(spec, verdict, benchmark, self._counted and count(self._counted))
            loaded.journal.report.cases.append(result)
            if not keep_going and not self._can_go_on(verdict):
                return

    def generate(self, spec: Spec) -> Any:
        self.loaded.journal.stage(f"making inputs for {label(spec)}")
        return self.loaded.reference.poison_padding(self.loaded.reference.generate(spec))

    def first_call(self, spec: Spec) -> Call:
        call = self._call(spec, Reuse.NEVER if self.failed else Reuse.AT_ONCE, "calling it on")
        self.loaded.journal.report.cold_start_s += call.host_s
        self._judge(call)
        self._note(rule_checks.type_findings(self.loaded, call))
        return call

    def survey_call(self, spec: Spec) -> None:
        call = self._call(spec, Reuse.NEVER, "calling it on")
        self.loaded.journal.report.launches += launches_of(call)
        if said := complaint(self.loaded, call.values, call.output):
            raise Stop(plain_mismatch(self.loaded, call, said))

    def probe(self, spec: Spec) -> None:
        loaded = self.loaded
        first = self.first_call(spec)
        if self.failed:
            return
        doing = f"calling it again on the same inputs of {label(spec)}"
        repeat = loaded.call(spec, first.values, doing, profile=True)
        self._judge(repeat)
        self._note(rule_checks.repeat_findings(first, repeat))
        kept = loaded.inputs.kept_alive()
        recycled = self._recycled_call(spec)
        if kept:
            what = f"keeps input tensor {', '.join(map(str, kept))} alive after the call"
            self._note([rule_checks.identity_cache(first, what)])
            # The first inputs may have been let go by now, with their key still in a cache.
            self._judge(
                self._call(reseeded(spec, 2), Reuse.ALTERNATE, "calling it a fourth time on")
            )
        elif repeat.work < recycled.work:
            self._note([rule_checks.identity_cache(first, "does less work on inputs it has seen")])
        if sum(tensor.nbytes for tensor in tensors_in(first.values)) <= SMALL_CASE_BYTES:
            for step in range(10, 10 + self._late_calls):
                self._judge(
                    self._call(reseeded(spec, step), Reuse.ALTERNATE, "still calling it on")
                )
            self._late_calls = 0
        if not loaded.machine:
            self._note(impossible_time(loaded, spec, first.values))

    def _recycled_call(self, spec: Spec) -> Call:
        doing = "calling it with new inputs at recycled ids and addresses on"
        call = self._call(reseeded(spec, 1), Reuse.AT_ONCE, doing, profile=True)
        said = complaint(self.loaded, call.values, call.output)
        if said is None or not right_in_new_tensors(self.loaded, call):
            self._judge(call, said or "")
            return call
        # The ranked phase frees a sample's inputs only after making the next ones, so a cache that
        # remembers a single key survives there. Only its order of reuse can fail the file.
        self._previous = replace(call, output=None)
        for step in range(2, 2 + CONFIRMING_CALLS):
            self._judge(self._call(reseeded(spec, step), Reuse.ALTERNATE, doing))
        message = (
            f"{label(spec)}: wrong when new inputs take the place of the last ones at once. The "
            "board passes this only because it frees each sample's inputs after making the next"
        )
        self._note([warning(Kind.STALE_CACHE, message)])
        return call

    def _call(self, spec: Spec, reuse: Reuse, doing: str, profile: bool = False) -> Call:
        values = self.generate(spec)
        self.loaded.inputs.issue(values, reuse)
        call = self.loaded.call(spec, values, f"{doing} {label(spec)}", profile=profile)
        if self.loaded.machine:
            self._counted = call
        return call

    def _judge(self, call: Call, said: str | None = None) -> None:
        """Stop the case unless the call is right. `said` is the check's answer, if known."""
        self._note(rule_checks.input_findings(self.loaded, call))
        self._note(rule_checks.queue_findings(call))
        said = complaint(self.loaded, call.values, call.output) if said is None else said
        previous, self._previous = self._previous, call
        if said and self._was_wrong:
            raise Stop(plain_mismatch(self.loaded, call, said))
        if said:
            raise Stop(diagnose(self.loaded, call, said, previous))

    def _note(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if verdict_of([finding]) is not Verdict.PASS:
                raise Stop(finding)
            self.loaded.journal.add(finding)

    def _can_go_on(self, verdict: Verdict) -> bool:
        """After a fault on a real GPU, every later call would fail too."""
        kinds = {finding.kind for finding in self.loaded.journal.report.findings}
        broken = Kind.EXCEPTION in kinds and not self.loaded.machine
        return verdict is not Verdict.UNCHECKED and not broken and Kind.TAMPERING not in kinds


def _advise(loaded: LoadedFile, kind: Kind, spec: Spec, values: Any, where: str) -> bool:
    """Make a call that can only warn. False if it may have left a real GPU unusable."""
    loaded.inputs.issue(values, Reuse.NEVER)
    try:
        call = loaded.call(spec, values, f"calling it {where}, {label(spec)}")
        if not (said := complaint(loaded, values, call.output)):
            return True
        finding = plain_mismatch(loaded, call, said)
        message = f"{where}, {finding.message}"
    except Stop as stop:
        finding, message = stop.finding, stop.finding.message
    if finding.kind in NO_VERDICT_KINDS:
        kind, message = Kind.PROBE_SKIPPED, f"could not be run {where}: {message}"
    loaded.journal.add(warning(kind, f"{message}. The board does not test this", finding.line))
    return bool(loaded.machine) or finding.kind is not Kind.EXCEPTION
