"""What is installed on the worker's machine. This imports neither torch nor Triton."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sys

from harness.core.errors import Unsupported
from harness.device.cuda.toolkit import find_toolkit, nvcc_version
from harness.device.hip.toolchain import find_toolchain
from harness.worker.process.cache_folder import cache_fault, describe_cache


def installed_software() -> dict[str, str]:
    """Each library's version and each program's path. Those that are missing are left out."""
    nvcc = shutil.which("nvcc", path=_cuda_path())
    found = {
        "python": f"{platform.python_version()} at {sys.executable}",
        **{name: module_version(name) for name in ("torch", "triton", "numpy")},
        "nvcc": nvcc and f"{nvcc_version(nvcc)} at {nvcc}",
        # torch's search may end at another nvcc than the emulator's, which looks in wheels first.
        "emulator_nvcc": _emulator_nvcc(),
        "ncu": shutil.which("ncu", path=_cuda_path()),
        "c++": shutil.which(os.environ.get("CXX", "c++")),
        "clang": _clang(),
        "cache": describe_cache(),
        "cache_fault": cache_fault(),
    }
    return {name: text for name, text in found.items() if text}


def module_version(module: str) -> str | None:
    """The module's version, or None.

    Several names are tried, since ROCm's builds have their own.
    """
    if importlib.util.find_spec(module) is None:
        return None
    for name in (f"amd-{module}", module, f"{module}-rocm", f"pytorch-{module}-rocm"):
        for distribution in importlib.metadata.distributions(name=name):
            return distribution.version
    return "of unknown version"


def _cuda_path() -> str:
    """The folders in which torch looks for nvcc, in its order."""
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    folders = [f"{home}/bin" for home in homes]
    return os.pathsep.join([*folders, *os.get_exec_path(), "/usr/local/cuda/bin"])


def _emulator_nvcc() -> str | None:
    try:
        return f"nvcc {find_toolkit().version}"
    except Unsupported:
        return None


def _clang() -> str | None:
    try:
        toolchain = find_toolchain()
    except Unsupported:
        return None
    return f"{toolchain.version} at {toolchain.clang}"
