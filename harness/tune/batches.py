"""Trying tiles in batches: one file holds a tile for each shape, and one process many files."""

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
from harness.tune.trials import Search, Trial, TrialStatus

# A tile, with the position of its shape.
Entry: TypeAlias = tuple[int, Tile]
# The entries that share one candidate file: at most one for each shape.
Batch: TypeAlias = tuple[Entry, ...]

SAMPLES = 10
# A call that takes this many times the usual compilation counts as hung.
HANG_FACTOR = 4
SHORTEST_TIMEOUT_S = 8
# The limit before any tile of the shape has been compiled.
FIRST_TIMEOUT_S = 20
FIRST_TIMEOUT_SHARE = 1 / 8
# The time to emulate a tile grows with its instructions, so tiles differ far more there.
EMULATOR_SLACK = 4

_STATUS_OF_FINDING = {
    Kind.EXCEPTION: TrialStatus.RAISES,
    Kind.OTHER_GPU: TrialStatus.RAISES,
    Kind.TIMEOUT: TrialStatus.HANGS,
    Kind.CRASH: TrialStatus.CRASHES,
}


def pack(tiles: Sequence[Sequence[Tile]]) -> list[Batch]:
    """Turn a list of tiles for each shape into batches: all the first tiles, all the second..."""
    return [
        tuple((at, tile) for at, tile in enumerate(column) if tile is not None)
        for column in itertools.zip_longest(*tiles)
    ]


@dataclass(frozen=True)
class TileTester:
    context: Context
    search: Search
    place: Place
    budget: Budget

    def screen(self, batches: Sequence[Batch], stop_at: float) -> None:
        """Compile and check the batches in parallel, and record each trial, until `stop_at`."""
        # Each batch starts on a different shape, so that time does not always run out on the same
        # one.
        rotated = [b[at % len(b) :] + b[: at % len(b)] for at, b in enumerate(batches)]
        self.show("compiling")
        for (at, tile), result in self._run(rotated, self.place.workers, 0, stop_at):
            status, reason = _status_of(result)
            trial = Trial(at, tile, status, reason, result.spent_s, result.counts)
            self.search.record([replace(trial, code_hash=self.place.code_hash)])
            self.show("compiling")

    def time(self, batches: Sequence[Batch], stop_at: float) -> Iterator[tuple[Entry, float]]:
        """Time in order, in one process that has the GPU to itself, and record each result."""
        for (at, tile), result in self._run(batches, 1, SAMPLES, stop_at):
            trial = self.search.shapes[at].trials[tile]
            if result.time_ns is None:
                status, reason = _status_of(result)
                self.search.record([replace(trial, status=status, reason=reason)])
            else:
                self.search.record([replace(trial, times_ns=(*trial.times_ns, result.time_ns))])
                yield (at, tile), result.time_ns

    def show(self, activity: str) -> None:
        shapes, budget = self.search.shapes, self.budget
        tried, sound = len(self.search.trials), sum(len(shape.sound) for shape in shapes)
        text = f"{activity}; tiles: {tried} tried, {sound} sound"
        if all(times := [shape.times_ns.values() for shape in shapes]):
            best_ns = statistics.geometric_mean(map(min, times))
            text += f", best {best_ns / 1e3:.2f} us"
        self.context.progress.step(f"{budget.spent_s:.0f} of {budget.total_s:.0f} s: {text}")

    def _run(
        self, batches: Sequence[Batch], workers: int, samples: int, stop_at: float
    ) -> Iterator[tuple[Entry, TileResult]]:
        """Try each batch, and yield each tile with its result.

        If a worker dies, the tiles that it had not reached go to a new one.
        """
        while batches:
            shares = [batches[at::workers] for at in range(min(workers, len(batches)))]
            candidates = [list(map(self.candidate, share)) for share in shares]
            limits = TileLimits(samples, self._timeout_s(), stop_at)
            batches = []
            for at, results in self.place.try_tiles(self.search.variant, candidates, limits):
                for batch in shares[at]:
                    done, results = results[: len(batch)], results[len(batch) :]
                    if len(batch) > 1 and any(result.at_import for result in done):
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

    def _timeout_s(self) -> float:
        """How long an import or a call may take: a multiple of the slowest shape's median time."""
        spent = [[trial.spent_s for trial in shape.sound] for shape in self.search.shapes]
        usual_s = max((statistics.median_high(each) for each in spent if each), default=0)
        first_s = max(FIRST_TIMEOUT_S, self.budget.total_s * FIRST_TIMEOUT_SHARE)
        timeout_s = max(SHORTEST_TIMEOUT_S if all(spent) else first_s, HANG_FACTOR * usual_s)
        return timeout_s * (1 if self.place.measures_time else EMULATOR_SLACK)


def _status_of(result: TileResult) -> tuple[TrialStatus, str]:
    if finding := result.finding:
        other = TrialStatus.WRONG if finding.severity is Severity.ERROR else TrialStatus.UNCHECKED
        return _STATUS_OF_FINDING.get(finding.kind, other), finding.message
    if result.spills:
        return TrialStatus.SPILLS, f"spills {result.spills} registers"
    return TrialStatus.SOUND, ""
