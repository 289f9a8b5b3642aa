"""Following an open upload to its end, by asking the server and never by sending it again."""

import math
import os
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import unquote

from filelock import FileLock, Timeout

from harness.core.errors import HarnessError, NoVerdict
from harness.core.uploads import OPEN_STATES, Ending, Mode, Route, State, Upload
from harness.core.variant import digest_of
from harness.ledger.database import transaction
from harness.ledger.timings import add_timings
from harness.ledger.uploads import find_uploads, sent_source, update_upload
from harness.places.board.connection import Connection
from harness.places.board.evidence import timings_of
from harness.places.board.outcomes import crashed_in_secret_only, mode_of, no_profile, read_result
from harness.places.context import Context
from harness.popcorn.client import JOB_TIMEOUT_S, Absent
from harness.popcorn.rejections import Rejection
from harness.popcorn.replies import BoardJob, Entry, ServiceFault, Submission

POLL_VARIABLE = "HARNESS_POLL_S"
DEFAULT_POLL_S = 5.0
FAILED_POLLS_ALLOWED = 12
QUEUE_INTERVAL_S = 60
# An upload that broke off may still be on its way, so it is not called lost before this many polls.
POLLS_UNTIL_LOST = 24
# A running job sends a heartbeat every 15 s. A restart of the server ends it without a trace.
SILENT_UNTIL_LOST_S = 5 * 60
ABANDONED_AFTER_S = 3 * 3600
RESUME = "`harness status` resumes it without sending it again."


class NotOurs(NoVerdict):
    """An open upload is another account's, so only that account can learn how it went."""

    def __init__(self, upload: Upload) -> None:
        super().__init__(
            f"an upload of {upload.variant} that was sent with another account's id is still open, "
            f"so this file is not sent now. With that id, {RESUME}"
        )


def upload_lock(
    context: Context, source_hash: str, wait: bool = True
) -> AbstractContextManager[object]:
    """Lock these bytes, so that only one process sends or follows them. May raise Timeout."""
    folder = context.workspace.state / "locks"
    folder.mkdir(exist_ok=True)
    lock = FileLock(folder / f"upload-{source_hash[:16]}")
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        context.progress.note("Another harness is uploading the same file.")
        return lock.acquire(blocking=wait)


def poll_interval_s() -> float:
    text = os.environ.get(POLL_VARIABLE) or str(DEFAULT_POLL_S)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 3600:
        raise HarnessError(f"{POLL_VARIABLE} is {text!r}. Set it to seconds, such as 5.")
    return seconds


def resume(connection: Connection, upload: Upload, wait: bool) -> Upload:
    """Ask once about an upload that was left open, or with `wait` until it has ended."""
    context = connection.context
    with suppress(Timeout), upload_lock(context, upload.source_hash, wait):
        # Read again under the lock: another harness may just have finished it.
        same_source = find_uploads(context.ledger, upload.board, upload.server, upload.source_hash)
        upload = next(each for each in same_source if each.number == upload.number)
        if upload.state in OPEN_STATES:
            return (follow if wait else refresh)(connection, upload)
    return upload


def follow(connection: Connection, upload: Upload) -> Upload:
    """Poll until the upload is done or lost."""
    interval_s, failures = poll_interval_s(), 0
    pause_s, give_up_s = interval_s / 16, time.monotonic() + JOB_TIMEOUT_S
    queue, ask_queue_s = None, 0.0
    language = connection.context.problem.language
    while time.monotonic() < give_up_s:
        try:
            upload, failures = refresh(connection, upload), 0
        except (ServiceFault, Rejection) as fault:
            failures += 1
            if failures > FAILED_POLLS_ALLOWED:
                raise NoVerdict(f"{fault} {upload.variant}'s upload is open: {RESUME}") from fault
            connection.context.progress.step(f"{fault} Asking again")
        if upload.state not in OPEN_STATES:
            return upload
        if not failures and time.monotonic() >= ask_queue_s:
            ask_queue_s = time.monotonic() + QUEUE_INTERVAL_S
            if (now := connection.client.queue(upload.gpu, language)) and now != queue:
                queue = now
                connection.context.progress.note(f"The runner's queue: {queue}.")
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, interval_s)
    raise NoVerdict(
        f"{upload.variant}'s job is unfinished after {JOB_TIMEOUT_S // 60} min. {RESUME}"
    )


