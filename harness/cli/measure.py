"""The `check` and `bench` commands."""

from typing import Annotated

import typer

from harness.cli.options import (
    JobsOption,
    JsonOption,
    OnOption,
    RayOption,
    VariantsArgument,
    WaitOption,
    workspace_context,
)
from harness.commands.bench import Assessment, Effort, bench_variants
from harness.commands.check import check_variants
from harness.commands.official import bench_official, check_official, official_environment
from harness.commands.target import On, choose_environment
from harness.commands.winner import standings_for
from harness.core.errors import Exit
from harness.core.findings import Kind, Verdict
from harness.core.statistics import FEWEST_ROUNDS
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
    on: OnOption = On.AUTO,
    official: OfficialOption = False,
    fresh: FreshOption = False,
    wait: WaitOption = False,
    jobs: JobsOption = None,
    ray: RayOption = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Say whether variants are right, and whether the board would take them."""
    with workspace_context(jobs, ray) as context:
        variants = select_variants(context.workspace, names or [])
        if official:
            environment = official_environment(context, on)
            checks = check_official(context, variants, environment, fresh)
        elif on is On.REMOTE:
            from harness.commands.remote import check_remote, remote_environment

            environment = remote_environment(context)
            checks = check_remote(context, variants, wait, fresh)
        else:
            environment = choose_environment(context, on)
            checks = check_variants(context, variants, environment, fresh)
    assessment = Assessment(environment, variants, checks)
    if as_json:
        print_json(assessment_document(assessment))
    else:
        print_check(assessment, verbose)
    raise typer.Exit(_status(assessment, named=bool(names)))


def bench(
    names: VariantsArgument = None,
    on: OnOption = On.AUTO,
    rounds: Annotated[
        int | None,
        typer.Option(
            min=FEWEST_ROUNDS,
            max=1000,
            help=f"Processes for each variant.  [default: {Effort.rounds}, or 1 with --official]",
        ),
    ] = None,
    samples: Annotated[
        int, typer.Option(min=3, max=1000, help="Timed calls for each case in each round.")
    ] = Effort.samples,
    official_flush: Annotated[
        bool, typer.Option("--official-flush", help="Fill 62.5 GiB before each sample.")
    ] = False,
    official: OfficialOption = False,
    fresh: FreshOption = False,
    wait: WaitOption = False,
    jobs: JobsOption = None,
    ray: RayOption = None,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Check variants, time those that pass, and name a winner if there is one."""
    with workspace_context(jobs, ray) as context:
        variants = select_variants(context.workspace, names or [])
        if official:
            environment = official_environment(context, on)
            assessment = bench_official(context, variants, environment, rounds or 1, fresh)
        elif on is On.REMOTE:
            from harness.commands.remote import bench_remote, remote_environment

            environment = remote_environment(context)
            checks = bench_remote(context, variants, wait, fresh)
            standings = standings_for(context, variants, environment.gpu)
            assessment = Assessment(environment, variants, checks, standings)
        else:
            effort = Effort(rounds or Effort.rounds, samples, official_flush)
            environment = choose_environment(context, on)
            assessment = bench_variants(context, variants, environment, effort, fresh)
    if as_json:
        print_json(assessment_document(assessment))
    else:
        print_bench(assessment, verbose)
    raise typer.Exit(_status(assessment, named=bool(names)))


def _status(assessment: Assessment, named: bool) -> Exit:
    """When all variants were asked for, those that this machine cannot run do not count."""
    verdicts = {
        check.verdict
        for check in assessment.checks
        if named
        or check.verdict is not Verdict.UNCHECKED
        or not any(f.kind in (Kind.OTHER_GPU, Kind.UNSUPPORTED) for f in check.findings)
    }
    if Verdict.FAIL in verdicts:
        return Exit.FAILED
    return Exit.OK if verdicts == {Verdict.PASS} else Exit.NO_VERDICT
