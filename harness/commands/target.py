"""Choosing where a file runs, and building the jobs that run it there."""

import hashlib
import os
from enum import StrEnum
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import harness
from harness.commands.context import Context
from harness.core.chips import is_amd
from harness.core.errors import HarnessError
from harness.core.findings import Finding, Kind, warning
from harness.core.jobs import Setup
from harness.core.problem import SUBMISSION_FILE, Problem
from harness.core.results import EMULATED_GPU, Environment, Where
from harness.core.variant import Variant

# The packages whose code decides a verdict.
_CHECKING_CODE = ("core", "gfx950", "hip", "popcorn", "runner", "standin", "worker")
_CHECKING_COMMANDS = ("check.py", "official.py", "target.py")
# What the emulator takes from an aiter checkout.
_CHECKOUT_FOLDERS = ("aiter", "hsa/gfx950/f4gemm")


class On(StrEnum):
    AUTO = "auto"
    EMULATOR = "emulator"
    GPU = "gpu"
    REMOTE = "remote"


def choose_environment(context: Context, on: On) -> Environment:
    """The local place to run. `auto` takes a GPU if there is one, else the emulator."""
    assert on is not On.REMOTE
    gpu = None if on is On.EMULATOR else context.executor.gpu()
    if gpu:
        return Environment(Where.GPU, gpu.name, gpu.details)
    if on is On.GPU:
        raise HarnessError(
            "torch sees no GPU on this machine. Use `--on emulator` for verdicts, "
            "or `--on remote` for the board's times."
        )
    source = context.workspace.aiter_source
    aiter = f"aiter from {source} (state {_checkout_state(source)})" if source else "aiter stand-in"
    details = f"torch {_installed('torch')}, triton {_installed('triton')}, {aiter}"
    return Environment(Where.EMULATOR, EMULATED_GPU, details)


def obstacle(problem: Problem, variant: Variant, environment: Environment) -> Finding | None:
    """Why the variant cannot be run in this environment, if that is plain beforehand."""
    if problem.multi_gpu:
        return warning(Kind.UNSUPPORTED, "this task needs several GPUs. Use `--on remote`")
    if problem.language != "py":
        return warning(Kind.UNSUPPORTED, "only Python tasks run locally. Use `--on remote`")
    gpus = variant.gpus(problem.gpu)
    for_amd = any(map(is_amd, gpus))
    # An NVIDIA GPU tries anything. The emulator and AMD GPUs take only what is meant for them.
    if environment.on is Where.EMULATOR:
        suits = variant.is_for(EMULATED_GPU, problem.gpu)
    else:
        suits = for_amd or not is_amd(environment.gpu)
    if suits:
        return None
    here = "the emulator is" if environment.on is Where.EMULATOR else "this GPU is"
    return warning(Kind.OTHER_GPU, f"written for {' or '.join(gpus)}; {here} an {environment.gpu}")


def make_setup(
    context: Context, variant: Variant, environment: Environment, timeout_s: float
) -> Setup:
    problem, source = context.problem, context.workspace.aiter_source
    return Setup(
        emulated=environment.on is Where.EMULATOR,
        files={**problem.files, SUBMISSION_FILE: variant.source.decode()},
        timeout_s=timeout_s,
        written_for=variant.gpus(problem.gpu),
        probes=problem.probes,
        runner_modules=problem.runner_modules,
        aiter_source=str(source) if source else None,
    )


def check_method(problem: Problem) -> str:
    """A hash of how checks are made. A verdict is reused only while this stays the same."""
    limits = problem.test_timeout_s, problem.benchmark_timeout_s
    settings = repr((problem.gpu, problem.probes, sorted(problem.runner_modules), limits))
    code = _code_digest() + _installed("kernelguard")
    return hashlib.sha256((code + settings).encode()).hexdigest()[:16]


@cache
def _code_digest() -> str:
    digest = hashlib.sha256()
    for package in _CHECKING_CODE:
        for path in sorted((Path(harness.__file__).parent / package).rglob("*")):
            if path.is_file() and path.suffix != ".pyc":
                digest.update(path.read_bytes())
    for name in _CHECKING_COMMANDS:
        digest.update(Path(__file__).with_name(name).read_bytes())
    return digest.hexdigest()


def _checkout_state(source: Path) -> str:
    """A hash that changes with another commit or an edit, at the cost of one `stat` a file."""
    stamps = [
        (folder, name, os.lstat(f"{folder}/{name}").st_mtime_ns)
        for part in _CHECKOUT_FOLDERS
        for folder, _, names in os.walk(source / part)
        for name in names
        if not name.endswith(".pyc")
    ]
    return hashlib.sha256(repr(sorted(stamps)).encode()).hexdigest()[:8]


def _installed(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:  # ROCm's builds of Triton go by other names
        return "of unknown version"
