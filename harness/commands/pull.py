"""`harness pull`: the account's own submissions for this board, with their results."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

from harness.core.uploads import OPEN_STATES, Route, Upload, Via
from harness.core.variant import MAX_SOURCE_BYTES, digest_of, split_name
from harness.ledger.lineage import Lineage, set_lineage
from harness.ledger.uploads import find_uploads, update_upload
from harness.places.board import following
from harness.places.board.connection import Connection, connect, fetch_rankings
from harness.places.board.outcomes import mode_of
from harness.places.context import Context
from harness.popcorn.replies import Submission
from harness.workspace.variants import Shelf, family_name


@dataclass
class Pulled:
    # The names of the files that were written.
    written: list[str] = field(default_factory=list)
    # The results that were recorded.
    uploads: list[Upload] = field(default_factory=list)
    # By submission, why it gave no result.
    skipped: dict[int, str] = field(default_factory=dict)


def pull(context: Context) -> Pulled:
    connection = connect(context, to_upload=False)
    client, board = connection.client, context.problem.board
    shelf, pulled = Shelf(context.workspace), Pulled()
    for upload in find_uploads(context.ledger, board, client.url):
        if upload.state in OPEN_STATES:
            with suppress(following.NotOurs):
                if (resumed := following.resume(connection, upload, wait=False)).result:
                    pulled.uploads.append(resumed)
    uploads = find_uploads(context.ledger, board, client.url)
    judged = {each.submission_id: each for each in uploads if each.result}
    ids = [each.id for each in client.submissions_after(board, 0)]
    # A file that was deleted here comes back too, though its results are known.
    wanted = [n for n in ids if n not in judged or not shelf.name_of(judged[n].source_hash)]
    for at, number in enumerate(wanted, start=1):
        context.progress.step(f"fetching submission {number}", at, len(wanted))
        submission = client.submission(number)
        if not isinstance(submission, Submission):
            pulled.skipped[number] = "it is no longer on the server"
        elif not 0 < len(submission.code.encode()) <= MAX_SOURCE_BYTES:
            pulled.skipped[number] = f"its file is empty or over {MAX_SOURCE_BYTES:,} bytes"
        else:
            name = _file_of(context, shelf, submission, pulled)
            if number not in judged:
                _record(connection, submission, name, pulled)
    if any(each.result and each.result.ranked_score_ns for each in pulled.uploads):
        fetch_rankings(connection, ids)  # for the report
    return pulled


def _file_of(context: Context, shelf: Shelf, submission: Submission, pulled: Pulled) -> str:
    """The name of the variant that holds the submission's bytes, written now if none did."""
    source = submission.code.encode()
    if name := shelf.name_of(digest_of(source)):
        return name
    family, version = split_name(re.split(r"[/\\]", submission.file_name)[-1].rsplit(".", 1)[0])
    name = shelf.add(family_name(family), source, version)
    set_lineage(context.ledger, name, Lineage(None, "pull"))
    pulled.written.append(name)
    return name


def _record(connection: Connection, submission: Submission, name: str, pulled: Pulled) -> None:
    context, job = connection.context, submission.as_job()
    if not submission.finished:
        pulled.skipped[submission.id] = "it is still running; pull again later"
        return
    if own := following.find_own(connection, submission):
        if own.state in OPEN_STATES:
            pulled.skipped[submission.id] = "another harness is following it"
        elif own.result:
            update_upload(context.ledger, replace(own, submission_id=submission.id))
        else:
            found = replace(own, submission_id=submission.id, reason="")
            pulled.uploads.append(following.finish(context, found, job))
        return
    if (mode := mode_of(job)) is None:
        pulled.skipped[submission.id] = "it ended with no runs"
        return
    upload = Upload(
        variant=name,
        file_name=submission.file_name,
        source_hash=digest_of(submission.code.encode()),
        problem_hash=context.problem.digest,
        server=connection.client.url,
        board=context.problem.board,
        gpu=submission.runs[0].runner,
        mode=mode,
        via=Via.HTTP,
        route=Route.ASYNC,
        after_id=0,
        submission_id=submission.id,
        account=connection.client.account,
        created=submission.submission_time or submission.seen_at,
    )
    pulled.uploads.append(following.adopt(context, upload, submission.code.encode(), job))
