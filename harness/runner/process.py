"""One worker process, from its start to the end of all that it started."""

import contextlib
import os
import pickle
import selectors
import shutil
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from harness.core.findings import Finding, Kind, Severity, Verdict, error, verdict_of, warning
from harness.core.jobs import JOB_FILE, REPORT_FILE, Blame, Job, Outcome, Report, Stage
from harness.core.trouble import trouble_in
from harness.runner.capture import MAX_PRINTED_BYTES, Capture
from harness.runner.fork_server import start_worker

# For the harness's own stages, such as importing torch or running the reference.
OWN_STAGE_TIMEOUT_S = 600
# A stage may emulate past its limit for this many times as long, up to the limit above.
EMULATION_FACTOR = 20
# With less room than this, a compiler or a mapped file may fail without saying why.
FULL_DISK_BYTES = 4 << 20
POLL_S = 0.05
# For the end of the output, which a process that cannot be killed could hold open for ever.
LAST_WORDS_S = 5

_REPORT = TypeAdapter(Report)


class Cancelled(Exception):
    """The job was stopped because nobody wants its outcome any more."""


def run_job(
    job: Job,
    cache: Path,
    cancel: threading.Event | None = None,
    on_stage: Callable[[Report], None] | None = None,
) -> Outcome:
    """Run a job in a new worker. Nothing that the worker started outlives this call."""
    with contextlib.ExitStack() as cleanup:
        try:
            folder = Path(tempfile.mkdtemp(prefix="harness-"))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            (folder / JOB_FILE).write_bytes(pickle.dumps(job))
            worker = _Worker(job, cache, folder, cleanup)
        except OSError as fault:
            finding = warning(Kind.HARNESS_FAULT, f"cannot start a worker here: {fault}")
            return Outcome(Report(findings=[finding]), "", "")
        outcome = worker.outcome(cancel, on_stage)
        if full := _full_disk(folder, cache):
            _excuse_full_disk(outcome.report, full)
        return outcome


def report_after(folder: Path, status: int | None) -> Report:
    """What a worker that nobody stopped has left in its folder."""
    path = folder / REPORT_FILE
    report = _REPORT.validate_json(path.read_bytes()) if path.exists() else Report()
    if not report.finished:
        report.findings.append(_interruption(report.stage, *_how_it_ended(status, ""), ""))
    return report


