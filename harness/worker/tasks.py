"""Setting up a job's folder and device, and handing it to the code for its task."""

import gc
import sys
from pathlib import Path

from harness.core.errors import Unsupported
from harness.core.findings import Kind, warning
from harness.core.jobs import Job, Task
from harness.worker.audit import audit
from harness.worker.bench import Bench, Stop
from harness.worker.devices import claim_build_folder, describe_gpu, open_device
from harness.worker.journal import Journal
from harness.worker.official import evaluate
from harness.worker.phases import probe_phase, survey, test_phase
from harness.worker.statement import Statement
from harness.worker.sweep import sweep
from harness.worker.timing import time_cases

_TASKS = {
    Task.TEST: test_phase,
    Task.PROBE: probe_phase,
    Task.SURVEY: survey,
    Task.TIME: time_cases,
    Task.SWEEP: sweep,
}


def perform(job: Job, journal: Journal, folder: Path) -> None:
    if job.task is Task.DESCRIBE:
        journal.report.environment, journal.report.device_id = describe_gpu()
        return
    for name, text in job.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    if job.evaluator:
        claim_build_folder(job)
        evaluate(job.evaluator, journal, folder)
        return
    sys.path.insert(0, str(folder))
    journal.stage("setting up the device")
    machine = open_device(job, folder)
    journal.stage("importing reference.py")
    if job.task is Task.AUDIT:
        audit(job, journal)
        return
    statement = Statement(job.probes, job.on)
    gc.freeze()  # the recycler collects garbage often, and need not walk torch each time
    try:
        _TASKS[job.task](Bench(job, journal, statement, machine, folder))
    except Stop as stop:
        journal.add(stop.finding)
    except Unsupported as gap:
        journal.add(warning(Kind.UNSUPPORTED, str(gap)))
