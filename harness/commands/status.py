"""`harness status`: resume open uploads, and gather what is known of the board."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from filelock import Timeout

from harness.commands.connection import Connection, Table, fetch_table, require_gpu
from harness.commands.context import Context
from harness.commands.following import follow, poll_interval_s, refresh, upload_lock
from harness.core.errors import Exit, HarnessError
from harness.core.findings import Verdict
from harness.core.problem import Problem
from harness.core.uploads import OPEN_STATES, Pool, Upload
from harness.ledger.uploads import find_uploads
from harness.popcorn.account import read_id, server_url
from harness.popcorn.client import Client
from harness.popcorn.replies import Board, Listed, ServiceFault

QUOTA_WINDOW = timedelta(hours=1)


@dataclass(frozen=True)
class PoolUse:
    """The server tells its quota only when it refuses a run, so this is what we have seen."""

    pool: Pool
    # By this workspace, in the last hour.
    used: int
    per_hour: int | None
    # None if a run is allowed now, as far as is known.
    next_run: datetime | None


@dataclass
class Status:
    problem: Problem
    server: str
    # None if the server did not answer.
    board: Board | None = None
    table: Table | None = None
    # The user's newest submissions as the server lists them, wherever they were sent from.
    listed: Sequence[Listed] = ()
    # Oldest first.
    uploads: Sequence[Upload] = ()
    # Those that were open, as they are now.
    resumed: list[Upload] = field(default_factory=list)
    # Why something above is missing.
    obstacles: list[str] = field(default_factory=list)

    @property
    def deadline(self) -> datetime | None:
        return self.board.deadline if self.board else self.problem.deadline

    @property
    def best(self) -> Upload | None:
        """This workspace's best ranked upload."""
        ranked = [
            (each.result.ranked_score_ns, each.number, each)
            for each in self.uploads
            if each.result and each.result.ranked_score_ns and each.gpu == self.problem.gpu
        ]
        return min(ranked)[2] if ranked else None

    @property
    def quotas(self) -> list[PoolUse]:
        return [_use(pool, [u for u in self.uploads if u.mode.pool is pool]) for pool in Pool]

    @property
    def sent_from_elsewhere(self) -> int:
        """In the last hour. They count against a quota too, but the server does not say which."""
        ours = {each.submission_id for each in self.uploads}
        since = datetime.now(UTC) - QUOTA_WINDOW
        return sum(each.id not in ours and each.submission_time > since for each in self.listed)

    @property
    def exit_status(self) -> Exit:
        """That of the uploads that were open: it is how an interrupted `submit` ends."""
        verdicts = {each.verdict for each in self.resumed}
        if Verdict.FAIL in verdicts:
            return Exit.FAILED
        return Exit.NO_VERDICT if Verdict.UNCHECKED in verdicts else Exit.OK


def board_status(context: Context, wait: bool) -> Status:
    """Whatever can be had: with no id the public part, and with no server the ledger's."""
    poll_interval_s()
    problem = context.problem
    status = Status(problem, server_url())
    status.uploads = find_uploads(context.ledger, problem.board, status.server)
    status.resumed = [each for each in status.uploads if each.state in OPEN_STATES]
    try:
        context.progress.step(f"asking {status.server} about {problem.board}")
        status.board = Client(status.server).board(problem.board)
        client = _sign_in(status)
        if client.identity:
            for at, upload in enumerate(status.resumed):
                status.resumed[at] = _resume(context, client, upload, wait)
        require_gpu(status.board, problem)
        ids = {each.id for each in status.listed}
        ids = ids or {each.submission_id for each in status.uploads if each.submission_id}
        status.table = fetch_table(Connection(client, status.board), problem.gpu, ids)
    except HarnessError as obstacle:
        status.obstacles.append(str(obstacle))
    current = {each.number: each for each in status.resumed}
    status.uploads = [current.get(each.number, each) for each in status.uploads]
    return status


def _sign_in(status: Status) -> Client:
    """A client with the user's id if the server knows it, and else one without."""
    try:
        client = Client(status.server, read_id())
        status.listed = client.submissions(status.problem.board)
    except ServiceFault:
        raise
    except HarnessError as obstacle:
        status.obstacles.append(str(obstacle))
        return Client(status.server)
    return client


def _resume(context: Context, client: Client, upload: Upload, wait: bool) -> Upload:
    try:
        with upload_lock(context, upload.source_hash, wait):
            # Read again under the lock: another harness may just have finished it.
            twins = find_uploads(context.ledger, upload.board, upload.server, upload.source_hash)
            upload = next(each for each in twins if each.number == upload.number)
            if upload.state not in OPEN_STATES:
                return upload
            return (follow if wait else refresh)(context, client, upload)
    except Timeout:
        return upload


def _use(pool: Pool, uploads: Sequence[Upload]) -> PoolUse:
    now = datetime.now(UTC)
    counted = [u for u in uploads if u.submission_id or u.result or u.state in OPEN_STATES]
    recent = [each.created for each in counted if each.created > now - QUOTA_WINDOW]
    quota = next((each.quota for each in reversed(uploads) if each.quota), None)
    if quota is None:
        return PoolUse(pool, len(recent), None, None)
    next_run = quota.next_run if quota.next_run and quota.next_run > now else None
    if next_run is None and 0 < quota.per_hour <= len(recent):
        next_run = recent[-quota.per_hour] + QUOTA_WINDOW
    return PoolUse(pool, len(recent), quota.per_hour, next_run)
