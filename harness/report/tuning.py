"""The terminal output and the JSON form of `tune`."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from harness.commands.tune import Tuning
from harness.core.findings import Verdict
from harness.core.problem import label
from harness.core.statistics import Gap, Speed
from harness.report.assessment import print_plan
from harness.report.documents import assessment_document, plan_document
from harness.report.terminal import duration, print_finding, print_table, quantity, say
from harness.report.wording import place_name
from harness.tune.finals import Decision
from harness.tune.trials import Fate, ShapeSearch, Trial

LISTED_TILES = 5


def print_tuning(tuning: Tuning) -> None:
    search = tuning.search
    say(f"On {place_name(tuning.place.environment)}, in {tuning.spent_s:.0f} s\n", "dim")
    _print_fates(tuning)
    say()
    if tuning.place.plan:
        print_plan(tuning.place.plan, tuning.place.environment)
        say("What follows that upload depends on its times.")
        return
    if not tuning.place.measures_time:
        _print_counts(tuning)
        say("\nCounts are not times, so there is no winner and no new version. For those, tune")
        say("on a machine with a GPU, or with `--on remote`, which reuses these verdicts.")
        return
    if tuning.decisions:
        rows = map(_decision_row, search.shapes, tuning.decisions)
        print_table(("shape", ">before", ">after", "best other tile", "changes"), rows)
        say()
    _print_conclusion(tuning)


def tuning_document(tuning: Tuning) -> dict[str, object]:
    search, child = tuning.search, tuning.child
    standing = tuning.standing(child)
    decisions: Sequence[Decision | None] = tuning.decisions or [None] * len(search.shapes)
    return {
        "winner": None,
        "results": [],
        **(assessment_document(tuning.assessment) if tuning.assessment else {}),
        **plan_document(tuning.place.plan),
        "on": tuning.place.environment.on,
        "gpu": tuning.place.environment.gpu,
        "parent": search.variant.name,
        "written": child and child.name,
        "path": child and child.path,
        "gain": _gap_document(standing.gap if standing else None),
        "interruption": tuning.interruption,
        "spent_s": tuning.spent_s,
        "shapes": list(map(_shape_document, search.shapes, decisions)),
    }


def _print_fates(tuning: Tuning) -> None:
    shapes = tuning.search.shapes
    seen = {trial.fate for trial in tuning.search.trials}
    fates = [fate for fate in Fate if fate in seen or fate is Fate.SOUND]
    rows = []
    for shape in shapes:
        tally = Counter(trial.fate for trial in shape.trials.values())
        tried = f"{len(shape.trials)} of {shape.row.size}"
        rows.append((label(shape.spec), tried, *(tally[fate] for fate in fates)))
    print_table(("shape", ">tried", *(f">{fate}" for fate in fates)), rows)
    for shape in shapes:
        if (own := shape.trials.get(shape.row.current)) and own.fate is not Fate.SOUND:
            say(f"The file's own tile for {label(shape.spec)}: {own.reason}", "yellow")


def _print_counts(tuning: Tuning) -> None:
    rows = []
    for shape in tuning.search.shapes:
        for place, trial in enumerate(shape.leanest):
            own = trial.tile == shape.row.current
            if trial.counts and (own or place < LISTED_TILES):
                counts, values = trial.counts, shape.row.values(trial.tile)
                tile = " ".join(f"{name}={value}" for name, value in values.items())
                rows.append(
                    (
                        "" if place else label(shape.spec),
                        quantity(counts.wave_instructions),
                        quantity(counts.bytes_read + counts.bytes_written, "B"),
                        counts.registers,
                        counts.launches,
                        f"{tile} (the file's own)" if own else tile,
                    )
                )
    print_table(("shape", ">wave instr.", ">moved", ">registers", ">launches", "tile"), rows)


def _decision_row(shape: ShapeSearch, decision: Decision) -> tuple[object, ...]:
    old, new = shape.row.values(shape.row.current), shape.row.values(decision.tile)
    changes = " ".join(f"{name}={new[name]}" for name in new if new[name] is not old[name])
    times = (duration(each) if each else "" for each in (decision.before_ns, decision.after_ns))
    gap = decision.gap
    against = f"{gap.ratio.value - 1:+.1%}, {gap.call}" if gap else ""
    return label(shape.spec), *times, against, changes or "none"


def _print_conclusion(tuning: Tuning) -> None:
    parent, child, result = tuning.search.variant, tuning.child, tuning.result
    if tuning.interruption:
        say(f"Stopped early: {tuning.interruption}.", "yellow")
    if not child:
        if tuning.was_decided:
            say(f"No tile beat those of {parent.name}, so no version was written.", "bold")
        else:
            say("No version was written. Run the command again to go on from here.", "bold")
        return
    path = os.path.relpath(child.path)
    for finding in result.findings if result else ():
        print_finding(path, finding)
    verdict = result.verdict if result else Verdict.UNCHECKED
    if verdict is Verdict.FAIL:
        say(f"Wrote {path}, but it fails its check. Do not upload it.", "bold red")
        return
    if verdict is Verdict.PASS:
        say(f"Wrote {path}, which passes its check.", "bold")
    else:
        say(f"Wrote {path}, which is not checked yet: run `harness check {child.name}`.", "bold")
    new, old = tuning.standing(child), tuning.standing(parent)
    if new and old and new.gap:
        scores = f"{duration(new.score_ns.value)} against {duration(old.score_ns.value)}"
        say(f"{scores} for {parent.name}: {_gain(new.gap)}.", "bold")
    elif tuning.assessment and tuning.assessment.results[-1].verdict is Verdict.FAIL:
        say(f"{parent.name} fails its own, so there is nothing to compare with.")
    else:
        command = f"harness bench {parent.name} {child.name} --on {tuning.place.environment.on}"
        say(f"The gain is not confirmed: run `{command}`.")


def _gain(gap: Gap) -> str:
    noise = "within the noise" if gap.call is Speed.TOO_CLOSE else f"{gap.call} beyond the noise"
    ratio = gap.ratio
    return f"{ratio.value - 1:+.1%} ({ratio.low - 1:+.1%} to {ratio.high - 1:+.1%}), {noise}"


def _shape_document(shape: ShapeSearch, decision: Decision | None) -> dict[str, object]:
    ranked = {t.tile: t for t in (*shape.fastest, *shape.leanest, *shape.trials.values())}
    return {
        "spec": shape.spec,
        "space": shape.row.size,
        "before": shape.row.values(shape.row.current),
        "after": decision and shape.row.values(decision.tile),
        "before_ns": decision and decision.before_ns,
        "after_ns": decision and decision.after_ns,
        "comparison": _gap_document(decision.gap if decision else None),
        "trials": [_trial_document(shape, trial) for trial in ranked.values()],
    }


def _trial_document(shape: ShapeSearch, trial: Trial) -> dict[str, object]:
    return {
        "tile": shape.row.values(trial.tile),
        "fate": trial.fate,
        "reason": trial.reason,
        "mean_ns": trial.time_ns,
        "counts": trial.counts and asdict(trial.counts),
        "spent_s": trial.spent_s,
    }


def _gap_document(gap: Gap | None) -> dict[str, object] | None:
    if not gap:
        return None
    return {"call": gap.call, "ratio": gap.ratio.value, "bounds": [gap.ratio.low, gap.ratio.high]}
