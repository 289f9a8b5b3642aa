"""Writing a file whole or not at all, whatever a full disk or Ctrl-C does."""

import signal
import uuid
from pathlib import Path

from harness.core.interrupts import held_back


def write_whole(path: Path, content: bytes, overwrite: bool) -> None:
    """Without `overwrite`, raises FileExistsError if the path is taken."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    with held_back(signal.SIGINT):
        try:
            draft.write_bytes(content)
            if not overwrite:
                path.touch(exist_ok=False)
            draft.replace(path)
        except OSError as failure:
            raise type(failure)(failure.errno, failure.strerror, str(path)) from failure
        finally:
            draft.unlink(missing_ok=True)
