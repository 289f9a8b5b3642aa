"""What both ends of the pipe agree on. A message is one line of JSON, with bytes in base64."""

import json
from base64 import b64encode
from collections.abc import Iterable, Iterator

from harness.core.jobs import MAX_RETURNED_BYTES

# Each end sends something at least this often while the other is waiting on it.
HEARTBEAT_S = 2
# After this long with no byte from the other end, the link is taken for dead.
SILENCE_S = 60
# The agent writes this to standard error when it starts. What came before is the login's greeting.
STARTED = b"\0"
# Base64 adds a third to the files that a job returns, and the rest is for its report.
MAX_LINE_BYTES = 2 * MAX_RETURNED_BYTES


def encode(kind: str, **fields: object) -> bytes:
    text = json.dumps({"type": kind, **fields}, default=lambda data: b64encode(data).decode())
    return text.encode() + b"\n"


def split_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The whole lines in a stream. One that the end of the stream cuts short is dropped."""
    line = bytearray()
    for chunk in chunks:
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            yield bytes(line + ending)
            line.clear()
        line += rest
        if len(line) > MAX_LINE_BYTES:
            raise OSError(f"a message was longer than {MAX_LINE_BYTES // 10**6} MB")


def last_line(output: bytes) -> str:
    """The end of what the far side printed, which is the likeliest cause of a fault."""
    return output.rpartition(STARTED)[2].decode(errors="replace").strip().rpartition("\n")[2]
