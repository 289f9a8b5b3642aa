"""The `tune` command."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli.options import (
    JobsOption,
    JsonOption,
    OnOption,
    RayOption,
    VariantArgument,
    WaitOption,
    workspace_context,
)
from harness.commands.target import On, choose_environment
from harness.commands.tune.budget import Budget
from harness.core.errors import Exit
from harness.core.findings import Verdict
from harness.core.results import Where
from harness.report.terminal import print_json
from harness.runner.cluster import RayExecutor
from harness.workspace.variants import find_variant

if TYPE_CHECKING:
    from harness.commands.tune.workflow import Tuning

BUDGET_S = 180
REMOTE_BUDGET_S = 3600
LONGEST_BUDGET_S = 7 * 24 * 3600
# Compiling is the slow part, so every core gets a worker; but each takes some of the GPU's memory.
MAX_WORKERS = 16

BudgetOption = Annotated[
    int | None,
    typer.Option(
        "--budget",
        min=5,
        max=LONGEST_BUDGET_S,
        metavar="SECONDS",
        help=f"For the whole command. By default {BUDGET_S}, or {REMOTE_BUDGET_S} on remote.",
    ),
]


def tune(
    name: VariantArgument,
    on: OnOption = On.AUTO,
    budget_s: BudgetOption = None,
    jobs: JobsOption = None,
    ray: RayOption = None,
    wait: WaitOption = False,
    as_json: JsonOption = False,
) -> None:
    """Search a variant's SEARCH_SPACE, and write its next version with the best TILES."""
    budget = Budget(budget_s or (REMOTE_BUDGET_S if on is On.REMOTE else BUDGET_S))
    from harness.commands.tune.workflow import tune_variant  # Optuna is slow to import
    from harness.report.tuning import print_tuning, tuning_document

    cores = min(len(os.sched_getaffinity(0)), MAX_WORKERS)
    with workspace_context(jobs or (None if ray else cores), ray) as context, budget.enforced():
        variant = find_variant(context.workspace, name)
        here = choose_environment(context, On.EMULATOR if on is On.REMOTE else on)
        if isinstance(context.executor, RayExecutor):
            cores = context.executor.capacity(here.on is Where.EMULATOR)
        if on is On.REMOTE:
            from harness.commands.tune.board import tune_on_board

            tuning = tune_on_board(context, variant, budget, jobs or cores, wait)
        else:
            tuning = tune_variant(context, variant, here, budget, jobs or cores)
    if as_json:
        print_json(tuning_document(tuning))
    else:
        print_tuning(tuning)
    raise typer.Exit(_status(tuning))


def _status(tuning: "Tuning") -> Exit:
    shapes = tuning.search.shapes
    if tuning.check and tuning.check.verdict is Verdict.FAIL:
        return Exit.FAILED
    if any(len(shape.trials) == shape.row.size and not shape.sound for shape in shapes):
        return Exit.FAILED
    if tuning.environment.on is Where.EMULATOR:
        concluded = all(shape.sound for shape in shapes)
    elif tuning.child:
        concluded = tuning.standing(tuning.child) is not None
    else:
        concluded = tuning.was_decided
    return Exit.OK if concluded else Exit.NO_VERDICT