class _Worker:
    def __init__(self, job: Job, cache: Path, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._job, self._report_path = job, folder / REPORT_FILE
        self._report, self._report_stamp = Report(), (0, 0)
        self._stdout, self._stderr = Capture(), Capture()
        self._ended = False
        self._status: int | None = None
        self._sources = cleanup.enter_context(selectors.DefaultSelector())
        # A byte on the lifeline, or its closing, ends the worker. The exit status comes back on it.
        self._lifeline, theirs = socket.socketpair()
        self._sources.register(cleanup.enter_context(self._lifeline), selectors.EVENT_READ)
        descriptors = [theirs.detach()]
        for capture in (self._stdout, self._stderr):
            reading, writing = os.pipe()
            cleanup.callback(os.close, reading)
            self._sources.register(reading, selectors.EVENT_READ, capture)
            descriptors.append(writing)
        start_worker(job.setup.emulated, cache, folder, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)

    def outcome(
        self, cancel: threading.Event | None, on_stage: Callable[[Report], None] | None
    ) -> Outcome:
        stopped = self._watch(cancel, on_stage)
        with contextlib.suppress(OSError):
            self._lifeline.send(b"x")
        deadline = time.monotonic() + LAST_WORDS_S
        while self._sources.get_map() and time.monotonic() < deadline:
            self._collect()
        self._report_stamp = (0, 0)  # two quick saves can share a stamp
        report = self._refresh()
        if not report.finished:
            kind, what = stopped or _how_it_ended(self._status, self._stderr.text)
            report.findings.append(_interruption(report.stage, kind, what, self._stderr.text))
        return Outcome(report, self._stdout.text, self._stderr.text)

    def _watch(
        self, cancel: threading.Event | None, on_stage: Callable[[Report], None] | None
    ) -> tuple[Kind, str] | None:
        """Collect output until the worker ends. If it has to be stopped first, say why."""
        stage, since = self._report.stage, time.monotonic()
        if on_stage:
            on_stage(self._report)
        while not self._ended:
            if cancel and cancel.is_set():
                raise Cancelled
            if self._refresh().stage != stage:
                stage, since = self._report.stage, time.monotonic()
                if on_stage:
                    on_stage(self._report)
            limit_s = (
                OWN_STAGE_TIMEOUT_S if stage.blame is Blame.HARNESS else self._job.setup.timeout_s
            )
            emulating_s = self._report.emulating_s
            if emulating_s > limit_s + min(EMULATION_FACTOR * limit_s, OWN_STAGE_TIMEOUT_S):
                return Kind.HARNESS_FAULT, (
                    f"was stopped after {emulating_s:.0f} s of emulation, which is too slow for "
                    "this case unless a kernel never ends,"
                )
            if time.monotonic() - since - emulating_s > limit_s:
                return Kind.TIMEOUT, f"was stopped at its limit of {limit_s:g} s"
            if self._stdout.size + self._stderr.size > MAX_PRINTED_BYTES:
                return Kind.OUTPUT_FLOOD, f"printed over {MAX_PRINTED_BYTES // 10**6} MB"
            self._collect()
        return None

    def _collect(self) -> None:
        for source, _ in self._sources.select(POLL_S):
            chunk = b""
            with contextlib.suppress(ConnectionError):
                chunk = os.read(source.fd, 1 << 20)
            if source.fileobj is self._lifeline:
                self._ended, self._status = True, int(chunk) if chunk else None
            elif chunk:
                source.data.add(chunk)
                continue
            self._sources.unregister(source.fileobj)

    def _refresh(self) -> Report:
        with contextlib.suppress(FileNotFoundError):
            status = self._report_path.stat()
            if (stamp := (status.st_ino, status.st_mtime_ns)) != self._report_stamp:
                self._report = _REPORT.validate_json(self._report_path.read_bytes())
                self._report_stamp = stamp
        return self._report


def _how_it_ended(status: int | None, stderr: str) -> tuple[Kind, str]:
    """For a worker that the harness did not stop."""
    if status is None:
        return Kind.HARNESS_FAULT, "was lost"
    if trouble := trouble_in(stderr[-2_000:]):
        return Kind.HARNESS_FAULT, f"ended, because {trouble} here,"
    if status in (os.EX_IOERR, -signal.SIGXFSZ):
        return Kind.HARNESS_FAULT, "could not write its files"
    if status == -signal.SIGKILL:
        return Kind.HARNESS_FAULT, "was killed from outside, probably for lack of memory,"
    if status < 0:
        return Kind.CRASH, f"died of signal {-status} ({signal.strsignal(-status)})"
    return Kind.CRASH, f"exited with status {status}"


def _interruption(stage: Stage, kind: Kind, what: str, stderr: str) -> Finding:
    message = f"the process {what} while {stage.text}"
    detail = "\n".join(stderr.splitlines()[-12:])
    if stage.blame is Blame.ADVISORY:
        kind = Kind.PROBE_SKIPPED if kind is Kind.HARNESS_FAULT else kind
        return warning(kind, f"{message}. The board does not make this call", detail=detail)
    if kind is Kind.OUTPUT_FLOOD:
        return warning(kind, f"{message}. Print less")
    if stage.blame is Blame.HARNESS or kind is Kind.HARNESS_FAULT:
        return warning(Kind.HARNESS_FAULT, message, detail=detail)
    return error(kind, message, detail=detail)


def _full_disk(*folders: Path) -> Path | None:
    for folder in folders:
        with contextlib.suppress(OSError):
            disk = os.statvfs(folder)
            no_room = disk.f_blocks and disk.f_bavail * disk.f_frsize < FULL_DISK_BYTES
            if no_room or (disk.f_files and not disk.f_favail):
                return folder
    return None


def _excuse_full_disk(report: Report, folder: Path) -> None:
    """On a full disk, an exception or a crash shows nothing about the file."""

    def excused(finding: Finding) -> Finding:
        if finding.severity is Severity.ERROR and finding.kind in (Kind.EXCEPTION, Kind.CRASH):
            message = f"the disk of {folder} is full, which may be the cause of: {finding.message}"
            return warning(Kind.HARNESS_FAULT, message, finding.line, finding.detail)
        return finding

    findings = [excused(finding) for finding in report.findings]
    if findings != report.findings and verdict_of(findings) is Verdict.UNCHECKED:
        report.cases = [case for case in report.cases if case.verdict is not Verdict.FAIL]
    report.findings = findings
    report.tile_results = [
        replace(tile, finding=tile.finding and excused(tile.finding))
        for tile in report.tile_results
    ]
