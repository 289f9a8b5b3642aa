"""`harness submit`: check, choose, upload, wait, and find out whether it counted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.commands.bench import Assessment
from harness.commands.choice import Choice, check_locally, choose, time_locally, time_on_board
from harness.commands.connection import Connection, Table, connect, fetch_table
from harness.commands.context import Context
from harness.commands.delivery import Delivery, Manner, deliver
from harness.commands.remote import remote_environment
from harness.core.errors import Exit, HarnessError, NoVerdict, Refused
from harness.core.findings import Verdict
from harness.core.problem import Problem
from harness.core.results import Environment
from harness.core.uploads import Ending, Mode, Upload, Via
from harness.core.variant import Variant
from harness.popcorn.official_cli import find_program
from harness.workspace.variants import find_variant, select_variants

_EXIT = {Verdict.PASS: Exit.OK, Verdict.FAIL: Exit.FAILED, Verdict.UNCHECKED: Exit.NO_VERDICT}


@dataclass(frozen=True)
class Request:
    # None asks for the winner.
    name: str | None
    mode: Mode
    manner: Manner
    dry_run: bool


@dataclass(frozen=True)
class PlannedUpload:
    # None stands for whichever variant the runs before it show to be fastest.
    variant: Variant | None
    mode: Mode


@dataclass(frozen=True)
class Submitted:
    """How far a request got. `stop` is what ended it before the board gave a result."""

    problem: Problem
    request: Request
    environment: Environment
    local: Assessment
    choice: Choice
    plan: Sequence[PlannedUpload] = ()
    delivery: Delivery | None = None
    table: Table | None = None
    stop: HarnessError | None = None

    @property
    def chosen(self) -> Variant | None:
        return self.plan[-1].variant if self.plan else None

    @property
    def assessment(self) -> Assessment:
        checks = list(self.choice.checks.values())
        # A variant that was named has beaten nobody.
        standings = self.choice.standings if self.request.name is None else None
        return Assessment(self.environment, self.local.variants, checks, standings)

    @property
    def status(self) -> Exit:
        if self.stop:
            return self.stop.status
        return _EXIT[self.delivery.upload.verdict] if self.delivery else Exit.OK


def submit(context: Context, request: Request) -> Submitted:
    environment = remote_environment(context)
    request.manner.require_usable(request.mode)
    if request.manner.via is Via.CLI and not request.dry_run:
        find_program()
    if request.name is None:
        variants = _written_for_the_board(context)
        # Before the checks, which take minutes from cold.
        connection = None if request.dry_run else connect(context)
    else:
        variants, connection = [find_variant(context.workspace, request.name)], None

    local = check_locally(context, variants)
    if connection and request.mode is Mode.LEADERBOARD:
        local = time_locally(context, local)
        choice = time_on_board(context, connection.client, local, request.manner)
    else:
        choice = choose(context, local)
    # `again` gives a file that only the board has failed another try. Nothing else does.
    if request.name and request.manner.again and local.checks[0].verdict is not Verdict.FAIL:
        choice = replace(choice, candidates=variants)

    submitted = Submitted(context.problem, request, environment, local, choice)
    if not choice.candidates:
        return replace(submitted, stop=_refusal(local))
    if choice.obstacles and choice.to_benchmark and not choice.standings:
        reason = next(iter(choice.obstacles.values()))
        return replace(submitted, stop=NoVerdict(f"no variant has a time to win with: {reason}"))
    submitted = replace(submitted, plan=_plan(request, choice))
    if request.dry_run:
        return submitted
    return _carry_out(context, connection or connect(context), submitted)


def _written_for_the_board(context: Context) -> list[Variant]:
    gpu = context.problem.gpu
    if variants := [v for v in select_variants(context.workspace, []) if v.is_for(gpu, gpu)]:
        return variants
    raise HarnessError(
        f"no variant is written for the board's GPU, {gpu}. Correct a file's `#!POPCORN gpu` line, "
        "or name the variant to send."
    )


def _refusal(local: Assessment) -> Refused:
    if len(local.variants) > 1:
        return Refused("every variant for this board has failed, so none is submitted. Fix one.")
    name = local.variants[0].name
    if local.checks[0].verdict is Verdict.FAIL:
        return Refused(f"{name} fails its check, so it was not sent. Fix its errors.")
    return Refused(
        f"the board has already failed {name}, so it was not sent. Fix it, or send the same "
        f"bytes with `harness submit {name} --again`."
    )


def _plan(request: Request, choice: Choice) -> list[PlannedUpload]:
    leader, mode = choice.candidates[0], request.mode
    if mode is not Mode.LEADERBOARD:
        return [PlannedUpload(leader, mode)]
    if request.dry_run and choice.to_benchmark:
        timing_runs = [PlannedUpload(each, Mode.BENCHMARK) for each in choice.to_benchmark]
        return [*timing_runs, PlannedUpload(None, mode)]
    # The hour's one ranked run is not spent on a file that nothing has run.
    unchecked = choice.checks[leader.name].verdict is Verdict.UNCHECKED
    return [PlannedUpload(leader, each) for each in ((Mode.TEST, mode) if unchecked else (mode,))]


def _carry_out(context: Context, connection: Connection, submitted: Submitted) -> Submitted:
    request, variant = submitted.request, submitted.chosen
    assert variant
    for planned in submitted.plan:
        if planned.mode is not request.mode:
            context.progress.note(f"{variant.name} is unchecked, so the board tests it first.")
        try:
            delivery = deliver(context, connection.client, variant, planned.mode, request.manner)
        except HarnessError as stop:
            return replace(submitted, stop=stop)
        if delivery.upload.verdict is not Verdict.PASS:
            break
    # With rivals, the standings shown stay those by which the variant was chosen.
    now, choice = choose(context, submitted.local), submitted.choice
    choice = replace(choice, checks=now.checks) if len(choice.candidates) > 1 else now
    table = _table_after(context, connection, delivery.upload)
    return replace(submitted, choice=choice, delivery=delivery, table=table)


def _table_after(context: Context, connection: Connection, upload: Upload) -> Table | None:
    if upload.outcome is not Ending.RANKED:
        return None
    ids = [upload.submission_id] if upload.submission_id else []
    try:
        return fetch_table(connection, upload.gpu, ids)
    except HarnessError as fault:
        context.progress.note(f"The rank is not known: {fault}")
        return None
