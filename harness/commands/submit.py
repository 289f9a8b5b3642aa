"""`harness submit`: check, choose, upload, wait, and find out whether it counted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from harness.commands.shortlist import Shortlist, require_a_gain, shortlist_of, with_missing_times
from harness.core.assessment import Assessment
from harness.core.errors import Exit, HarnessError, NoVerdict, Refused
from harness.core.findings import Finding, Kind, Verdict
from harness.core.problem import Problem
from harness.core.results import Basis, Check, Environment
from harness.core.targets import require_written_for, target_gpu
from harness.core.uploads import Ending, Mode, PlannedUpload, UploadOptions
from harness.core.variant import Variant
from harness.core.verdict import OVERRIDABLE
from harness.places.board.connection import Rankings, fetch_rankings
from harness.places.board.order import without_reference_wrapper
from harness.places.board.place import Board
from harness.places.board.plan import Evidence, PlannedRun, plan_runs, ranked_failure_elsewhere
from harness.places.board.sending import Delivery, deliver, earlier_answer, require_usable
from harness.places.context import Context
from harness.places.records import next_run
from harness.popcorn.rejections import Rejection, time_until
from harness.workspace.variants import find_unambiguous, select_variants

# Two trial runs, each of which may wait in the runner's queue.
TIME_FOR_TRIALS = timedelta(minutes=30)


@dataclass(frozen=True)
class Request:
    # The variant to send. None means the fastest.
    name: str | None
    mode: Mode
    options: UploadOptions


@dataclass(frozen=True)
class Submitted:
    """The outcome of `submit`. `stop` is the error that ended it before the board gave a result."""

    problem: Problem
    request: Request
    environment: Environment
    shortlist: Shortlist
    plan: Sequence[PlannedUpload] = ()
    # The trial runs that `--direct` left out.
    skipped: Sequence[PlannedRun] = ()
    delivery: Delivery | None = None
    rankings: Rankings | None = None
    stop: HarnessError | None = None
    next_run: datetime | None = None

    @property
    def chosen(self) -> Variant | None:
        return self.plan[-1].variant if self.plan else None

    @property
    def overridden(self) -> list[Finding]:
        return self.shortlist.judgements[self.chosen.name].overridden_errors if self.chosen else []

    @property
    def assessment(self) -> Assessment:
        # A variant that the user named was not compared with any other.
        standings = self.shortlist.standings if self.request.name is None else None
        return Assessment(
            self.environment, self.shortlist.results, standings, next_run=self.next_run
        )

    @property
    def status(self) -> Exit:
        if self.stop:
            return self.stop.status
        return self.delivery.upload.verdict.status if self.delivery else Exit.OK


def submit(context: Context, request: Request) -> Submitted:
    submitted = _submit(context, request)
    return replace(submitted, next_run=next_run(context))


def _submit(context: Context, request: Request) -> Submitted:
    """Check the files, time them if a winner is needed, plan the runs, and upload."""
    require_usable(request.options, request.mode)
    dry_run = request.options.dry_run
    if request.name is None:
        variants = select_variants(context.workspace, [])
        variants = without_reference_wrapper(context, variants) or variants
        board = Board(context.for_files(variants), request.options)
        variants = require_written_for(variants, board.problem)
        board.require_open()  # before the checks, which take minutes from cold
    else:
        variants = [find_unambiguous(context.workspace, request.name)]
        board = Board(context.for_gpu(target_gpu(variants[0], context.problem)), request.options)

    checks = board.precheck_place.check(variants)
    shortlist = _shortlist(board, request, variants, checks)
    if shortlist.candidates and not dry_run:
        try:
            board.catch_up(shortlist.candidates)
        except HarnessError as stop:
            return Submitted(board.problem, request, board.environment, shortlist, stop=stop)
        shortlist = _shortlist(board, request, variants, checks)
    if request.name is None and request.mode is Mode.LEADERBOARD and not dry_run:
        shortlist = with_missing_times(board, shortlist)

    submitted = Submitted(board.problem, request, board.environment, shortlist)
    if not shortlist.candidates:
        return replace(submitted, stop=_refusal(shortlist))
    if shortlist.obstacles and shortlist.to_benchmark and not shortlist.standings:
        reason = next(iter(shortlist.obstacles.values()))
        return replace(submitted, stop=NoVerdict(f"no variant has a time to win with: {reason}"))
    submitted = _with_plan(board, submitted)
    return submitted if dry_run or submitted.stop else _upload_as_planned(board, submitted)


def _shortlist(
    board: Board, request: Request, variants: Sequence[Variant], checks: Sequence[Check]
) -> Shortlist:
    """The candidates. A failed file is excluded, except in two cases where the user named it."""
    shortlist = shortlist_of(board, variants, checks)
    if request.name is None:
        return shortlist
    retried = request.options.again and _only_the_board_fails(shortlist, variants[0])
    # The server does not run KernelGuard in test mode.
    unscreened = request.mode is Mode.TEST and _only_kernelguard_objects(shortlist, variants[0])
    return replace(shortlist, candidates=variants) if retried or unscreened else shortlist


def _only_the_board_fails(shortlist: Shortlist, variant: Variant) -> bool:
    failures = shortlist.judgements[variant.name].failures
    return all(check.environment.basis is Basis.BOARD for check in failures)


def _refusal(shortlist: Shortlist) -> Refused:
    """The error to show when no file can be sent, with what the user can do about it."""
    if len(shortlist.results) > 1:
        return Refused("every variant for this board has failed, so none is submitted. Fix one.")
    variant = shortlist.results[0].variant
    if _only_the_board_fails(shortlist, variant):
        return Refused(
            f"the board has already failed {variant.name}, so it was not sent. Fix it, or send the "
            f"same bytes with `harness submit {variant.name} --again`."
        )
    judgement = shortlist.judgements[variant.name]
    ours = [each for each in judgement.failures if each.environment.basis is not Basis.BOARD]
    kinds = {error.kind for check in (*ours, *judgement.overridden) for error in check.errors}
    advice = "Fix its errors."
    if kinds.issubset(OVERRIDABLE):
        flags = " ".join(f"--despite {kind}" for kind in sorted(kinds))
        advice += (
            f" If the harness is wrong about them, `{flags}` lets the board judge; "
            f'for make, that is ARGS="{flags}".'
        )
    return Refused(f"{variant.name} fails its check, so it was not sent. {advice}")


def _no_ranked_run(variant: Variant, evidence: Evidence) -> Refused:
    if not (failure := ranked_failure_elsewhere(evidence)):
        return Refused(f"{variant.name} has failed since it was checked, so it was not sent.")
    return Refused(
        f"{variant.name} failed for the {failure.environment.gpu} in a way that no trial run can "
        f"show ({failure.errors[0].message.rstrip('.')}), so it was not sent. Fix it, or use "
        f"`harness submit {variant.name} --gpu {evidence.gpu} --again`."
    )


def _only_kernelguard_objects(shortlist: Shortlist, variant: Variant) -> bool:
    failures = shortlist.judgements[variant.name].failures
    return {error.kind for check in failures for error in check.errors} == {Kind.KERNELGUARD}


def _with_plan(board: Board, submitted: Submitted) -> Submitted:
    """Add the plan of uploads. In a dry run it includes those that would find the fastest file."""
    shortlist, mode, options = submitted.shortlist, submitted.request.mode, board.options
    undecided = mode is Mode.LEADERBOARD and options.dry_run and shortlist.to_benchmark
    leaders = shortlist.candidates if undecided else shortlist.candidates[:1]
    evidence = board.evidence(leaders, shortlist.checks)
    plans = [plan_runs(each, [mode], options.again) for each in evidence.values()]
    by_mode = {run.mode: run for plan in reversed(plans) for run in plan}
    if mode is Mode.LEADERBOARD and mode not in by_mode:
        stop = _no_ranked_run(leaders[0], evidence[leaders[0].digest])
        return replace(submitted, plan=(), stop=stop)
    last = by_mode.pop(mode, PlannedRun(mode, "only if the board no longer has its result"))
    trials = [by_mode[each] for each in Mode if each in by_mode]
    timing, leader = [], None
    if undecided:
        reason = "its time is needed to find the fastest"
        timing = [PlannedUpload(v, Mode.BENCHMARK, options, reason) for v in shortlist.to_benchmark]
        trials = [run for run in trials if run.mode is not Mode.BENCHMARK]
    else:
        leader = leaders[0]
        errors = shortlist.judgements[leader.name].overridden_errors
        options = replace(options, despite=tuple(sorted({error.kind for error in errors})))
    skipped = trials if options.direct else []
    if skipped:
        trials, last = [], PlannedRun(mode, "`--direct` skips its trial runs")
    uploads = [PlannedUpload(leader, run.mode, options, run.reason) for run in (*trials, last)]
    return replace(submitted, plan=[*timing, *uploads], skipped=skipped)


def _upload_as_planned(board: Board, submitted: Submitted) -> Submitted:
    """Make the planned uploads, unless the board has the result already, and fetch the rank."""
    variant, request, connection = submitted.chosen, submitted.request, board.connection
    assert variant
    for error in submitted.overridden:
        board.context.progress.note(f"Overriding {variant.name}'s {error.kind}: {error.message}")
    try:
        # A file that is already ranked needs no trial runs, and an unfinished upload may replace
        # one.
        delivery = earlier_answer(connection, variant, request.mode, request.options.again)
        if delivery:
            submitted = replace(submitted, plan=submitted.plan[-1:], skipped=())
        else:
            submitted = _with_plan(board, submitted)
            if submitted.stop:
                return submitted
            delivery = _make_runs(board, submitted, variant)
    except HarnessError as stop:
        return replace(submitted, stop=stop)
    shortlist = _with_new_verdicts(board, submitted.shortlist)
    submitted = replace(submitted, shortlist=shortlist, delivery=delivery)
    if delivery.upload.outcome is not Ending.RANKED:
        return submitted
    try:
        ids = list(filter(None, [delivery.upload.submission_id]))
        return replace(submitted, rankings=fetch_rankings(connection, ids))
    except HarnessError as fault:
        board.context.progress.note(f"The rank is not known: {fault}")
        return submitted


def _make_runs(board: Board, submitted: Submitted, variant: Variant) -> Delivery:
    """Returns the last run's result, or that of the first trial run that did not pass."""
    progress, (*trials, last) = board.context.progress, submitted.plan
    for run in submitted.skipped:
        progress.note(f"--direct: skipping {run.mode} mode, although {run.reason}.")
    if trials and board.connection.board.deadline - datetime.now(UTC) < TIME_FOR_TRIALS:
        closes = time_until(board.connection.board.deadline)
        progress.note(f"The board closes {closes}. `--direct` would skip the trial runs.")
    for trial in trials:
        progress.note(f"{variant.name} goes to {trial.mode} mode first: {trial.reason}.")
        try:
            delivery = deliver(board.connection, variant, trial.mode, trial.options)
        except Rejection as rejection:
            if not rejection.quota:
                raise
            advice = "The ranked run is unspent; `--direct` takes it without this trial run."
            raise NoVerdict(f"{rejection} {advice}") from rejection
        if delivery.upload.verdict is not Verdict.PASS:
            progress.note("The ranked run is unspent.")
            return delivery
    if submitted.request.name is None and last.mode is Mode.LEADERBOARD:
        require_a_gain(board, variant)
    return deliver(board.connection, variant, last.mode, last.options)


def _with_new_verdicts(board: Board, before: Shortlist) -> Shortlist:
    after = shortlist_of(board, [each.variant for each in before.results], before.checks)
    if len(before.candidates) < 2:
        return after
    # With rivals, the standings shown stay those by which the variant was chosen.
    passed = {each.variant.name for each in after.results if each.verdict is Verdict.PASS}
    standings = before.standings
    standings = standings and replace(standings, unproven=standings.unproven - passed)
    return replace(before, results=after.results, standings=standings)
