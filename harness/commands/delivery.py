"""Sending a file to the board once, whatever is interrupted and however many harnesses try.

An upload is in the ledger before its first byte leaves. The server has no way to tell a repeat
from a new upload, so when a reply is missing it is asked what it has.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from harness.commands.context import Context
from harness.commands.following import (
    RESUME,
    find_submission,
    finish,
    follow,
    mark_accepted,
    mark_lost,
    poll_interval_s,
    upload_lock,
)
from harness.core.errors import HarnessError, NoVerdict
from harness.core.findings import Verdict
from harness.core.uploads import OPEN_STATES, Mode, Route, State, Upload, Via
from harness.core.variant import Variant
from harness.ledger.uploads import add_upload, find_uploads, update_upload
from harness.popcorn.client import Client, Unreachable
from harness.popcorn.official_cli import find_program, require_one_gpu, send_with_cli
from harness.popcorn.outcomes import profile_files
from harness.popcorn.rejections import Rejection, time_until
from harness.popcorn.replies import ServiceFault


@dataclass(frozen=True)
class Manner:
    """How to send."""

    via: Via = Via.HTTP
    # None takes the one that the official CLI would.
    route: Route | None = None
    # On a rate limit.
    wait: bool = False
    # Send even if the board has judged these bytes in this mode.
    again: bool = False

    def route_for(self, mode: Mode) -> Route:
        return self.route or _usual_route(mode)

    def require_usable(self, mode: Mode) -> None:
        """Raise now what would otherwise be raised after the checks."""
        poll_interval_s()
        if self.via is Via.CLI and self.route_for(mode) is not _usual_route(mode):
            raise HarnessError(
                f"the popcorn CLI sends {mode} mode by the {_usual_route(mode)} route only. "
                "Leave out `--route`, or use `--via http`."
            )


@dataclass(frozen=True)
class Delivery:
    # It has a result.
    upload: Upload
    # False if an earlier upload of the same bytes gave the answer.
    sent: bool


def deliver(
    context: Context, client: Client, variant: Variant, mode: Mode, manner: Manner
) -> Delivery:
    """Have the board judge a variant. Raises a Rejection if it will not."""
    with upload_lock(context, variant.digest):
        try:
            if earlier := _earlier_answer(context, client, variant, mode, manner.again):
                return Delivery(earlier, sent=False)
            upload = _send_when_allowed(context, client, variant, mode, manner)
            if upload.state in OPEN_STATES:
                upload = follow(context, client, upload)
        except KeyboardInterrupt:
            if any(each.state in OPEN_STATES for each in history(context, client, variant)):
                context.progress.note(
                    f"Interrupted with an upload of {variant.name} open. {RESUME}"
                )
            raise
    if upload.state is State.LOST:
        raise NoVerdict(f"the upload of {variant.name} is lost: {upload.reason}. Submit it again.")
    return Delivery(upload, sent=True)


def history(context: Context, client: Client, variant: Variant) -> list[Upload]:
    """The uploads of these bytes for this problem and GPU, and any that is open; oldest first."""
    problem = context.problem
    return [
        each
        for each in find_uploads(context.ledger, problem.board, client.url, variant.digest)
        if (each.gpu, each.problem_hash) == (problem.gpu, problem.digest)
        or each.state in OPEN_STATES
    ]


def _usual_route(mode: Mode) -> Route:
    """Only the SSE route returns a profile."""
    return Route.SSE if mode is Mode.PROFILE else Route.ASYNC


def _earlier_answer(
    context: Context, client: Client, variant: Variant, mode: Mode, again: bool
) -> Upload | None:
    resumed = set()
    for upload in history(context, client, variant):
        if upload.state in OPEN_STATES:
            context.progress.note(f"Resuming an open upload of {upload.variant}.")
            resumed.add(follow(context, client, upload).number)
    answers = [
        each
        for each in history(context, client, variant)
        if each.mode is mode and each.verdict is not Verdict.UNCHECKED
        if not again or each.number in resumed
    ]
    for answer in answers[-1:]:
        # A submission that was deleted, or is another account's, no longer counts for this user.
        if answer.submission_id is None or client.submission(answer.submission_id):
            return answer
    return None


def _send_when_allowed(
    context: Context, client: Client, variant: Variant, mode: Mode, manner: Manner
) -> Upload:
    while True:
        try:
            return _send(context, client, variant, mode, manner)
        except Rejection as rejection:
            next_run = rejection.quota.next_run if rejection.quota else None
            if not (manner.wait and next_run):
                raise
        context.progress.note(f"The quota is used up. The next run is {time_until(next_run)}.")
        context.progress.step(f"waiting for the quota, to send {variant.name}")
        time.sleep(max(0.0, (next_run - datetime.now(UTC)).total_seconds()))


def _send(context: Context, client: Client, variant: Variant, mode: Mode, manner: Manner) -> Upload:
    problem = context.problem
    if manner.via is Via.CLI:
        find_program()
        require_one_gpu(variant)
    context.progress.step(f"sending {variant.name} in {mode} mode")
    upload = Upload(
        variant=variant.name,
        file_name=variant.path.name,
        source_hash=variant.digest,
        problem_hash=problem.digest,
        server=client.url,
        board=problem.board,
        gpu=problem.gpu,
        mode=mode,
        via=manner.via,
        route=manner.route_for(mode),
        after_id=max((each.id for each in client.submissions(problem.board)), default=0),
    )
    upload = add_upload(context.ledger, upload, variant.source)
    try:
        return _transmit(context, client, upload, variant.source)
    except Rejection as rejection:
        refused = replace(
            upload, state=State.REJECTED, reason=str(rejection), quota=rejection.quota
        )
        update_upload(context.ledger, refused)
        raise
    except Unreachable:
        mark_lost(context, upload, "the server could not be reached")
        raise
    except ServiceFault as fault:
        context.progress.note(f"No answer to the upload: {fault} Asking whether it arrived.")
        return upload


def _transmit(context: Context, client: Client, upload: Upload, source: bytes) -> Upload:
    if upload.via is Via.CLI:

        def accepted(submission_id: int) -> None:
            nonlocal upload
            upload = mark_accepted(context, upload, submission_id)
            context.progress.step(f"the popcorn CLI is waiting for submission {submission_id}")

        profiles = send_with_cli(client, upload, source, accepted)
        return _save_profiles(context, upload, profiles)
    if upload.route is Route.ASYNC:
        return mark_accepted(context, upload, client.send_async(upload, source))
    job = client.send_sse(upload, source)
    upload = _save_profiles(context, upload, profile_files(job))
    # This route never gives the id. The result is worth keeping even if it cannot be looked up.
    with suppress(ServiceFault, Rejection):
        if submission := find_submission(context, client, upload):
            upload = replace(upload, submission_id=submission.id)
    return finish(context, upload, job)


def _save_profiles(context: Context, upload: Upload, files: dict[str, bytes]) -> Upload:
    folder = context.workspace.state / "profiles" / f"{upload.variant}-{upload.number}"
    for name, content in files.items():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    paths = tuple(str(folder / name) for name in sorted(files))
    return update_upload(context.ledger, replace(upload, profile_files=paths))
