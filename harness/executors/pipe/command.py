"""A pipe made of the standard streams of a local program, such as `ssh`."""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from harness.executors.pipe.framing import last_line

# How long the far end gets to tidy up, once its input has ended.
EXIT_S = 3


class CommandPipe:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self._process = subprocess.Popen(
            command,
            env=variables,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
        )
        assert self._process.stdin and self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout

    @property
    def status(self) -> int | None:
        return self._process.returncode

    def send(self, data: bytes) -> None:
        unsent = memoryview(data)
        try:
            while unsent:
                unsent = unsent[self._stdin.write(unsent) :]
        except ValueError as closed:
            raise BrokenPipeError from closed

    def receive(self) -> Iterator[bytes]:
        with self._stdout:
            while chunk := self._stdout.read(1 << 20):
                yield chunk

    def close(self) -> str:
        self._stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_S)
        self._process.kill()
        self._process.wait()
        with self._stderr as stderr:
            stderr.seek(max(0, stderr.seek(0, os.SEEK_END) - 1_000))
            return last_line(stderr.read())
