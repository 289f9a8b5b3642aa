"""`harness doctor`: what this machine has, and what each missing piece would add."""

import importlib.util
import platform
import sys
import tempfile
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from harness.core.chips import MI355X, is_amd
from harness.core.errors import Exit, HarnessError, Unsupported
from harness.core.findings import Verdict, verdict_of
from harness.core.jobs import AuditJob, DescribeJob, FoundGpu, Report, Setup
from harness.core.paths import cache_folder, expand_home, pip_install
from harness.core.progress import Progress
from harness.device.cuda.toolkit import INSTALL as INSTALL_NVCC
from harness.device.cuda.toolkit import RUNNER_RELEASE, find_toolkit
from harness.device.hip.toolchain import find_toolchain
from harness.executors.local import run_job
from harness.popcorn.account import ID_FILE, read_id, server_url
from harness.popcorn.official_cli import find_program
from harness.worker.process.cache_folder import cache_fault, describe_cache
from harness.worker.process.software import module_version
from harness.workspace.config import CONFIG_FILE
from harness.workspace.folder import Workspace, find_root, find_workspace
from harness.workspace.scaffold import home_files, write_files


class Health(StrEnum):
    OK = "ok"
    # Optional, and not there.
    MISSING = "missing"
    # Required but missing, or installed but unusable.
    BROKEN = "broken"


@dataclass(frozen=True)
class Item:
    name: str
    health: Health
    found: str
    # What it would add or what it breaks, and what to do.
    advice: str = ""


def examine(start: Path, progress: Progress, emulated: bool) -> list[Item]:
    """Examine this machine. With `emulated`, audit the reference on the emulator, not on a GPU."""
    with tempfile.TemporaryDirectory(prefix="harness-doctor-") as scratch:
        workspace, about_workspace = _workspace(start, Path(scratch))
        progress.step("starting a worker")
        described = run_job(DescribeJob(), cache_folder()).report
        gpu, aiter = described.gpu, _aiter(described.gpu)
        items = [
            about_workspace,
            Item("python", Health.OK, f"{platform.python_version()} at {sys.executable}"),
            _library("torch", "Nothing runs locally without it"),
            _library("triton", "The emulator and Triton variants need it"),
            _gpu(described),
            aiter,
            _aiter_source(workspace),
            _toolchain(),
            _nvcc(),
            _popcorn_cli(),
            _identity(),
            _server(),
            _extra("modal", "It adds `--on modal`, which rents a GPU by the second"),
            _extra("ray", "It spreads jobs over a cluster's GPUs"),
            _cache(workspace),
        ]
        if workspace and (emulated or (_is_amd(gpu) and aiter.health is Health.OK)):
            progress.step("comparing reference.py with aiter")
            items.append(_audit(workspace, emulated))
    return items


def exit_status(items: list[Item]) -> Exit:
    return Exit.FAILED if any(item.health is Health.BROKEN for item in items) else Exit.OK


def cache_item(description: str, fault: str | None) -> Item:
    if fault:
        advice = "Nothing can be compiled. Make room, or set HARNESS_CACHE to another folder."
        return Item("cache", Health.BROKEN, fault, advice)
    return Item("cache", Health.OK, description)


def _workspace(start: Path, scratch: Path) -> tuple[Workspace | None, Item]:
    """Outside a workspace, the problem that ships with the harness stands in for one."""
    item = Item("workspace", Health.MISSING, "none here", "`harness init DIR` makes one.")
    inside = find_root(start) is not None
    if not inside:
        write_files(scratch, home_files())
    try:
        workspace = find_workspace(start if inside else scratch)
    except HarnessError as broken:
        return None, Item("workspace", Health.BROKEN, "cannot be loaded", str(broken))
    problem = workspace.problem
    found = f"{problem.board} on {problem.gpu}, in {workspace.root}"
    return workspace, Item("workspace", Health.OK, found) if inside else item


def _library(module: str, needed_for: str) -> Item:
    if version := module_version(module):
        return Item(module, Health.OK, version)
    return Item(module, Health.BROKEN, "not installed", f"{needed_for}: {pip_install(module)}")


def _is_amd(gpu: FoundGpu | None) -> bool:
    return bool(gpu and is_amd(gpu.name))


def _gpu(described: Report) -> Item:
    if described.findings:
        advice = f"{described.findings[0].message}. Repair torch, Triton or the driver."
        return Item("gpu", Health.BROKEN, "the worker cannot start", advice)
    if gpu := described.gpu:
        return Item("gpu", Health.OK, f"{gpu.name} ({gpu.details})")
    advice = (
        "A GPU, with a build of torch for it, adds local times and --official. Without one, files "
        f"for the {MI355X.name} and for NVIDIA GPUs are checked on the emulator. Times come from "
        "`--on ssh:HOST`, `--on modal` or `--on remote`."
    )
    return Item("gpu", Health.MISSING, "torch sees none", advice)


