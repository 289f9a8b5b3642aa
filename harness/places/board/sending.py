"""Sending a file to the board once, whatever is interrupted and however many harnesses try.

An upload is in the ledger before its first byte leaves. The server has no way to tell a repeat
from a new upload, so when a reply is missing it is asked what it has.
"""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from harness.core.errors import HarnessError, NoVerdict
from harness.core.findings import Verdict
from harness.core.interrupts import defer_signal
from harness.core.uploads import OPEN_STATES, Mode, Route, State, Upload, UploadOptions, Via
from harness.core.variant import Variant
from harness.ledger.uploads import add_upload, update_upload
from harness.places.board import following
from harness.places.board.connection import Connection
from harness.places.board.outcomes import is_empty_profile, profile_files
from harness.popcorn.client import Unreachable
from harness.popcorn.official_cli import find_program, require_one_gpu, send_with_cli
from harness.popcorn.rejections import Rejection, time_until
from harness.popcorn.replies import MODAL, ServiceFault, Submission


@dataclass(frozen=True)
class Delivery:
    # The finished upload, with its result.
    upload: Upload
    # False if an earlier upload of the same bytes gave the answer.
    sent: bool


def require_usable(options: UploadOptions, mode: Mode) -> None:
    """Validate the options now, so that a mistake does not surface after minutes of checks."""
    following.poll_interval_s()
    if options.via is not Via.CLI:
        return
    usual = UploadOptions().route_for(mode)
    if options.route_for(mode) is not usual:
        raise HarnessError(
            f"the popcorn CLI sends {mode} mode by the {usual} route only. "
            "Leave out `--route`, or use `--via http`."
        )
    if not options.dry_run:
        find_program()


def deliver(
    connection: Connection, variant: Variant, mode: Mode, options: UploadOptions
) -> Delivery:
    """Have the board judge a variant. Raises a Rejection if it will not."""
    with _only_sender(connection, variant):
        if earlier := _earlier_answer(connection, variant, mode, options.again):
            return Delivery(earlier, sent=False)
        upload = _send_when_allowed(connection, variant, mode, options)
        if upload.state in OPEN_STATES:
            upload = following.follow(connection, upload)
    if upload.state is State.LOST:
        raise NoVerdict(f"the upload of {variant.name} is lost: {upload.reason}. Submit it again.")
    return Delivery(upload, sent=True)


def earlier_answer(
    connection: Connection, variant: Variant, mode: Mode, again: bool
) -> Delivery | None:
    """What `deliver` would return without sending anything. Open uploads are followed first."""
    with _only_sender(connection, variant):
        upload = _earlier_answer(connection, variant, mode, again)
    return Delivery(upload, sent=False) if upload else None


@contextmanager
def _only_sender(connection: Connection, variant: Variant) -> Iterator[None]:
    """Keep other harnesses from sending these bytes. On an interruption, say how to resume."""
    context = connection.context
    with following.upload_lock(context, variant.digest):
        try:
            yield
        except HarnessError:
            raise
        except BaseException:
            if any(each.state in OPEN_STATES for each in connection.uploads(variant.digest)):
                context.progress.note(
                    f"Interrupted with an upload of {variant.name} open. {following.RESUME}"
                )
            raise


def _answers(connection: Connection, variant: Variant, mode: Mode) -> list[Upload]:
    """Earlier uploads whose results make a new one in this mode needless, oldest first."""
    problem, history = connection.context.problem, connection.uploads(variant.digest)
    judged = [u for u in history if u.gpu == problem.gpu and u.verdict is not Verdict.UNCHECKED]
    if mode is not Mode.LEADERBOARD:
        same = (u for u in judged if u.mode is mode and u.problem_hash == problem.digest)
        return list(filter(connection.still_holds, same))
    # A ranked result holds even if the workspace's problem was edited since. A failed test or
    # benchmark run also counts: it may have finished after the local check, as a resumed upload
    # does.
    newest = {u.mode: u for u in judged if u.mode in (Mode.TEST, Mode.BENCHMARK)}
    failures = [u for u in newest.values() if u.verdict is Verdict.FAIL]
    failures = [u for u in failures if u.problem_hash == problem.digest]
    return [u for u in judged if u.mode is mode or u in failures]


