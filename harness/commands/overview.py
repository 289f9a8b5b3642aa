"""`harness report`: all that the ledger knows about the workspace as it is now."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from harness.commands.context import Context
from harness.commands.records import known_checks, known_timings
from harness.commands.winner import verdict_for
from harness.core.findings import Verdict
from harness.core.problem import Problem, Spec
from harness.core.results import Check, Counts, Environment, Method, Timing, Where
from harness.core.standings import Standings, rank
from harness.core.uploads import Upload
from harness.core.variant import Variant
from harness.ledger.checks import last_checked_hashes
from harness.ledger.lineage import Lineage, all_lineage
from harness.ledger.uploads import find_uploads
from harness.popcorn.account import server_url
from harness.workspace.variants import all_variants


@dataclass(frozen=True)
class Counted:
    """The emulator's counts for a variant that passed there, for each benchmark case."""

    variant: str
    environment: Environment
    cases: tuple[tuple[Spec, Counts], ...]

    def total(self, field: str) -> int:
        return sum(getattr(counts, field) for _, counts in self.cases)

    def worst(self, field: str) -> int:
        return max(int(getattr(counts, field)) for _, counts in self.cases)


@dataclass(frozen=True)
class Overview:
    problem: Problem
    made: datetime
    variants: Sequence[Variant]
    lineage: Mapping[str, Lineage]
    # The names of those that have changed since they were last checked.
    edited: frozenset[str]
    # By variant name: its newest check in each environment.
    checks: Mapping[str, Sequence[Check]]
    # One for each environment and method, never compared: the board's GPU first, then the fullest.
    standings: Sequence[Standings]
    # Fewest instructions first. Those that leave all their work to torch come last.
    counted: Sequence[Counted]
    # Oldest first, with those of files that have since been edited or removed.
    timings: Sequence[Timing]
    # To any server. Everything else above leaves out what other servers said.
    uploads: Sequence[Upload]
    server: str


def gather_overview(context: Context) -> Overview:
    ledger, problem = context.ledger, context.problem
    variants = all_variants(context.workspace)
    hashes = {variant.name: variant.digest for variant in variants}
    by_source = known_checks(context)
    checks = {name: by_source.get(digest, []) for name, digest in hashes.items()}
    timings = known_timings(context)

    def standings_of(gpu: str, times: Sequence[Timing]) -> Standings | None:
        passed = (name for name in hashes if verdict_for(checks[name], gpu) is Verdict.PASS)
        return rank({name: hashes[name] for name in passed}, times)

    groups: dict[tuple[Environment, Method], list[Timing]] = defaultdict(list)
    for timing in reversed(timings):  # so that the groups come newest first
        groups[timing.environment, timing.method].append(timing)
    ranked = (standings_of(environment.gpu, group) for (environment, _), group in groups.items())
    standings = sorted(
        filter(None, ranked),
        key=lambda each: (each.environment.gpu != problem.gpu, -len(each.entries)),
    )
    return Overview(
        problem=problem,
        made=datetime.now(UTC),
        variants=variants,
        lineage=all_lineage(ledger),
        edited=frozenset(
            name
            for name, digest in last_checked_hashes(ledger).items()
            if hashes.get(name) != digest
        ),
        checks=checks,
        standings=standings,
        counted=sorted(
            _counted(checks), key=lambda each: each.total("wave_instructions") or math.inf
        ),
        timings=timings,
        uploads=find_uploads(ledger, problem.board),
        server=server_url(),
    )


def _counted(checks: Mapping[str, Sequence[Check]]) -> Iterator[Counted]:
    for name, each in checks.items():
        check = next((check for check in each if check.environment.on is Where.EMULATOR), None)
        if check and check.verdict is Verdict.PASS:
            cases = tuple((c.spec, c.counts) for c in check.cases if c.benchmark and c.counts)
            if cases:
                yield Counted(name, check.environment, cases)
