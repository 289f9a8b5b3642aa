"""The course of `harness tune`: search, finals, the next version, and its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.commands.bench import Assessment, Effort, bench_variants
from harness.commands.check import check_variants
from harness.commands.context import Context
from harness.commands.target import obstacle
from harness.commands.tune.budget import Budget, OutOfTime
from harness.commands.tune.finals import Decision, hold_finals
from harness.commands.tune.sweeps import Sweeper
from harness.commands.tune.trials import Search, open_search
from harness.commands.tune.waves import search_in_waves
from harness.core.errors import NoVerdict, Refused
from harness.core.findings import Severity, Verdict
from harness.core.results import Check, Environment, Where
from harness.core.standings import Standing
from harness.core.statistics import FEWEST_ROUNDS
from harness.core.variant import Variant, split_name
from harness.ledger.lineage import Lineage, set_lineage
from harness.popcorn.preflight import source_findings
from harness.workspace.variants import all_variants, write_next_version

# What follows the search: the finals, the check and the comparison with the parent.
CLOSING_S = 50
LEAST_CLOSING_SHARE = 0.05
# Of that time, what a slow last wave may take, and what the finals may take of the rest.
OVERRUN_SHARE = 0.2
FINALS_SHARE = 0.25
SHORTEST_PASS_S = 20
# One round of that comparison: two processes, which start the GPU and time every case.
ROUND_S = 7


@dataclass
class Tuning:
    """What `tune` has done, filled in step by step since the budget can end it at any one."""

    environment: Environment
    search: Search
    # One for each shape, once the finals have been held.
    decisions: Sequence[Decision] = ()
    child: Variant | None = None
    # Of the child and the parent, in that order.
    assessment: Assessment | None = None
    # Why it ended early.
    interruption: str | None = None
    spent_s: float = 0.0

    @property
    def check(self) -> Check | None:
        return self.assessment.checks[0] if self.assessment else None

    @property
    def was_decided(self) -> bool:
        """Whether the search ran its course, and every shape's tile was timed."""
        timed = [decision.after_ns for decision in self.decisions]
        return bool(timed) and all(timed) and not self.interruption

    def standing(self, variant: Variant | None) -> Standing | None:
        if not (variant and self.assessment and (standings := self.assessment.standings)):
            return None
        return next((each for each in standings.entries if each.variant == variant.name), None)


def tune_variant(
    context: Context, variant: Variant, environment: Environment, budget: Budget, workers: int
) -> Tuning:
    """Tune on a local GPU, or on the emulator prune and count."""
    search = begin(context, variant, environment)
    if blocked := obstacle(context.problem, variant, environment):
        raise NoVerdict(f"cannot tune {variant.name} here: {blocked.message}.")
    sweeper = Sweeper(context, search, environment, budget, workers)
    tuning = Tuning(environment, search)
    try:
        if environment.on is Where.EMULATOR:
            search_in_waves(sweeper, budget.now() + 0.9 * budget.left_s)
        else:
            _tune_on_gpu(sweeper, tuning)
    except OutOfTime:
        # On the emulator nothing follows the search, so this is a normal end.
        tuning.interruption = "the budget ran out" if environment.on is Where.GPU else None
    tuning.spent_s = budget.spent_s
    return tuning


def begin(context: Context, variant: Variant, environment: Environment) -> Search:
    """Refuse a file that no table could save, and take up its search."""
    for finding in source_findings(variant, context.problem):
        if finding.severity is Severity.ERROR:
            raise Refused(f"cannot tune {variant.name}: {finding.message}")
    search = open_search(context, variant, environment)
    if search.trials:
        context.progress.note(f"Resuming after {len(search.trials)} tiles.")
    return search


def write_child(context: Context, search: Search, decisions: Sequence[Decision]) -> Variant | None:
    """The version with the chosen tiles, or None if they are all the file's own."""
    parent = search.variant
    source = search.source_with(enumerate(decision.tile for decision in decisions))
    if source == parent.source:
        return None
    for existing in all_variants(context.workspace):  # from a run that was stopped after this
        if existing.source == source and existing.name != parent.name:
            return existing
    child = write_next_version(context.workspace, split_name(parent.name)[0], source)
    set_lineage(context.ledger, child.name, Lineage(parent.name, "tune"))
    return child


def _tune_on_gpu(sweeper: Sweeper, tuning: Tuning) -> None:
    context, budget, environment = sweeper.context, sweeper.budget, sweeper.environment
    while True:
        closing_s = min(max(CLOSING_S, LEAST_CLOSING_SHARE * budget.total_s), budget.left_s / 2)
        with budget.reserving((1 - OVERRUN_SHARE) * closing_s):
            search_in_waves(sweeper, budget.ends_at - closing_s)
        tuning.decisions = hold_finals(sweeper, budget.now() + FINALS_SHARE * budget.left_s)
        tuning.child = write_child(context, sweeper.search, tuning.decisions)
        if tuning.child:
            break
        # With no version to check and compare, the time kept for that goes to the search.
        if sweeper.search.is_exhausted or budget.left_s < SHORTEST_PASS_S:
            return
    pair = [tuning.child, sweeper.search.variant]
    tuning.assessment = Assessment(environment, pair, check_variants(context, pair, environment))
    if tuning.assessment.checks[0].verdict is Verdict.PASS:
        rounds = min(max(int(budget.left_s / ROUND_S), FEWEST_ROUNDS), Effort.rounds)
        tuning.assessment = bench_variants(context, pair, environment, Effort(rounds))
