"""Connects to the workspace's board, and finds the user's rank on it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from harness.core.errors import HarnessError, NoVerdict
from harness.core.findings import Verdict
from harness.core.outside_values import one_line
from harness.core.problem import Problem
from harness.core.uploads import Mode, Upload
from harness.ledger.board_status import BoardStatus, Rank, find_board_status, set_board_status
from harness.ledger.uploads import find_uploads
from harness.places.board.task import ran_this_task, task_changes
from harness.places.context import Context
from harness.popcorn.account import read_id, server_url
from harness.popcorn.client import Client
from harness.popcorn.replies import BoardInfo, Entry, Submission


@dataclass(frozen=True)
class Connection:
    context: Context
    client: Client
    board: BoardInfo

    @cached_property
    def task_changes(self) -> list[str]:
        """What differs between the server's task and the workspace's."""
        return task_changes(self.board.task, self.context.problem, self.uploads())

    def uploads(self, source_hash: str | None = None) -> list[Upload]:
        """The ledger's uploads to this board on this server, oldest first, of one source or all."""
        context = self.context
        return find_uploads(context.ledger, context.problem.board, self.client.url, source_hash)

    def still_holds(self, upload: Upload) -> bool:
        """False for a pass that was on an earlier version of the server's task."""
        if upload.verdict is not Verdict.PASS or upload.mode is Mode.PROFILE:
            return True
        return ran_this_task(upload, self.board.task, bool(self.task_changes))


@dataclass(frozen=True)
class Rankings:
    """Each user's best ranked submission, best first."""

    entries: tuple[Entry, ...]
    ours: Entry | None

    @property
    def gap_to_first(self) -> float | None:
        """0.1 means that our score is 10% above the leader's."""
        if self.ours is None or not self.entries[0].score_ns:
            return None
        return self.ours.score_ns / self.entries[0].score_ns - 1


def connect(context: Context, to_upload: bool = True) -> Connection:
    """Connect. Raises if there is no such board, or if `to_upload` and the board is closed."""
    problem = context.problem
    client = Client(server_url(), read_id())
    context.progress.step(f"asking {client.url} about {problem.board}")
    board = client.board(problem.board)
    require_board_gpu(board, problem)
    known = find_board_status(context.ledger, client.url, problem, client.account)
    board_status = BoardStatus(board.deadline, known.rank if known else None)
    set_board_status(context.ledger, client.url, problem, client.account, board_status)
    if to_upload and board.has_ended:
        raise NoVerdict(
            f"the board {board.name} is closed: the server's deadline was "
            f"{board.deadline:%Y-%m-%d %H:%M %Z}, and it applies to every mode. Nothing was sent. "
            "`harness init DIR --board NAME` starts on an open board."
        )
    connection = Connection(context, client, board)
    if changes := connection.task_changes:
        context.progress.note(
            f"The server's task has changed, and differs from this workspace's in: "
            f"{', '.join(changes)}. Until `harness pull --task` updates the workspace, the board "
            "tests every file before it is ranked."
        )
    return connection


def require_board_gpu(board: BoardInfo, problem: Problem) -> None:
    if problem.gpu not in board.gpu_types:
        raise HarnessError(
            f"{board.name} runs on {', '.join(board.gpu_types) or 'no GPU'}, not on {problem.gpu}. "
            "Choose one with `--gpu`, the file's `#!POPCORN gpu` line or `gpu` in leaderboard.yaml."
        )


def fetch_rankings(connection: Connection, submission_ids: Collection[int]) -> Rankings:
    """Fetch the rankings.

    `submission_ids` are some of the user's, and identify the user's entry.
    """
    context, client = connection.context, connection.client
    entries = []
    for entry in client.rankings(connection.board, context.problem.gpu):
        if isinstance(entry, Entry):
            entries.append(entry)
        else:
            rank = one_line(str(entry.rank), 20)
            context.progress.note(f"Rank {rank} of the server's table is unreadable, and left out.")
    entries.sort(key=lambda entry: entry.rank)
    ours = next((entry for entry in entries if entry.submission_id in submission_ids), None)
    if entries and not ours and submission_ids and client.identity:
        own = client.submission(max(submission_ids))
        if isinstance(own, Submission):
            ours = next((entry for entry in entries if entry.user_id == own.user_id), None)
    rankings = Rankings(tuple(entries), ours)
    place = Rank(ours.rank, len(entries), rankings.gap_to_first) if ours else None
    board_status = BoardStatus(connection.board.deadline, place)
    set_board_status(context.ledger, client.url, context.problem, client.account, board_status)
    return rankings
