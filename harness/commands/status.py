"""`harness status`: resume open uploads, and gather what is known of the board."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from harness.core.errors import Exit, HarnessError
from harness.core.findings import worst_of
from harness.core.problem import Problem
from harness.core.uploads import OPEN_STATES, QUOTA_WINDOW, Pool, Upload, best_ranked
from harness.ledger.uploads import find_uploads
from harness.places.board import following
from harness.places.board.connection import Connection, Rankings, fetch_rankings, require_board_gpu
from harness.places.board.quota import PoolUse, pool_use
from harness.places.context import Context
from harness.popcorn.account import current_account_hash, read_id, server_url
from harness.popcorn.client import Client
from harness.popcorn.replies import BoardInfo, Listed, Queue, ServiceFault, Submission


@dataclass
class GpuStatus:
    """Where the user stands on one of the board's GPUs. Each has a table of its own."""

    gpu: str
    rankings: Rankings | None = None
    # This workspace's best ranked upload of the user's own.
    best: Upload | None = None


@dataclass
class Status:
    problem: Problem
    server: str
    account: str
    # None if the server did not answer.
    board: BoardInfo | None = None
    # The command's GPU, then every other one that has uploads, unless `--gpu` chose one.
    gpus: list[GpuStatus] = field(default_factory=list)
    queue: Queue | None = None
    # The user's newest submissions as the server lists them, wherever they were sent from.
    listed: Sequence[Listed] = ()
    # Oldest first.
    uploads: Sequence[Upload] = ()
    # The uploads that were unfinished, in their present state.
    resumed: list[Upload] = field(default_factory=list)
    # Why something above is missing.
    obstacles: list[str] = field(default_factory=list)

    @property
    def deadline(self) -> datetime | None:
        return self.board.deadline if self.board else self.problem.deadline

    @property
    def shown_uploads(self) -> list[Upload]:
        problem = self.problem
        return [u for u in self.uploads if u.gpu == problem.gpu or not problem.gpu_is_chosen]

    @property
    def quotas(self) -> list[PoolUse]:
        """The server keeps one count for a board, whichever of its GPUs a run was for."""
        return [pool_use(pool, self.uploads, self.account) for pool in Pool]

    def used_for(self, gpu: str, pool: Pool) -> int:
        """How many of the last hour's runs were for this GPU."""
        return pool_use(pool, [u for u in self.uploads if u.gpu == gpu], self.account).used

    @property
    def sent_from_elsewhere(self) -> int:
        """In the last hour. They count against a quota too, but the server does not say which."""
        ours = {each.submission_id for each in self.uploads}
        since = datetime.now(UTC) - QUOTA_WINDOW
        return sum(each.id not in ours and each.submission_time > since for each in self.listed)

    @property
    def exit_status(self) -> Exit:
        """The worst result among the resumed uploads, as an interrupted `submit` would give."""
        return worst_of(each.verdict for each in self.resumed).status


def board_status(context: Context, wait: bool) -> Status:
    """Gather the status. With no id it has only public data, and with no server only the ledger."""
    following.poll_interval_s()
    problem = context.problem
    status = Status(problem, server_url(), current_account_hash())
    status.uploads = find_uploads(context.ledger, problem.board, status.server)
    status.resumed = [each for each in status.uploads if each.state in OPEN_STATES]
    status.gpus = _gpus_in_use(status)
    try:
        context.progress.step(f"asking {status.server} about {problem.board}")
        status.board = Client(status.server).board(problem.board)
        connection = Connection(context, _sign_in(status), status.board)
        if connection.client.identity:
            _resume_all(connection, status, wait)
            status.gpus = _gpus_in_use(status)
            for each in status.gpus:
                each.best = _best_on_server(connection, status, each.gpu)
        require_board_gpu(status.board, problem)
        ids = {each.id for each in status.listed}
        if not status.account:  # with no id at all, the workspace's uploads are all there is
            ids = {each.submission_id for each in status.uploads if each.submission_id}
        for each in status.gpus:
            if each.gpu in status.board.gpu_types:
                for_gpu = replace(connection, context=context.for_gpu(each.gpu))
                each.rankings = fetch_rankings(for_gpu, ids)
        status.queue = connection.client.queue(problem.gpu, problem.language)
    except HarnessError as obstacle:
        status.obstacles.append(str(obstacle))
    status.uploads = find_uploads(context.ledger, problem.board, status.server)
    return status


def _gpus_in_use(status: Status) -> list[GpuStatus]:
    """The GPUs to show, each with the best upload that the ledger knows."""
    others = {each.gpu for each in status.uploads if each.may_be_from(status.account)}
    others |= {run.gpu_type for each in status.listed for run in each.runs}
    gpus = [status.problem.gpu]
    if not status.problem.gpu_is_chosen:
        gpus += sorted(others - set(gpus))
    return [GpuStatus(gpu, best=best_ranked(status.uploads, gpu, status.account)) for gpu in gpus]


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


def _resume_all(connection: Connection, status: Status, wait: bool) -> None:
    for at, upload in enumerate(status.resumed):
        try:
            status.resumed[at] = following.resume(connection, upload, wait)
        except following.NotOurs as obstacle:
            status.obstacles.append(str(obstacle))


def _best_on_server(connection: Connection, status: Status, gpu: str) -> Upload | None:
    """The best ranked upload that the server still has, and counts as this account's."""
    listed = {each.id for each in status.listed}
    uploads = connection.uploads()
    while best := best_ranked(uploads, gpu, account=""):
        if best.submission_id is None:
            if best.may_be_from(status.account):
                break
        elif best.submission_id in listed or isinstance(
            following.look_up(connection, best), Submission
        ):
            break
        uploads.remove(best)
    return best
