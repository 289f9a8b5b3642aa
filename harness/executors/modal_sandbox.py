"""`--on modal`: the pipe executor in a Modal sandbox, on the user's own account.

This has been tested against the signatures of Modal's client, and never against the service.
"""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from harness.core.errors import HarnessError, NoVerdict
from harness.core.paths import pip_install
from harness.executors.executor import ExecutorOptions
from harness.executors.pipe.bootstrap import LAUNCHER
from harness.executors.pipe.executor import PipeExecutor
from harness.executors.pipe.framing import last_line

# The board's names, and Modal's. Without its `!`, an H100 may be swapped for an H200.
GPUS = {"A100": "A100-80GB", "B200": "B200", "H100": "H100!", "L4": "L4", "T4": "T4"}
# The versions of the board's runner, from kernelbot's modal_runner.py of September 2026.
BASE_IMAGE, PYTHON, TORCH = "nvidia/cuda:13.3.0-devel-ubuntu24.04", "3.13", "torch==2.12.0"
LIBRARIES = (
    "ninja~=1.11",
    "numpy~=2.3",
    "cuda-python[all]==13.0",
    "nvidia-cutlass-dsl==4.5.2",
    "cuda-tile==1.4.0",
    "helion",
)
CUTLASS = "git clone --depth 1 --branch v4.5.2 https://github.com/NVIDIA/cutlass.git /opt/cutlass"
# Of the Modal app, and of the volume that keeps the harness and its builds between commands.
NAME = "popcorn-harness"
VARIABLES = {
    "HARNESS_CACHE": "/cache",
    "CUTLASS_PATH": "/opt/cutlass",
    "CPLUS_INCLUDE_PATH": "/opt/cutlass/include:/opt/cutlass/tools/util/include",
}
# Enough to build two files at once. Modal's default is a fraction of a core.
CORES = 4
# The GPU is given back after this long without a job, as when `submit` waits for the board.
IDLE_S = 30
# Modal's client buffers at most 2 MiB of a process's input.
_CHUNK_BYTES = 1 << 20


@contextmanager
def open_executor(address: str, options: ExecutorOptions) -> Iterator[PipeExecutor]:
    modal = _client()
    sandboxes: list[_SandboxPipe] = []

    def open_pipe() -> _SandboxPipe:
        if (gpu := address.upper() or options.rental.gpu) not in GPUS:
            raise HarnessError(
                f"Modal has no {gpu}. Name another GPU, as in `--on modal:H100`: {', '.join(GPUS)}."
            )
        options.progress.step("starting a sandbox; the first one takes minutes to build its image")
        sandboxes.append(_SandboxPipe(modal, GPUS[gpu], options.rental.limit_s))
        return sandboxes[-1]

    try:
        with closing(PipeExecutor("Modal", open_pipe, options, IDLE_S)) as executor:
            yield executor
    finally:
        used_s = math.ceil(sum(sandbox.lifetime_s for sandbox in sandboxes))
        options.progress.note(f"This command used about {used_s} GPU seconds on Modal.")


class _SandboxPipe:
    def __init__(self, modal: Any, gpu: str, limit_s: int) -> None:
        self._errors = modal.exception.Error
        self._limit_s, self.lifetime_s = limit_s, 0.0
        self._sandbox = None
        try:
            self._sandbox = modal.Sandbox.create(
                app=modal.App.lookup(NAME, create_if_missing=True),
                image=_image(modal),
                gpu=gpu,
                cpu=CORES,
                volumes={"/cache": modal.Volume.from_name(NAME, create_if_missing=True)},
                timeout=limit_s,
                # If this process dies, the agent exits and leaves the sandbox idle.
                idle_timeout=IDLE_S,
            )
            self._started = time.monotonic()
            self._process = self._sandbox.exec("python", "-c", LAUNCHER, text=False)
        except BaseException as fault:
            if self._sandbox:
                self._sandbox.terminate()
            if isinstance(fault, self._errors):
                said = " ".join(str(fault).split()).rstrip(".")
                raise NoVerdict(f"Modal could not start a sandbox: {said}.") from fault
            raise

    def send(self, data: bytes) -> None:
        with self._as_os_error():
            for start in range(0, len(data), _CHUNK_BYTES):
                self._process.stdin.write(data[start : start + _CHUNK_BYTES])
                self._process.stdin.drain()

    def receive(self) -> Iterator[bytes]:
        with self._as_os_error():
            yield from self._process.stdout

    def close(self) -> str:
        assert self._sandbox
        said = ""
        with suppress(self._errors):
            if self._process.poll():
                said = last_line(self._process.stderr.read())
        with suppress(self._errors):
            self._sandbox.terminate()
        self.lifetime_s = time.monotonic() - self._started
        if self.lifetime_s >= self._limit_s - IDLE_S:
            return f"the sandbox has a limit of {self._limit_s} s: `rental_timeout` raises it"
        return said

    def advice(self) -> str:
        return "modal.com/apps has the sandbox's log."

    @contextmanager
    def _as_os_error(self) -> Iterator[None]:
        try:
            yield
        except (self._errors, ValueError) as fault:
            raise OSError(str(fault)) from fault


def _image(modal: Any) -> Any:
    return (
        modal.Image.from_registry(BASE_IMAGE, add_python=PYTHON)
        .entrypoint([])
        .apt_install("git", "g++")
        .uv_pip_install(*LIBRARIES)
        .uv_pip_install(TORCH)  # last, so that its versions of the CUDA libraries stay
        .run_commands(CUTLASS)
        .env(VARIABLES)
    )


def _client() -> Any:
    try:
        import modal
    except ImportError as missing:
        raise HarnessError(
            "`--on modal` needs Modal's client. Install it with "
            f"`{pip_install('modal')}`, and sign in with `modal setup`."
        ) from missing
    return modal
