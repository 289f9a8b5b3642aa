"""Sets a worker up to build through the cache, and wraps each of torch's builds."""

import fcntl
import json
import os
import re
import shlex
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import harness
from harness.core.findings import Kind, warning
from harness.core.jobs import Setup
from harness.core.problem import SUBMISSION_FILE
from harness.device.patches import Patches
from harness.worker.builds import cold_start
from harness.worker.builds.compiler import FILES_VARIABLE, TORCH_VARIABLE, content_hash, stamp
from harness.worker.builds.ninja import SUMMARY_FILE, Summary
from harness.worker.builds.torch_headers import precompile
from harness.worker.process.journal import Journal

# In the worker's folder.
_BIN, _EXTENSIONS = ".harness-bin", ".extensions"

_patches = Patches()


def use_build_cache(setup: Setup, folder: Path) -> None:
    """Route the builds of this process and its children through the cache.

    As on the board, the build folders start empty.
    """
    (folder / _BIN).mkdir(exist_ok=True)
    root = str(Path(harness.__file__).parent.parent)
    program = f"import sys; sys.path.append({root!r}); from {__package__}.ninja import main; main()"
    command = shlex.join([sys.executable, "-I", "-S", "-X", "utf8", "-c", program])
    script = folder / _BIN / "ninja"
    script.write_text(f'#!/bin/sh\nexec {command} "$0" "$@"\n')
    script.chmod(0o755)
    if os.access(script, os.X_OK):  # a temporary folder may be mounted noexec
        os.environ["PATH"] = os.pathsep.join([str(script.parent), *os.get_exec_path()])
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder / _EXTENSIONS)
    # Torch would put ccache in front, whose hits would hide what a build costs on the board.
    os.environ["TORCH_NO_COMPILER_WRAPPER"] = "1"
    os.environ[TORCH_VARIABLE] = _torch_release()
    os.environ[FILES_VARIABLE] = _files_hash(setup)


def was_built(setup: Setup) -> bool:
    """Whether these very files have made a build on this machine. It is only a hint."""
    return _built_mark(_files_hash(setup)).exists()


def watch_builds(
    folder: Path, journal: Journal, without_gpu: Callable[[], AbstractContextManager[None]]
) -> None:
    """Let others use the GPU during each build, and count the build as the board would."""
    summary_path = folder / _BIN / SUMMARY_FILE

    def build(module: Any, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        name = args[0] if args else options.get("name", "")
        chosen = options.get("build_directory") or module._get_build_directory(name, False)
        started = time.perf_counter()
        summary_path.unlink(missing_ok=True)
        with without_gpu():
            with _lock_build_folder(Path(chosen)):
                extension = original(*args, **options)
            summary = Summary(time.perf_counter() - started, [], [])
            if summary_path.exists():  # otherwise the real ninja ran, or torch had nothing to do
                summary = Summary(**json.loads(summary_path.read_text()))
            for arguments in summary.to_precompile:
                with journal.harness_stage("precompiling torch's headers, for later builds"):
                    precompile(*arguments)
        cold_start.count_as(summary.cold_s, spent_s=time.perf_counter() - started)
        _advise(summary, journal)
        with suppress(OSError):
            _built_mark(os.environ[FILES_VARIABLE]).touch()
        return extension

    def patch(module: ModuleType) -> None:
        for name in ("load", "load_inline"):
            _patches.wrap(module, name, partial(build, module))

    _patches.after_import("torch.utils.cpp_extension", patch)


def name_builds_by_content() -> None:
    """For a process that loads many versions of one file, as `tune` does.

    Torch numbers the versions of an extension in the order that it meets them, and the number is
    part of the compiler's command. A process that met them in another order would miss the cache.
    """

    def build(
        original: Callable[..., Any], name: str, sources: list[str], *args: Any, **options: Any
    ) -> Any:
        text = b"".join(Path(source).read_bytes() for source in sources)
        # A source that spells out its module's name can be imported under no other.
        if not re.search(rb"(PYBIND11_MODULE\s*\(\s*|PyInit_)" + re.escape(name.encode()), text):
            compiler_flags = args[:2]
            name += f"_{content_hash(text + repr(compiler_flags).encode())[:12]}"
        return original(name, sources, *args, **options)

    _patches.after_import(
        "torch.utils.cpp_extension", lambda module: _patches.wrap(module, "_jit_compile", build)
    )


def _torch_release() -> str:
    return f"{torch.__version__}, {stamp(torch.__file__)}"


def _files_hash(setup: Setup) -> str:
    return content_hash(repr([sorted(setup.files.items()), _torch_release()]).encode())


def _built_mark(files_hash: str) -> Path:
    return Path(os.environ["HARNESS_CACHE"], "objects", f"{files_hash}.built")


@contextmanager
def _lock_build_folder(build_folder: Path) -> Iterator[None]:
    """Lock the build folder. A file may name its own, which its other versions then share."""
    descriptor = os.open(build_folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        # Torch would wait for ever on the lock of a worker that was killed while it compiled.
        (build_folder / "lock").unlink(missing_ok=True)
        yield
    finally:
        os.close(descriptor)


def _advise(summary: Summary, journal: Journal) -> None:
    """Warn if `load_inline` spends most of the build on torch headers that are not needed."""
    for with_s, without_s in summary.with_and_without_torch_s:
        if without_s < with_s / 2:
            message = (
                "load_inline adds torch's headers to the CUDA source, which uses none of them. It "
                f"compiles in {with_s:.0f} s with them and {without_s:.0f} s without. Pass "
                "`no_implicit_headers=True`, and start `cpp_sources` with "
                "`#include <torch/extension.h>`"
            )
            journal.add(warning(Kind.SLOW_BUILD, message, _line_in_submission()))


def _line_in_submission() -> int | None:
    frames = reversed(traceback.extract_stack())
    return next((each.lineno for each in frames if each.filename.endswith(SUBMISSION_FILE)), None)
