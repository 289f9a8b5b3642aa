"""The search where runs cost nothing but time: waves of proposing, compiling and timing."""

from harness.core.tiles import Tile
from harness.tune.finals import Decision, hold_finals
from harness.tune.study import propose
from harness.tune.sweeps import Sweeper, pack
from harness.tune.trials import Fate, ShapeSearch

# Each wave learns from the last, but pays for starting its processes.
WAVES = 10
SHORTEST_WAVE_S, LONGEST_WAVE_S = 10, 60
# Of the time that is left for the last wave, compiling gets this much and timing the rest.
COMPILING_SHARE = 0.55
TOO_SHORT_S = 5
# For each shape in a wave: about twice what there is time to compile, if that takes seconds.
COMPILED_PER_WORKER = 2
# Impossible tiles take no time, so more are proposed where they abound, up to this many times.
MOST_SURPLUS = 6
FEWEST_TILES = 16
# What follows a timed search: the finals, the check and the comparison with the parent.
CLOSING_S = 50
LEAST_CLOSING_SHARE = 0.05
# Of that time, what a slow last wave may take, and what the finals may take of the rest.
OVERRUN_SHARE = 0.2
FINALS_SHARE = 0.25
SHORTEST_PASS_S = 20


def search_untimed(sweeper: Sweeper, search_s: float) -> None:
    _search_in_waves(sweeper, sweeper.budget.now() + search_s)


def search_timed(sweeper: Sweeper) -> list[Decision]:
    budget, search = sweeper.budget, sweeper.search
    while True:
        closing_s = min(max(CLOSING_S, LEAST_CLOSING_SHARE * budget.total_s), budget.left_s / 2)
        with budget.reserving((1 - OVERRUN_SHARE) * closing_s):
            _search_in_waves(sweeper, budget.ends_at - closing_s)
        decisions = hold_finals(sweeper, budget.now() + FINALS_SHARE * budget.left_s)
        pairs = zip(search.shapes, decisions, strict=True)
        changed = any(decision.tile != shape.row.current for shape, decision in pairs)
        # With no version to check and compare, the time kept for that goes to the search.
        if changed or search.is_exhausted or budget.left_s < SHORTEST_PASS_S:
            return decisions


def _search_in_waves(sweeper: Sweeper, stop_at: float) -> None:
    """Go on until `stop_at` or the end of the search space. There is always a first wave."""
    shapes, now = sweeper.search.shapes, sweeper.budget.now
    timed = sweeper.place.measures_time
    wave_s = min(max((stop_at - now()) / WAVES, SHORTEST_WAVE_S), LONGEST_WAVE_S)
    while True:
        tiles = [propose(s, _costs(s, timed), _wanted(s, sweeper.place.workers)) for s in shapes]
        batches = pack(tiles)
        share = COMPILING_SHARE if timed else 1
        sweeper.screen(batches, now() + min(wave_s, share * (stop_at - now())))
        if timed:
            _time_newcomers(sweeper, stop_at)
        if not batches or stop_at - now() < TOO_SHORT_S:
            return


def _wanted(shape: ShapeSearch, workers: int) -> int:
    compiled = sum(trial.fate is not Fate.RAISES for trial in shape.trials.values())
    surplus = min((len(shape.trials) + 3) / (compiled + 1), MOST_SURPLUS)
    return max(FEWEST_TILES, round(COMPILED_PER_WORKER * workers * surplus))


def _costs(shape: ShapeSearch, timed: bool) -> dict[Tile, float]:
    return shape.times_ns if timed else shape.estimates_ns


def _time_newcomers(sweeper: Sweeper, stop_at: float) -> None:
    tiles = [[t.tile for t in shape.sound if not t.times_ns] for shape in sweeper.search.shapes]
    sweeper.show("timing")
    # The first times are worth running late for: without them there would be no finals.
    late_s = 0 if all(shape.fastest for shape in sweeper.search.shapes) else TOO_SHORT_S
    for _ in sweeper.time(pack(tiles), stop_at + late_s):
        pass
