"""The code that the far machine is sent, once for each version of the harness."""

import io
import re
import zipfile
from base64 import b64encode
from functools import cache
from pathlib import Path

import yaml

import harness
from harness.executors.pipe import bootstrap

# Only the command itself needs these packages.
_LEFT_BEHIND = re.compile(
    r"harness/(cli|commands|home|ledger|places|popcorn|report|tune|workspace)/"
)


def opening_line() -> bytes:
    """The program that `bootstrap.LAUNCHER` reads and runs, in hex.

    If a login script starts another shell in place of our command, that shell reads this line. It
    must then run none of the program, and exit rather than wait for more.
    """
    program = f"{Path(bootstrap.__file__).read_text()}\nmain({bootstrap.digest_of(_files())!r})"
    return f"exit # {program.encode().hex()}\n".encode()


def archive_line() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in _files().items():
            archive.writestr(name, data)
    return b64encode(buffer.getvalue()) + b"\n"


@cache
def _files() -> dict[str, bytes]:
    """The files to send: the harness, and PyYAML without its C part, for the emulator."""
    files: dict[str, bytes] = {}
    for package in (harness, yaml):
        folder = Path(package.__path__[0])
        files |= bootstrap.files_under(folder.parent, folder)
    return {
        name: data
        for name, data in files.items()
        if not _LEFT_BEHIND.match(name) and not name.endswith(".so")
    }
