"""Setting up a job's folder and device, and handing it to the code for its task."""

import gc
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from harness.core.errors import Unsupported
from harness.core.findings import Kind, warning
from harness.core.jobs import (
    AuditJob,
    CheckJob,
    DescribeJob,
    EvaluatorJob,
    InspectJob,
    Job,
    Phase,
    ProfileJob,
    SweepJob,
    TimeJob,
)
from harness.worker.builds.install import (
    name_builds_by_content,
    use_build_cache,
    was_built,
    watch_builds,
)
from harness.worker.checks.audit import audit
from harness.worker.checks.loaded_file import LoadedFile, StopCase
from harness.worker.checks.official import evaluate
from harness.worker.checks.phases import check_phase, inspect_cases
from harness.worker.checks.reference import Reference
from harness.worker.process.devices import describe_gpu, open_device
from harness.worker.process.gpu_lock import take_gpu
from harness.worker.process.journal import Journal
from harness.worker.profiling.call import prepare_profile
from harness.worker.timing.cases import time_cases
from harness.worker.timing.sweep import sweep

if TYPE_CHECKING:
    from harness.device.cuda.target import Target


def run_task(
    job: Job, journal: Journal, folder: Path, use: Callable[[LoadedFile], None] | None = None
) -> StopCase | None:
    """Set up the folder and the device, and run the job. Return the `StopCase` that ended it, if
    any.

    `use` is called with the loaded file, in place of the job's usual calls.
    """
    if isinstance(job, DescribeJob):
        journal.report.gpu = describe_gpu()
        return None
    setup = job.setup
    if isinstance(job, CheckJob) and job.only_to_build and was_built(setup):
        return None
    for name, text in setup.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    gpu = None if setup.emulated else describe_gpu()
    without_gpu = take_gpu(gpu.device_id, job, journal).released if gpu else nullcontext
    if not setup.emulated:
        use_build_cache(setup, folder)
    if isinstance(job, EvaluatorJob):
        evaluate(job, journal, folder, without_gpu)
        return None
    sys.path.insert(0, str(folder))
    journal.stage("setting up the device")
    machine = open_device(setup, folder)
    journal.stage("importing reference.py")
    if isinstance(job, AuditJob):
        audit(job, journal)
        return None
    if isinstance(job, ProfileJob):
        use = prepare_profile(job, folder)
    elif not setup.emulated:
        watch_builds(folder, journal, without_gpu)
        if isinstance(job, SweepJob):
            name_builds_by_content()
    reference = Reference(setup.probes, setup.emulated)
    gc.freeze()  # the recycler collects garbage often, and need not walk torch each time
    on_target = None
    if machine and setup.logic_chip:  # A job on a real GPU imports none of the emulator.
        from harness.worker.checks.nvidia_target import real_target

        on_target = real_target(job, machine, journal)
    stopped = None
    with on_target or nullcontext() as target:
        try:
            use = use or partial(_run_file, job, target)
            use(LoadedFile(setup, journal, reference, machine, folder))
        except StopCase as stop:
            stopped = stop
            journal.add(stop.finding)
        except Unsupported as limitation:
            journal.add(warning(Kind.UNSUPPORTED, str(limitation)))
    return stopped


def _run_file(job: Job, target: "Target | None", loaded: LoadedFile) -> None:
    match job:
        case CheckJob(phase=Phase.RANKED) if target:
            from harness.worker.checks.large_cases import check_large_cases

            check_large_cases(loaded, target, job)
        case CheckJob() if target:
            from harness.worker.checks.small_cases import check_small_cases

            check_small_cases(loaded, target, job)
        case CheckJob():
            check_phase(loaded, job)
        case InspectJob() if target:
            from harness.worker.checks.compile_only import inspect_launches

            inspect_launches(loaded, target, job)
        case InspectJob():
            inspect_cases(loaded, job)
        case TimeJob():
            time_cases(loaded, job)
        case SweepJob():
            sweep(loaded, job)
