"""Recognises error messages that are the machine's fault, such as a full disk."""

import re

_TROUBLES = {
    "the disk is full": re.compile(
        r"No space left on device|Disk quota exceeded|File too large|File size limit exceeded"
    ),
    "the disk cannot be written": re.compile(r"Read-only file system|Input/output error"),
    "memory ran out": re.compile(
        r"[Oo]ut of memory|(Cannot|can't|[Uu]nable to) allocate memory|not enough memory"
        r"|std::bad_alloc|memory exhausted|_STATUS_ALLOC_FAILED"
        r"|Killed signal terminated program|unable to execute command: Killed|<Signals.SIGKILL"
    ),
    "memory ran out, or TMPDIR is mounted noexec": re.compile(r"failed to map segment"),
    "a compiler is missing": re.compile(
        r"CUDA_HOME environment variable is not set|Ninja is required|Failed to find C compiler"
        r"|(nvcc|hipcc|[cg]\+\+): (command )?not found|Command '\['which', |Python\.h: No such file"
    ),
    "the system has no more files or threads to give": re.compile(
        r"Too many open files|can't start new thread|Resource temporarily unavailable"
    ),
}


def trouble_in(text: str) -> str | None:
    """What is wrong with this machine, if an error's text shows that something is."""
    return next((name for name, words in _TROUBLES.items() if words.search(text)), None)
