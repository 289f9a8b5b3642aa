"""The first code that runs on the far machine. It finds or receives the harness, and starts it.

Its text is the first line down the pipe, so it can import only the standard library. Any Python 3
must be able to parse it, in order to say that it is too old.
"""

import base64
import hashlib
import io
import json
import os
import shutil
import signal
import sys
import tempfile
import zipfile
from pathlib import Path

# The argument of `python -c`. It takes the working folder off sys.path, as a file of the far user's
# could hide a standard module, and then runs `bundle.opening_line()`.
LAUNCHER = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "exec(bytes.fromhex(sys.stdin.buffer.readline().split()[-1].decode()))"
)
OLDEST_PYTHON = (3, 11)
# In case the link goes dead while the code is on its way.
_TIMEOUT_S = 300


def files_under(root: Path, folder: Path) -> "dict[str, bytes]":
    """The contents of the files in `folder`, by their paths from `root`.

    Python's own cache is left out, with the temporary files that another command is writing to it.
    """
    paths = (path for path in folder.rglob("*") if path.parent.name != "__pycache__")
    return {
        path.relative_to(root).as_posix(): path.read_bytes() for path in paths if path.is_file()
    }


def digest_of(files: "dict[str, bytes]") -> str:
    hashes = sorted((name, hashlib.sha256(data).hexdigest()) for name, data in files.items())
    return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()[:24]


def main(digest: str) -> None:
    signal.alarm(_TIMEOUT_S)
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(
            f"{sys.executable} is Python {sys.version.split()[0]}, and the harness needs "
            f"{OLDEST_PYTHON[0]}.{OLDEST_PYTHON[1]} or newer"
        )
    # The same folder as `cache_folder()`, which cannot be imported yet.
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    cache = Path(os.environ.get("HARNESS_CACHE") or Path(caches, "popcorn-harness")).resolve()
    code = cache / "code" / digest
    try:
        if digest_of(files_under(code, code)) != digest:
            _receive(code, digest)
    except OSError as fault:
        sys.stderr.write(f"cannot store the harness in {cache}: {fault.strerror or fault}\n")
        sys.exit(os.EX_CANTCREAT)
    signal.alarm(0)
    sys.path.insert(0, str(code))
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(code), inherited]))
    from harness.executors.pipe.agent import serve

    serve()


def _receive(code: Path, digest: str) -> None:
    print("\n" + json.dumps({"type": "need code"}), flush=True)
    archive = io.BytesIO(base64.b64decode(sys.stdin.buffer.readline()))
    code.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=digest, dir=code.parent) as scratch:
        draft = Path(scratch, "draft")
        zipfile.ZipFile(archive).extractall(draft)
        # Another command may be storing the same code just now. Otherwise this copy is damaged.
        if code.exists() and digest_of(files_under(code, code)) != digest:
            shutil.rmtree(code)
        try:
            draft.rename(code)
        except OSError:
            if not code.exists():
                raise
