"""The way in: makes `import aiter` work in this process."""

import sys
from pathlib import Path

from harness.standin.checkout import CheckoutFinder
from harness.standin.facade import StandinFinder
from harness.standin.folder import redirect_runner_paths


def install(scratch: Path, source: Path | None = None) -> None:
    """Serve `aiter` from the stand-in, or from a copy of the checkout at `source`.

    `scratch` is private to this run. Nothing is loaded or written before aiter is first imported.
    A checkout holds gfx950 machine code, so it needs the emulator.
    """
    root = scratch.resolve() / "aiter"
    finder = CheckoutFinder(root, source) if source else StandinFinder(root)
    sys.meta_path.insert(0, finder)
    redirect_runner_paths(lambda: finder.package.parent)
