"""Refit and score the MI355X model: `python -m benchmarks.estimate_fit TABLE FOLDER KEPT`.

TABLE has logged times of the files under FOLDER, which are run as they are: read them first.
KEPT is a folder for what the emulator saw. Set HARNESS_AITER_SOURCE for files that call aiter.
"""

import argparse
import os
import re
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from benchmarks.estimate_calls import LoggedCall, logged_calls
from harness.gfx950.arrays import Array
from harness.gfx950.estimate.constants import RANKED_OVER_BENCHMARK, WEIGHTS, Terms
from harness.gfx950.estimate.model import above_empty_kernel, signature, terms_of
from harness.gfx950.launch import Launch

# A weight stays near these unless the times say otherwise: the replay taken at its word.
PRIOR = Terms(1500, 2500, 4000, 1, 1, 1, 1, 1, 1, 1)
PRIOR_STRENGTH = 0.2
# The logs hold slips, so an error above this share counts linearly and not squared.
OUTLIER = 0.06
APART = 1.1


@dataclass(frozen=True)
class Points:
    """One for each distinct call, at the median of its logged times, as ranked mode would read."""

    time_ns: Array
    shape: Array
    terms: Array
    instructions: Array
    sequence: Array
    family: Array
    author: Array


# From the points, and the mask of those that may be learnt from, to a time for every point.
Predictor = Callable[[Points, Array], Array]


def main(table: Path, folder: Path, kept: Path) -> None:
    source = os.environ.get("HARNESS_AITER_SOURCE")
    aiter = Path(source).resolve() if source else None
    calls = list(logged_calls(table, folder.resolve(), kept.resolve(), aiter))
    if not calls:
        raise SystemExit(f"no file of {table} could be run")
    points = points_of(calls)
    everything = np.ones(len(points.time_ns), bool)
    print(
        f"{len(calls)} times of {len({call.file for call in calls})} files: "
        f"{len(everything)} distinct calls, {len(set(points.sequence))} kernel sequences"
    )
    print(f"\n{'':52}calls  median    90th  pairs right")
    show("The weights as shipped", points, predict(points.terms, np.array(WEIGHTS)), everything)
    groupings = {"sequence": points.sequence, "family": points.family, "author": points.author}
    for left_out, groups in groupings.items():
        if len(set(groups)) == 1:
            continue
        print(f"Leaving out one {left_out} at a time")
        estimates = held_out(model, points, groups)
        show("  the model", points, estimates, everything)
        parts = points.author if left_out == "author" else points.family
        for part in sorted(set(parts)):
            show(f"    {part}", points, estimates, parts == part)
        show("  each shape's median", points, held_out(median, points, groups), everything, False)
        show("  wave instructions", points, held_out(instructions, points, groups), everything)
    weights = fit(points.terms, points.time_ns)
    print(f"\nFitted to all: {Terms(*(float(f'{weight:.3g}') for weight in weights))}")


def points_of(calls: Iterable[LoggedCall]) -> Points:
    alike: dict[tuple[str, str], list[LoggedCall]] = {}
    for call in calls:
        alike.setdefault((call.shape, signature(call.launches, call.operator_bytes)), []).append(
            call
        )
    rows = []
    for same in alike.values():
        launches, operator_bytes = same[0].launches, same[0].operator_bytes
        rows.append(
            (
                statistics.median(map(_as_ranked, same)),
                same[0].shape,
                terms_of(launches, operator_bytes),
                sum(launch.wave_instructions for launch in launches),
                " ".join(map(_name, launches)),
                _family(same[0]),
                same[0].author,
            )
        )
    return Points(*map(np.array, zip(*rows, strict=True)))


def predict(terms: Array, weights: Array) -> Array:
    return above_empty_kernel(terms @ weights)


def fit(terms: Array, time_ns: Array) -> Array:
    """Positive weights that make the relative errors small."""
    prior = np.log(PRIOR)

    def errors(logs: Array) -> Array:
        misses = np.log(predict(terms, np.exp(logs)) / time_ns)
        return np.concatenate([misses, PRIOR_STRENGTH * (logs - prior)])

    return np.asarray(np.exp(least_squares(errors, prior, loss="soft_l1", f_scale=OUTLIER).x))


def model(points: Points, known: Array) -> Array:
    return predict(points.terms, fit(points.terms[known], points.time_ns[known]))


def median(points: Points, known: Array) -> Array:
    same = (known & (points.shape == shape) for shape in points.shape)
    return np.array([np.median(points.time_ns[mask if mask.any() else known]) for mask in same])


def instructions(points: Points, known: Array) -> Array:
    """A power law of the count, which keeps its order."""
    logs = np.log(points.instructions + 1)
    line = np.polyfit(logs[known], np.log(points.time_ns[known]), 1)
    return np.asarray(np.exp(np.polyval(line, logs)))


def held_out(predictor: Predictor, points: Points, groups: Array) -> Array:
    estimates = np.zeros(len(groups))
    for group in set(groups):
        estimates[groups == group] = predictor(points, groups != group)[groups == group]
    return estimates


def show(name: str, points: Points, estimates: Array, chosen: Array, orders: bool = True) -> None:
    time_ns, shape, estimates = points.time_ns[chosen], points.shape[chosen], estimates[chosen]
    middle, high = np.percentile(abs(estimates / time_ns - 1), [50, 90])
    slower = (time_ns[:, None] > APART * time_ns) & (shape[:, None] == shape)
    right = (estimates[:, None] > estimates)[slower]
    pairs = f"{right.mean():.1%} of {len(right)}" if orders and len(right) else ""
    print(f"{name:52}{len(time_ns):5}{middle:8.1%}{high:8.1%}  {pairs}")


def _as_ranked(call: LoggedCall) -> float:
    return call.time_ns * (RANKED_OVER_BENCHMARK if call.mode == "benchmark" else 1)


def _name(launch: Launch) -> str:
    """Without the tile, which aiter spells in a kernel's name."""
    return re.sub(r"_[A-Z]{2}.*|_\d+x\d+E$", "", launch.kernel.removeprefix("_ZN"))


def _family(call: LoggedCall) -> str:
    """By the first kernel that uses the matrix unit, or else the first of all."""
    multiplying = [each for each in call.launches if "v_mfma" in "".join(each.recording.lines)]
    for launch in multiplying or call.launches:
        if "aiter" in launch.kernel:
            return "aiter's assembly"
        if "/aiter/" in launch.source_file:
            return f"aiter's Triton, {_name(launch).strip('_').split('_')[1]}"
        is_triton = f"def {_name(launch)}" in call.file.read_text(errors="replace")
        return "the authors' own Triton" if is_triton else "hand-written HIP"
    return "torch"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("table", "folder", "kept"):
        parser.add_argument(name, type=Path)
    main(**vars(parser.parse_args()))
