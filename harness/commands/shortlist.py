"""Which variant `harness submit` sends when it is not told: the fastest on the board's GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from harness.core.assessment import Result, result_of
from harness.core.errors import Refused
from harness.core.findings import Verdict
from harness.core.results import Basis, Check, Timing
from harness.core.standings import Standings, rank
from harness.core.statistics import OCCASION_NOISE
from harness.core.uploads import Mode, best_ranked
from harness.core.variant import Variant
from harness.core.verdict import Judgement
from harness.places.board.following import look_up
from harness.places.board.order import by_estimate
from harness.places.board.place import Board
from harness.places.board.plan import plan_runs
from harness.places.board.quota import cheap_runs_left
from harness.places.place import TimingOptions
from harness.places.records import known_timings, standings_of
from harness.popcorn.replies import Submission

# For a board with no quota. A run takes minutes, and a workspace can hold hundreds of versions.
MOST_TIMING_RUNS = 12


@dataclass(frozen=True)
class Shortlist:
    # Each variant's local check, with its verdict for the board's GPU.
    results: Sequence[Result]
    judgements: dict[str, Judgement]
    # Those that have not failed, best first: by time, and then by estimate.
    candidates: Sequence[Variant]
    standings: Standings | None = None
    # By name, why a candidate's timing run gave nothing.
    obstacles: dict[str, str] = field(default_factory=dict)

    @property
    def checks(self) -> list[Check]:
        return [result.check for result in self.results]

    @property
    def untimed(self) -> list[Variant]:
        timed = {entry.variant for entry in self.standings.entries} if self.standings else set()
        return [variant for variant in self.candidates if variant.name not in timed]

    @property
    def to_benchmark(self) -> list[Variant]:
        """What the board must time before there is a winner. A lone candidate needs no time."""
        timed_locally = self.standings and self.standings.environment.basis is not Basis.BOARD
        if timed_locally or len({variant.digest for variant in self.candidates}) < 2:
            return []
        distinct = {variant.digest: variant for variant in reversed(self.untimed)}
        return [each for each in self.untimed if distinct[each.digest] is each][:MOST_TIMING_RUNS]


def shortlist_of(board: Board, variants: Sequence[Variant], checks: Sequence[Check]) -> Shortlist:
    """Rank the variants by the times that exist. `checks` are their local ones."""
    gpu, records = board.problem.gpu, board.records(variants)
    results, judgements = [], {}
    for variant, check in zip(variants, checks, strict=True):
        judgement = records.judge(variant, gpu, check, despite=board.options.despite)
        results.append(result_of(variant, check, judgement, place_was_asked=False))
        judgements[variant.name] = judgement
    verdicts = [(result.variant, result.verdict) for result in results]
    timings = known_timings(board.context, gpu)
    standings = standings_of(verdicts, timings)
    alive = by_estimate(records, [v for v, verdict in verdicts if verdict is not Verdict.FAIL])
    shortlist = Shortlist(results, judgements, _fastest_first(alive, standings), standings)
    if shortlist.untimed and not board.precheck_place.measures_time:
        return _with_board_times_only(shortlist, timings)
    return shortlist


def with_missing_times(board: Board, shortlist: Shortlist) -> Shortlist:
    """Time the untimed candidates: on the board's GPU if it is here, else in benchmark mode."""
    variants = [result.variant for result in shortlist.results]
    checks = shortlist.checks
    passed_here = {check.variant for check in checks if check.verdict is Verdict.PASS}
    can_time = any(variant.name in passed_here for variant in shortlist.untimed)
    if board.precheck_place.measures_time and can_time and len(shortlist.candidates) > 1:
        checks, _ = board.precheck_place.time(variants, TimingOptions())
        shortlist = shortlist_of(board, variants, checks)
    if not shortlist.to_benchmark:
        return shortlist
    most = _timing_runs_to_spare(board, shortlist)
    obstacles = board.run_within_quota(shortlist.to_benchmark[:most], (Mode.BENCHMARK,))
    shortlist = shortlist_of(board, variants, checks)
    reasons = {v.digest: obstacles[v.name].message for v in variants if v.name in obstacles}
    over = f"one `submit` times at most {MOST_TIMING_RUNS} variants."
    if most < MOST_TIMING_RUNS:
        over = (
            "the hour's last unranked run is kept for the winner's test. `--wait` times them all."
        )
    untimed = {variant.name: reasons.get(variant.digest, over) for variant in shortlist.untimed}
    return replace(shortlist, obstacles=untimed)


def require_a_gain(board: Board, variant: Variant) -> None:
    """Raise if the account's entry is clearly faster. Its file may be edited or gone by now."""
    connection, problem = board.connection, board.problem
    entry = best_ranked(connection.uploads(), problem.gpu, connection.client.account)
    if entry is None or entry.submission_id is None or not connection.still_holds(entry):
        return
    timings = known_timings(board.context, problem.gpu)
    standings = rank({"entry": entry.source_hash, "new": variant.digest}, timings)
    if not standings or standings.winner != "entry" or len(standings.entries) < 2:
        return
    ratio = standings.entries[1].score_ns.value / standings.leader.score_ns.value
    # A local GPU tells far smaller differences apart than the noise of a ranked run does.
    if ratio > 1 + 2 * OCCASION_NOISE and isinstance(look_up(connection, entry), Submission):
        raise Refused(
            f"{variant.name} is {ratio - 1:.0%} slower than your entry on the "
            f"{problem.gpu}, submission {entry.submission_id} ({entry.variant} as it was then). "
            f"The ranked run is unspent; `harness submit {variant.name}` ranks it all the same."
        )


def _timing_runs_to_spare(board: Board, shortlist: Shortlist) -> int:
    """How many runs timing may use. It leaves one, so that the winner can be tested and ranked."""
    if board.options.wait or board.options.direct:
        return MOST_TIMING_RUNS
    evidence = board.evidence(shortlist.candidates, shortlist.checks)
    plans = (plan_runs(each, [Mode.LEADERBOARD]) for each in evidence.values())
    needs_a_test = any(run.mode is Mode.TEST for plan in plans for run in plan)
    left = cheap_runs_left(board.connection.uploads(), board.connection.client.account)
    # If only one run is left, use it for timing: ranking an older file instead would be worse.
    return left - 1 if needs_a_test and left > 1 else MOST_TIMING_RUNS


def _with_board_times_only(shortlist: Shortlist, timings: Sequence[Timing]) -> Shortlist:
    """Some files were timed on a GPU that is not available now.

    Let the board time the best of them.
    """

    def standings_on(basis: Basis, variants: Sequence[Variant]) -> Standings | None:
        verdicts = [(each, shortlist.judgements[each.name].verdict) for each in variants]
        return standings_of(verdicts, [t for t in timings if t.environment.basis is basis])

    rivals = shortlist.candidates
    if local := standings_on(Basis.GPU, rivals):
        beaten = {entry.variant for entry in local.entries if entry not in local.contenders}
        rivals = [variant for variant in rivals if variant.name not in beaten]
    standings = standings_on(Basis.BOARD, rivals)
    return replace(shortlist, candidates=_fastest_first(rivals, standings), standings=standings)


def _fastest_first(variants: Sequence[Variant], standings: Standings | None) -> list[Variant]:
    """Sort by time. Variants without one come last, in the order that they had."""
    positions = {e.variant: at for at, e in enumerate(standings.entries)} if standings else {}
    return sorted(variants, key=lambda variant: positions.get(variant.name, len(positions)))
