"""`harness new` and `harness list`: the versions in a workspace."""

from collections import defaultdict
from dataclasses import dataclass

from harness.core.findings import Verdict
from harness.core.problem import Problem
from harness.core.results import Basis, Method, Timing
from harness.core.standings import current_score
from harness.core.variant import Variant, split_name
from harness.ledger.checks import last_checked_hashes
from harness.ledger.lineage import Lineage, all_lineage, set_lineage
from harness.places.context import Context
from harness.places.records import Records, known_timings
from harness.workspace.starter import make_starter
from harness.workspace.variants import (
    all_variants,
    find_variant,
    newest_version,
    write_next_version,
)


@dataclass(frozen=True)
class BestTime:
    gpu: str
    method: Method
    score_ns: float


@dataclass(frozen=True)
class Version:
    variant: Variant
    gpus: tuple[str, ...]
    lineage: Lineage | None
    # None if these bytes were never checked.
    verdict: Verdict | None
    # The GPU that the verdict is for.
    checked_for: str | None
    basis: Basis | None
    # Whether the file has changed since it was last checked.
    edited: bool
    best: BestTime | None


def new_version(context: Context, name: str, source: str | None) -> tuple[Variant, Variant | None]:
    """Write the next version of `name`. Returns it, and the version that it was copied from."""
    workspace, problem = context.workspace, context.problem
    family, version = split_name(name.removesuffix(".py"))
    if source or version:
        parent: Variant | None = find_variant(workspace, source or name)
    else:
        parent = newest_version(workspace, family)
    blank = make_starter(problem, {}).text.encode()
    variant = write_next_version(workspace, family, parent.path.read_bytes() if parent else blank)
    set_lineage(context.ledger, variant.name, Lineage(parent.name if parent else None, "new"))
    return variant, parent


def list_versions(context: Context) -> list[Version]:
    ledger, problem = context.ledger, context.problem
    records = Records(context, all_variants(context.workspace))
    checked, lineage = last_checked_hashes(ledger), all_lineage(ledger)
    timings = defaultdict(list)
    for timing in known_timings(context):
        timings[timing.source_hash].append(timing)
    return [
        Version(
            variant,
            variant.gpus(problem.gpu),
            lineage.get(variant.name),
            *_verdict(records, variant, problem),
            edited=checked.get(variant.name, variant.digest) != variant.digest,
            best=_best_time(timings[variant.digest], problem),
        )
        for variant in records.variants
    ]


def _verdict(
    records: Records, variant: Variant, problem: Problem
) -> tuple[Verdict | None, str | None, Basis | None]:
    """The verdict for the board's GPU if there is one, or else the newest for any GPU."""
    evidence = records.evidence(variant)
    for gpu in (problem.gpu, *(check.environment.gpu for check in evidence)):
        judgement = records.judge(variant, gpu)
        if judgement.verdict is not Verdict.UNCHECKED:
            return judgement.verdict, gpu, judgement.basis
    return (Verdict.UNCHECKED if evidence else None), None, None


def _best_time(timings: list[Timing], problem: Problem) -> BestTime | None:
    """The lowest score on the board's GPU if there is one, or else on the last GPU used."""
    if not timings:
        return None
    gpus = [timing.environment.gpu for timing in timings]
    gpu = problem.gpu if problem.gpu in gpus else gpus[-1]
    by_method = defaultdict(list)
    for timing in timings:
        if timing.environment.gpu == gpu:
            by_method[timing.method].append(timing)
    times = (BestTime(gpu, method, current_score(each)) for method, each in by_method.items())
    return min(times, key=lambda best: best.score_ns)
