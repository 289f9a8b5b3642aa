"""Tuning by the board's benchmark mode, where each upload times one tile for every shape."""

import math
from collections.abc import Sequence
from dataclasses import replace

from harness.commands.bench import Assessment
from harness.commands.check import check_variants
from harness.commands.context import Context
from harness.commands.remote import bench_remote, benchmark_once, remote_environment
from harness.commands.target import On, choose_environment, obstacle
from harness.commands.tune.budget import Budget, OutOfTime
from harness.commands.tune.finals import Decision, decide
from harness.commands.tune.study import propose
from harness.commands.tune.sweeps import Sweeper, pack
from harness.commands.tune.trials import Fate, Search, ShapeSearch, Trial, open_search
from harness.commands.tune.workflow import Tuning, begin, write_child
from harness.commands.winner import standings_for
from harness.core.errors import Exit, HarnessError, NoVerdict
from harness.core.findings import Verdict
from harness.core.problem import shape_of
from harness.core.progress import Silent
from harness.core.statistics import OCCASION_NOISE
from harness.core.tiles import Tile
from harness.core.variant import Variant

# Without --wait. Boards allow about six an hour, and the last is for the new version.
SEARCH_UPLOADS = 5
# Of the budget, for checking the new version and timing it.
CLOSING_SHARE = 0.2
# The emulator tries this many tiles of a shape at a time, and the leanest sound one is uploaded.
SHORTLIST = 4
# The emulator's gaps are not a tile's fault, so the board gets to judge those.
_WORTH_SENDING = (Fate.SOUND, Fate.UNCHECKED)


def tune_on_board(
    context: Context, variant: Variant, budget: Budget, workers: int, wait: bool
) -> Tuning:
    board, emulator = remote_environment(context), choose_environment(context, On.EMULATOR)
    search = begin(context, variant, board)
    if not variant.is_for(board.gpu, board.gpu):
        raise NoVerdict(f"{variant.name} is not written for the board's GPU, the {board.gpu}.")
    pruner = None
    if blocked := obstacle(context.problem, variant, emulator):
        context.progress.note(f"Tiles go to the board unpruned: {blocked.message}.")
    else:
        emulated = open_search(replace(context, progress=Silent()), variant, emulator)
        pruner = Sweeper(context, emulated, emulator, budget, workers)
    tuning = Tuning(board, search)
    try:
        with budget.reserving(CLOSING_SHARE * budget.total_s):
            tuning.interruption = _search(context, search, pruner, wait)
        tuning.decisions = [_decide(shape) for shape in search.shapes]
        tuning.child = write_child(context, search, tuning.decisions)
        if tuning.child:
            _assess(context, tuning, [tuning.child, variant], pruner, wait)
    except OutOfTime:
        tuning.interruption = "the budget ran out"
    tuning.spent_s = budget.spent_s
    return tuning


def _search(context: Context, search: Search, pruner: Sweeper | None, wait: bool) -> str | None:
    """Upload until there is nothing left to try or no run left; say why if it was not by plan."""
    uploads = 0
    while wait or uploads < SEARCH_UPLOADS:
        tiles = {at: tile for at, s in enumerate(search.shapes) if (tile := _to_repeat(s))}
        tiles |= _newcomers(search, pruner, set(range(len(search.shapes))) - tiles.keys())
        if not tiles:
            break
        try:
            if not _upload(context, search, tiles, wait):
                break
        except HarnessError as problem:
            if problem.status is not Exit.NO_VERDICT:
                raise
            return str(problem).rstrip(".")
        uploads += 1
        context.progress.note(f"Upload {uploads} is back, with {len(tiles)} tiles.")
    return None


def _to_repeat(shape: ShapeSearch) -> Tile | None:
    """A tile that got no answer yet, or one that leads on the strength of a single time."""
    for unanswered in (trial for trial in shape.sound if not trial.times_ns):
        return unanswered.tile
    own = shape.trials.get(shape.row.current)
    for leader in shape.fastest[:1]:
        beaten_ns = (1 - OCCASION_NOISE) * own.time_ns if own and own.time_ns else math.inf
        if leader.times_ns[0] < beaten_ns and not leader.times_ns[1:]:
            return leader.tile
    return None


