"""The private folder that stands for aiter's checkout, and the files in it that we cannot give."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from harness.core.errors import Unsupported

RUNNER_ROOT = Path("/home/runner/aiter")
ASSEMBLY = "hsa/gfx950/f4gemm"  # Beside the package; the next two are inside it.
TRITON_CONFIGS = "ops/triton/configs"
A4W4_TABLE = "configs/a4w4_blockscale_tuned_gemm.csv"

# The audit events whose first argument is a path that is about to be used.
_PATH_EVENTS = frozenset({"open", "os.listdir", "os.mkdir", "os.scandir"})


def package_folder() -> Path:
    """The folder that holds `aiter/__init__.py`."""
    spec = importlib.util.find_spec("aiter")
    assert spec and spec.origin, "the stand-in is not installed"
    return Path(spec.origin).parent


def refuse_files(folder: Path, reason: str, suffix: str = "") -> None:
    """From now on, using a file under `folder` raises `Unsupported`.

    Submissions read and rewrite aiter's own files. If that failed or did nothing here, the verdict
    would be about a different program from the one that the board runs.
    """
    prefix = f"{folder}{os.sep}"

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _PATH_EVENTS and isinstance(arguments[0], str | os.PathLike):
            path = os.path.normpath(arguments[0])
            if f"{path}{os.sep}".startswith(prefix) and path.endswith(suffix):
                raise Unsupported(f"{path} {reason}")

    sys.addaudithook(audit)
