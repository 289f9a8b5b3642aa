"""The `submit` and `status` commands. They import the HTTP client only when they are run."""

from typing import Annotated

import typer

from harness.cli.options import VARIANT_HELP, JobsOption, JsonOption, WaitOption, workspace_context
from harness.core.uploads import Mode, Route, Via
from harness.report.terminal import print_json, say


def submit(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[VARIANT]", help=f"{VARIANT_HELP} None means the winner."),
    ] = None,
    mode: Annotated[
        Mode, typer.Option(case_sensitive=False, help="Only leaderboard mode is ranked.")
    ] = Mode.LEADERBOARD,
    via: Annotated[
        Via, typer.Option(case_sensitive=False, help="Our own client, or the popcorn CLI.")
    ] = Via.HTTP,
    route: Annotated[
        Route | None,
        typer.Option(
            case_sensitive=False,
            help="async survives a lost connection. sse returns tracebacks, ranked times and "
            "profiles, and is the default for profile mode only.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would be sent, and contact no server.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Send even if the board has judged these bytes.")
    ] = False,
    wait: WaitOption = False,
    jobs: JobsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a variant or pick the winner, upload it, and report its times, score and rank."""
    from harness.commands import submit as workflow
    from harness.commands.delivery import Manner
    from harness.report.uploads import print_submitted, submitted_document

    request = workflow.Request(name, mode, Manner(via, route, wait, again), dry_run)
    with workspace_context(jobs) as context:
        submitted = workflow.submit(context, request)
    if as_json:
        print_json(submitted_document(submitted))
    else:
        print_submitted(submitted)
    if submitted.stop:
        say(f"error: {submitted.stop}", stderr=True)
    raise typer.Exit(submitted.status)


def status(
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow open uploads until they have a result.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Resume open uploads, and show the deadline, the table, our uploads and the quota."""
    from harness.commands.status import board_status
    from harness.report.status import print_status, status_document

    with workspace_context() as context:
        found = board_status(context, wait)
    if as_json:
        print_json(status_document(found))
    else:
        print_status(found)
    raise typer.Exit(found.exit_status)