def refresh(connection: Connection, upload: Upload) -> Upload:
    """Ask the server once, and store what it says."""
    context = connection.context
    if upload.submission_id is not None:
        submission = look_up(connection, upload)
    elif found := find_submission(connection, upload):
        submission = found
    elif not upload.may_be_from(connection.client.account):
        raise NotOurs(upload)
    elif age_s(upload) < POLLS_UNTIL_LOST * poll_interval_s():
        context.progress.step(f"waiting to see whether {upload.variant} reached the server")
        return upload
    else:
        return mark_lost(context, upload, "it never reached the server")

    if submission is Absent.NOT_OURS:
        raise NotOurs(upload)
    if submission is Absent.DELETED:
        return mark_lost(context, upload, "it was deleted on the server")
    upload, job = mark_accepted(connection, upload, submission.id), submission.as_job()
    if submission.finished:
        return finish(context, upload, with_table_answer(connection, upload, job))
    if submission.silent_s > SILENT_UNTIL_LOST_S:
        silence = f"its job has given no sign of life for {submission.silent_s // 60:.0f} min"
        return mark_lost(context, upload, f"{silence}, as after a restart of the server")
    if age_s(upload) > ABANDONED_AFTER_S:
        return finish(context, upload, BoardJob("failed", "the job never ended"))
    context.progress.step(
        f"{upload.variant} in {upload.mode} mode: submission {submission.id} is "
        f"{job.status or 'running'} ({age_s(upload) // 60:.0f} min)"
    )
    return upload


def look_up(connection: Connection, upload: Upload) -> Submission | Absent:
    """Fetch an upload's submission by its id. If it was deleted, note that in the ledger."""
    assert upload.submission_id is not None
    submission = connection.client.submission(upload.submission_id)
    if submission is Absent.DELETED:
        update_upload(connection.context.ledger, replace(upload, deleted=True))
    return submission


def age_s(upload: Upload) -> float:
    return (datetime.now(UTC) - upload.created).total_seconds()


def with_table_answer(connection: Connection, upload: Upload, job: BoardJob) -> BoardJob:
    """Ask whether a job is ranked although its secret run crashed after passing.

    The server calls such a job failed, but ranks it.
    """
    if upload.submission_id is None or not crashed_in_secret_only(job):
        return job
    client, number = connection.client, upload.submission_id
    with suppress(ServiceFault, Rejection):
        table = client.rankings(connection.board, upload.gpu)
        if any(isinstance(each, Entry) and each.submission_id == number for each in table):
            return replace(job, in_table=True)
        # The table has only each user's best. The user's own list marks all that are ranked.
        listed = client.submissions_after(upload.board, number - 1)
        return replace(job, in_table=any(each.id == number and each.is_ranked for each in listed))
    return job


def finish(context: Context, upload: Upload, job: BoardJob) -> Upload:
    result = read_result(job, upload.mode, context.problem, upload.variant)
    expects_profile = (upload.mode, upload.route) == (Mode.PROFILE, Route.SSE)
    if expects_profile and result.ending is Ending.PASSED and not upload.profile_files:
        result = no_profile(result)
    upload = replace(upload, state=State.DONE, result=result)
    with transaction(context.ledger):
        add_timings(context.ledger, timings_of(upload, context.problem))
        return update_upload(context.ledger, upload)


def mark_accepted(connection: Connection, upload: Upload, submission_id: int) -> Upload:
    """Store the submission's id, and the account's, which may have changed since the upload."""
    account = connection.client.account
    accepted = replace(upload, state=State.ACCEPTED, submission_id=submission_id, account=account)
    return upload if accepted == upload else update_upload(connection.context.ledger, accepted)


def mark_lost(context: Context, upload: Upload, reason: str) -> Upload:
    return update_upload(context.ledger, replace(upload, state=State.LOST, reason=reason))


def find_submission(connection: Connection, upload: Upload) -> Submission | None:
    """The server's copy of an upload whose id we never learnt: same name, same bytes, same mode."""
    ledger, client = connection.context.ledger, connection.client
    same_source = find_uploads(ledger, upload.board, upload.server, upload.source_hash)
    taken = {each.submission_id for each in same_source}
    for listed in client.submissions_after(upload.board, upload.after_id):
        # A multipart header escapes quotation marks in a name.
        if listed.id in taken or unquote(listed.file_name) != unquote(upload.file_name):
            continue
        submission = client.submission(listed.id)
        if (
            isinstance(submission, Submission)
            and submission.code.encode() == client.without_id(sent_source(ledger, upload))
            and _could_be(submission, upload.mode)
        ):
            return submission
    return None


def find_own(connection: Connection, submission: Submission) -> Upload | None:
    """The upload from this workspace that a submission is, even if we never learnt its id."""
    same_source = connection.uploads(digest_of(submission.code.encode()))
    known = [each for each in same_source if each.submission_id == submission.id]
    possible = [
        each
        for each in reversed(same_source)
        if each.submission_id is None and each.state is not State.REJECTED
        if each.may_be_from(connection.client.account) and each.after_id < submission.id
        if _could_be(submission, each.mode)
    ]
    return next(iter(known or possible), None)


def _could_be(submission: Submission, mode: Mode) -> bool:
    shown = mode_of(submission.as_job())
    # A ranked job whose public tests have failed shows only those until its secret job ends.
    unfinished = (shown, mode) == (Mode.TEST, Mode.LEADERBOARD) and not submission.finished
    return shown in (None, mode) or unfinished
