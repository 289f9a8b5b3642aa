"""Progress on standard error: a live line on a terminal, occasional plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.status import Status

from harness.core.progress import Progress
from harness.report.terminal import console, plain, say

LOG_INTERVAL_S = 5.0


@contextmanager
def show_progress() -> Iterator[Progress]:
    screen = console(stderr=True)
    if not screen.is_terminal:
        yield _Logged()
        return
    with screen.status("") as status:
        yield _Live(status)


class _Live:
    def __init__(self, status: Status) -> None:
        self._status = status

    def step(self, text: str, done: int = 0, total: int = 0) -> None:
        self._status.update(plain(_line(text, done, total)))

    def note(self, text: str) -> None:
        self._status.console.print(plain(text))


class _Logged:
    def __init__(self) -> None:
        self._next_s = 0.0
        self._last = ""

    def step(self, text: str, done: int = 0, total: int = 0) -> None:
        line = _line(text, done, total)
        if line != self._last and time.monotonic() >= self._next_s:
            self._last, self._next_s = line, time.monotonic() + LOG_INTERVAL_S
            say(line, stderr=True)

    def note(self, text: str) -> None:
        say(text, stderr=True)


def _line(text: str, done: int, total: int) -> str:
    return f"[{done}/{total}] {text}" if total else text
