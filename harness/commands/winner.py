"""Which files may win on a GPU, and how they stand."""

from collections.abc import Iterable, Sequence

from harness.commands.context import Context
from harness.commands.records import known_checks, known_timings
from harness.core.findings import Verdict
from harness.core.results import Check, Where
from harness.core.standings import Standings, rank
from harness.core.variant import Variant


def standings_for(context: Context, variants: Sequence[Variant], gpu: str) -> Standings | None:
    """Rank those of the variants that have passed for `gpu`, by times measured on it."""
    checks = known_checks(context)
    candidates = {
        variant.name: variant.digest
        for variant in variants
        if verdict_for(checks.get(variant.digest, ()), gpu) is Verdict.PASS
    }
    return rank(candidates, known_timings(context, gpu))


def verdict_for(checks: Iterable[Check], gpu: str) -> Verdict:
    """One source's verdict for a GPU, from its checks, newest first.

    The emulator, a local GPU and the board each have a say, and a failure on any of them counts.
    """
    newest: dict[Where, Verdict] = {}
    for check in checks:
        if check.environment.gpu == gpu and check.verdict is not Verdict.UNCHECKED:
            newest.setdefault(check.environment.on, check.verdict)
    if Verdict.FAIL in newest.values():
        return Verdict.FAIL
    return Verdict.PASS if newest else Verdict.UNCHECKED
