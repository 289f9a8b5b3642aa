"""Setting up a job's folder and device, and handing it to the code for its task."""

import gc
import sys
from pathlib import Path

from harness.core.errors import Unsupported
from harness.core.findings import Kind, warning
from harness.core.jobs import (
    AuditJob,
    CheckJob,
    DescribeJob,
    EvaluatorJob,
    InspectJob,
    Job,
    SweepJob,
    TimeJob,
)
from harness.worker.audit import audit
from harness.worker.devices import claim_build_folder, describe_gpu, open_device
from harness.worker.journal import Journal
from harness.worker.loaded_file import LoadedFile, Stop
from harness.worker.official import evaluate
from harness.worker.phases import check_phase, survey
from harness.worker.reference import Reference
from harness.worker.sweep import sweep
from harness.worker.timing import time_cases


def perform(job: Job, journal: Journal, folder: Path) -> None:
    if isinstance(job, DescribeJob):
        journal.report.gpu = describe_gpu()
        return
    setup = job.setup
    for name, text in setup.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    purpose = job.phase if isinstance(job, CheckJob) else type(job).__name__
    if isinstance(job, EvaluatorJob):
        claim_build_folder(setup, purpose)
        evaluate(job, journal, folder)
        return
    sys.path.insert(0, str(folder))
    journal.stage("setting up the device")
    machine = open_device(setup, folder, purpose)
    journal.stage("importing reference.py")
    if isinstance(job, AuditJob):
        audit(job, journal)
        return
    reference = Reference(setup.probes, setup.emulated)
    gc.freeze()  # the recycler collects garbage often, and need not walk torch each time
    try:
        loaded = LoadedFile(setup, journal, reference, machine, folder)
        match job:
            case CheckJob():
                check_phase(loaded, job)
            case InspectJob():
                survey(loaded, job)
            case TimeJob():
                time_cases(loaded, job)
            case SweepJob():
                sweep(loaded, job)
    except Stop as stop:
        journal.add(stop.finding)
    except Unsupported as gap:
        journal.add(warning(Kind.UNSUPPORTED, str(gap)))
