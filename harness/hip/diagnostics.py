"""Whose fault a compiler error is: the file's, or that of what we have in place of ROCm.

In doubt it is ours, since a wrong `fail` would cost the user a good kernel.
"""

import re
from contextlib import suppress
from pathlib import Path

from harness.core.errors import Unsupported
from harness.hip.source import Source

_MESSAGE = re.compile(
    r"^(?:(?P<file>[^:\n]+):(?P<line>\d+):\d+: (?:fatal )?|[^\n]*?)"
    r"(?P<level>error|note): (?P<text>.*)",
    re.M,
)
_NO_HEADER = re.compile(r"'(.+)' file not found")
_UNKNOWN_NAME = re.compile(
    r"(?:undeclared identifier|unknown type name|no (?:member|template|type|namespace) named"
    r"|unknown template name|incomplete type) '(?P<name>[^']+)'(?: in (?P<scope>[^;]+))?"
)
# The spellings of ROCm's, torch's and the compiler's own names.
_PLATFORM_NAME = re.compile(
    r"__\w|(hip|cuda|roc|hsa_|amd_|llvm_|make_|unsafeAtomic|atomic[A-Z])\w|cooperative_groups|thrust"
    r"|(HIP|CUDA|ROCM|C10|AT|TORCH)\w*_|THP|h2?(sin|cos|tanh|exp|log)\d*$|(float|double)_?2\w*_"
)
_PLATFORM_SCOPE = re.compile(r"'(at|c10|torch|std|thrust|pybind11)(::[a-z_]+)*'")
# Our types have fewer members and overloads than ROCm's.
_OUR_TYPES = re.compile(r"__half|hip_bfloat16|HIPStream|HIPGuard|hiprtc")
_CLASH = re.compile(
    r"redefinition|redeclar|ambiguous|conflicting types|cannot overload|differ only"
)
# ROCm's clang is older than ours, and the builtins' parameter types change between releases.
_CONVERSION = re.compile(r"cannot initialize|incompatible type|no viable conversion")


class CompileError(RuntimeError):
    """The source would not compile on the runner either. torch raises RuntimeError for that."""


def diagnose(log: str, source: Source) -> Exception:
    """The exception for a failed compilation, by its first error."""
    messages = list(_MESSAGE.finditer(log))
    errors = [index for index, message in enumerate(messages) if message["level"] == "error"]
    if "PLEASE submit a bug report" in log:
        return Unsupported(f"clang crashed on {source.name}")
    if not errors:
        return Unsupported(f"clang stopped on {source.name}: {log.strip().splitlines()[0]}")
    error, *notes = messages[errors[0] : errors[1] if errors[1:] else None]
    text = error["text"]
    own = next((m for m in (error, *notes) if source.holds(m["file"] or "")), None)
    if own is None:
        return Unsupported(f"the emulator's HIP cannot compile what ROCm may: {text}")
    file, line = source.place(source.name, int(own["line"]))
    place = f"{Path(file).name}:{line}"

    exception: Exception
    if lacking := _lacking(text):
        exception = Unsupported(f"the emulator's HIP lacks {lacking} ({place})")
    elif _may_be_ours(error, notes, source):
        exception = Unsupported(
            f"the emulator's HIP cannot compile what ROCm may: {text} ({place})"
        )
    else:
        exception = CompileError(f"{text} ({place})\n{log[error.start() :]}")
    return exception if source.holds(file) else _raised_at(exception, file, line)


def _lacking(text: str) -> str | None:
    if header := _NO_HEADER.match(text):
        return f"the header {header[1]}"
    if (unknown := _UNKNOWN_NAME.search(text)) and (
        _PLATFORM_NAME.match(unknown["name"]) or _PLATFORM_SCOPE.search(unknown["scope"] or "")
    ):
        return unknown["name"]
    return None


def _may_be_ours(error: re.Match[str], notes: list[re.Match[str]], source: Source) -> bool:
    text = error["text"]
    if not source.holds(error["file"] or "") or _OUR_TYPES.search(text):
        return True
    if _CLASH.search(text):
        return any(not source.holds(note["file"] or "") for note in notes)
    if _CONVERSION.search(text):
        so_far = "\n".join(source.text.split("\n")[: int(error["line"])])
        return "__builtin_amdgcn" in so_far.rstrip("; ").rpartition(";")[2]
    # An overload that only ROCm has, of a function that we have too.
    called = re.match(r"no matching function for call to '(\w+)'", text)
    return bool(called and _PLATFORM_NAME.match(called[1]))


def _raised_at(exception: Exception, file: str, line: int) -> Exception:
    """Give the traceback a last frame at that line of the Python file, inside the string."""
    code = compile("raise exception", file, "exec").replace(co_firstlineno=line, co_name="<C++>")
    with suppress(type(exception)):
        exec(code, {"exception": exception})
    return exception