def _aiter(gpu: FoundGpu | None) -> Item:
    spec = importlib.util.find_spec("aiter")
    if spec and spec.origin:
        if (Path(spec.origin).parent / "ops").is_dir():
            return Item("aiter", Health.OK, f"AMD's, {module_version('aiter')}")
        advice = "It takes the name of AMD's, which is `amd-aiter`: pip uninstall aiter"
        health = Health.BROKEN if _is_amd(gpu) else Health.MISSING
        return Item("aiter", health, "only PyPI's unrelated package of that name", advice)
    advice = (
        "On an AMD GPU, files that import it need `amd-aiter` from github.com/ROCm/aiter; PyPI's "
        "`aiter` is unrelated. Elsewhere the harness's stand-in serves them."
    )
    return Item("aiter", Health.MISSING, "not installed", advice)


def _aiter_source(workspace: Workspace | None) -> Item:
    if workspace and workspace.aiter_source:
        return Item("aiter_source", Health.OK, str(workspace.aiter_source))
    advice = (
        f"Set it in {CONFIG_FILE} to a checkout of ROCm/aiter, and the emulator runs aiter's own "
        "kernels in place of the stand-in's."
    )
    return Item("aiter_source", Health.MISSING, "not set", advice)


def _toolchain() -> Item:
    try:
        toolchain = find_toolchain()
    except Unsupported as missing:
        advice = f"It adds files with HIP or assembly kernels to the emulator; {missing}"
        return Item("clang", Health.MISSING, "none that builds for gfx950", advice)
    found = f"{toolchain.version} at {toolchain.clang}, with {toolchain.tool('llvm-objdump')}"
    return Item("clang", Health.OK, found)


def _nvcc() -> Item:
    try:
        toolkit = find_toolkit()
    except Unsupported as missing:
        advice = f"Without it, the emulator leaves files with CUDA C++ unchecked. {missing}"
        return Item("nvcc", Health.MISSING, "none that can be used", advice)
    found = f"{toolkit.version} at {toolkit.nvcc}"
    if toolkit.release == RUNNER_RELEASE:
        return Item("nvcc", Health.OK, found)
    advice = f"The boards' runners have {RUNNER_RELEASE}, whose errors may differ: {INSTALL_NVCC}"
    return Item("nvcc", Health.OK, found, advice)


def _popcorn_cli() -> Item:
    try:
        return Item("popcorn-cli", Health.OK, find_program())
    except HarnessError:
        advice = "It registers an account, and adds `--via cli`: github.com/gpu-mode/popcorn-cli"
        return Item("popcorn-cli", Health.MISSING, "not installed", advice)


def _identity() -> Item:
    """Report whether there is a popcorn id. The id is a password, so it is never shown."""
    try:
        read_id()
    except HarnessError as unusable:
        item = Item("id", Health.MISSING, "none", f"Uploads and `--on remote` need one; {unusable}")
        exists = expand_home(ID_FILE).exists()
        return replace(item, health=Health.BROKEN, found="unusable") if exists else item
    return Item("id", Health.OK, f"in {ID_FILE}")


def _server() -> Item:
    try:
        return Item("server", Health.OK, f"{server_url()} (not contacted)")
    except HarnessError as unusable:
        return Item("server", Health.BROKEN, "no usable address", str(unusable))


def _extra(name: str, adds: str) -> Item:
    if version := module_version(name):
        return Item(name, Health.OK, version)
    advice = f"{adds}: {pip_install(name)}"
    return Item(name, Health.MISSING, "not installed", advice)


def _cache(workspace: Workspace | None) -> Item:
    item = cache_item(describe_cache(), cache_fault())
    old = workspace and workspace.root / ".harness" / "cache"
    if item.health is Health.OK and old and old.is_dir() and old.resolve() != cache_folder():
        return replace(item, advice=f"An earlier release left {old}, which can be deleted.")
    return item


def _audit(workspace: Workspace, emulated: bool) -> Item:
    """Compare reference.py with the library that the board's own reference calls."""
    problem, source = workspace.problem, workspace.aiter_source
    setup = Setup(
        emulated,
        problem.files,
        probes=problem.probes,
        runner_modules=problem.runner_modules,
        aiter_source=str(source) if source else None,
    )
    report = run_job(AuditJob(setup, problem.tests), cache_folder()).report
    stand_in = f"aiter from {source} on the emulator" if source else "the aiter stand-in"
    library = stand_in if emulated else "the installed aiter"
    if verdict_of(report.findings) is Verdict.FAIL:
        advice = f"{report.findings[0].message}. Verdicts here may not be the board's."
        return Item("reference", Health.BROKEN, f"differs from {library}", advice)
    if report.findings:
        found = f"could not be compared with {library}"
        return Item("reference", Health.BROKEN, found, report.findings[0].message)
    if not report.cases:
        advice = "`library_comparisons` in a probes module would say what to compare."
        return Item("reference", Health.MISSING, "nothing to compare", advice)
    return Item("reference", Health.OK, f"agrees with {library} on all {len(report.cases)} tests")
