"""`harness doctor --on MACHINE`: what another machine has, and what each missing piece costs."""

from pathlib import Path

from harness.commands.doctor import Health, Item, cache_item
from harness.core.errors import NoVerdict
from harness.core.progress import Progress
from harness.executors.executor import Executor, ExecutorOptions, Rental, software_of
from harness.executors.libraries import upgrade_advice
from harness.executors.table import open_executor
from harness.workspace.folder import find_root, find_workspace

# For a machine that has to be rented. The L4 is the cheapest GPU of the open boards.
_RENTAL_S, _GPU_OUTSIDE_A_WORKSPACE = 300, "L4"
_NEEDED = {
    "python": "",
    "torch": "Nothing runs without it. Install it, or name a Python: ssh:HOST:/path/to/python",
    "triton": "Nothing runs without it: pip install triton",
}
_OPTIONAL = {
    "numpy": "The emulator needs it, as do tasks whose files import it: pip install numpy",
    "nvcc": "Files with CUDA C++ need it. Install the CUDA toolkit, or set CUDA_HOME.",
    "emulator_nvcc": "For files with CUDA C++, the emulator needs the nvcc of CUDA 13, and g++.",
    "c++": "Files with C++ extensions need it: apt-get install g++",
    "ncu": "Nsight Compute reads a GPU's counters. It comes with the CUDA toolkit.",
    "clang": "Only the emulator needs it, for files with HIP or AMD assembly.",
}


def examine_remote(machine: str, start: Path, progress: Progress) -> list[Item]:
    gpu = find_workspace(start).problem.gpu if find_root(start) else _GPU_OUTSIDE_A_WORKSPACE
    options = ExecutorOptions(progress, workers=1, rental=Rental(gpu, _RENTAL_S))
    try:
        with open_executor(machine, options) as executor:
            return [Item("machine", Health.OK, machine), *_items(executor)]
    except NoVerdict as fault:
        return [Item("machine", Health.BROKEN, machine, str(fault))]


def _items(executor: Executor) -> list[Item]:
    found = software_of(executor)

    def items(pieces: dict[str, str], if_absent: Health) -> list[Item]:
        return [
            _installed(name, found[name])
            if name in found
            else Item(name, if_absent, "not installed", advice)
            for name, advice in pieces.items()
        ]

    return [
        *items(_NEEDED, Health.BROKEN),
        *([_gpu(executor)] if found.keys() >= _NEEDED.keys() else []),
        *items(_OPTIONAL, Health.MISSING),
        cache_item(found["cache"], found.get("cache_fault")),
    ]


def _installed(name: str, found: str) -> Item:
    advice = upgrade_advice(name, found)
    return Item(name, Health.BROKEN if advice else Health.OK, found, advice)


def _gpu(executor: Executor) -> Item:
    try:
        gpu = executor.gpu()
    except NoVerdict as fault:
        return Item("gpu", Health.BROKEN, "cannot be used", str(fault))
    if gpu:
        return Item("gpu", Health.OK, f"{gpu.name} ({gpu.details})")
    return Item("gpu", Health.MISSING, "torch sees none", "The emulator runs there, with no times.")
