"""A worker's life: read the job in its folder, do it, save the report and exit."""

import faulthandler
import os
import pickle
import traceback
from pathlib import Path
from typing import NoReturn

from harness.core.findings import Kind, warning
from harness.core.jobs import JOB_FILE
from harness.worker.journal import Journal


def run_job(folder: Path) -> NoReturn:
    faulthandler.enable(all_threads=False)
    journal = Journal(folder)
    try:
        from harness.worker.tasks import perform

        perform(pickle.loads((folder / JOB_FILE).read_bytes()), journal, folder)
    except Exception as fault:
        message = f"{type(fault).__name__}: {fault}, while {journal.report.stage.text}"
        journal.add(warning(Kind.HARNESS_FAULT, message, detail=traceback.format_exc(-4)))
    journal.finish()
    os._exit(0)  # the variant's threads and exit hooks get no say
