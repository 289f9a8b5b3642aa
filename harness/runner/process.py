"""One worker process, from its start to the end of its whole process group."""

import contextlib
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter

from harness.core.findings import Finding, Kind, error, warning
from harness.core.jobs import JOB_FILE, REPORT_FILE, Blame, Job, Outcome, Report, Stage
from harness.core.results import Where
from harness.runner.capture import MAX_PRINTED_BYTES, Capture
from harness.runner.variables import worker_variables

# For the harness's own stages, such as importing torch or running the reference.
OWN_STAGE_TIMEOUT_S = 600
POLL_S = 0.05

_JOB = TypeAdapter(Job)
_REPORT = TypeAdapter(Report)


class Cancelled(Exception):
    """The job was stopped because nobody wants its outcome any more."""


class Worker:
    """Starts at once and imports torch, so it can be started ahead of its one job."""

    def __init__(self, on: Where, cache: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="harness-"))
        self._report, self._report_stamp = Report(), (0, 0)
        # The worker ends its group when this pipe closes, however the harness went.
        lifeline, self._lifeline = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "harness.worker.main", str(lifeline)],
            cwd=self._folder,
            env=worker_variables(os.environ, on, cache),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[lifeline],
            start_new_session=True,
        )
        os.close(lifeline)

    def run(self, job: Job, cancel: threading.Event | None = None) -> Outcome:
        stdout, stderr = Capture(), Capture()
        process = self._process
        assert process.stdin and process.stdout and process.stderr
        (self._folder / JOB_FILE).write_bytes(_JOB.dump_json(job))
        process.stdin.close()  # the signal to begin
        with selectors.DefaultSelector() as pipes:
            pipes.register(process.stdout, selectors.EVENT_READ, stdout)
            pipes.register(process.stderr, selectors.EVENT_READ, stderr)
            stopped = self._watch(job, pipes, (stdout, stderr), cancel)
            self._kill()
            deadline = time.monotonic() + 1
            while pipes.get_map() and time.monotonic() < deadline:
                _drain(pipes)
        report = self._refresh()
        if not report.finished:
            kind, what = stopped or (Kind.CRASH, _how_it_ended(process.returncode))
            report.findings.append(_interruption(report.stage, kind, what, stderr.text))
        return Outcome(report, stdout.text, stderr.text)

    def close(self) -> None:
        self._kill()
        os.close(self._lifeline)
        pipes: tuple[IO[bytes] | None, ...] = (
            self._process.stdin,
            self._process.stdout,
            self._process.stderr,
        )
        for pipe in filter(None, pipes):
            pipe.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _watch(
        self,
        job: Job,
        pipes: selectors.BaseSelector,
        captures: tuple[Capture, Capture],
        cancel: threading.Event | None,
    ) -> tuple[Kind, str] | None:
        """Collect output until the worker ends. If it has to be stopped first, say why."""
        stage, since = self._report.stage, time.monotonic()
        while self._process.poll() is None:
            if cancel and cancel.is_set():
                raise Cancelled
            _drain(pipes)
            if self._refresh().stage != stage:
                stage, since = self._report.stage, time.monotonic()
            limit_s = OWN_STAGE_TIMEOUT_S if stage.blame is Blame.HARNESS else job.timeout_s
            if time.monotonic() - since > limit_s:
                return Kind.TIMEOUT, f"was stopped at its limit of {limit_s:g} s"
            if sum(capture.size for capture in captures) > MAX_PRINTED_BYTES:
                return Kind.OUTPUT_FLOOD, f"printed over {MAX_PRINTED_BYTES // 10**6} MB"
        return None

    def _refresh(self) -> Report:
        path = self._folder / REPORT_FILE
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if (stamp := (status.st_ino, status.st_mtime_ns)) != self._report_stamp:
                self._report, self._report_stamp = _REPORT.validate_json(path.read_bytes()), stamp
        return self._report

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def _drain(pipes: selectors.BaseSelector) -> None:
    for key, _ in pipes.select(POLL_S):
        if chunk := os.read(key.fd, 1 << 20):
            key.data.add(chunk)
        else:
            pipes.unregister(key.fileobj)


def _how_it_ended(status: int) -> str:
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def _interruption(stage: Stage, kind: Kind, what: str, stderr: str) -> Finding:
    message = f"the process {what} while {stage.text}"
    detail = "\n".join(stderr.splitlines()[-12:])
    if stage.blame is Blame.ADVISORY:
        return warning(kind, f"{message}. The board does not make this call", detail=detail)
    if kind is Kind.OUTPUT_FLOOD:
        return warning(kind, f"{message}. Print less")
    if stage.blame is Blame.HARNESS:
        return warning(Kind.HARNESS_FAULT, message, detail=detail)
    return error(kind, message, detail=detail)
