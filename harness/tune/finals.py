"""Deciding between each shape's best tiles and the file's own."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.core.statistics import Gap, Rounds, Speed, gap
from harness.core.tiles import Tile
from harness.tune.sweeps import Sweeper, pack
from harness.tune.trials import Fate, ShapeSearch

FINALISTS = 5
ROUNDS = 8
# A first time is too noisy to rank close tiles, but not so noisy as to hide this much.
IN_REACH = 1.08
# A time that is surely below this share of the file's own needs no second proof.
CLEAR_WIN = 0.98
DUELS_S = 6


@dataclass(frozen=True)
class Decision:
    """The tile for the next version, which is the file's own unless another beat it."""

    tile: Tile
    # None where the file's own tile could not be timed.
    before_ns: float | None = None
    after_ns: float | None = None
    # The best other tile against the file's own.
    gap: Gap | None = None


def hold_finals(sweeper: Sweeper, stop_at: float) -> list[Decision]:
    """Time the finalists afresh: those that lead after one look lead partly by luck.

    So does the best of several finalists, so a narrow win has to be repeated one against one.
    """
    shapes = sweeper.search.shapes
    decisions = _contest(sweeper, [finalists(shape) for shape in shapes], stop_at)
    duels = [
        [shape.row.current, won.tile] if _is_narrow_win(won) else []
        for shape, won in zip(shapes, decisions, strict=True)
    ]
    repeats = _contest(sweeper, duels, sweeper.budget.now() + DUELS_S)
    return [new if new.gap else old for old, new in zip(decisions, repeats, strict=True)]


def finalists(shape: ShapeSearch) -> list[Tile]:
    """The file's own tile if it runs, then the fastest others."""
    fastest = list(shape.times_ns.items())[:FINALISTS]
    close = [tile for tile, time_ns in fastest if time_ns <= IN_REACH * fastest[0][1]]
    own = [shape.row.current] if own_tile_runs(shape) else []
    return list(dict.fromkeys(own + close))


def own_tile_runs(shape: ShapeSearch) -> bool:
    """It is the one to beat even if it spills."""
    own = shape.trials.get(shape.row.current)
    return own is not None and own.fate in (Fate.SOUND, Fate.SPILLS)


def decide(shape: ShapeSearch, rounds: Mapping[Tile, Rounds]) -> Decision:
    own = shape.row.current
    means = {tile: statistics.geometric_mean(each.values()) for tile, each in rounds.items()}
    rivals = [tile for tile in means if tile != own and shape.trials[tile].fate is Fate.SOUND]
    best = min(rivals, key=means.__getitem__, default=None)
    if best is not None and own in shape.trials and not own_tile_runs(shape):
        return Decision(best, None, means[best])
    if best is None or own not in means:
        return Decision(own, means.get(own), means.get(own))
    ahead = gap(rounds[best], rounds[own])
    chosen = best if ahead.call is Speed.FASTER else own
    return Decision(chosen, means[own], means[chosen], ahead)


def _contest(sweeper: Sweeper, tiles: Sequence[Sequence[Tile]], stop_at: float) -> list[Decision]:
    shapes, batches = sweeper.search.shapes, pack(tiles)
    # Forwards, then backwards, so that a steady drift favours no one.
    schedule = [*batches, *reversed(batches)] * (ROUNDS // 2)
    rounds: list[dict[Tile, dict[tuple[str, int], float]]] = [defaultdict(dict) for _ in shapes]
    sweeper.show("timing the finalists")
    for (at, tile), time_ns in sweeper.time(schedule, stop_at):
        rounds[at][tile]["finals", len(rounds[at][tile])] = time_ns
    return [decide(shape, each) for shape, each in zip(shapes, rounds, strict=True)]


def _is_narrow_win(decision: Decision) -> bool:
    ahead = decision.gap
    return ahead is not None and ahead.call is Speed.FASTER and ahead.ratio.high > CLEAR_WIN
