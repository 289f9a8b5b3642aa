"""Whose fault an error of nvcc or g++ is, and which line of the Python file it is about."""

import re
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

from harness.core.errors import Unsupported
from harness.core.findings import FaultWithKind, Kind
from harness.device.cpp.source import CompileError, Source, raised_at
from harness.device.cuda import ptxas
from harness.device.cuda.libraries import run_tool
from harness.device.cuda.toolkit import RUNNER_RELEASE, Toolkit

# From the front end, the preprocessor, ptxas and nvcc itself.
_ERROR = re.compile(
    r"^(?P<file>[^\s(:][^\n(:]*)[(:](?P<line>\d+)(?:\)|:\d+)?: (?:fatal |catastrophic )?"
    r"error(?: #[\w-]+)?: (?P<text>.*)"
    r"|^ptxas (?:(?P<ptx>\S+), line (?P<ptx_line>\d+); )?(?:error|fatal) *: (?P<ptx_text>.*)"
    r"|^nvcc fatal *: (?P<flag_text>(?:Unknown|Unsupported gpu|Value '|Incompatible).*)",
    re.M,
)
_MACHINE_TROUBLE = re.compile(
    r"No space left|[Oo]ut of memory|allocation failure|Cannot allocate|quota exceeded|"
    r"died due to signal|Killed|error while writing|Could not open (in|out)put"
)
# The runner has all of CUDA's libraries, CUTLASS, MathDx and a GPU build of torch.
_RUNNER_HEADER = re.compile(
    r"(cu(blas|dnn|fft|rand|solver|sparse|file|dss|te/|tlass/|b/|da/|da[A-Z]|pti)|nv|npp|nccl|commondx"
    r"|thrust/|ATen/|c10/|torch/|Python\.h)\S*(?=: No such file)"
)
_NVRTC_RUNNER_HEADER = re.compile(r'open source file "((?:cutlass/|cute/|cu\w+dx)[^"]*)"')
_CUBLAS_NAME = re.compile(r"""["']((?:cublas|cusparse|cusolver)\w+)["']""", re.I)
_UNDEFINED = re.compile(r'identifier "(\w+)" is undefined')
_LACKING_VALUE = re.compile(r'identifier "cublas\w+(?<!_t)" is undefined', re.I)
# A call that fits no overload gets a note on each of them, with indented lines below it.
_NOTE = re.compile(r"^\S[^\n]*: note(?: #[\w-]+)?: .*\n(?:[ \t].*\n)*", re.M)
_SHOWN_NOTES = 3


class OtherNvccError(CompileError, FaultWithKind):
    """From another release of nvcc than the runner's, which may accept the source."""

    kind = Kind.OTHER_NVCC


def is_about_the_source(log: str) -> bool:
    """Whether the log has an error in the source itself, which compiling again would repeat."""
    return bool(_ERROR.search(log)) and not _MACHINE_TROUBLE.search(log)


def is_certain(log: str, source: Source, command: Sequence[str], folder: Path) -> bool:
    """Whether an error under our light headers is sure to come under torch's real ones too.

    `command` compiles with the real ones. Only preprocessing them is much quicker than that.
    """
    error = _ERROR.search(log)
    if error is None or not error["file"]:
        return True
    undefined = _UNDEFINED.match(error["text"])
    is_plain = undefined or error["text"].startswith("expected a")
    if not (is_plain and source.has_kernels and source.holds(error["file"])):
        return False
    (folder / "headers.cu").write_text("\n".join(re.findall(r"#\s*include.*", source.text)))
    done = run_tool([*command, "-E", "-Xcompiler=-dD", "headers.cu"], folder)
    if done.returncode or (undefined and re.search(rf"\b{undefined[1]}\b", done.stdout)):
        return False
    macros = set(re.findall(r"^#define (\w+)\(", done.stdout, re.M))
    line = source.text.split("\n")[int(error["line"]) - 1 :][:1]
    return macros.isdisjoint(re.findall(r"\w+", "".join(line)))


