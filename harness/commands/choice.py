"""Which variant `harness submit` sends when it is not told: the fastest on the board's GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.commands.bench import Assessment, Effort, bench_variants
from harness.commands.check import check_variants
from harness.commands.context import Context
from harness.commands.delivery import Manner
from harness.commands.remote import boards_check, by_promise, run_within_quota
from harness.commands.target import On, choose_environment
from harness.commands.winner import standings_for
from harness.core.findings import NO_VERDICT_KINDS, Severity, Verdict
from harness.core.results import Check, Where
from harness.core.standings import Standings
from harness.core.uploads import Mode
from harness.core.variant import Variant
from harness.popcorn.client import Client

# For a board with no quota. A run takes minutes, and a workspace can hold hundreds of versions.
MOST_TIMING_RUNS = 12


@dataclass(frozen=True)
class Choice:
    # By name, each variant's local check together with what the board has said of it.
    checks: dict[str, Check]
    # Those that have not failed, best first: by time, and then by promise.
    candidates: Sequence[Variant]
    standings: Standings | None = None
    # By name, why a candidate's timing run gave nothing.
    obstacles: dict[str, str] = field(default_factory=dict)

    @property
    def untimed(self) -> list[Variant]:
        timed = {entry.variant for entry in self.standings.entries} if self.standings else set()
        return [variant for variant in self.candidates if variant.name not in timed]

    @property
    def to_benchmark(self) -> list[Variant]:
        """What the board must time before there is a winner. A lone candidate needs no time."""
        timed_locally = self.standings and self.standings.environment.on is not Where.REMOTE
        if timed_locally or len({variant.digest for variant in self.candidates}) < 2:
            return []
        distinct = {variant.digest: variant for variant in reversed(self.untimed)}
        return [each for each in self.untimed if distinct[each.digest] is each][:MOST_TIMING_RUNS]


def check_locally(context: Context, variants: Sequence[Variant]) -> Assessment:
    """Check where the verdict speaks for the board's GPU. Another GPU's would not."""
    environment = choose_environment(context, On.AUTO)
    if environment.gpu != context.problem.gpu:
        environment = choose_environment(context, On.EMULATOR)
    return Assessment(environment, variants, check_variants(context, variants, environment))


def choose(context: Context, local: Assessment) -> Choice:
    """Rank the variants by the times that exist."""
    checks = {
        variant.name: _with_boards_word(check, boards_check(context, variant))
        for variant, check in zip(local.variants, local.checks, strict=True)
    }
    alive = [each for each in local.variants if checks[each.name].verdict is not Verdict.FAIL]
    standings = standings_for(context, alive, context.problem.gpu)
    places = {e.variant: at for at, e in enumerate(standings.entries)} if standings else {}
    candidates = sorted(by_promise(context, alive), key=lambda v: places.get(v.name, len(places)))
    return Choice(checks, candidates, standings)


def time_locally(context: Context, local: Assessment) -> Assessment:
    """If this machine has the board's GPU, missing times cost no quota."""
    if local.environment.on is not Where.GPU:
        return local
    choice = choose(context, local)
    untimed = [v for v in choice.untimed if choice.checks[v.name].verdict is Verdict.PASS]
    if not untimed or len(choice.candidates) < 2:
        return local
    return bench_variants(context, local.variants, local.environment, Effort())


def time_on_board(context: Context, client: Client, local: Assessment, manner: Manner) -> Choice:
    """Choose after getting the missing times from benchmark mode, as far as the quota goes."""
    choice = choose(context, local)
    if not choice.to_benchmark:
        return choice
    once = replace(manner, again=False)
    obstacles = run_within_quota(context, client, choice.to_benchmark, (Mode.BENCHMARK,), once)
    choice = choose(context, local)
    reasons = {v.digest: obstacles[v.name].message for v in local.variants if v.name in obstacles}
    over = f"one `submit` times at most {MOST_TIMING_RUNS} variants."
    return replace(choice, obstacles={v.name: reasons.get(v.digest, over) for v in choice.untimed})


def _with_boards_word(local: Check, remote: Check | None) -> Check:
    if remote is None or remote.verdict is Verdict.UNCHECKED:
        return local
    kept = [finding for finding in local.findings if finding.kind not in NO_VERDICT_KINDS]
    # What the board has left out matters only if nothing else has run it.
    added = [
        finding
        for finding in remote.findings
        if finding.severity is Severity.ERROR or local.verdict is Verdict.UNCHECKED
    ]
    return replace(local, findings=(*added, *kept), cases=local.cases or remote.cases)
