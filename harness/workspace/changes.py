"""Noticing that something in some folders has changed."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

# An editor may save in several steps. They count as one if they are no further apart than this.
QUIET_MS = 50
LONGEST_DELAY_MS = 300


@contextmanager
def watch_folders(folders: Iterable[Path]) -> Iterator[threading.Event]:
    """An event that is set on each change. A watch on a file would not outlive a save by rename."""
    import watchfiles  # it loads asyncio, which no other command should pay for

    changed, over = threading.Event(), threading.Event()
    batches = watchfiles.watch(
        *folders,
        watch_filter=None,
        recursive=False,
        step=QUIET_MS,
        debounce=LONGEST_DELAY_MS,
        stop_event=over,
        rust_timeout=QUIET_MS,
        yield_on_timeout=True,
    )
    next(batches)  # nothing is watched before this

    def listen() -> None:
        for _ in filter(None, batches):
            changed.set()

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield changed
    finally:
        over.set()
        listener.join()
