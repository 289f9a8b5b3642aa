"""The search where runs are rationed: each one times one tile for every shape."""

import math
from dataclasses import replace

from harness.core.errors import Exit, HarnessError
from harness.core.findings import Severity
from harness.core.progress import Silent
from harness.core.statistics import OCCASION_NOISE
from harness.core.tiles import Tile
from harness.places.place import Place, TileLimits
from harness.tune.budget import RATIONED_SEARCH_S, WAIT_AND_RUN_S
from harness.tune.finals import Decision, decide
from harness.tune.study import propose
from harness.tune.sweeps import SAMPLES, Sweeper, pack
from harness.tune.trials import Fate, Search, ShapeSearch, Trial, open_search

# Boards allow about six runs an hour, and the last is for the new version.
SEARCH_RUNS = 5
# Of the budget, for checking the new version and timing it.
CLOSING_SHARE = 0.2
# The screener tries this many tiles of a shape at a time, and the leanest sound one gets a run.
SHORTLIST = 4
# The screener's gaps are not a tile's fault, so the place itself gets to judge those.
_WORTH_SENDING = (Fate.SOUND, Fate.UNCHECKED)


def search_rationed(
    sweeper: Sweeper, screener: Place, wait: bool
) -> tuple[list[Decision], str | None]:
    """Each shape's decision, and why the search ended if that was not by plan."""
    context, search, budget = sweeper.context, sweeper.search, sweeper.budget
    pruner = None
    if obstacle := screener.tile_obstacle(search.variant):
        context.progress.note(f"Tiles go to the board unpruned: {obstacle.message}.")
    else:
        screened = open_search(replace(context, progress=Silent()), search.variant, screener)
        pruner = Sweeper(context, screened, screener, budget)
    # The new version needs a run too. Either there is time to wait for one, or one is kept.
    reserve_s, most_runs = CLOSING_SHARE * budget.total_s, float(SEARCH_RUNS)
    if wait and budget.total_s >= RATIONED_SEARCH_S + WAIT_AND_RUN_S:
        reserve_s, most_runs = WAIT_AND_RUN_S, math.inf
    interruption = None
    with budget.reserving(reserve_s):
        interruption = _search(sweeper, pruner, most_runs)
    return [_decide(shape) for shape in search.shapes], interruption


def _search(sweeper: Sweeper, pruner: Sweeper | None, most_runs: float) -> str | None:
    search, runs = sweeper.search, 0
    while runs < most_runs:
        tiles = {at: tile for at, s in enumerate(search.shapes) if (tile := _to_repeat(s))}
        tiles |= _newcomers(search, pruner, set(range(len(search.shapes))) - tiles.keys())
        if not tiles:
            break
        try:
            if not _time(sweeper, tiles):
                break
        except HarnessError as problem:
            if problem.status is not Exit.NO_VERDICT:
                raise
            return str(problem).rstrip(".")
        runs += 1
        sweeper.context.progress.note(f"Upload {runs} is back, with {len(tiles)} tiles.")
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
    """An untried tile that the screener has nothing against, for each of these shapes."""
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


def _time(sweeper: Sweeper, tiles: dict[int, Tile]) -> bool:
    """Spend one run, and record its answer. False if there was nothing to be learnt from it."""
    search, place = sweeper.search, sweeper.place
    trials = [
        search.shapes[at].trials.get(tile, Trial(at, tile, Fate.SOUND, method=place.method))
        for at, tile in tiles.items()
    ]
    # Written down first, so that a resumed search asks for these bytes and gets this run's answer.
    search.record(trials)
    candidate = sweeper.candidate(tuple(tiles.items()))
    # The harness sends no bytes twice, so a number lets the same tiles be timed again.
    if candidate.source.encode() != search.variant.source:
        number = sum(len(t.times_ns) + (t.fate is not Fate.SOUND) for t in search.trials)
        candidate = replace(candidate, source=f"{candidate.source}\n# trial {number}\n")
    limits = TileLimits(SAMPLES, sweeper.budget.left_s, sweeper.budget.ends_at)
    [(_, results)] = place.try_tiles(search.variant, [[candidate]], limits)
    news = []
    for trial, result in zip(trials, results, strict=False):
        if result.finding and result.finding.severity is Severity.ERROR:
            news.append(replace(trial, fate=Fate.WRONG, reason=result.finding.message))
        elif result.time_ns:
            news.append(replace(trial, times_ns=(*trial.times_ns, result.time_ns)))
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
