"""Following an open upload to its end, by asking the server and never by sending it again."""

import hashlib
import itertools
import math
import os
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import unquote

from filelock import FileLock, Timeout

from harness.commands.board_results import record_result
from harness.commands.context import Context
from harness.core.errors import HarnessError, NoVerdict
from harness.core.uploads import OPEN_STATES, Mode, State, Upload
from harness.ledger.uploads import find_uploads, update_upload
from harness.popcorn.client import PAGE_SIZE, Client
from harness.popcorn.outcomes import judge
from harness.popcorn.rejections import Rejection
from harness.popcorn.replies import Job, Listed, ServiceFault, Submission

POLL_VARIABLE = "HARNESS_POLL_S"
DEFAULT_POLL_S = 5.0
FAILED_POLLS_ALLOWED = 12
# An upload that broke off may still be on its way, so it is not called lost before this many polls.
POLLS_UNTIL_LOST = 24
# The server stops a job 30 minutes after starting it. A restart can leave one queued for ever.
PATIENCE_S = 45 * 60
ABANDONED_AFTER_S = 3 * 3600
RESUME = "`harness status` resumes it without sending it again."


def upload_lock(
    context: Context, source_hash: str, wait: bool = True
) -> AbstractContextManager[object]:
    """Held by the one harness that is sending or following these bytes. May raise Timeout."""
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


def follow(context: Context, client: Client, upload: Upload) -> Upload:
    """Poll until the upload is done or lost."""
    interval_s, failures = poll_interval_s(), 0
    pause_s, give_up_s = interval_s / 16, time.monotonic() + PATIENCE_S
    while time.monotonic() < give_up_s:
        try:
            upload, failures = refresh(context, client, upload), 0
        except (ServiceFault, Rejection) as fault:
            failures += 1
            if failures > FAILED_POLLS_ALLOWED:
                raise NoVerdict(f"{fault} {upload.variant}'s upload is open: {RESUME}") from fault
            context.progress.step(f"{fault} Asking again")
        if upload.state not in OPEN_STATES:
            return upload
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, interval_s)
    raise NoVerdict(f"{upload.variant}'s job is unfinished after {PATIENCE_S // 60} min. {RESUME}")


def refresh(context: Context, client: Client, upload: Upload) -> Upload:
    """Ask the server once, and store what it says."""
    age_s = (datetime.now(UTC) - upload.created).total_seconds()
    if upload.submission_id is None:
        submission = find_submission(context, client, upload)
        if submission is None and age_s < POLLS_UNTIL_LOST * poll_interval_s():
            context.progress.step(f"waiting to see whether {upload.variant} reached the server")
            return upload
        if submission is None:
            return mark_lost(context, upload, "it never reached the server")
        upload = mark_accepted(context, upload, submission.id)
    elif (submission := client.submission(upload.submission_id)) is None:
        return mark_lost(context, upload, "it was deleted, or was sent with another account's id")
    job = submission.as_job()
    if submission.finished:
        return finish(context, upload, job)
    if age_s > ABANDONED_AFTER_S:
        return finish(context, upload, Job("failed", "the job never ended"))
    context.progress.step(
        f"{upload.variant} in {upload.mode} mode: submission {submission.id} is "
        f"{job.status or 'running'} ({age_s // 60:.0f} min)"
    )
    return upload


def finish(context: Context, upload: Upload, job: Job) -> Upload:
    return record_result(context, upload, judge(job, upload.mode, context.problem, upload.variant))


def mark_accepted(context: Context, upload: Upload, submission_id: int) -> Upload:
    accepted = replace(upload, state=State.ACCEPTED, submission_id=submission_id)
    return update_upload(context.ledger, accepted)


def mark_lost(context: Context, upload: Upload, reason: str) -> Upload:
    return update_upload(context.ledger, replace(upload, state=State.LOST, reason=reason))


def find_submission(context: Context, client: Client, upload: Upload) -> Submission | None:
    """The server's copy of an upload whose id we never learnt: same name, same bytes, same mode."""
    twins = find_uploads(context.ledger, upload.board, upload.server, upload.source_hash)
    taken = {each.submission_id for each in twins}
    for listed in _listed_since(client, upload):
        # A multipart header escapes quotation marks in a name.
        if listed.id in taken or unquote(listed.file_name) != unquote(upload.file_name):
            continue
        submission = client.submission(listed.id)
        if (
            submission
            and hashlib.sha256(submission.code.encode()).hexdigest() == upload.source_hash
            and _could_be(submission.as_job(), upload.mode)
        ):
            return submission
    return None


def _listed_since(client: Client, upload: Upload) -> list[Listed]:
    later: dict[int, Listed] = {}
    for offset in itertools.count(0, PAGE_SIZE):
        page = client.submissions(upload.board, offset=offset)
        new = {each.id: each for each in page if each.id > upload.after_id and each.id not in later}
        later |= new
        if len(page) < PAGE_SIZE or not new:
            break
    return [later[submission_id] for submission_id in sorted(later)]


def _could_be(job: Job, mode: Mode) -> bool:
    """The server does not say which mode a submission had, but its runs show it."""
    phases = {run.phase.partition(".")[0] for run in job.runs}
    if mode is Mode.LEADERBOARD:
        only_a_test = phases == {"test"} and all(r.passed and not r.secret for r in job.runs)
        return not phases or ("test" in phases and not only_a_test)
    return phases <= {mode} and not any(run.secret for run in job.runs)
