"""The output of `new`, `note` and `list`."""

from collections.abc import Mapping, Sequence

from harness.commands.versions import Version
from harness.core.paths import short_path
from harness.core.problem import Problem
from harness.core.variant import Variant, split_name
from harness.report.estimates import estimate_text
from harness.report.terminal import duration, one_row, print_table, say, verdict_text

# A longer list is cut down to the fastest, the newest and the checked versions.
SHOWN_VERSIONS = 50
SHOWN_NOTE_CHARACTERS = 80
# By a version's origin, the words that are shown after its parent.
ORIGINS = {"tune": " (tuned)", "estimate": " (tuned by estimate, unconfirmed)"}


def print_new_version(variant: Variant, parent: Variant | None) -> None:
    origin = f"a copy of {parent.name}" if parent else "a starting point to fill in"
    say(f"Wrote {short_path(variant.path)}, {origin}.")
    family, number = split_name(variant.name)
    if number > 1:
        say(f"`{family}` now means {variant.name}. The earlier versions keep their full names.")


def print_note(variant: Variant, text: str, replaced: str | None) -> None:
    say(f"{variant.name}: {text}" if text else f"{variant.name} has no note now.")
    if replaced and replaced != text:
        say(f"It replaces: {replaced}", "dim")


def print_current(current: Mapping[str, str]) -> None:
    """Say which version each bare name still means, after older code got a name of its own."""
    for family, name in current.items():
        say(f"`{family}` still means {name}. Other versions of it got a name of their own.")


def print_versions(problem: Problem, versions: Sequence[Version], whole: bool) -> None:
    if not versions:
        say("There are no variants yet. `harness new NAME` starts one.")
        return
    other_gpus = "; --gpu shows another GPU's results" if len(problem.board_gpus) > 1 else ""
    say(f"Versions for {problem.board}{other_gpus}", "dim", stderr=True)
    shown = versions if whole else _most_relevant(versions)
    headings = ["variant", "for", "parent", "verdict", "basis", ">estimate", ">best time", "on"]
    print_table([*headings, "note"], (_row(version, whole) for version in shown))
    if len(shown) < len(versions):
        say(f"\n{len(shown)} of {len(versions):,} versions: the fastest, checked and newest.")
        say("`harness list --all` shows them all, and `harness list WORD` those with that word.")


def _most_relevant(versions: Sequence[Version]) -> list[Version]:
    newest = {split_name(each.variant.name)[0]: at for at, each in enumerate(versions)}
    newest_versions = set(newest.values())
    timed = sorted((each.best.score_ns, at) for at, each in enumerate(versions) if each.best)
    fastest = {at for _, at in timed[: SHOWN_VERSIONS // 2]}

    def relevance(at: int) -> tuple[bool, bool, bool, float]:
        version = versions[at]
        return at in fastest, at in newest_versions, bool(version.verdict), version.changed_s

    kept = sorted(range(len(versions)), key=relevance)[-SHOWN_VERSIONS:]
    return [versions[at] for at in sorted(kept)]


def _row(version: Version, whole: bool) -> tuple[object, ...]:
    lineage, best = version.lineage, version.best
    parent = (lineage.parent or "") if lineage else ""
    if version.verdict:
        verdict: object = verdict_text(version.verdict, version.in_part).append(
            f" on {version.checked_for}" if version.checked_for else ""
        )
    else:
        verdict = "edited since its check" if version.edited else "not checked yet"
    note = one_row(version.note or "")
    if len(note) > SHOWN_NOTE_CHARACTERS and not whole:
        note = f"{note[:SHOWN_NOTE_CHARACTERS]}..."
    return (
        version.variant.name,
        " ".join(version.gpus),
        parent + ORIGINS.get(lineage.origin, "") if lineage else "",
        verdict,
        version.basis or "",
        estimate_text(version.estimate) if version.estimate else "",
        duration(best.score_ns) if best else "",
        best.gpu if best else "",
        note,
    )
