"""Running trials: packing them into candidate files, and those into as few processes as will do."""

import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from harness.core.findings import Kind, Severity
from harness.core.jobs import Candidate, TileResult
from harness.core.tiles import Tile
from harness.places.context import Context
from harness.places.place import Place, TileLimits
from harness.tune.budget import Budget
from harness.tune.trials import Fate, Search, Trial

# A tile, with the position of its shape.
Entry: TypeAlias = tuple[int, Tile]
# The entries that share one candidate file: at most one for each shape.
Batch: TypeAlias = tuple[Entry, ...]

SAMPLES = 10
# A call that takes this many times the usual compilation counts as hung.
PATIENCE = 4
SHORTEST_PATIENCE_S = 8
# Until it is known what is usual.
FIRST_PATIENCE_S = 20
FIRST_PATIENCE_SHARE = 1 / 8
# The time to emulate a tile grows with its instructions, so tiles differ far more there.
EMULATOR_SLACK = 4

_FATES = {
    Kind.EXCEPTION: Fate.RAISES,
    Kind.OTHER_GPU: Fate.RAISES,
    Kind.TIMEOUT: Fate.HANGS,
    Kind.CRASH: Fate.CRASHES,
}


def pack(tiles: Sequence[Sequence[Tile]]) -> list[Batch]:
    """From a list of tiles for each shape: the first of each together, then the second."""
    return [
        tuple((at, tile) for at, tile in enumerate(column) if tile is not None)
        for column in itertools.zip_longest(*tiles)
    ]


@dataclass(frozen=True)
class Sweeper:
    context: Context
    search: Search
    place: Place
    budget: Budget

    def screen(self, batches: Sequence[Batch], stop_at: float) -> None:
        """Compile and check side by side, and record each trial. Later ones may be left untried."""
        # Workers start on different shapes, so that none is always the one that time runs out on.
        turned = [b[at % len(b) :] + b[: at % len(b)] for at, b in enumerate(batches)]
        self.show("compiling")
        for (at, tile), result in self._run(turned, self.place.workers, 0, stop_at):
            fate, reason = _fate(result)
            trial = Trial(at, tile, fate, reason, result.spent_s, result.counts)
            self.search.record([replace(trial, method=self.place.method)])
            self.show("compiling")

    def time(self, batches: Sequence[Batch], stop_at: float) -> Iterator[tuple[Entry, float]]:
        """Time in order, in one process that has the GPU to itself, and record each result."""
        for (at, tile), result in self._run(batches, 1, SAMPLES, stop_at):
            trial = self.search.shapes[at].trials[tile]
            if result.time_ns is None:
                fate, reason = _fate(result)
                self.search.record([replace(trial, fate=fate, reason=reason)])
            else:
                self.search.record([replace(trial, times_ns=(*trial.times_ns, result.time_ns))])
                yield (at, tile), result.time_ns

    def show(self, doing: str) -> None:
        shapes, budget = self.search.shapes, self.budget
        tried, sound = len(self.search.trials), sum(len(shape.sound) for shape in shapes)
        text = f"{doing}; {tried} tiles tried, {sound} sound"
        if all(times := [shape.times_ns.values() for shape in shapes]):
            best_ns = statistics.geometric_mean(map(min, times))
            text += f", best {best_ns / 1e3:.2f} us"
        self.context.progress.step(f"{budget.spent_s:.0f} of {budget.total_s:.0f} s: {text}")

    def _run(
        self, batches: Sequence[Batch], workers: int, samples: int, stop_at: float
    ) -> Iterator[tuple[Entry, TileResult]]:
        """Each entry's result. What a lost process had not reached goes to a new one."""
        while batches:
            shares = [batches[at::workers] for at in range(min(workers, len(batches)))]
            candidates = [list(map(self.candidate, share)) for share in shares]
            limits = TileLimits(samples, self._patience_s(), stop_at)
            batches = []
            for at, results in self.place.try_tiles(self.search.variant, candidates, limits):
                for batch in shares[at]:
                    done, results = results[: len(batch)], results[len(batch) :]
                    if batch[1:] and any(result.at_import for result in done):
                        batches += [(entry,) for entry in batch]  # to see which row is at fault
                        continue
                    yield from zip(batch, done, strict=False)
                    if unreached := batch[len(done) :]:
                        batches.append(unreached)
            if self.budget.now() >= stop_at:
                return

    def candidate(self, batch: Batch) -> Candidate:
        specs = tuple(self.search.shapes[at].spec for at, _ in batch)
        return Candidate(self.search.source_with(batch).decode(), specs)

    def _patience_s(self) -> float:
        """For each import or call. It follows the slowest shape, and ignores one-off delays."""
        spent = [[trial.spent_s for trial in shape.sound] for shape in self.search.shapes]
        usual_s = max((statistics.median_high(each) for each in spent if each), default=0)
        first_s = max(FIRST_PATIENCE_S, self.budget.total_s * FIRST_PATIENCE_SHARE)
        patience_s = max(SHORTEST_PATIENCE_S if all(spent) else first_s, PATIENCE * usual_s)
        return patience_s * (1 if self.place.measures_time else EMULATOR_SLACK)


def _fate(result: TileResult) -> tuple[Fate, str]:
    if finding := result.finding:
        other = Fate.WRONG if finding.severity is Severity.ERROR else Fate.UNCHECKED
        return _FATES.get(finding.kind, other), finding.message
    if result.spills:
        return Fate.SPILLS, f"spills {result.spills} registers"
    return Fate.SOUND, ""
