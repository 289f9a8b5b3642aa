"""The terminal output of `new` and `list`."""

import os
from collections.abc import Sequence

from harness.commands.versions import Version
from harness.core.variant import Variant
from harness.report.terminal import duration, print_table, say, verdict_text


def print_new_version(variant: Variant, parent: Variant | None) -> None:
    origin = f"a copy of {parent.name}" if parent else "a starting point to fill in"
    say(f"Wrote {os.path.relpath(variant.path)}, {origin}.")


def print_versions(versions: Sequence[Version]) -> None:
    if not versions:
        say("There are no variants yet. `harness new NAME` starts one.")
        return
    print_table(
        ("variant", "for", "parent", "verdict", "basis", ">best time", "on"), map(_row, versions)
    )


def _row(version: Version) -> tuple[object, ...]:
    lineage, best = version.lineage, version.best
    parent = (lineage.parent or "") if lineage else ""
    if version.verdict:
        verdict: object = verdict_text(version.verdict).append(
            f" on {version.checked_for}" if version.checked_for else ""
        )
    else:
        verdict = "edited since its check" if version.edited else "not checked yet"
    return (
        version.variant.name,
        " ".join(version.gpus),
        f"{parent} (tuned)" if lineage and lineage.origin == "tune" else parent,
        verdict,
        version.basis or "",
        duration(best.score_ns) if best else "",
        best.gpu if best else "",
    )