def _earlier_answer(
    connection: Connection, variant: Variant, mode: Mode, again: bool
) -> Upload | None:
    """An earlier upload of these bytes whose result still counts. Open ones are followed first."""
    resumed = set()
    for upload in connection.uploads(variant.digest):
        if upload.state in OPEN_STATES:
            try:
                connection.context.progress.note(f"Resuming an open upload of {upload.variant}.")
                resumed.add(following.follow(connection, upload).number)
            except following.NotOurs:
                if following.age_s(upload) < following.ABANDONED_AFTER_S:
                    raise
    answers = _answers(connection, variant, mode)
    if again:
        answers = [each for each in answers if each.number in resumed]
    for answer in reversed(answers):
        # A submission that was deleted, or is another account's, no longer counts for this user.
        if answer.submission_id is None:
            if answer.may_be_from(connection.client.account):
                return answer
        elif isinstance(following.look_up(connection, answer), Submission):
            return answer
    return None


def _send_when_allowed(
    connection: Connection, variant: Variant, mode: Mode, options: UploadOptions
) -> Upload:
    progress = connection.context.progress
    while True:
        try:
            return _send(connection, variant, mode, options)
        except Rejection as rejection:
            next_run = rejection.quota.next_run if rejection.quota else None
            if not (options.wait and next_run):
                raise
        progress.note(f"The quota is used up. The next run is {time_until(next_run)}.")
        progress.step(f"waiting for the quota, to send {variant.name}")
        time.sleep(max(0.0, (next_run - datetime.now(UTC)).total_seconds()))


def _send(connection: Connection, variant: Variant, mode: Mode, options: UploadOptions) -> Upload:
    """Record the upload in the ledger, and then send it."""
    context, client, problem = connection.context, connection.client, connection.context.problem
    if options.via is Via.CLI:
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
        via=options.via,
        route=options.route_for(mode),
        after_id=max((each.id for each in client.submissions(problem.board)), default=0),
        account=client.account,
        despite=options.despite,
        task_hash=connection.board.task.digest,
    )
    # Defer the tuner's alarm until the ledger knows how the upload went.
    with defer_signal(signal.SIGALRM):
        upload = add_upload(context.ledger, upload, variant.source)
        try:
            return _transmit(connection, upload, variant.source)
        except Rejection as rejection:
            refused = replace(upload, reason=str(rejection), quota=rejection.quota)
            update_upload(context.ledger, replace(refused, state=State.REJECTED))
            raise
        except Unreachable:
            following.mark_lost(context, upload, "the server could not be reached")
            raise
        except ServiceFault as fault:
            context.progress.note(f"No answer to the upload: {fault} Asking whether it arrived.")
            return upload


def _transmit(connection: Connection, upload: Upload, source: bytes) -> Upload:
    context, client = connection.context, connection.client
    if upload.via is Via.CLI:

        def accepted(submission_id: int) -> None:
            nonlocal upload
            upload = following.mark_accepted(connection, upload, submission_id)
            context.progress.step(f"the popcorn CLI is waiting for submission {submission_id}")

        profiles = send_with_cli(client, upload, source, accepted)
        return _save_profiles(connection, upload, profiles)
    if upload.route is Route.ASYNC:
        submission_id, queue = client.send_async(upload, source)
        upload = following.mark_accepted(connection, upload, submission_id)
        if queue and queue.runner == MODAL:  # `follow` can ask for any other runner's
            context.progress.note(f"The runner's queue: {queue}.")
        return upload
    job = client.send_sse(upload, source)
    upload = _save_profiles(connection, upload, profile_files(job))
    # This route never gives the id. The result is worth keeping even if it cannot be looked up.
    with suppress(ServiceFault, Rejection):
        if submission := following.find_submission(connection, upload):
            upload = replace(upload, submission_id=submission.id)
    return following.finish(context, upload, following.with_table_answer(connection, upload, job))


def _save_profiles(connection: Connection, upload: Upload, files: dict[str, bytes]) -> Upload:
    context = connection.context
    folder = context.workspace.state / "profiles" / f"{upload.variant}-{upload.number}"
    files = {name: content for name, content in files.items() if not is_empty_profile(content)}
    for name, content in files.items():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    paths = tuple(str(folder / name) for name in sorted(files))
    return update_upload(context.ledger, replace(upload, profile_files=paths))
