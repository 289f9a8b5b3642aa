"""The `harness` command: its subcommands, and the one place where an error becomes a message."""

import gc
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from harness.cli import board, doctor, init, inspect, measure, report, tune, versions
from harness.core.errors import Exit, HarnessError
from harness.report.terminal import print_json, say

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(init.init)
app.command()(measure.check)
app.command()(measure.bench)
app.command()(board.submit)
app.command()(board.status)
app.command()(tune.tune)
app.command()(inspect.inspect)
app.command()(versions.new)
app.command("import")(versions.import_)
app.command()(versions.note)
app.command()(versions.diff)
app.command()(board.boards)
app.command()(board.pull)
app.command("list")(versions.list_)
app.command()(report.report)
app.command()(doctor.doctor)


def main() -> None:
    gc.set_threshold(100_000)  # a large ledger is many small values, and none of them is garbage
    try:
        app(prog_name="harness")
    except HarnessError as problem:
        _fail(str(problem), problem.status)
    except OSError as problem:
        place = f"{problem.filename}: " if problem.filename else ""
        _fail(f"{place}{problem.strerror or problem}. Put that right and try again.", Exit.USAGE)
    except SystemExit as stop:
        # Typer prints a usage error itself, and exits while it is handling it.
        if stop.code == Exit.USAGE and (said := getattr(stop.__context__, "format_message", None)):
            _print_error_object(said(), Exit.USAGE)
        raise


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"harness {version('popcorn-harness')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Check, benchmark and upload submissions to GPU MODE kernel leaderboards."""


def _fail(message: str, status: Exit) -> None:
    say(f"error: {message}", stderr=True)
    _print_error_object(message, status)
    sys.exit(status)


def _print_error_object(message: str, status: Exit) -> None:
    if "--json" in sys.argv:
        print_json({"error": message, "status": status.value})
