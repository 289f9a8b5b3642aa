"""Building and importing one extension, in place of torch's ninja build."""

import importlib.util
import inspect
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils.hipify.hipify_python import PYTORCH_MAP, RE_PYTORCH_PREPROCESSOR

from harness.core.errors import Unsupported
from harness.hip.diagnostics import CompileError
from harness.hip.runtime import Runtime
from harness.hip.source import Source, calling_file, calling_frame

# These register names with torch or pybind11, which a process can do only once.
_REGISTERS = re.compile(r"TORCH_LIBRARY|RegisterOperators|\b(class|enum)_\s*<")
_PLATFORM_SYMBOL = re.compile(r"_Z[A-Z]*(2at|3c10|5torch|5aiter|t|\d+(hip|roc))|_*(hip|roc|hsa_)")
# The parts of torch that our <torch/extension.h> leaves out.
_BEYOND_TENSORS = re.compile(r"\btorch::(nn|autograd|fft|special|optim|jit::(?!Stack|push|pop))")
_HIP_SUFFIXES = (".cu", ".hip")
_LOADED = "__harness_extensions__"


@dataclass(frozen=True)
class Request:
    name: str
    files: Sequence[Path]
    host_flags: Sequence[str]
    device_flags: Sequence[str]
    include_paths: Sequence[str]
    with_cuda: bool | None
    is_python_module: bool

    @property
    def is_hipified(self) -> bool:
        has_kernels = any(file.suffix in _HIP_SUFFIXES for file in self.files)
        return has_kernels if self.with_cuda is None else self.with_cuda


class Loader:
    def __init__(self, runtime: Runtime, scratch: Path) -> None:
        self._runtime, self._scratch = runtime, scratch
        self._for_good: dict[Path, ModuleType | str] = {}
        self._serial = count()

    def load(self, request: Request) -> ModuleType | str:
        """The module, or the library's path if it is not one.

        A Python file that is imported afresh gets a fresh copy, with its static variables reset.
        """
        sources = [_read(file, request) for file in request.files]
        if any(source.uses_torch for source in sources):
            self._runtime.prepare_for_torch()
        pairs = zip(request.files, sources, strict=True)
        library = self._runtime.compiler.link([self._compile(*pair, request) for pair in pairs])
        loaded = calling_frame().f_globals.setdefault(_LOADED, {})
        if any(_REGISTERS.search(source.text) for source in sources):
            loaded = self._for_good
        if library not in loaded:
            with self._serving_new_operators():
                loaded[library] = self._open(library, request)
            self._runtime.raise_pending()
        module: ModuleType | str = loaded[library]
        return module

    def _compile(self, file: Path, source: Source, request: Request) -> Path:
        given = request.device_flags if file.suffix in _HIP_SUFFIXES else request.host_flags
        # torch joins the flags into a shell command.
        flags = shlex.split(" ".join(given))
        flags += [f"-I{Path(folder).absolute()}" for folder in request.include_paths]
        if any(
            (file.parent / name).exists() for name in re.findall('include *"(.+)"', source.text)
        ):
            flags.append(f"-I{file.absolute().parent}")
        if "TORCH_EXTENSION_NAME" in source.text:
            flags.append(f"-DTORCH_EXTENSION_NAME={request.name}")
        device_code = None
        host_compiler = f"{os.environ.get('CXX')} {' '.join(given)}"
        if file.suffix in _HIP_SUFFIXES or re.search("hipcc|-x ?hip", host_compiler):
            _check_architecture(flags)
            device_code = self._runtime.device_code(source, flags)
        return self._runtime.compiler.host_code(source, flags, device_code)

    def _open(self, library: Path, request: Request) -> ModuleType | str:
        # The dynamic loader knows a library by its path, and pybind11 by its qualified name.
        copy = Path(tempfile.mkdtemp(dir=self._scratch), f"{request.name}.so")
        shutil.copyfile(library, copy)
        spec = importlib.util.spec_from_file_location(
            f"hip{next(self._serial)}.{request.name}", copy
        )
        assert spec and spec.loader
        try:
            if not request.is_python_module:
                torch.ops.load_library(str(copy))
                return str(copy)
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        except (ImportError, OSError) as error:
            missing = re.search(r"undefined symbol: (\S+)", f"{error} {error.__cause__}")
            if missing and _PLATFORM_SYMBOL.match(missing[1]):
                raise Unsupported(f"the emulator's HIP lacks the symbol {missing[1]}") from None
            raise
        self._guard_functions(module)
        return module

    def _guard_functions(self, owner: Any) -> None:
        for name, value in list(vars(owner).items()):
            if inspect.isbuiltin(value) or type(value).__name__ == "instancemethod":
                setattr(owner, name, self._runtime.guarded(getattr(owner, name)))
            elif isinstance(value, type | ModuleType):
                self._guard_functions(value)

    @contextmanager
    def _serving_new_operators(self) -> Iterator[None]:
        """Our tensors are the CPU's to the dispatcher: send them to the kernels for CUDA."""
        before = set(torch._C._dispatch_get_all_op_names())
        yield
        for name in set(torch._C._dispatch_get_all_op_names()) - before:
            if torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CUDA"):
                kernel = torch.library.get_kernel(name, "CUDA")
                torch.library.impl(name, "CPU", self._runtime.guarded(_unkeyed(kernel)))


def _unkeyed(kernel: Any) -> Callable[..., Any]:
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU)
    return lambda *args, **kwargs: kernel.call_boxed(keys, *args, **kwargs)


def _read(file: Path, request: Request) -> Source:
    text = file.read_text()
    if request.is_hipified:
        padded = f" {text} "  # torch's pattern needs a character on either side of a name.
        text = RE_PYTORCH_PREPROCESSOR.sub(lambda name: str(PYTORCH_MAP[name[0]]), padded)[1:-1]
    if _BEYOND_TENSORS.search(text):
        text = re.sub(r"<torch/(extension|types)\.h>", "<torch/all.h>", text)
    return Source(file.name, text, calling_file())


def _check_architecture(flags: Sequence[str]) -> None:
    """As torch does, take the flags' word over the variable's."""
    named = [flag for flag in flags if "offload-arch" in flag or "amdgpu-target" in flag]
    chosen = " ".join(named) or os.environ.get("PYTORCH_ROCM_ARCH", "")
    if chosen and not re.search(r"gfx950|gfx9-4-generic|native", chosen):
        raise CompileError(f"the kernels are built for {chosen}, but the MI355X is gfx950")
