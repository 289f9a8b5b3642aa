"""Adds to the ledger the user's submissions that only the server knows.

They were sent with the popcorn CLI or from another folder, or the ledger has lost them.
"""

import hashlib
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from harness.core.errors import NoVerdict
from harness.core.outside_values import one_line
from harness.core.uploads import OPEN_STATES, Mode, Route, Upload, Via
from harness.core.variant import Variant, digest_of
from harness.ledger.database import transaction
from harness.ledger.uploads import add_upload, update_upload
from harness.places.board import following
from harness.places.board.connection import Connection
from harness.places.board.outcomes import mode_of
from harness.popcorn.client import JOB_TIMEOUT_S
from harness.popcorn.replies import Listed, ServiceFault, Submission

# In `.harness/`: the hash of each submission that was compared, so that none is fetched twice.
COMPARED_FILE = "compared-submissions.txt"


def adopt_copies(connection: Connection, variants: Sequence[Variant], again: bool = False) -> None:
    """Record the account's unknown submissions that have the bytes of one of these variants."""
    context, client = connection.context, connection.client
    by_digest = {variant.digest: variant for variant in variants}
    file_names = {variant.path.name for variant in variants}
    path = context.workspace.state / COMPARED_FILE
    path.touch()
    compared = dict(line.partition(" ")[::2] for line in path.read_text("latin-1").splitlines())
    unknown = [
        listed
        for listed in _unknown_submissions(connection)
        if (key := _key(client.url, listed)) not in compared or compared[key] in by_digest
    ]
    for at, listed in enumerate(unknown, start=1):
        context.progress.step("comparing submissions that the ledger lacks", at, len(unknown))
        try:
            submission = client.submission(listed.id)
        except ServiceFault as fault:
            if listed.file_name in file_names and not again:
                raise NoVerdict(
                    f"submission {listed.id} has this file's name and cannot be compared with it: "
                    f"{fault} `--again` sends the file without that."
                ) from fault
            continue
        if not isinstance(submission, Submission):
            continue
        digest = digest_of(submission.code.encode())
        with path.open("a") as file:
            file.write(f"{_key(client.url, listed)} {digest}\n")
        if variant := by_digest.get(digest):
            _adopt(connection, submission, variant)


def record_submission(
    connection: Connection, submission: Submission, variant: str
) -> Upload | str | None:
    """Store a submission's result.

    Returns the upload, or the reason why there is no result, or None if it was stored already.
    """
    context, job = connection.context, submission.as_job()
    if not submission.finished:
        return "it is still running; pull again later"
    if upload := following.find_own(connection, submission):
        if upload.state in OPEN_STATES:
            return "another harness is following it"
        if upload.result:
            update_upload(context.ledger, replace(upload, submission_id=submission.id))
            return None
        upload = replace(upload, submission_id=submission.id, reason="")
        job = following.with_table_answer(connection, upload, job)
        return following.finish(context, upload, job)
    # KernelGuard leaves no runs to show the mode. Benchmark mode is the cheapest that it screens.
    mode = mode_of(job) or (Mode.BENCHMARK if job.status == "hacked" else None)
    if mode is None:
        return f"it ended with no runs ({one_line(job.error)})".removesuffix(" ()")
    source = submission.code.encode()
    upload = Upload(
        variant=variant,
        file_name=one_line(submission.file_name),
        source_hash=digest_of(source),
        problem_hash=context.problem.digest,
        server=connection.client.url,
        board=context.problem.board,
        gpu=submission.runs[0].runner if submission.runs else context.problem.gpu,
        mode=mode,
        via=Via.HTTP,
        route=Route.ASYNC,
        after_id=0,
        submission_id=submission.id,
        account=connection.client.account,
        created=min(submission.submission_time or submission.seen_at, datetime.now(UTC)),
    )
    job = following.with_table_answer(connection, upload, job)
    with transaction(context.ledger):
        return following.finish(context, add_upload(context.ledger, upload, source), job)


def _unknown_submissions(connection: Connection) -> list[Listed]:
    """The server's submissions with no result in the ledger, oldest first, lost ones included."""
    listed = connection.client.submissions_after(connection.context.problem.board, 0)
    uploads = connection.uploads()
    known = {each.submission_id for each in uploads if each.result or each.state in OPEN_STATES}
    return [each for each in listed if each.id not in known]


def _key(server: str, listed: Listed) -> str:
    return hashlib.sha256(f"{server} {listed.id} {listed.submission_time}".encode()).hexdigest()


def _adopt(connection: Connection, submission: Submission, variant: Variant) -> None:
    """Record the submission once its job has ended, since only its runs show its mode."""
    context = connection.context
    with following.upload_lock(context, variant.digest):
        own = following.find_own(connection, submission)
        if own and own.state in OPEN_STATES:
            return
        give_up_s = time.monotonic() + JOB_TIMEOUT_S
        while not (submission.finished or own or _is_stuck(submission)):
            if time.monotonic() > give_up_s:
                raise NoVerdict(f"submission {submission.id} has the same bytes and is unfinished.")
            context.progress.step(f"waiting for submission {submission.id}, with the same bytes")
            time.sleep(following.poll_interval_s())
            latest = connection.client.submission(submission.id)
            if not isinstance(latest, Submission):
                return
            submission = latest
        if isinstance(upload := record_submission(connection, submission, variant.name), Upload):
            context.progress.note(
                f"Submission {submission.id} has the bytes of {variant.name}, and was not in the "
                f"ledger. In {upload.mode} mode on the {upload.gpu}: {upload.outcome}."
            )


def _is_stuck(submission: Submission) -> bool:
    """Whether the job will never end, as happens after a restart of the server."""
    age = submission.seen_at - (submission.submission_time or submission.seen_at)
    silent = submission.silent_s > following.SILENT_UNTIL_LOST_S
    return silent or age.total_seconds() > JOB_TIMEOUT_S
