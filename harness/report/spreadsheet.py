"""The ledger's times as CSV: a row for each case of each run."""

import csv
import io
from collections.abc import Iterator

from harness.commands.overview import Overview
from harness.core.problem import bare_label
from harness.core.results import Timing
from harness.report.terminal import plain

RUN_COLUMNS = (
    "variant",
    "source_hash",
    "current",
    "on",
    "gpu",
    "environment",
    "method",
    "comparison",
    "round",
    "created",
    "score_ns",
    "floor_ns",
)
CASE_COLUMNS = ("case", "mean_ns", "error_ns", "samples")


def render_csv(overview: Overview) -> str:
    current = {variant.digest for variant in overview.variants}
    text = io.StringIO()
    # Where the separator is a semicolon, a spreadsheet would split an unquoted cell at one.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow((*RUN_COLUMNS, *CASE_COLUMNS))
    for timing in overview.timings:
        writer.writerows(_rows(timing, timing.source_hash in current))
    return text.getvalue()


def _rows(timing: Timing, current: bool) -> Iterator[tuple[object, ...]]:
    environment = timing.environment
    words = (
        timing.variant,
        timing.source_hash,
        "yes" if current else "no",
        environment.on,
        environment.gpu,
        environment.details,
        timing.method,
        timing.comparison,
    )
    created = timing.created.isoformat(timespec="seconds")
    run = (*map(_as_text, words), timing.round, created, timing.score_ns, timing.floor_ns)
    for case in timing.cases:
        yield (*run, _as_text(bare_label(case.spec)), case.mean_ns, case.error_ns, case.samples)
    if not timing.cases:  # the board gave only a score
        yield (*run, *(None for _ in CASE_COLUMNS))


def _as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from reading the cell as a formula."""
    cell = cell if cell.isprintable() else " ".join(plain(cell).plain.split())
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
