"""The `check` and `bench` commands."""

from typing import Annotated

import typer

from harness.cli.options import (
    DryRunOption,
    JobsOption,
    JsonOption,
    OnOption,
    RayOption,
    VariantsArgument,
    WaitOption,
    workspace_context,
)
from harness.commands.bench import bench_variants
from harness.commands.check import check_variants
from harness.core.statistics import FEWEST_ROUNDS
from harness.core.uploads import UploadOptions
from harness.places.flags import open_place
from harness.places.place import ROUNDS, SAMPLES, Effort
from harness.report.assessment import print_bench, print_check
from harness.report.documents import assessment_document
from harness.report.terminal import print_json
from harness.workspace.variants import select_variants

FreshOption = Annotated[
    bool, typer.Option("--fresh", help="Check again even if the ledger has the verdict.")
]
OfficialOption = Annotated[
    bool, typer.Option("--official", help="Use the task's own evaluator, on a local GPU.")
]
VerboseOption = Annotated[
    bool, typer.Option("--verbose", "-v", help="Show every case, and all that a variant printed.")
]


def check(
    names: VariantsArgument = None,
    on: OnOption = "auto",
    official: OfficialOption = False,
    fresh: FreshOption = False,
    wait: WaitOption = False,
    dry_run: DryRunOption = False,
    jobs: JobsOption = None,
    ray: RayOption = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Say whether variants are right, and whether the board would take them."""
    with workspace_context(jobs, ray) as context:
        variants = select_variants(context.workspace, names or [])
        place = open_place(context, on, UploadOptions(wait=wait, dry_run=dry_run), official)
        assessment = check_variants(context, place, variants, fresh)
    if as_json:
        print_json(assessment_document(assessment))
    else:
        print_check(assessment, verbose)
    raise typer.Exit(assessment.status(named=bool(names)))


def bench(
    names: VariantsArgument = None,
    on: OnOption = "auto",
    rounds: Annotated[
        int | None,
        typer.Option(
            min=FEWEST_ROUNDS,
            max=1000,
            help=f"Processes for each variant.  [default: {ROUNDS}, or 1 with --official]",
        ),
    ] = None,
    samples: Annotated[
        int, typer.Option(min=3, max=1000, help="Timed calls for each case in each round.")
    ] = SAMPLES,
    official_flush: Annotated[
        bool, typer.Option("--official-flush", help="Fill 62.5 GiB before each sample.")
    ] = False,
    official: OfficialOption = False,
    fresh: FreshOption = False,
    wait: WaitOption = False,
    dry_run: DryRunOption = False,
    jobs: JobsOption = None,
    ray: RayOption = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Check variants, time those that pass, and name a winner if there is one."""
    with workspace_context(jobs, ray) as context:
        variants = select_variants(context.workspace, names or [])
        place = open_place(context, on, UploadOptions(wait=wait, dry_run=dry_run), official)
        effort = Effort(rounds, samples, official_flush)
        assessment = bench_variants(context, place, variants, effort, fresh)
    if as_json:
        print_json(assessment_document(assessment))
    else:
        print_bench(assessment, verbose)
    raise typer.Exit(assessment.status(named=bool(names)))
