"""Finishing a step that must not be cut in two."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def held_back(number: signal.Signals) -> Iterator[None]:
    """A signal that arrives inside the block takes effect at its end."""
    arrived: list[int] = []
    handler = signal.signal(number, lambda *_: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(number, handler)
        if arrived:
            signal.raise_signal(number)
