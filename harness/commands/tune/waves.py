"""The search on this machine or a cluster: waves of proposing, compiling and timing."""

from harness.commands.tune.study import propose
from harness.commands.tune.sweeps import Sweeper, pack
from harness.commands.tune.trials import Fate, ShapeSearch
from harness.core.results import Where
from harness.core.tiles import Tile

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


def search_in_waves(sweeper: Sweeper, stop_at: float) -> None:
    """Go on until `stop_at` or the end of the search space. There is always a first wave."""
    shapes, now = sweeper.search.shapes, sweeper.budget.now
    on_gpu = sweeper.environment.on is Where.GPU
    wave_s = min(max((stop_at - now()) / WAVES, SHORTEST_WAVE_S), LONGEST_WAVE_S)
    while True:
        tiles = [propose(s, _costs(s, on_gpu), _wanted(s, sweeper.workers)) for s in shapes]
        batches = pack(tiles)
        share = COMPILING_SHARE if on_gpu else 1
        sweeper.screen(batches, now() + min(wave_s, share * (stop_at - now())))
        if on_gpu:
            _time_newcomers(sweeper, stop_at)
        if not batches or stop_at - now() < TOO_SHORT_S:
            return


def _wanted(shape: ShapeSearch, workers: int) -> int:
    compiled = sum(trial.fate is not Fate.RAISES for trial in shape.trials.values())
    surplus = min((len(shape.trials) + 3) / (compiled + 1), MOST_SURPLUS)
    return max(FEWEST_TILES, round(COMPILED_PER_WORKER * workers * surplus))


def _costs(shape: ShapeSearch, on_gpu: bool) -> dict[Tile, float]:
    if on_gpu:
        return shape.times_ns
    return {t.tile: 1 + t.counts.wave_instructions for t in shape.sound if t.counts}


def _time_newcomers(sweeper: Sweeper, stop_at: float) -> None:
    tiles = [[t.tile for t in shape.sound if not t.times_ns] for shape in sweeper.search.shapes]
    sweeper.show("timing")
    # The first times are worth running late for: without them there would be no finals.
    late_s = 0 if all(shape.fastest for shape in sweeper.search.shapes) else TOO_SHORT_S
    for _ in sweeper.time(pack(tiles), stop_at + late_s):
        pass
