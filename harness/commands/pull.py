"""`harness pull`: the account's own submissions for this board, with their results."""

from contextlib import suppress
from dataclasses import dataclass, field

from harness.commands.pulled_files import PulledFiles
from harness.core.uploads import OPEN_STATES, Upload
from harness.core.variant import MAX_SOURCE_BYTES
from harness.places.board import following
from harness.places.board.adopting import record_submission
from harness.places.board.connection import Connection, connect, fetch_rankings
from harness.places.context import Context
from harness.popcorn.replies import ServiceFault, Submission
from harness.workspace.unfinished import mark_finished
from harness.workspace.version_writer import open_writer


@dataclass
class Pulled:
    # The names of the files that were written.
    written: list[str] = field(default_factory=list)
    # The results that were recorded.
    uploads: list[Upload] = field(default_factory=list)
    # For each submission id that gave no result, the reason.
    skipped: dict[int, str] = field(default_factory=dict)
    # For each name whose older bytes were put under another name, the version that it means.
    current: dict[str, str] = field(default_factory=dict)


def pull(context: Context) -> Pulled:
    connection, pulled = connect(context, to_upload=False), Pulled()
    client, board = connection.client, context.problem.board
    with open_writer(context.workspace, context.progress) as writer:
        _resume_open_uploads(connection, pulled)
        uploads = connection.uploads()
        files = PulledFiles(context, writer, uploads)
        judged = {each.submission_id: each for each in uploads if each.result}
        ids = [each.id for each in client.submissions_after(board, 0)]
        # A file that was deleted here comes back too, though its results are known.
        wanted = [n for n in ids if n not in judged or not writer.name_of(judged[n].source_hash)]
        for at, number in enumerate(wanted, start=1):
            context.progress.step(f"fetching submission {number}", at, len(wanted))
            if isinstance(submission := _fetch(connection, number), str):
                pulled.skipped[number] = submission
                continue
            name = files.save(submission)
            outcome = None if number in judged else record_submission(connection, submission, name)
            if isinstance(outcome, str):
                pulled.skipped[number] = outcome
            elif outcome:
                pulled.uploads.append(outcome)
        mark_finished(context.workspace, "pull")
    pulled.written, pulled.current = files.written, files.current
    if any(each.result and each.result.ranked_score_ns for each in pulled.uploads):
        with suppress(ServiceFault):  # the rank is only for the report
            fetch_rankings(connection, ids)
    return pulled


def _resume_open_uploads(connection: Connection, pulled: Pulled) -> None:
    for upload in connection.uploads():
        if upload.state in OPEN_STATES:
            # One that the server fails on is fetched again below, and reported there.
            with suppress(following.NotOurs, ServiceFault):
                if (resumed := following.resume(connection, upload, wait=False)).result:
                    pulled.uploads.append(resumed)


def _fetch(connection: Connection, number: int) -> Submission | str:
    """The submission, or the reason why it cannot be used."""
    try:
        submission = connection.client.submission(number)
    except ServiceFault as fault:
        # This raises if the whole server is failing, and not just this submission.
        connection.client.submissions(connection.board.name, limit=1)
        return str(fault).removesuffix(".")
    if not isinstance(submission, Submission):
        return "it is no longer on the server"
    if not 0 < len(submission.code.encode()) <= MAX_SOURCE_BYTES:
        return f"its file is missing, empty or over {MAX_SOURCE_BYTES:,} bytes"
    return submission