def diagnose(log: str, source: Source, folder: Path, toolkit: Toolkit) -> Exception:
    """The exception for a failed build, by its first error."""
    errors = list(_ERROR.finditer(log))
    # A function or constant that our cuBLAS header lacks sets off no other error, as a type would.
    others = list(dropwhile(lambda each: _LACKING_VALUE.match(each["text"] or ""), errors))
    error, *later = others or errors
    text = error["text"] or error["ptx_text"] or error["flag_text"]
    if header := _RUNNER_HEADER.match(text):
        return Unsupported(f"the runner has the header {header[0]}, and this machine has not")
    if name := _CUBLAS_NAME.search(text):
        return Unsupported(f"{name[1]} needs its library's headers, which this toolkit lacks")

    # g++ says what led to an error before it, and nvcc after it.
    report = log[error.start() if source.has_kernels else 0 : later[0].start() if later else None]
    line = _line_in_source(error, report, source, folder)
    compiler = "nvcc" if source.has_kernels else "g++"
    if error["file"] and line is None and not _includes_it(source, error["file"]):
        return Unsupported(f"{compiler} rejects {Path(error['file']).name} here: {text}")
    text = _readable(text)
    kind = CompileError
    if source.has_kernels and toolkit.release != RUNNER_RELEASE:
        kind = OtherNvccError
        text += f". This is nvcc {toolkit.version}, and the runner has {RUNNER_RELEASE}"
    return _at_line(kind(f"{compiler}: {text}\n{_log_from(error)}"), source, line)


def diagnose_nvrtc(log: str, source: Source) -> Exception | None:
    """Like `diagnose`, for NVRTC, which finds CUDA's headers only where the file says they are."""
    if (error := _ERROR.search(log)) is None:
        return None
    if header := _NVRTC_RUNNER_HEADER.search(error[0]):
        return Unsupported(f"the runner has the header {header[1]}, and this machine has not")
    line = int(error["line"]) if error["file"] and source.holds(error["file"]) else None
    text = _readable(error["text"] or error["ptx_text"])
    return _at_line(CompileError(f"NVRTC: {text}\n{_log_from(error)}"), source, line)


def _log_from(error: re.Match[str]) -> str:
    """The log from this error on, with only the first few of each run of notes."""

    def shortened(run: re.Match[str]) -> str:
        notes = _NOTE.findall(run[0])
        more = len(notes) - _SHOWN_NOTES
        return (
            "".join(notes[:_SHOWN_NOTES]) + f"... and {more} more notes\n" if more > 1 else run[0]
        )

    return re.sub(f"(?:{_NOTE.pattern})+", shortened, error.string[error.start() :], flags=re.M)


def _readable(text: str) -> str:
    if symbol := re.search(r"'(_Z\w+)'", text):
        text = text.replace(symbol[1], ptxas.demangled([symbol[1]])[0])
    return re.sub(r"\b0x([0-9a-f]+)\b", lambda size: str(int(size[1], 16)), text)


def _at_line(exception: Exception, source: Source, line: int | None) -> Exception:
    if line is None:
        return exception
    file, line = source.place(source.name, line)
    return exception if source.holds(file) else raised_at(exception, file, line)


def _line_in_source(error: re.Match[str], report: str, source: Source, folder: Path) -> int | None:
    if error["file"] and source.holds(error["file"]):
        return int(error["line"])
    if error["file"]:  # in a template, which the source instantiates
        name = re.escape(source.name)
        used = re.search(rf"at line (\d+) of {name}|^{name}:(\d+):\d+: +required", report, re.M)
        return int(used[1] or used[2]) if used else None
    if error["ptx"]:
        text = (folder / error["ptx"]).read_text()
        return ptxas.source_line(text, int(error["ptx_line"]), source.name)
    if entry := re.match(r"Entry function '(\w+)'", error["ptx_text"] or ""):
        text = next(folder.glob("*.ptx")).read_text()
        return ptxas.source_line(text, ptxas.entry_line(text, entry[1]), source.name)
    return None


def _includes_it(source: Source, file: str) -> bool:
    """Whether the file is a header of the user's own."""
    return bool(re.search(rf'#\s*include\s*"[^"]*{re.escape(Path(file).name)}"', source.text))
