"""A file's estimated score, corrected by the times measured for it and for its relatives."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.core.estimates import CallEstimate, Estimate
from harness.core.problem import Ranking

# For code that has been measured: a second run differs by up to 3%, and another mode by as much.
MEASURED_ERROR = 0.05


@dataclass(frozen=True)
class Modelled:
    """One source: the model's estimates and any measured times, by the label of each timed case."""

    variant: str
    source_hash: str
    cases: Mapping[str, CallEstimate]
    measured_score_ns: float | None = None
    # Empty if only the score was given.
    measured_ns: Mapping[str, float] = field(default_factory=dict)

    def score_ns(self, ranking: Ranking) -> float:
        return ranking.score([each.time_ns for each in self.cases.values()])


@dataclass(frozen=True)
class FileEstimate:
    score: Estimate
    cases: Mapping[str, Estimate]
    # The score by the model alone, and as measured for these very bytes.
    model_ns: float
    measured_ns: float | None
    # The variants whose measured times corrected it.
    corrected_by: tuple[str, ...]


class Corrector:
    """Scales each case by measured over estimated time, as found for the nearest code.

    That is the file itself, or else any file that runs the same kernels, or else its relatives.
    """

    def __init__(
        self, measured: Iterable[Modelled], ranking: Ranking, kin_of: Callable[[str], str]
    ) -> None:
        """`kin_of` gives one word for the names of all the variants that are related."""
        self._ranking, self._kin_of = ranking, kin_of
        self._by_source: dict[str, Modelled] = {}
        self._by_kin: dict[str, list[Modelled]] = defaultdict(list)
        self._by_kernels: dict[tuple[str, str], list[Modelled]] = defaultdict(list)
        for file in measured:
            self._by_source[file.source_hash] = file
            self._by_kin[kin_of(file.variant)].append(file)
            for name, case in file.cases.items():
                # With doubts, the emulator may not have seen all that sets two calls apart.
                if name in file.measured_ns and not case.doubts:
                    self._by_kernels[name, case.signature].append(file)

    def correct(self, file: Modelled) -> FileEstimate:
        itself = self._by_source.get(file.source_hash)
        cases: dict[str, Estimate] = {}
        teachers: set[str] = set()
        for name, own in file.cases.items():
            same = [itself] if itself else self._by_kernels[name, own.signature]
            nearest = same or self._by_kin[self._kin_of(file.variant)]
            cases[name] = self._scaled(own, name, nearest)
            if same and name in same[0].measured_ns:
                cases[name] = replace(cases[name], error=MEASURED_ERROR, doubts=())
            teachers.update(other.variant for other in nearest)
        score = estimated_score(list(cases.values()), self._ranking)
        model_ns = file.score_ns(self._ranking)
        measured_ns = itself.measured_score_ns if itself else None
        return FileEstimate(score, cases, model_ns, measured_ns, tuple(sorted(teachers)))

    def _scaled(self, own: Estimate, name: str, others: Sequence[Modelled]) -> Estimate:
        if not others:
            return Estimate(own.time_ns, own.error, own.doubts, own.floor_ns)
        ratios = [self._ratio(other, name) for other in others]
        # A time measured below the floor shows that the floor is lower on the user's machine.
        seen_ns = (ratio * o.cases[name].time_ns for ratio, o in zip(ratios, others, strict=True))
        floor_ns = min(own.floor_ns, *seen_ns)
        time_ns = max(own.time_ns * statistics.geometric_mean(ratios), floor_ns)
        return Estimate(time_ns, own.error, own.doubts, floor_ns)

    def _ratio(self, other: Modelled, name: str) -> float:
        if name in other.measured_ns:
            return other.measured_ns[name] / other.cases[name].time_ns
        assert other.measured_score_ns
        return other.measured_score_ns / other.score_ns(self._ranking)


def fastest_first(estimates: Mapping[str, FileEstimate]) -> list[str]:
    return sorted(estimates, key=lambda name: (estimates[name].score.time_ns, name))


def too_close_to_estimate(estimates: Mapping[str, FileEstimate]) -> list[str]:
    """The variant with the lowest estimate and those too close to it; empty if it stands alone."""
    names = fastest_first(estimates)
    close = [name for name in names if estimates[name].score.is_close_to(estimates[names[0]].score)]
    return close if len(close) > 1 else []


def estimated_score(cases: Sequence[Estimate], ranking: Ranking) -> Estimate:
    """The cases' errors are taken to fall the same way, as they come from one model."""
    time_ns = ranking.score([each.time_ns for each in cases])
    high_ns = ranking.score([each.range_ns[1] for each in cases])
    doubts = dict.fromkeys(doubt for each in cases for doubt in each.doubts)
    floor_ns = ranking.score([each.range_ns[0] for each in cases])
    return Estimate(time_ns, high_ns / time_ns - 1, tuple(doubts), floor_ns)
