"""The worker's entry point: `python -m harness.worker.main LIFELINE_FD`, in an empty folder."""

import faulthandler
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

from pydantic import TypeAdapter

from harness.core.findings import Kind, warning
from harness.core.jobs import JOB_FILE, Job
from harness.worker.journal import Journal


def main() -> None:
    folder = Path.cwd()
    _start_watchdog(int(sys.argv[1]), folder)
    faulthandler.enable(all_threads=False)
    # The slow imports come before the wait, so that a spare worker has them done.
    from harness.worker.tasks import perform

    sys.stdin.read()
    job = TypeAdapter(Job).validate_json((folder / JOB_FILE).read_bytes())
    journal = Journal(folder)
    try:
        perform(job, journal, folder)
    except Exception as fault:
        message = f"{type(fault).__name__}: {fault}, while {journal.report.stage.text}"
        journal.add(warning(Kind.HARNESS_FAULT, message, detail=traceback.format_exc(-4)))
    journal.finish()
    os._exit(0)  # the variant's threads and exit hooks get no say


def _start_watchdog(lifeline: int, folder: Path) -> None:
    """Fork a process that ends this process group once the harness is gone.

    A thread would not do: a hung kernel launch can hold the interpreter lock.
    """
    if os.fork() == 0:
        os.closerange(0, 3)
        os.read(lifeline, 1)
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)
    os.close(lifeline)


if __name__ == "__main__":
    main()