def _newcomers(search: Search, pruner: Sweeper | None, wanted: set[int]) -> dict[int, Tile]:
    """An untried tile that the emulator has nothing against, for each of these shapes."""
    chosen: dict[int, Tile] = {}
    while True:
        lists = [
            _shortlist(shape) if at in wanted - chosen.keys() else []
            for at, shape in enumerate(search.shapes)
        ]
        if not (pruner and any(lists)):
            return chosen | {at: tiles[0] for at, tiles in enumerate(lists) if tiles}
        known = [shape.trials for shape in pruner.search.shapes]
        unknown = [[t for t in tiles if t not in known[at]] for at, tiles in enumerate(lists)]
        pruner.screen(pack(unknown), pruner.budget.ends_at)
        for at, tiles in enumerate(lists):
            trials, own = [known[at][tile] for tile in tiles], search.shapes[at].row.current
            # The file's own tile is the one to beat even if it spills.
            kept = [
                trial
                for trial in trials
                if trial.fate in _WORTH_SENDING or (trial.tile, trial.fate) == (own, Fate.SPILLS)
            ]
            search.record(trial for trial in trials if trial not in kept)
            if kept:
                chosen[at] = min(kept, key=_instructions).tile


def _shortlist(shape: ShapeSearch) -> list[Tile]:
    if shape.row.current not in shape.trials:
        return [shape.row.current]
    return propose(shape, shape.times_ns, SHORTLIST)


def _instructions(trial: Trial) -> float:
    return trial.counts.wave_instructions if trial.counts else math.inf


def _upload(context: Context, search: Search, tiles: dict[int, Tile], wait: bool) -> bool:
    """Record the board's answer. False if there was nothing to be learnt from it."""
    # Written down first, so that a resumed search asks for these bytes and gets this run's answer.
    trials = [search.shapes[at].trials.get(t, Trial(at, t, Fate.SOUND)) for at, t in tiles.items()]
    search.record(trials)
    parent, source = search.variant, search.source_with(tiles.items())
    # The harness sends no bytes twice, so a number lets the same tiles be timed again.
    if source != parent.source:
        number = sum(len(t.times_ns) + (t.fate is not Fate.SOUND) for t in search.trials)
        source += f"\n# trial {number}\n".encode()
    renamed = Variant(parent.path.with_stem(f"{parent.name}_trial"), source)
    answers = benchmark_once(context, parent if source == parent.source else renamed, wait)
    cases = {shape_of(case.spec): case for case in answers}
    if all(case.verdict is Verdict.UNCHECKED for case in answers):
        raise NoVerdict(f"the board ran no case: {answers[0].error}")
    news = []
    for trial in trials:
        case = cases[shape_of(search.shapes[trial.shape].spec)]
        if case.verdict is Verdict.FAIL:
            news.append(replace(trial, fate=Fate.WRONG, reason=case.error))
        elif case.time:
            news.append(replace(trial, times_ns=(*trial.times_ns, case.time.mean_ns)))
    search.record(news)
    return bool(news)


def _decide(shape: ShapeSearch) -> Decision:
    """Each upload is an occasion of its own, with the noise that this brings."""
    rounds = {
        trial.tile: {(f"{trial.tile} {at}", 0): each for at, each in enumerate(trial.times_ns)}
        for trial in shape.fastest
        if trial.times_ns[1:] or trial.tile == shape.row.current
    }
    return decide(shape, rounds)


def _assess(
    context: Context, tuning: Tuning, pair: Sequence[Variant], pruner: Sweeper | None, wait: bool
) -> None:
    if pruner:
        checks = check_variants(context, pair[:1], pruner.environment)
        tuning.assessment = Assessment(pruner.environment, pair[:1], checks)
        if checks[0].verdict is Verdict.FAIL:
            return
    checks = bench_remote(context, pair, wait)
    if checks[0].verdict is not Verdict.UNCHECKED:
        standings = standings_for(context, pair, tuning.environment.gpu)
        tuning.assessment = Assessment(tuning.environment, pair, checks, standings)
