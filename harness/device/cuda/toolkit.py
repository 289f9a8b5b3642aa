"""Finding nvcc. Quick, and free of torch, for `harness doctor`."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from harness.core.errors import Unsupported
from harness.core.paths import pip_install

INSTALL = pip_install("cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,nvrtc]==13.3.*")
# What the boards' runners have, and where.
RUNNER_MAJOR, RUNNER_RELEASE = 13, "13.3"
RUNNER_HOME = Path("/usr/local/cuda")


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    version: str

    @property
    def major(self) -> int:
        return int(self.version.split(".")[0])

    @property
    def release(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @cached_property
    def home(self) -> Path:
        """The toolkit's folder, as nvcc reports it. The nvcc on the path may be a wrapper."""
        command = [str(self.nvcc), "--dryrun", "-c", "any.cu"]
        plan = subprocess.run(command, capture_output=True, text=True).stderr
        found = re.search(r"_HERE_=(.+)", plan)
        return Path(found[1]).parent if found else self.nvcc.parents[1]

    @property
    def ptxas(self) -> Path:
        return self.home / "bin/ptxas"

    def localised(self, flag: str) -> str:
        """The flag, with this toolkit's folder in place of the runner's."""
        return re.sub(rf"{RUNNER_HOME}(/targets/[\w-]+)?(?=/|$)", lambda _: str(self.home), flag)


@cache
def find_toolkit() -> Toolkit:
    """The runner's release if it is here, or else any of CUDA 13. Raises `Unsupported`."""
    found = []
    for nvcc in dict.fromkeys(_candidates()):
        if not os.access(nvcc, os.X_OK):
            continue
        if (version := nvcc_version(nvcc)).startswith(f"{RUNNER_MAJOR}."):
            found.append(Toolkit(nvcc, version))
            if found[-1].release == RUNNER_RELEASE:
                break
    if not found:
        raise Unsupported(f"CUDA C++ needs nvcc of CUDA {RUNNER_MAJOR}: {INSTALL}")
    if not shutil.which("g++"):
        raise Unsupported("nvcc needs g++: apt-get install g++")
    return min(found, key=lambda toolkit: toolkit.release != RUNNER_RELEASE)


def nvcc_version(nvcc: Path | str) -> str:
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    found = re.search(r", V([\d.]+)", banner)
    return found[1] if found else "of unknown version"


def describe_toolkit() -> str:
    try:
        return f"nvcc {find_toolkit().version}"
    except Unsupported:
        return "no nvcc"


def wheel_folders() -> list[Path]:
    """Where NVIDIA's wheels put a toolkit's parts. A GPU build of torch brings some of them."""
    folders = (Path(entry, "nvidia", f"cu{RUNNER_MAJOR}") for entry in sys.path)
    return [folder for folder in folders if folder.is_dir()]


def _candidates() -> Iterator[Path]:
    for folder in wheel_folders():
        yield folder / "bin/nvcc"
    if home := os.environ.get("CUDA_HOME"):
        yield Path(home, "bin/nvcc")
    if on_path := shutil.which("nvcc"):
        yield Path(on_path)
    yield RUNNER_HOME / "bin/nvcc"
