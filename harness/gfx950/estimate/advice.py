"""What would shorten a launch, by where its estimated time goes."""

import math

from harness.core.chips import MI355X
from harness.gfx950.estimate.constants import WEIGHTS
from harness.gfx950.estimate.model import LaunchCost

# A smaller part of a launch's time is not worth a remark.
_LEAST_NS = 300
_SCATTERED = 2


def advise(cost: LaunchCost) -> tuple[str, ...]:
    """The remarks, with the one that bears on the most time first."""
    launch, terms, parts = cost.launch, cost.terms, cost.parts
    groups, units = math.prod(launch.grid), MI355X.compute_units
    waves = groups * launch.waves_per_group
    remarks = [
        (parts.idle_ns, _idle(groups, units)),
        (
            terms.issue * WEIGHTS.issue * cost.evenness,
            f"each wave issues {launch.wave_instructions / waves:,.0f} instructions: "
            "give it less to do",
        ),
        (
            terms.latency * WEIGHTS.latency,
            "waves wait for loads to come back: start more of them before the first wait",
        ),
        (
            terms.lds * WEIGHTS.lds * cost.evenness,
            "waves wait for LDS: pass less through it, and avoid bank conflicts",
        ),
        (terms.transfer * WEIGHTS.transfer * cost.evenness, _transfer(cost.scatter)),
        (
            terms.write_back * WEIGHTS.write_back,
            "what it writes must reach memory: write less, as with fewer slices of K",
        ),
        (
            0 if launch.spills else terms.scratch * WEIGHTS.scratch,
            "a lane's arrays lie in scratch memory: index them only by constants",
        ),
    ]
    advice = [remark for time_ns, remark in sorted(remarks, reverse=True) if time_ns >= _LEAST_NS]
    if launch.spills:
        advice.insert(0, f"{launch.spills} registers are spilled: hold less at once")
    return tuple(advice)


def _idle(groups: int, units: int) -> str:
    if groups == 1:
        return f"1 workgroup leaves {units - 1} of {units} compute units idle"
    if groups < units:
        return f"{groups} workgroups leave {units - groups} of {units} compute units idle"
    return f"{groups} workgroups fall unevenly on {units} compute units, so some end early"


def _transfer(scatter: float) -> str:
    if scatter >= _SCATTERED:
        return f"narrow or scattered loads hold L1 {scatter:.0f} times as long: coalesce them"
    return "each compute unit moves many bytes: reuse more of what a workgroup loads"
