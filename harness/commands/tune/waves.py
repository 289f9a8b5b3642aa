"""The search on this machine or a cluster: waves of proposing, compiling and timing."""

from harness.commands.tune.study import propose
from harness.commands.tune.sweeps import Sweeper, pack
from harness.commands.tune.trials import ShapeSearch
from harness.core.results import Where
from harness.core.tiles import Tile

# Each wave learns from the last, but pays for starting its processes.
WAVES = 10
SHORTEST_WAVE_S, LONGEST_WAVE_S = 10, 60
# Of the time that is left for the last wave, compiling gets this much and timing the rest.
COMPILING_SHARE = 0.55
TOO_SHORT_S = 5
# More tiles are proposed than a wave can compile, because impossible ones take no time.
TILES_PER_WORKER = 4
FEWEST_TILES = 16


def search_in_waves(sweeper: Sweeper, stop_at: float) -> None:
    """Go on until `stop_at` or the end of the search space. There is always a first wave."""
    shapes, now = sweeper.search.shapes, sweeper.budget.now
    on_gpu = sweeper.environment.on is Where.GPU
    wave_s = min(max((stop_at - now()) / WAVES, SHORTEST_WAVE_S), LONGEST_WAVE_S)
    count = max(FEWEST_TILES, TILES_PER_WORKER * sweeper.workers)
    while True:
        batches = pack([propose(shape, _costs(shape, on_gpu), count) for shape in shapes])
        share = COMPILING_SHARE if on_gpu else 1
        sweeper.screen(batches, now() + min(wave_s, share * (stop_at - now())))
        if on_gpu:
            _time_newcomers(sweeper, stop_at)
        if not batches or stop_at - now() < TOO_SHORT_S:
            return


def _costs(shape: ShapeSearch, on_gpu: bool) -> dict[Tile, float]:
    if on_gpu:
        return {trial.tile: trial.time_ns for trial in shape.sound if trial.time_ns}
    return {t.tile: 1 + t.counts.wave_instructions for t in shape.sound if t.counts}


def _time_newcomers(sweeper: Sweeper, stop_at: float) -> None:
    tiles = [[t.tile for t in shape.sound if not t.times_ns] for shape in sweeper.search.shapes]
    sweeper.show("timing")
    # The first times are worth running late for: without them there would be no finals.
    late_s = 0 if all(shape.fastest for shape in sweeper.search.shapes) else TOO_SHORT_S
    for _ in sweeper.time(pack(tiles), stop_at + late_s):
        pass
